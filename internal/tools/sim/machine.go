package sim

import (
	"math"
	"slices"
	"sort"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/serve/estimate"
	"drayman/internal/serve/sched"
	"drayman/internal/text/size"
)

const (
	checkTakes = time.Millisecond
	yieldTakes = 20 * time.Millisecond // closing the connection, and saving the slot
	stopTakes  = 20 * time.Millisecond
	// sliceTokens is llama.cpp's batch size. A prefill can stop only between
	// batches.
	sliceTokens = 512
	// instant is the tolerance for rounding errors in work, in seconds.
	instant = 1e-6
	forever = time.Duration(math.MaxInt64)
)

var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// machine carries out a scheduler's actions, as a node and its workers would.
type machine struct {
	Scenario
	totals
	scheduler scheduler
	now       time.Duration
	agenda    []appointment
	models    map[string]*model
	workers   []*worker
	calls     []*call // by ID, from 1
	open      int
	files     promptFiles

	reportedAt time.Duration // when the scheduler last had a Progress
}

type totals struct {
	swaps, sleeps, interruptions int
	loading                      time.Duration
	lost                         float64 // seconds
}

type appointment struct {
	at time.Duration
	do func()
}

type model struct {
	Model
	spec   sched.Spec
	record estimate.Record
	cards  []string
}

type worker struct {
	id                      sched.WorkerID
	model                   *model
	started                 time.Duration
	ready, frozen, stopping bool
	calls                   []*call
	prompts                 []promptID // in its slots, the latest last
	speed                   float64    // of each of its calls, 1 being that of one alone
}

// call is a request's progress. Work is measured in the seconds that it takes
// when run alone.
type call struct {
	Request
	id             sched.RequestID
	model          *model
	worker         *worker
	prefill, total float64
	done, kept     float64
	yieldAt        float64 // the work at which it has to give up its slot; zero if it does not
	leaving        bool    // it has stopped computing, and is about to yield
	ran, decoded   time.Duration

	cached, expectedCached int   // tokens of its prompt that it need not read, and that the scheduler expected
	behind                 *call // it waits for this call to process a prefix that they share
	promptKept             bool

	keptPrompt float64 // the share of its prompt that it kept at its last interruption
	keptOutput int     // and the tokens

	arrived, ended, eta, bound time.Duration
	answered, refused          bool
}

func newMachine(s Scenario, scheduler scheduler) *machine {
	m := &machine{Scenario: s, scheduler: scheduler, models: map[string]*model{}}
	m.files.Caches, m.files.with = s.Caches, map[promptID]*holders{}
	settings := s.Settings
	settings.Models = slices.Clone(settings.Models)
	for i, spec := range settings.Models {
		own := &model{Model: s.Models[spec.Name], spec: spec, record: s.Models[spec.Name].Known.Clone()}
		own.cards = slices.DeleteFunc(spec.Size.Names(), func(pool string) bool { return pool == size.RAM })
		m.models[spec.Name], settings.Models[i].Load = own, own.record.Load(0, true)
		settings.Models[i].Shared.Widths = own.record.Widths(spec.Device(), spec.Slots)
	}
	m.step(settings)
	return m
}

func (m *machine) after(d time.Duration, do func()) {
	i := sort.Search(len(m.agenda), func(i int) bool { return m.agenda[i].at > m.now+d })
	m.agenda = slices.Insert(m.agenda, i, appointment{m.now + d, do})
}

// runUntil advances the simulation to the limit or, with orIdle, until no
// request or load is under way.
func (m *machine) runUntil(limit time.Duration, orIdle bool) {
	for !orIdle || m.open > 0 || len(m.agenda) > 0 {
		m.settlePrompts()
		m.shareDevices()
		c, next := m.nextMilestone()
		wake, appointed := forever, forever
		if at := m.scheduler.NextTick(); !at.IsZero() {
			wake = max(at.Sub(epoch), m.now)
		}
		if len(m.agenda) > 0 {
			appointed = m.agenda[0].at
		}
		m.advance(min(next, wake, appointed, limit))
		switch m.now {
		case next:
			m.reach(c)
		case appointed:
			do := m.agenda[0].do
			m.agenda = m.agenda[1:]
			do()
		case wake:
			m.step(sched.Tick{})
		default:
			return
		}
	}
}

