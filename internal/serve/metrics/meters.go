// Package metrics counts what a node does, and writes it for Prometheus.
//
// A label's value is a name from the configuration or a constant of drayman's, never a caller's text.
package metrics

import (
	"maps"
	"slices"
	"sync"

	"drayman/internal/core/reason"
	"drayman/internal/serve/activity"
)

var (
	secondBounds = []float64{.005, .025, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800}
	ratioBounds  = []float64{.25, .5, .8, .9, 1, 1.1, 1.25, 1.5, 2, 4, 10}

	outcomes = [...]activity.Outcome{activity.Answered, activity.Rejected, activity.Abandoned, activity.Refused, activity.Failed}
)

// Meters is an activity.Observer. Its zero value counts nothing until Keep.
type Meters struct {
	mu      sync.Mutex // a scrape holds it only to copy
	models  map[string]*model
	classes []string
	errors  map[int]uint64 // by HTTP status
}

// model holds the counters of one model.
type model struct {
	classes                           map[string]*classMeters // by class, from its first request
	stops, errors                     map[reason.Code]uint64
	loads, falls, wakes               histogram
	sleeps                            uint64
	freezes, pauses, slots, evictions uint64 // preemptions; pauses are sleeps with requests
	prompt, cached, output            uint64 // tokens
}

// classMeters counts the requests of one model and class.
type classMeters struct {
	outcomes                       [len(outcomes)]uint64
	met, missed, unreachable       uint64 // deadlines
	wait, took, etaError, etaRatio histogram
}

const mostBounds = 15

// histogram is a plain value, so that it can be copied. Its bounds are its metric's.
type histogram struct {
	counts [mostBounds + 1]uint64
	sum    float64
}

func (h *histogram) observe(bounds []float64, value float64) {
	i, _ := slices.BinarySearch(bounds, value)
	h.counts[i]++
	h.sum += value
}

// Keep names the models and classes that are counted from now on, and forgets the others.
func (m *Meters) Keep(models, classes []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	kept := make(map[string]*model, len(models))
	for _, name := range models {
		kept[name] = m.models[name]
		if kept[name] == nil {
			// Prometheus's rate() misses the first increment of a new series, so the series that alerts need start at
			// zero.
			kept[name] = &model{
				classes: map[string]*classMeters{}, errors: map[reason.Code]uint64{},
				stops: map[reason.Code]uint64{reason.WorkerExited: 0, reason.WorkerStalled: 0, reason.LoadFailed: 0, reason.OutOfMemory: 0, reason.SleepFailed: 0},
			}
		}
		maps.DeleteFunc(kept[name].classes, func(class string, _ *classMeters) bool { return !slices.Contains(classes, class) })
	}
	m.models, m.classes = kept, slices.Sorted(slices.Values(classes))
}

// Failed counts an error that a client was told.
func (m *Meters) Failed(status int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.errors == nil {
		m.errors = map[int]uint64{}
	}
	m.errors[status]++
}

// Worker implements activity.Observer.
func (m *Meters) Worker(e activity.Worker) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch of := m.models[e.Model]; {
	case of == nil:
	case e.Change == activity.Ready:
		of.loads.observe(secondBounds, e.Took.Seconds())
	case e.Change == activity.Frozen:
		of.freezes++
	case e.Change == activity.FallingAsleep:
		of.sleeps++
		of.pauses += uint64(one(e.Paused > 0))
	case e.Change == activity.Asleep:
		of.falls.observe(secondBounds, e.Took.Seconds())
	case e.Change == activity.Awake:
		of.wakes.observe(secondBounds, e.Took.Seconds())
	case e.Change == activity.Exited:
		of.stops[e.Why.Code]++
	}
}

// Request implements activity.Observer.
func (m *Meters) Request(e activity.Request) {
	// A control request counts only if it is a client's, which Trivial marks: a call to a worker's own route, or
	// Ollama's request to load.
	if e.Change == activity.Admitted || (e.Ask.IsControl() && !e.Ask.Trivial) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	of := m.models[e.Ask.Model]
	if of == nil {
		return
	}
	l := of.classes[e.Ask.Class]
	if l == nil {
		if !slices.Contains(m.classes, e.Ask.Class) {
			return
		}
		l = &classMeters{}
		of.classes[e.Ask.Class] = l
	}
	switch {
	case e.Change == activity.Started && e.Turns == 1:
		l.wait.observe(secondBounds, e.At.Sub(e.Arrived).Seconds())
	case e.Change == activity.Interrupted && e.Why.Code == reason.Outranked:
		of.slots++
	case e.Change == activity.Interrupted && e.Why.Code == reason.Evicted:
		of.evictions++
	case e.Change == activity.Ended:
		of.end(&e)
		l.end(&e)
	}
}

func (m *model) end(e *activity.Request) {
	if e.Why != nil {
		m.errors[e.Why.Code]++
	}
	// The worker reports these figures, and a negative one must not make a counter fall.
	m.prompt += uint64(max(e.Result.PromptTokens, 0))
	m.cached += uint64(max(e.Result.CachedTokens, 0))
	m.output += uint64(max(e.Result.OutputTokens, 0))
}

func (l *classMeters) end(e *activity.Request) {
	outcome, took := e.Outcome(), e.At.Sub(e.Arrived)
	l.outcomes[slices.Index(outcomes[:], outcome)]++
	switch deadline := e.Ask.Deadline; {
	case deadline == 0:
	case outcome == activity.Refused && e.Why.Code == reason.DeadlineTooSoon:
		l.unreachable++
	case outcome == activity.Answered && took <= deadline:
		l.met++
	case outcome == activity.Failed, took > deadline: // a caller that left before the deadline is not a miss
		l.missed++
	}
	if outcome != activity.Answered {
		return
	}
	l.took.observe(secondBounds, took.Seconds())
	if e.ETA > 0 && !e.Ask.Trivial { // an ETA is the time that the model would take
		l.etaError.observe(secondBounds, (took - e.ETA).Abs().Seconds())
		l.etaRatio.observe(ratioBounds, float64(took)/float64(e.ETA))
	}
}

// copy returns a snapshot, so that a scrape does not hold the lock while it writes.
func (m *Meters) copy() *Meters {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := &Meters{models: make(map[string]*model, len(m.models)), classes: m.classes, errors: maps.Clone(m.errors)}
	for name, of := range m.models {
		c := *of
		c.stops, c.errors, c.classes = maps.Clone(of.stops), maps.Clone(of.errors), make(map[string]*classMeters, len(of.classes))
		for class, l := range of.classes {
			c.classes[class] = new(*l)
		}
		all.models[name] = &c
	}
	return all
}
