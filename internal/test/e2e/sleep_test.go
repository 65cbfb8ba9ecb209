package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"syscall"
	"testing"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/test/testkit/browser"
	"drayman/internal/test/testkit/scripted"
)

// slowStart makes a scripted worker worth putting to sleep.
const slowStart = 200 * time.Millisecond

var (
	abortingSleep = object{"sleep": "POST " + scripted.SleepPath, "wake": "POST " + scripted.WakePath}
	keepingSleep  = object{"sleep": "POST " + scripted.SleepKeepPath, "wake": "POST " + scripted.WakePath, "sleep_keeps_requests": true}
)

func merged(all ...object) object {
	out := object{}
	for _, o := range all {
		maps.Copy(out, o)
	}
	return out
}

// sleeps is the story of the workers' starts, sleeps and wakes.
func (s *server) sleeps() string { return s.story(scripted.Start, scripted.Asleep, scripted.Awake) }

func TestModelsSwapBySleepAndDieWithDrayman(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{LoadDelay: slowStart}, abortingSleep, "a", "b"), nil)
	s.chat("a", "b", "a")
	s.equal("story", s.sleeps(), "start a, asleep a, start b, asleep b, awake a")
	s.equal("states", s.status("models.#.state").Raw, `["ready","sleeping"]`)
	a, b := s.pid("a"), s.pid("b")
	s.equal("both live", alive(a) && alive(b), true)
	s.stop(syscall.SIGKILL)
	s.until("both have gone", func() bool { return !alive(a) && !alive(b) })
}

func TestARunningRequestSleepsOnlyWhereItIsKept(t *testing.T) {
	for name, c := range map[string]struct {
		sleep  object
		begins int
	}{"kept": {keepingSleep, 1}, "aborted": {abortingSleep, 2}} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			s.serve(s.models(script{LoadDelay: slowStart}, c.sleep, "job", "chat"), nil)
			job := s.send(ask{model: "job@batch", user: scripted.Held})
			s.await(scripted.Begin, "job", 1)
			s.chat("chat")
			s.release()
			s.answered(job.wait(), "job")
			s.equal("story", s.sleeps(), "start job, asleep job, start chat, asleep chat, awake job")
			s.equal("times that it began", len(s.events().Of(scripted.Begin, "job")), c.begins)
		})
	}
}

func TestSleepingJobsShowAndCanBeCanceledAndOutliveAShutdown(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{LoadDelay: slowStart}, merged(keepingSleep, object{"slots": 2}), "job", "chat"), nil)
	kept, canceled := s.submit(ask{model: "job@batch", user: scripted.Held}), s.submit(ask{model: "job@batch", user: scripted.Held})
	s.await(scripted.Begin, "job", 2)
	chat := s.hold("chat")
	s.equal("the requests", s.status(`requests.#(model=="job")#.[state,reason.code]`).Raw, `[["sleeping","sleeping"],["sleeping","sleeping"]]`)

	t.Run("on the dashboard", func(t *testing.T) {
		b := browser.Open(t, s.url, "/ui/")
		b.Shows(".lane", "job", "sleeping")
		b.Shows(labelled("Queue"), "went to sleep")
		b.Shows(labelled("What happened"), "job went to sleep", "chat cut in: job’s batch request was paused")
	})

	s.post(jobsPath+"/"+canceled+"/cancel", nil, nil)
	s.ended(canceled, "canceled")
	s.equal("the worker", s.about("job", "state").Str, "sleeping")
	chat.leave()
	s.stop(syscall.SIGTERM)
	s.release()
	s.start()
	s.ended(kept, "done")
}

func TestFaultsOfSleepLoseNoRequest(t *testing.T) {
	for name, faulty := range map[string]script{
		"sleep fails": {SleepFault: scripted.Fail}, "sleep hangs": {SleepFault: scripted.Hang}, "dies in sleep": {SleepFault: scripted.Die},
		"wake fails": {WakeFault: scripted.Fail}, "wake hangs": {WakeFault: scripted.Hang}, "dies in waking": {WakeFault: scripted.Die},
		"frees nothing": {SleepFault: scripted.FreeNothing, AllocMB: 128},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			faulty.Name, faulty.LoadDelay = "job", slowStart
			s.serve(object{
				"job":  s.model(faulty, merged(keepingSleep, object{"memory": "256MiB", "sleep_timeout": "1s"})),
				"chat": s.model(script{Name: "chat"}, object{"memory": "10140MiB", "sleep": "never"}), // leaves 100 MiB
			}, nil)
			job := s.send(ask{model: "job@batch", user: scripted.Held})
			first := s.await(scripted.Begin, "job", 1)[0].PID
			s.chat("chat")
			s.equal("the worker is there beside the chat", alive(first), faulty.WakeFault != "")
			s.release()
			s.answered(job.wait(), "job")
			s.equal("its first worker lives", alive(first), false)
			s.equal("starts", s.story(scripted.Start), "start job, start chat, start job")
		})
	}
}

