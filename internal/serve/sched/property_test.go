package sched

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"drayman/internal/core/reason"
	"drayman/internal/serve/estimate"
	"drayman/internal/text/size"
)

// TestPromisesHold throws random work, faults and reconfigurations at the scheduler, whose models may sleep. The world checks at
// each action that no budget, lease, slot or cache is overdrawn and that no request is run or ended twice, that no
// deadline is missed behind a protected turn, and at the end that every request has ended.
// A failure prints its seed; -rapid.checks makes it search longer.
func TestPromisesHold(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 4 {
			playRandomly(t)
		}
	})
}

// TestAdmittedDeadlinesAreKept plays random work without faults. Work that can give way has a wrong forecast or
// none, and other work has a true one. Every admitted deadline of the highest priority must then be met, whatever
// comes after it, and all other work must still end.
func TestAdmittedDeadlinesAreKept(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 4 {
			playPunctually(t)
		}
	})
}

func playPunctually(t *rapid.T) {
	d := dice{t}
	w, names := d.world()
	w.punctual = true
	for _, name := range names {
		w.traits[name] = &traits{load: w.spec(name).Load, prefill: w.traits[name].prefill, sleep: w.traits[name].sleep}
		w.say("%v %v", *w.spec(name), w.traits[name].sleep)
	}
	w.configure()
	w.runUntil(epoch.Add(5 * time.Minute))
	w.now = epoch.Add(5 * time.Minute)
	for range d.between(1, 30) {
		next := w.now.Add(d.pick(0, 0, time.Millisecond, 200*time.Millisecond, time.Second, 5*time.Second))
		w.runUntil(next)
		w.now = next
		takes := d.pick(time.Millisecond, 300*time.Millisecond, 4*time.Second, time.Minute)
		c := &call{takes: takes, holds: d.oneIn(8), Arrive: Arrive{
			Model: d.word(names...), Class: d.word("interactive", "interactive", "batch", "background", "twin"), Key: d.word("", "other", "capped"),
			Deadline: d.pick(0, time.Second, 5*time.Second, 30*time.Second, 5*time.Minute), Run: takes,
		}}
		c.Resumable = !c.holds && !d.oneIn(3)
		d.size(c)
		if w.settings.Classes[c.Class].Preemptible && c.Key == "capped" {
			c.Key = "" // higher work would freeze it, and so keep the key at its cap for longer than forecast
		}
		if w.settings.Classes[c.Class].Preemptible && !c.holds {
			c.Run = d.pick(takes, 0, time.Second)
		}
		w.say("r%d takes %s, forecast %s, deadline %s, holds %t, %v", w.lastCall+1, c.takes, c.Run, c.Deadline, c.holds, c.Footprint)
		w.ask(c)
	}
	w.runUntil(w.now.Add(24 * time.Hour))
	w.finishUp()
}

// world returns random settings that have not been applied yet, and the names of their models.
func (d dice) world() (*world, []string) {
	w := newWorld(d.t)
	w.settings.Budget = size.Pools{size.RAM: 10 * size.GiB, "gpu0": 8 * size.GiB}
	w.settings.Leases = map[string]Lease{"npu": {Exclusive: true}, "cpu": {Count: 2}}
	w.settings.KeyLimit["capped"] = 1
	w.settings.MaxQueue = d.between(0, 1) * 12
	w.settings.Classes["twin"] = Class{Priority: 96}
	w.settings.Classes["batch"] = Class{Priority: 55, MaxWait: d.pick(0, 2*time.Second, 2*time.Minute), Preemptible: true}
	names := []string{"A", "B", "C", "D", "E"}[:d.between(1, 5)]
	for _, name := range names {
		d.model(w, name)
	}
	return w, names
}

func playRandomly(t *rapid.T) {
	d := dice{t}
	w, names := d.world()
	w.configure()

	var at time.Duration
	for range d.between(1, 80) {
		at += d.pick(0, 0, time.Millisecond, 200*time.Millisecond, time.Second, 5*time.Second, 90*time.Second)
		w.runUntil(epoch.Add(at))
		w.now = epoch.Add(at)
		d.happen(w, rapid.SampledFrom(names).Draw(t, "model"))
		for _, r := range w.s.View(w.now).Requests {
			w.require(r.ETA >= 0 && r.ETA < 24*time.Hour, "r%d has ETA %s", r.ID, r.ETA)
			w.require(r.Worker != 0 || (r.Why.Code != "" && r.Why.Message != ""), "r%d waits without a reason", r.ID)
			if own := w.s.requests[r.ID]; r.Worker != 0 && own.elapsed(w.s.now) > own.Run {
				overdue := own.elapsed(w.s.now) - own.Run
				w.require(r.Guess && r.ETA >= overdue, "r%d is %s past its forecast, and is promised in %s", r.ID, overdue, r.ETA)
			}
		}
	}
	w.runUntil(w.now.Add(2 * time.Hour))
	w.finishUp()
}

type dice struct{ t *rapid.T }

func (d dice) between(low, high int) int { return rapid.IntRange(low, high).Draw(d.t, "n") }
func (d dice) oneIn(n int) bool          { return d.between(1, 1000)%n == n-1 }
func (d dice) gib(low, high int) int64   { return int64(d.between(low, high)) * size.GiB }

