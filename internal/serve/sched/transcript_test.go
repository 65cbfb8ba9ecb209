package sched

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"drayman/internal/core/reason"
	"drayman/internal/serve/estimate"
	"drayman/internal/text/size"
)

// TestTranscripts plays the scenarios in testdata. After a change of policy, run it with -rewrite and
// read the diff. A line is a time, a verb, a subject and options; lines without a time are the first
// configuration. Sizes are in GiB. `only=a,b` on the `run` line keeps just the output lines with such a word.
func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata/transcripts", func(t *testing.T, path string) {
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			w := newWorld(t)
			w.after(0, w.configure)
			for text := range strings.Lines(d.Input) {
				words := strings.Fields(text)
				if at, err := time.ParseDuration(words[0]); err == nil {
					w.after(at, func() { w.act(parse(words[1:])) })
				} else {
					w.set(parse(words))
				}
			}
			w.runUntil(epoch.Add(time.Hour))
			out := keep(w.log.String(), d) + fmt.Sprintf("%d loads, %d answers, %d refusals\n", w.loads, w.answers, w.refusals)
			w.finishUp()
			return out
		})
	})
}

func keep(log string, d *datadriven.TestData) string {
	arg, ok := d.Arg("only")
	if !ok {
		return log
	}
	var kept strings.Builder
	for line := range strings.Lines(log) {
		words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" :,#@\n", r) })
		if slices.ContainsFunc(words, func(word string) bool { return slices.Contains(arg.Vals, word) }) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

type line struct {
	verb, subject string
	options       map[string]string
}

func parse(words []string) line {
	l := line{verb: words[0], options: map[string]string{}}
	for i, word := range words[1:] {
		if key, value, ok := strings.Cut(word, "="); ok || i > 0 {
			l.options[key] = value
		} else {
			l.subject = word
		}
	}
	return l
}

func (l line) has(key string) bool { _, ok := l.options[key]; return ok }

func (l line) text(key, fallback string) string {
	if l.has(key) {
		return l.options[key]
	}
	return fallback
}

func (l line) number(key string, fallback int) int {
	return must(strconv.Atoi(l.text(key, strconv.Itoa(fallback))))
}

func (l line) duration(key string, fallback time.Duration) time.Duration {
	return must(time.ParseDuration(l.text(key, fallback.String())))
}