func TestASleeperIsStoppedWhenItsRoomIsNeeded(t *testing.T) {
	s := newServer(t)
	models := s.models(script{LoadDelay: slowStart}, keepingSleep, "job", "chat")
	models["whole"] = s.model(script{Name: "whole"}, object{"memory": "10GiB"})
	s.serve(models, nil)
	job := s.send(ask{model: "job@batch", user: scripted.Held})
	first := s.await(scripted.Begin, "job", 1)[0].PID
	s.chat("chat")
	s.equal("it sleeps", len(s.events().Of(scripted.Asleep, "job")), 1)
	s.chat("whole")
	s.equal("it lives", alive(first), false)
	s.release()
	s.answered(job.wait(), "job")
}

func TestServersThatRunElsewhereTakeTurnsToSleep(t *testing.T) {
	s := newServer(t)
	models := object{}
	for _, name := range []string{"a", "b"} {
		remote := httptest.NewServer(scripted.New(script{Name: name, Journal: s.journal}))
		t.Cleanup(remote.Close)
		models[name] = merged(abortingSleep, object{"url": remote.URL, "leases": "card"})
	}
	s.serve(models, object{"leases": object{"card": "exclusive"}})
	story := func() string { return s.story(scripted.Asleep, scripted.Awake) }
	s.chat("a", "b", "a")
	s.equal("story", story(), "asleep a, asleep b, awake a")
	s.post("/drayman/v1/models/a/unload", nil, nil)
	s.until("unloading has put it to sleep", func() bool { return story() == "asleep a, asleep b, awake a, asleep a" })

	s.stop(syscall.SIGKILL)
	s.start()
	s.chat("b")
	s.stop(syscall.SIGTERM)
	s.equal("after a restart and a shutdown", story(), "asleep a, asleep b, awake a, asleep a, awake b")
}

// The journal is the workers' own account, so it shows what drayman's books might hide.
func TestSleepersAreNeverOverBudget(t *testing.T) {
	s := newServer(t)
	sc := script{LoadDelay: slowStart, SleepDelay: 5 * time.Millisecond, WakeDelay: 5 * time.Millisecond, Interval: 2 * time.Millisecond}
	s.serve(merged(s.models(sc, keepingSleep, "a", "b"), s.models(sc, abortingSleep, "c")), nil)
	var clients sync.WaitGroup
	for seed := range uint64(4) {
		clients.Go(func() {
			d := dice{rand.New(rand.NewPCG(seed, 0))}
			for range 8 {
				model := d.pick("a", "b", "c")
				s.answered(s.do(ask{model: model + d.pick("", "", "@batch"), stream: d.oneIn(2)}), model)
				time.Sleep(d.upTo(20 * time.Millisecond))
			}
		})
	}
	clients.Wait()
	awake := map[string]bool{}
	for i, e := range s.events() {
		switch e.Kind {
		case scripted.Start, scripted.Waking:
			awake[e.Name] = true
		case scripted.Asleep, scripted.Exit:
			delete(awake, e.Name)
		}
		if len(awake) > 1 {
			t.Fatalf("at event %d these are awake: %v; %s", i, awake, s.sleeps())
		}
	}
	s.equal(fmt.Sprint("starts in ", s.sleeps()), len(s.events().Of(scripted.Start, "")), 3)
}

func TestSleepRoutesAreNotPassedThrough(t *testing.T) {
	s := newServer(t)
	s.serve(object{
		"a":     s.model(script{Name: "a"}, object{"sleep": "POST /nap?level=1", "wake": "POST " + scripted.WakePath}),
		"never": s.model(script{Name: "never"}, object{"engine": "vllm", "sleep": "never", "memory": "1GiB"}),
	}, nil)
	for _, path := range []string{"nap", "Nap/?level=2", "%6eap", "sleep", "wake_up"} {
		s.refused(s.do(ask{path: "/upstream/a/" + path}), http.StatusForbidden, reason.Forbidden, "only drayman")
	}
	s.equal("another route", s.get("/upstream/a/health", nil).status, http.StatusOK)
	s.chat("a")
	s.refused(s.do(ask{path: "/upstream/never/sleep"}), http.StatusForbidden, reason.Forbidden, "only drayman")
	s.equal("story", s.story(scripted.Start, scripted.Asleep), "start a, start never")
}