func (m *machine) step(event sched.Event) {
	for _, action := range m.scheduler.Step(epoch.Add(m.now), event) {
		switch a := action.(type) {
		case sched.Admit:
			m.calls[a.ID-1].eta, m.calls[a.ID-1].bound = a.ETA, a.Bound
		case sched.Refuse:
			m.calls[a.ID-1].refused = true
			m.open--
		case sched.Run:
			c, w := m.calls[a.ID-1], m.worker(a.Worker)
			c.worker, w.calls = w, append(w.calls, c)
			m.beginPrompt(c)
		case sched.Interrupt:
			m.interrupt(m.calls[a.ID-1], a.Evict)
		case sched.Freeze:
			m.worker(a.Worker).frozen = true
		case sched.Thaw:
			m.worker(a.Worker).frozen = false
		case sched.Sleep:
			m.sleep(m.worker(a.Worker))
		case sched.Wake:
			m.wake(m.worker(a.Worker))
		case sched.Check:
			own := m.models[a.Model]
			m.after(checkTakes, func() {
				m.step(sched.Checked{Check: a, Size: own.spec.Size, Load: own.record.Load(0, true), Sleep: own.Sleep})
			})
		case sched.Start:
			m.start(a)
		case sched.Stop:
			m.stop(a)
		}
	}
}

func (m *machine) worker(id sched.WorkerID) *worker {
	return m.workers[slices.IndexFunc(m.workers, func(w *worker) bool { return w.id == id })]
}

func (m *machine) start(a sched.Start) {
	w := &worker{id: a.Worker, model: m.models[a.Model], started: m.now}
	m.workers = append(m.workers, w)
	m.after(w.model.Load, func() {
		if !w.stopping {
			w.ready = true
			m.loading += w.model.Load
			w.model.record.LearnLoad(w.model.Load, true)
			m.step(sched.Ready{Worker: w.id})
		}
	})
}

func (m *machine) sleep(w *worker) {
	w.frozen = true
	m.swaps++
	m.sleeps++
	m.loading += w.model.Sleep.Takes
	m.after(w.model.Sleep.Takes, func() { m.step(sched.Slept{Worker: w.id, Holds: w.model.Sleep.Holds}) })
}

func (m *machine) wake(w *worker) {
	m.loading += w.model.Sleep.Wake
	m.after(w.model.Sleep.Wake, func() {
		w.frozen = false
		m.step(sched.Woke{Worker: w.id})
	})
}

func (m *machine) stop(a sched.Stop) {
	w := m.worker(a.Worker)
	w.stopping = true
	if a.Why.Code == reason.Evicted {
		m.swaps++
	}
	if !w.ready {
		m.loading += m.now - w.started
		m.lost += (m.now - w.started).Seconds()
	}
	m.after(stopTakes, func() {
		m.workers = slices.DeleteFunc(m.workers, func(other *worker) bool { return other == w })
		m.step(sched.Exited{Worker: w.id, Cause: a.Why})
	})
}

func (m *machine) arrive(r Request) {
	own := m.models[r.Model]
	c := &call{Request: r, id: sched.RequestID(len(m.calls) + 1), model: own, arrived: m.now, prefill: own.prefill(r), total: own.alone(r)}
	c.expectedCached = m.expectCached(c)
	m.calls = append(m.calls, c)
	m.open++
	if r.Deadline > 0 || m.now-m.reportedAt >= sched.ProgressInterval {
		m.reportProgress()
	}
	times := own.record.Left(c.work(), 0, 0)
	m.step(sched.Arrive{
		ID: c.id, Model: r.Model, Class: r.Class, Key: r.Key, Deadline: r.Deadline, Resumable: true,
		Run: times.Mean, Longest: times.Longest, Spread: sched.SpreadOf(times),
		Footprint: sched.Footprint{Prompt: r.Prompt, Tokens: own.record.Tokens(c.work())},
	})
}