func (d dice) pick(choices ...time.Duration) time.Duration {
	return rapid.SampledFrom(choices).Draw(d.t, "duration")
}

func (d dice) word(choices ...string) string { return rapid.SampledFrom(choices).Draw(d.t, "word") }

func (d dice) model(w *world, name string) {
	w.set(line{verb: "remove", subject: name})
	spec := Spec{
		Name: name, Version: fmt.Sprint(w.steps, len(w.settings.Models)), Size: size.Pools{size.RAM: d.gib(0, 8)},
		Load: d.pick(time.Millisecond, time.Second, 20*time.Second), Slots: d.between(1, 3), Replicas: d.between(1, 2),
		Hot: d.oneIn(4), Pinned: d.oneIn(8), UnloadAfter: d.pick(0, 0, 3*time.Second),
		Freezable: !d.oneIn(5), Resumable: !d.oneIn(4), SlowBatches: d.oneIn(2),
	}
	if d.oneIn(3) {
		spec.Slots = d.between(2, 8)
		spec.Shared = SharedCache{Tokens: 4000, Widths: new(estimate.Record).Widths(spec.Device(), spec.Slots)}
	}
	if d.oneIn(3) {
		spec.Size["gpu0"] = d.gib(1, 8)
	}
	if d.oneIn(2) {
		spec.Leases = map[string]int{d.word("npu", "cpu"): d.between(1, 2)}
	}
	w.settings.Models = append(w.settings.Models, spec)
	t := &traits{prefill: d.pick(0, time.Second), load: spec.Load * time.Duration(d.between(1, 2)), badFile: d.oneIn(20), crowded: d.oneIn(10)}
	if d.oneIn(8) {
		t.failLoads = d.between(1, 7)
	}
	if d.oneIn(5) {
		t.uses = size.Pools{size.RAM: d.gib(1, 11)}
	}
	if !d.oneIn(3) {
		d.sleep(t, spec)
	}
	w.traits[name] = t
}

// sleep gives a model one of the ways to sleep: it keeps a part of each pool, or moves its weights to RAM.
func (d dice) sleep(t *traits, spec Spec) {
	t.sleep = SleepSpec{
		Possible: true, Holds: size.Pools{}, KeepsRequests: !d.oneIn(3), LendsLeases: d.oneIn(2),
		Takes: d.pick(time.Millisecond, 350*time.Millisecond), Wake: d.pick(time.Millisecond, 500*time.Millisecond, 3*time.Second),
	}
	t.sleep.Freezes = !t.sleep.LendsLeases
	for _, pool := range spec.Size.Names() {
		t.sleep.Holds[pool] = spec.Size[pool] * int64(d.between(0, 4)) / 8
	}
	if spec.Size["gpu0"] > 0 && d.oneIn(2) {
		t.sleep.Holds[size.RAM] = spec.Size[size.RAM] + spec.Size["gpu0"]/2
	}
	if d.oneIn(4) {
		t.sleepFault = d.word("fails", "dies", "frees_nothing")
	}
	if d.oneIn(5) {
		t.wakeFault = d.word("fails", "dies")
	}
}

func (d dice) happen(w *world, name string) {
	switch d.between(0, 1000) % 30 {
	case 20, 21:
		if w.lastCall > 0 {
			w.leave(w.calls[RequestID(d.between(1, int(w.lastCall)))])
		}
	case 22, 23:
		for _, id := range w.workersOf(name) {
			w.die(id, reason.Code(d.word(string(reason.WorkerExited), string(reason.OutOfMemory))))
		}
	case 24:
		w.step(Unload{Model: name})
	case 25:
		d.model(w, name)
		w.configure()
	case 26:
		w.act(line{verb: "remove", subject: name})
	case 27:
		w.settings.Budget[size.RAM] = d.gib(4, 16)
		w.configure()
	case 28:
		w.machine = size.Pools{size.RAM: d.gib(3, 16)}
	default:
		takes := d.pick(time.Millisecond, 300*time.Millisecond, 4*time.Second, time.Minute)
		c := &call{takes: takes, hangs: d.oneIn(30), holds: d.oneIn(8), outgrows: d.oneIn(12), Arrive: Arrive{
			Model: name, Class: d.word("interactive", "batch", "background", "twin"), Key: d.word("", "other", "capped"),
			Deadline: d.pick(0, 0, 0, 5*time.Second, 5*time.Minute), Run: d.pick(takes, 0, time.Second), Resumable: !d.oneIn(3),
			Measurement: d.oneIn(8),
		}}
		d.size(c)
		w.ask(c)
	}
}

// size gives a call its tokens and its opening, and makes some calls embeddings, of one input or of several.
func (d dice) size(c *call) {
	if !c.Measurement && !d.oneIn(10) {
		c.Prompt = rapid.SampledFrom([]int{40, 40, 300, 1000, 5000}).Draw(d.t, "prompt")
		c.Tokens, c.Conversation = c.Prompt+256, []uint64{uint64(d.between(1, 2)), uint64(d.between(3, 9))}
	}
	if !c.Measurement && !c.holds && d.oneIn(2) {
		c.Size, c.Divisible = 1+int(c.takes.Milliseconds()), !d.oneIn(4)
	}
}
