package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/test/testkit/scripted"
)

// poisonTokens is the length of a reply that crashes a backlog's worker.
const poisonTokens = 9

// backlog is a server with one model, a, that can be put out of order in ways that are no job's fault.
type backlog struct {
	*server
	top object
}

// outage is one such way.
type outage struct {
	name        string
	code        reason.Code // that the jobs show meanwhile
	begin, mend func(*backlog)
}

var outages = []outage{
	{"the program is missing", reason.ModelUnavailable, func(b *backlog) { b.hide("program") }, func(b *backlog) { b.restore("program") }},
	{"a file that it loads is missing", reason.LoadFailed, func(b *backlog) { b.hide("weights") }, func(b *backlog) { b.restore("weights") }},
	{
		"the worker answers 500", reason.WorkerError,
		func(b *backlog) { b.must(scripted.Sicken(b.journal)) }, func(b *backlog) { b.must(scripted.Cure(b.journal)) },
	},
	{"the model is renamed", reason.UnknownModel, func(b *backlog) { b.edit("other", "10GiB") }, (*backlog).editBack},
	{"the budget is too low", reason.NeverFits, func(b *backlog) { b.edit("a", "1GiB") }, (*backlog).editBack},
	{
		"a restart without the model", reason.UnknownModel,
		func(b *backlog) { b.save("other", "10GiB"); b.restart() }, func(b *backlog) { b.save("a", "10GiB"); b.restart() },
	},
}

func newBacklog(s *server, top object) *backlog {
	b := &backlog{s, top}
	s.write("weights", "")
	command := strings.Join(s.workerCommand(script{Name: "a", Interval: 4 * time.Millisecond, DieAfter: poisonTokens - 1}), " ")
	s.write("program", fmt.Sprintf("#!/bin/sh\nPORT=$1\ncat %s || exit 1\nexec %s\n", s.path("weights"), command))
	b.save("a", "10GiB")
	s.start()
	return b
}

func (b *backlog) save(name, budget string) {
	top := object{"memory": budget}
	maps.Copy(top, b.top)
	b.configure(object{name: object{"cmd": []string{b.path("program"), "${PORT}"}, "memory": "6GiB", "slots": 4}}, top)
}

func (b *backlog) edit(name, budget string) {
	reloads := func() int { return strings.Count(b.log(), "configuration reloaded") }
	before := reloads()
	b.save(name, budget)
	b.must(b.cmd.Process.Signal(syscall.SIGHUP))
	b.until("it has reloaded", func() bool { return reloads() > before })
	b.post("/drayman/v1/models/"+name+"/unload", nil, nil) // a lower budget spares the last worker
}

func (b *backlog) editBack() { b.edit("a", "10GiB") }

func (b *backlog) restart() {
	b.stop(syscall.SIGTERM)
	b.start()
}

// hide takes a file away, and has the model load again.
func (b *backlog) hide(name string) {
	b.must(os.Rename(b.path(name), b.path(name+".hidden")))
	b.post("/drayman/v1/models/a/unload", nil, nil)
}

func (b *backlog) restore(name string) { b.must(os.Rename(b.path(name+".hidden"), b.path(name))) }

// fill submits jobs, of which each poisonEvery-th crashes its worker, and returns the length that each asks for.
func (b *backlog) fill(n, poisonEvery int) map[string]int {
	var mu sync.Mutex
	var clients sync.WaitGroup
	jobs := map[string]int{}
	for client := range 8 {
		clients.Go(func() {
			for i := client; i < n; i += 8 {
				tokens := 2 + i%6
				if poisonEvery > 0 && i%poisonEvery == 0 {
					tokens = poisonTokens
				}
				r := b.do(async(ask{model: "a", user: scripted.Held, fields: object{"max_tokens": tokens}}))
				b.equal("the reply to a job", r.status, http.StatusAccepted)
				mu.Lock()
				jobs[gjson.Get(r.body, "job_id").Str] = tokens
				mu.Unlock()
			}
		})
	}
	clients.Wait()
	return jobs
}