func (l line) pools(prefix string) size.Pools {
	pools := size.Pools{}
	for _, name := range []string{"ram", "gpu0", "gpu1"} {
		if l.has(prefix + name) {
			pools[name] = int64(l.number(prefix+name, 0)) * size.GiB
		}
	}
	return pools
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// set changes the settings, or the machine.
func (w *world) set(l line) {
	switch l.verb {
	case "budget":
		w.settings.Budget = l.pools("")
	case "machine":
		w.machine = l.pools("")
	case "max_queue":
		w.settings.MaxQueue = must(strconv.Atoi(l.subject))
	case "lease":
		w.settings.Leases[l.subject] = Lease{Exclusive: l.has("exclusive"), Count: l.number("count", 0)}
	case "key":
		w.settings.KeyLimit[l.subject] = l.number("max_running", 0)
	case "class":
		w.settings.Classes[l.subject] = Class{Priority: l.number("priority", 0), MaxWait: l.duration("max_wait", 0), Preemptible: l.has("preemptible")}
	case "remove", "model":
		w.settings.Models = slices.DeleteFunc(w.settings.Models, func(s Spec) bool { return s.Name == l.subject })
		if l.verb == "model" {
			w.addModel(l)
		}
	default:
		w.t.Fatalf("unknown verb %q", l.verb)
	}
}

func (w *world) addModel(l line) {
	spec := Spec{
		Name: l.subject, Version: l.text("version", "1"), Size: l.pools(""), Load: l.duration("load", time.Second),
		Slots: l.number("slots", 1), Replicas: l.number("replicas", 1), Hot: l.has("hot"), Pinned: l.has("pinned"),
		UnloadAfter: l.duration("unload_after", 0), Freezable: !l.has("container"), Resumable: !l.has("restarts"), Remote: l.has("remote"),
		SlowBatches: l.has("cpu"),
	}
	spec.Unlisted, spec.LoadGuess, spec.External = l.has("unlisted"), l.has("load_guess"), l.has("url")
	if l.has("cache") {
		spec.Shared = SharedCache{Tokens: l.number("cache", 0), Widths: new(estimate.Record).Widths(spec.Device(), spec.Slots)}
	}
	if l.has("lease") {
		spec.Leases = map[string]int{l.options["lease"]: l.number("units", 1)}
	}
	t := &traits{yield: l.duration("yield", 0), prefill: l.duration("prefill", 0), load: spec.Load, badFile: l.has("bad_file"), failLoads: l.number("fail_loads", 0), crowded: l.has("oom_beside_others")}
	if l.has("sleeps") {
		t.sleep = SleepSpec{
			Possible: true, Holds: l.pools("asleep_"), KeepsRequests: !l.has("drops_requests"), LendsLeases: l.has("lends"), Freezes: l.has("freezes"),
			Takes: l.duration("sleep", 350*time.Millisecond), Wake: l.duration("wake", 500*time.Millisecond),
		}
		t.sleepFault, t.wakeFault = l.text("sleep_fault", ""), l.text("wake_fault", "")
	}
	spec.Load = l.duration("load_guess", spec.Load)
	w.settings.Models = append(w.settings.Models, spec)
	if l.has("uses") {
		t.uses = size.Pools{size.RAM: int64(l.number("uses", 0)) * size.GiB}
	}
	w.traits[l.subject] = t
}

func (w *world) act(l line) {
	switch l.verb {
	case "ask":
		for model := range strings.SplitSeq(l.subject, ",") {
			for range l.number("n", 1) {
				w.converse(model, l, l.number("turns", 1))
			}
		}
	case "leave":
		w.leave(w.calls[RequestID(must(strconv.Atoi(l.subject[1:])))])
	case "crash":
		w.die(w.workersOf(l.subject)[0], reason.Code(l.text("cause", string(reason.WorkerExited))))
	case "unload":
		w.step(Unload{Model: l.subject})
	case "keep_alive":
		w.step(KeepAlive{Model: l.subject, Key: l.text("key", ""), For: l.duration("for", never)})
	case "forgive":
		w.step(Forgive{Model: l.subject})
	case "shutdown":
		w.step(Shutdown{})
	case "ps":
		for _, r := range w.s.View(w.now).Requests {
			if r.Why != nil {
				w.say("ps: r%d waits, %s, eta %.2f%s", r.ID, r.Why.Code, r.ETA.Seconds(), guessed(r.Guess))
			}
		}
	case "why":
		for _, r := range w.s.View(w.now).Requests {
			if r.Why != nil {
				w.say("why: r%d: %s", r.ID, r.Why.Message)
			}
		}
		if w.lastRefusal != "" {
			w.say("why: the last refusal: %s", w.lastRefusal)
		}
	default:
		w.set(l)
		if l.verb != "machine" {
			w.configure()
		}
	}
}

// converse plays a client that asks again after each answer.
func (w *world) converse(name string, l line, turns int) {
	model, class, ok := strings.Cut(name, "@")
	if !ok {
		class = "interactive"
	}
	takes := l.duration("run", time.Second)
	c := &call{
		Arrive: Arrive{Model: model, Class: class, Key: l.text("key", ""), Deadline: l.duration("deadline", 0), Run: l.duration("guess", takes), Resumable: !l.has("tools"), Measurement: l.has("sole")},
		takes:  takes, hangs: l.has("hangs"), holds: l.has("holds"),
	}
	c.Longest, c.outgrows = l.duration("longest", 0), l.has("outgrows")
	c.Size, c.Divisible = l.number("size", 0), l.has("divisible")
	c.Footprint = Footprint{Prompt: l.number("prompt", 0), Tokens: l.number("tokens", 0)}
	hash := fnv.New64()
	for message := range strings.FieldsFuncSeq(l.text("says", ""), func(r rune) bool { return r == ',' }) {
		hash.Write([]byte(message))
		c.Conversation = append(c.Conversation, hash.Sum64())
	}
	if turns > 1 {
		c.then = func() { w.after(l.duration("pause", 0), func() { w.converse(name, l, turns-1) }) }
	}
	w.ask(c)
}
