package sched

import (
	"fmt"
	"maps"
	"slices"
	"sort"
	"strings"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/text/size"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

type failer interface{ Fatalf(string, ...any) }

// world plays the machine and the callers on a virtual clock. It keeps its own books, and fails the test
// when the scheduler breaks a promise.
type world struct {
	t        failer
	s        *Scheduler
	now      time.Time
	agenda   []appointment
	settings Configure
	machine  size.Pools // what other programs leave; an absent pool is unknown
	traits   map[string]*traits
	procs    map[WorkerID]*proc
	calls    map[RequestID]*call
	lastCall RequestID
	steps    int
	// punctual says that nothing will go wrong, so every admitted deadline of the highest priority must be met.
	punctual bool

	loads, answers, refusals int
	futileLoads, futileSince int // loads in a row with no arrival or end between them
	lastRefusal              string
	log                      strings.Builder
}

type appointment struct {
	at time.Time
	do func()
}

// traits is how a model really behaves.
type traits struct {
	yield     time.Duration // how long a request takes to give way, if that is longer than usual
	load      time.Duration
	uses      size.Pools // if more than it declares
	badFile   bool
	failLoads int           // so many of the next loads fail
	prefill   time.Duration // an attempt interrupted sooner keeps nothing
	crowded   bool          // runs out of memory if loaded beside another model

	sleep SleepSpec
	// sleepFault and wakeFault are what goes wrong: "fails", "dies", or for a sleep "frees_nothing".
	sleepFault, wakeFault string
}

type proc struct {
	spec                    Spec
	exclusive               []string
	size                    size.Pools // what it holds now
	ready, stopping, frozen bool       // it is also frozen from the order to sleep until it is awake
	sleeper
	slots map[int]*call
}

type call struct {
	Arrive
	takes time.Duration
	done  time.Duration // of takes
	kept  time.Duration // of done, at its last interruption
	since time.Time
	pace
	preemptible, interrupted bool
	holds                    bool // it streams what cannot be resumed
	hangs                    bool
	outgrows                 bool // its first worker is too small for it
	tooSmall                 WorkerID
	disturbed                bool // it is a measurement, and was frozen or had company in this attempt
	then                     func()
	admits                   int
	proc                     *proc
	slot                     int
	leases                   map[string]int
	attempt                  int
	ended                    bool
	churn                    int // attempts in a row that were cut at once, with no arrival or end between them
	churnSince               int
}

const (
	checkTakes = time.Millisecond
	stopTakes  = 10 * time.Millisecond
)

func newWorld(t failer) *world {
	return &world{
		t: t, s: New(), now: epoch,
		traits: map[string]*traits{}, procs: map[WorkerID]*proc{}, calls: map[RequestID]*call{},
		settings: Configure{
			Budget: size.Pools{size.RAM: 10 * size.GiB}, Leases: map[string]Lease{}, KeyLimit: map[string]int{},
			Classes: map[string]Class{
				"interactive": {Priority: 96, MaxWait: 10 * time.Second},
				"batch":       {Priority: 55, MaxWait: 2 * time.Minute, Preemptible: true},
				"background":  {Priority: 20, MaxWait: 10 * time.Minute, Preemptible: true},
			},
		},
	}
}

func (w *world) say(format string, args ...any) {
	fmt.Fprintf(&w.log, "%7.2f  %s\n", w.now.Sub(epoch).Seconds(), fmt.Sprintf(format, args...))
}

func (w *world) require(ok bool, format string, args ...any) {
	if !ok {
		for _, r := range w.s.View(w.now).Requests {
			w.say("r%d for %s: %v", r.ID, w.calls[r.ID].describe(), r.Why)
		}
		w.t.Fatalf("%s\n%s", fmt.Sprintf(format, args...), w.log.String())
	}
}

func (w *world) after(d time.Duration, do func()) {
	at := w.now.Add(d)
	i := sort.Search(len(w.agenda), func(i int) bool { return w.agenda[i].at.After(at) })
	w.agenda = slices.Insert(w.agenda, i, appointment{at, do})
}

// runUntil lets things happen up to the limit, or until nothing more will.
func (w *world) runUntil(limit time.Time) {
	for {
		wake := w.s.NextTick()
		switch {
		case len(w.agenda) > 0 && !w.agenda[0].at.After(limit) && (wake.IsZero() || !w.agenda[0].at.After(wake)):
			next := w.agenda[0]
			w.agenda, w.now = w.agenda[1:], next.at
			next.do()
		case !wake.IsZero() && !wake.After(limit):
			w.now = wake
			w.step(Tick{})
		default:
			return
		}
	}
}

func (w *world) configure() {
	settings := w.settings
	settings.Budget, settings.Leases = maps.Clone(settings.Budget), maps.Clone(settings.Leases)
	settings.Models, settings.KeyLimit = slices.Clone(settings.Models), maps.Clone(settings.KeyLimit)
	w.step(settings)
}

func (w *world) spec(name string) *Spec {
	for i := range w.settings.Models {
		if w.settings.Models[i].Name == name {
			return &w.settings.Models[i]
		}
	}
	return nil
}

func (w *world) step(e Event) {
	w.steps++
	w.require(w.steps < 500_000, "the scheduler never comes to rest")
	for _, action := range w.stepAndCheckTick(e) {
		switch a := action.(type) {
		case Admit:
			c := w.calls[a.ID]
			c.admits++
			w.require(c.admits == 1 && a.ETA > 0, "r%d was admitted %d times, with ETA %s", a.ID, c.admits, a.ETA)
			w.say("r%d asks for %s, eta %.2f%s", a.ID, c.describe(), a.ETA.Seconds(), guessed(a.Guess))
			if c.Deadline > 0 {
				w.require(a.ETA <= c.Deadline, "r%d was admitted with an ETA past its deadline", a.ID)
				w.after(c.Deadline-time.Nanosecond, func() { w.checkDeadline(c) })
			}
		case Refuse:
			c := w.calls[a.ID]
			w.require(c.proc == nil && a.Err.Message != "", "r%d was refused while running, or without words", a.ID)
			w.refusals++
			w.lastRefusal = a.Err.Message
			w.say("r%d refused: %s", a.ID, a.Err.Code)
			w.end(c)
		case Run:
			w.run(a)
		case Interrupt:
			w.interrupt(a)
		case Freeze:
			w.freeze(w.procs[a.Worker])
		case Thaw:
			w.thaw(w.procs[a.Worker])
		case Sleep:
			w.sleep(a)
		case Wake:
			w.wake(a)
		case Report:
			if a.Why.Code == reason.ProtectedTurn {
				w.say("protected turn for %s", a.Model)
			}
		case Check:
			w.check(a)
		case Start:
			w.start(a)
		case Stop:
			w.stop(a)
		}
	}
	w.checkMeasurements()
	w.retime()
}

func guessed(guess bool) string {
	if guess {
		return ", a guess"
	}
	return ""
}

// admitDeadline runs just before an admitted deadline ends. Faults and wrong forecasts can make a request late,
// but a protected turn of a lower class never may.
func (w *world) checkDeadline(c *call) {
	priority := w.settings.Classes[c.Class].Priority
	if c.ended || c.Measurement {
		return
	}
	w.require(!w.punctual || priority < w.settings.Classes["interactive"].Priority, "r%d has missed its deadline of %s", c.ID, c.Deadline)
	if t := w.s.protectedTurn; t != nil && c.proc == nil && t.demand.class.Priority < priority {
		w.require(t.began.IsZero(), "r%d is missing its deadline behind a protected turn", c.ID)
	}
}

// checkMeasurements makes sure that a measurement which has had company never ends as if it had had none.
func (w *world) checkMeasurements() {
	for _, own := range w.procs {
		for _, c := range own.slots {
			if !c.Measurement || own.stopping {
				continue
			}
			c.disturbed = c.disturbed || own.frozen
			for _, p := range w.procs {
				near := p == own || !p.spec.Remote && !own.spec.Remote
				c.disturbed = c.disturbed || near && !p.stopping && (!p.ready || p == own && len(p.slots) > 1 || p != own && len(p.slots) > 0 && !p.frozen)
			}
			w.require(!c.disturbed || c.interrupted || own.frozen, "r%d has not had the machine to itself", c.ID)
		}
	}
}

func (c *call) describe() string {
	text := c.Model
	if c.Class != "interactive" {
		text += "@" + c.Class
	}
	if c.Key != "" {
		text += " as " + c.Key
	}
	if c.Measurement {
		text += " alone"
	}
	return text
}

func (w *world) ask(c *call) {
	w.lastCall++
	c.holds = c.holds && !c.Measurement
	c.ID = w.lastCall
	w.calls[c.ID] = c
	w.step(c.Arrive)
	w.require(c.admits == 1 || c.ended, "r%d got no answer to its arrival", c.ID)
}

func (w *world) end(c *call) {
	w.require(!c.ended, "r%d ended twice", c.ID)
	c.ended = true
	if c.then != nil {
		w.after(0, c.then)
	}
}

func (c *call) leaveSlot() {
	if c.proc != nil {
		delete(c.proc.slots, c.slot)
	}
	c.proc = nil
	c.attempt++
}

func (w *world) finish(c *call, e Finish) {
	c.leaveSlot()
	w.end(c)
	e.ID = c.ID
	w.step(e)
}

func (w *world) leave(c *call) {
	if !c.ended {
		w.say("r%d leaves", c.ID)
		w.finish(c, Finish{})
	}
}

func (w *world) run(a Run) {
	c, p := w.calls[a.ID], w.procs[a.Worker]
	w.require(!c.ended && c.proc == nil, "r%d was run twice, or after its end", a.ID)
	w.require(p != nil && p.ready && !p.stopping && !p.frozen && p.spec.Name == c.Model, "r%d was given a worker that cannot serve it", a.ID)
	w.require(a.Slot < p.spec.Slots && p.slots[a.Slot] == nil, "r%d was given a slot that is not free", a.ID)
	c.proc, c.slot, p.slots[a.Slot], c.leases = p, a.Slot, c, w.spec(c.Model).Leases
	w.checkLimits(c)
	w.checkCache(p)
	w.say("r%d runs on %s#%d slot %d", a.ID, c.Model, a.Worker, a.Slot)
	c.preemptible, c.interrupted, c.disturbed, c.done = a.Preemptible, false, false, c.kept
	c.pace = pace{slowdown: 1, timedAt: w.now}
	w.require(a.Worker > c.tooSmall, "r%d was given a worker that is too small for it", a.ID)
	if c.outgrows {
		w.outgrow(c, a.Worker)
		return
	}
	w.compute(c)
	if c.holds {
		w.after(0, func() {
			c.interrupted = false // it refuses, and the order lapses
			w.step(Hold{ID: c.ID})
		})
	}
}

func (w *world) outgrow(c *call, worker WorkerID) {
	attempt := c.attempt
	c.since = w.now
	w.after(0, func() {
		if c.attempt == attempt {
			w.say("r%d outgrows it", c.ID)
			c.outgrows, c.tooSmall = false, worker
			c.leaveSlot()
			w.step(Outgrow{ID: c.ID})
		}
	})
}

func (w *world) interrupt(a Interrupt) {
	c := w.calls[a.ID]
	if c.proc == nil {
		return // its connection has just broken
	}
	w.require(c.preemptible && (!c.proc.frozen || c.proc.asleep), "r%d may not be interrupted, or cannot hear it", a.ID)
	w.require(w.higherWaits(c) || c.disturbed || c.Divisible || c.proc.asleep, "r%d was interrupted for nothing higher", a.ID)
	c.interrupted = true
	p := c.proc
	w.after(max(stopTakes, w.traits[c.Model].yield), func() {
		if c.proc == p && c.interrupted && !c.holds {
			w.yield(c)
		}
	})
}

func (w *world) yield(c *call) {
	if !c.proc.frozen {
		c.catchUp(w.now)
	}
	advanced := (c.proc.spec.Resumable || c.Divisible) && !c.Measurement && c.done-c.kept > w.traits[c.Model].prefill
	if advanced {
		c.kept = min(c.done, c.takes)
	}
	w.say("r%d yields, %.2f kept", c.ID, c.kept.Seconds())
	if news := int(w.lastCall) + w.answers + w.refusals; w.now.Sub(c.since) > 10*stopTakes || news != c.churnSince {
		c.churn, c.churnSince = 0, news
	}
	c.churn++
	w.require(c.churn < 20, "r%d is given a slot only to lose it, again and again", c.ID)
	c.leaveSlot()
	yield := Yield{ID: c.ID, Advanced: advanced, Left: c.takes - c.kept}
	if c.kept == 0 { // nothing has been learned that would correct its forecast
		yield.Left, yield.Longest = c.Run, c.Longest
	}
	w.step(yield)
}

func (w *world) higherWaits(c *call) bool {
	classes := w.settings.Classes
	for _, other := range w.calls {
		if !other.ended && classes[other.Class].Priority > classes[c.Class].Priority {
			return true
		}
	}
	return false
}

func (w *world) freeze(p *proc) {
	w.require(p.ready && !p.frozen && p.spec.Freezable, "%s cannot be frozen", p.spec.Name)
	w.say("freeze %s", p.spec.Name)
	w.pause(p)
}

func (w *world) pause(p *proc) {
	p.frozen = true
	for _, c := range p.slots {
		w.require(c.preemptible, "r%d was frozen, but is not preemptible", c.ID)
		c.catchUp(w.now)
		c.attempt++
	}
}

func (w *world) thaw(p *proc) {
	w.require(p.frozen && !p.asleep, "%s was thawed twice, or in its sleep", p.spec.Name)
	w.say("thaw %s", p.spec.Name)
	w.goOn(p)
}

func (w *world) goOn(p *proc) {
	p.frozen = false
	for _, index := range slices.Sorted(maps.Keys(p.slots)) {
		w.compute(p.slots[index])
	}
}

// compute lets a request run until its end, unless its attempt ends first.
func (w *world) compute(c *call) {
	c.since, c.timedAt = w.now, w.now
	w.awaitEnd(c)
}

func (w *world) awaitEnd(c *call) {
	attempt := c.attempt
	w.after(scaled(max(c.takes-c.done, 0), c.slowdown), func() {
		switch {
		case c.attempt != attempt:
		case c.hangs:
			w.say("r%d stalls", c.ID)
			w.finish(c, Finish{Stalled: true})
		default:
			w.answers++
			w.say("r%d done", c.ID)
			w.finish(c, Finish{Answered: true})
		}
	})
}

func (w *world) checkLimits(started *call) {
	units, sameKey := map[string]int{}, 0
	for _, p := range w.procs {
		for _, c := range p.slots {
			for name, n := range c.leases {
				if !p.frozen && !c.interrupted {
					units[name] += n
				}
			}
			if c.Key == started.Key {
				sameKey++
			}
		}
	}
	for name := range started.leases {
		lease := w.settings.Leases[name]
		w.require(lease.Exclusive || units[name] <= lease.Count, "lease %s is overdrawn", name)
	}
	limit, ok := w.settings.KeyLimit[started.Key]
	w.require(!ok || sameKey <= limit, "key %s is over its limit", started.Key)
}

func (w *world) check(a Check) {
	checked := Checked{Check: a, Size: w.spec(a.Model).Size, Load: w.spec(a.Model).Load, LoadGuess: w.spec(a.Model).LoadGuess}
	checked.Sleep = w.traits[a.Model].sleep
	w.after(checkTakes, func() {
		if w.traits[a.Model].badFile && !a.ForWake {
			checked.Err = reason.New(reason.ModelUnavailable, "bad file")
		}
		checked.Free = maps.Clone(w.machine)
		for pool := range checked.Free {
			for _, p := range w.procs {
				if p.ready && !p.waking {
					checked.Free[pool] -= p.size[pool]
				}
			}
		}
		w.step(checked)
	})
}

func (w *world) start(a Start) {
	spec, traits := *w.spec(a.Model), w.traits[a.Model]
	p := &proc{spec: spec, size: a.Size, slots: map[int]*call{}, sleeper: sleeper{traits: traits}}
	for name := range spec.Leases {
		if w.settings.Leases[name].Exclusive {
			p.exclusive = append(p.exclusive, name)
		}
	}
	w.require(amountOf(spec.Size).fits(amountOf(a.Size)), "%s reserves less than it declares", a.Model)
	w.require(len(w.workersOf(a.Model)) < spec.Replicas, "%s has too many workers", a.Model)
	w.procs[a.Worker] = p
	w.takeRoom(p, nil)
	w.loads++
	w.say("load %s#%d", a.Model, a.Worker)

	w.after(traits.load, func() {
		switch {
		case p.stopping:
		case traits.failLoads > 0:
			traits.failLoads--
			w.die(a.Worker, reason.LoadFailed)
		case traits.crowded && len(w.procs) > 1:
			w.die(a.Worker, reason.OutOfMemory)
		default:
			p.ready = true
			w.step(Ready{Worker: a.Worker})
			if traits.uses != nil {
				p.size = p.size.Max(traits.uses)
				w.step(Measured{Worker: a.Worker, Peak: traits.uses})
			}
		}
	})
}

// takeRoom checks a worker that starts or wakes, and has held so much until now.
func (w *world) takeRoom(p *proc, before size.Pools) {
	w.checkBudget(p, before)
	for _, other := range w.procs {
		free := other.spec.Name == p.spec.Name || other.lent || shared(other.exclusive, p.exclusive) == ""
		w.require(free, "%s and %s share an exclusive lease", p.spec.Name, other.spec.Name)
	}
	if news := int(w.lastCall) + w.answers + w.refusals; news != w.futileSince {
		w.futileLoads, w.futileSince = 0, news
	}
	w.futileLoads++
	w.require(!w.punctual || w.futileLoads < 30, "models are loaded only to be evicted, again and again")
}

// checkBudget requires that the pools in which a worker has just grown are within their budgets.
func (w *world) checkBudget(p *proc, before size.Pools) {
	for pool, n := range p.size {
		var used int64
		for _, other := range w.procs {
			used += other.size[pool]
		}
		w.require(n <= before[pool] || used <= w.settings.Budget[pool], "%s has taken %s over its budget", p.spec.Name, pool)
	}
}

func (w *world) stop(a Stop) {
	p := w.procs[a.Worker]
	w.require(p != nil && !p.stopping && (!p.frozen || p.asleep), "worker %d was stopped twice, or while frozen", a.Worker)
	ill := a.Why.Code == reason.WorkerStalled || a.Why.Code == reason.WorkerError || w.cannotFinish(p, a.Why)
	w.require(len(p.slots) == 0 || ill, "%s was stopped in the middle of a request", p.spec.Name)
	pinned := w.spec(p.spec.Name) != nil && w.spec(p.spec.Name).Pinned
	w.require(!pinned || a.Why.Code != reason.Evicted || p.hasSlept, "the pinned %s was evicted", p.spec.Name)
	p.stopping = true
	w.say("stop %s#%d: %s", p.spec.Name, a.Worker, a.Why.Code)
	w.after(stopTakes, func() { w.exit(a.Worker, a.Why) })
}

func (w *world) die(id WorkerID, code reason.Code) {
	if p := w.procs[id]; p != nil && !p.stopping {
		w.say("%s#%d dies: %s", p.spec.Name, id, code)
		w.exit(id, reason.New(code, "it died"))
	}
}

// exit ends a process. Its callers notice before the supervisor does, as they do in life.
func (w *world) exit(id WorkerID, cause *reason.Error) {
	p := w.procs[id]
	if p == nil {
		return
	}
	for _, index := range slices.Sorted(maps.Keys(p.slots)) {
		c := p.slots[index]
		if p.asleep && !c.holds {
			w.yield(c)
			continue
		}
		c.leaveSlot()
		w.step(ConnectionFailed{ID: c.ID, Cause: "EOF", Retry: true})
	}
	// What was sent in the meantime never arrives.
	unsent := maps.Clone(p.slots)
	for _, c := range unsent {
		c.leaveSlot()
	}
	p.stopping = true
	delete(w.procs, id)
	w.step(Exited{Worker: id, Cause: cause})
	for _, index := range slices.Sorted(maps.Keys(unsent)) {
		w.step(ConnectionFailed{ID: unsent[index].ID, Cause: "refused", Retry: true, Unsent: true})
	}
}

func (w *world) workersOf(model string) []WorkerID {
	var ids []WorkerID
	for _, id := range slices.Sorted(maps.Keys(w.procs)) {
		if w.procs[id].spec.Name == model {
			ids = append(ids, id)
		}
	}
	return ids
}

// finishUp checks that every request has ended, and that a shutdown leaves nothing.
func (w *world) finishUp() {
	for _, r := range w.s.View(w.now).Requests {
		w.say("r%d for %s is left: %v", r.ID, w.calls[r.ID].describe(), r.Why)
	}
	for id, c := range w.calls {
		w.require(c.ended, "r%d never ended", id)
	}
	w.step(Shutdown{})
	w.runUntil(w.now.Add(time.Hour))
	w.require(len(w.procs) == 0 && len(w.s.workers) == 0 && len(w.s.requests) == 0, "something outlived the shutdown")
	for name, n := range w.s.leased {
		w.require(n == 0, "lease %s leaked", name)
	}
}