// suffer has an outage last until the last job shows its reason, and for so much longer.
func (b *backlog) suffer(o outage, longer time.Duration) {
	o.begin(b)
	b.until("the last job shows that "+o.name, func() bool {
		return gjson.Get(b.get(jobsPath+"?status=queued&limit=1", nil).body, "jobs.0.reason.code").Str == string(o.code) ||
			b.top != nil && o.code == reason.UnknownModel && strings.Contains(b.get(jobsPath+"?status=queued&limit=1", nil).body, "no node that takes jobs")
	})
	b.until("the log says that "+o.name, func() bool { return strings.Contains(b.log(), "jobs wait until") })
	time.Sleep(longer)
	o.mend(b)
}

// judge requires that the jobs which crash their worker have failed, and that all others are done.
func (b *backlog) judge(jobs map[string]int) (failed int) {
	for id, tokens := range jobs {
		j := b.job(id + "?wait=3m")
		if j.Get("status").Str == "error" {
			failed++
		}
		if tokens == poisonTokens {
			b.equal("a job that crashes its worker", j.Get("[status,error.code,failed_attempts]").Raw, `["error","worker_exited",3]`)
		} else if j.Get("outputs.choices.0.message.content").Str != scripted.Text("a", tokens) {
			b.Fatalf("a job ended as %s", j.Raw)
		}
	}
	return failed
}

func TestABacklogOutlivesItsModelsFaults(t *testing.T) {
	t.Parallel()
	for _, o := range outages {
		t.Run(o.name, func(t *testing.T) {
			onEachStore(t, func(s *server, top object) {
				if top != nil {
					top["jobs"] = object{"attempts": 1}
				}
				b := newBacklog(s, top)
				jobs := b.fill(120, 0)
				b.release()
				b.suffer(o, 0)
				b.judge(jobs)
			})
		})
	}
}

func TestOnlyTheJobsThatCrashTheirWorkerFail(t *testing.T) {
	onEachStore(t, func(s *server, top object) {
		b := newBacklog(s, top)
		jobs := b.fill(40, 20)
		b.release()
		b.judge(jobs)
	})
}

func TestBacklogSoak(t *testing.T) {
	if os.Getenv("DRAYMAN_SOAK_ROUNDS") == "" {
		t.Skip("DRAYMAN_SOAK_ROUNDS is not set")
	}
	onEachStore(t, func(s *server, top object) {
		b, random := newBacklog(s, top), rand.New(rand.NewPCG(1, 2))
		jobs := b.fill(10_000, 1000)
		b.release()
		faults := 0
		for range 2 {
			for _, i := range random.Perm(len(outages)) {
				time.Sleep(time.Duration(random.IntN(2000)) * time.Millisecond)
				b.suffer(outages[i], time.Duration(1000+random.IntN(3000))*time.Millisecond)
				ended := b.ends()
				b.until("jobs end again", func() bool { return b.ends() > ended })
				faults++
			}
			b.restart()
		}
		b.Logf("%d jobs under %d outages and %d starts: %d failed, of which 10 crash their worker", len(jobs), faults, b.runs, b.judge(jobs))
	})
}

// ends counts the replies that workers have given.
func (b *backlog) ends() int { return strings.Count(b.read("journal"), `"`+scripted.End+`"`) }

func TestRetryOfJobsAndOfABatchThatHasEnded(t *testing.T) {
	onEachStore(t, func(s *server, top object) {
		settings := object{"jobs": object{"attempts": 1}}
		maps.Copy(settings, top)
		s.serve(s.models(script{DieAfter: 7}, nil, "a"), settings)
		long := ask{model: "a", fields: object{"max_tokens": 9}}
		one, two, good := s.submit(long), s.submit(long), s.submit(ask{model: "a"})
		b := s.awaitBatch(s.batch(batchLine(0, "")+batchLine(1, `,"max_tokens":9`)+batchLine(2, `,"max_tokens":"many"`)+batchLine(3, "")), is(openai.BatchStatusCompleted))
		s.equal("failed lines", b.RequestCounts.Failed, int64(2))
		s.ended(one, "error")
		s.ended(two, "error")
		s.stop(syscall.SIGTERM)
		s.serve(s.models(script{}, nil, "a"), settings)

		status, out := s.run("jobs", "retry", good, one)
		s.equal("status with a job that is done", status, 1)
		s.contains(out, good+` has the status "done"`, one)
		s.equal("text", s.ended(one, "done").Get("outputs.choices.0.message.content").Str, scripted.Text("a", 9))
		status, _ = s.run("jobs", "retry")
		s.equal("status without a choice", status, 2)
		s.refused(s.post(jobsPath+"/retry", nil, nil), http.StatusBadRequest, reason.BadRequest, "?model=")

		s.contains(s.succeeds("jobs", "retry", "--batch", b.ID), "Queued 2 jobs again")
		b = s.awaitBatch(b, is(openai.BatchStatusCompleted))
		s.equal("counts", fmt.Sprint(b.RequestCounts.Total, b.RequestCounts.Completed, b.RequestCounts.Failed, b.Usage.OutputTokens), "4 3 1 19")
		lines := func(file string) (ids string) {
			for _, r := range s.results(file) {
				ids += r.Get("custom_id").Str
			}
			return ids
		}
		s.equal("outputs and errors", lines(b.OutputFileID)+" "+lines(b.ErrorFileID), "031 2")

		s.contains(s.succeeds("jobs", "retry", "--model", "a"), "Queued 2 jobs again")
		s.ended(two, "done")
		b = s.awaitBatch(b, is(openai.BatchStatusCompleted))
		s.equal("after a second retry", lines(b.OutputFileID)+" "+lines(b.ErrorFileID), "031 2")
	})
}

func TestOneKeysBacklogIsNotAnothersLimit(t *testing.T) {
	onEachStore(t, func(s *server, top object) {
		s.env = append(s.env, "ONE=secret-1", "TWO=secret-2")
		settings := object{"jobs": object{"max_queued": 4}, "keys": object{"one": object{"env": "ONE"}, "two": object{"env": "TWO"}}}
		maps.Copy(settings, top)
		s.serve(s.models(script{}, nil, "a"), settings)
		held := func(key string) ask { return ask{model: "a", user: scripted.Held, header: bearer(key)} }
		var id string
		for range 4 {
			id = s.submit(held("secret-1"))
		}
		s.refused(s.do(async(held("secret-1"))), http.StatusTooManyRequests, reason.QueueFull)
		s.submit(held("secret-2"))
		s.submit(held("secret-2"))
		s.refused(s.do(async(held("secret-2"))), http.StatusTooManyRequests, reason.QueueFull)
		s.refused(s.post(jobsPath+"/"+id+"/retry", nil, bearer("secret-2")), http.StatusNotFound, reason.NotFound)
		s.release()
	})
}

func TestSlowReadersOfALargeResultTakeLittleMemory(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), nil)
	text := strings.Repeat("x", 11<<20)
	id := s.submit(ask{model: "a", path: "/v1/audio/speech", fields: object{"input": text}})
	s.equal("the result is whole", s.get(jobsPath+"/"+id+"/result?wait=30s", nil).body == "RIFF\x00\xff\r\n"+text, true)
	s.equal("the length in base64", len(s.job(id).Get("outputs.base64").Str), (len(text)+8+2)/3*4)
	s.stop(syscall.SIGTERM)
	s.start()
	before := s.residentMiB()
	for i := range 40 {
		resp, err := httpClient.Get(s.url + jobsPath + "/" + id + []string{"", "/result"}[i%2])
		s.must(err)
		defer resp.Body.Close()
	}
	if grown := s.residentMiB() - before; grown > 250 { // whole copies would take 440 MiB at the least
		s.Errorf("40 readers take %d MiB", grown)
	}
}

func (s *server) residentMiB() (mib int) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", s.cmd.Process.Pid))
	s.must(err)
	var virtual, pages int
	_, err = fmt.Sscan(string(text), &virtual, &pages)
	s.must(err)
	return pages * os.Getpagesize() >> 20
}
