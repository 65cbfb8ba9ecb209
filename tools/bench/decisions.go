package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/serve/sched"
	"drayman/internal/text/size"
	"drayman/internal/tools/bench"
)

const (
	decisionModels  = 100
	decisionWaiting = 10_000
	decisionsTimed  = 50_000
)

// decisionSet is the time of each Step while the queue stays at one length.
type decisionSet struct {
	Waiting int     `json:"waiting"`
	Room    int     `json:"room_for_models"`
	Steps   int     `json:"steps"`
	Loads   int     `json:"loads"`
	Median  float64 `json:"median_us"`
	Mean    float64 `json:"mean_us"`
	P99     float64 `json:"p99_us"`
}

func (h *harness) decisions(ctx context.Context) error {
	if !slices.Contains(h.servers, drayman) {
		return nil
	}
	var sets []decisionSet
	for _, room := range []int{1, 10, 50, decisionModels} {
		for _, waiting := range []int{decisionWaiting, 10 * decisionWaiting} {
			h.say("%d waiting, with room for %d models", waiting, room)
			set, err := timeDecisions(ctx, waiting, room, cmp.Or(h.samples, decisionsTimed))
			if err != nil {
				return err
			}
			sets = append(sets, set)
		}
	}
	return h.keepOwn(sets)
}

func timeDecisions(ctx context.Context, waiting, room, steps int) (decisionSet, error) {
	c := newCrowd(room)
	for i := range waiting {
		c.step(c.arrival(crowdClasses[i%len(crowdClasses)]))
	}
	c.took, c.loads = nil, 0
	for len(c.took) < steps && c.err == nil && ctx.Err() == nil {
		c.advance()
	}
	var sum float64
	for _, us := range c.took {
		sum += us
	}
	return decisionSet{
		Waiting: waiting, Room: room, Steps: len(c.took), Loads: c.loads,
		Median: bench.Median(c.took), Mean: sum / float64(len(c.took)), P99: bench.Percentile(c.took, 99),
	}, cmp.Or(c.err, ctx.Err())
}

var crowdClasses = []string{"interactive", "batch", "background"}

// crowd plays the callers and the workers on a virtual clock. Each request that ends is followed by
// another of its class, for any model and from any of four keys.
type crowd struct {
	sched  *sched.Scheduler
	now    time.Time
	random *rand.Rand
	due    []dueEvent // the soonest is last
	open   map[sched.RequestID]sched.Arrive
	lastID sched.RequestID

	took  []float64
	loads int
	err   error
}

type dueEvent struct {
	at    time.Time
	event sched.Event
}

const crowdLoad = 2 * time.Second

func newCrowd(room int) *crowd {
	c := &crowd{sched: sched.New(), now: time.Unix(0, 0), random: rand.New(rand.NewPCG(1, 1)), open: map[sched.RequestID]sched.Arrive{}}
	settings := sched.Configure{Budget: size.Pools{size.RAM: int64(room) * size.GiB}, Classes: map[string]sched.Class{
		"interactive": {Priority: 96, MaxWait: 10 * time.Second},
		"batch":       {Priority: 55, MaxWait: 2 * time.Minute, Preemptible: true},
		"background":  {Priority: 20, MaxWait: 10 * time.Minute, Preemptible: true},
	}}
	for i := range decisionModels {
		settings.Models = append(settings.Models, sched.Spec{
			Name: fmt.Sprint("m", i), Version: "1", Size: size.Pools{size.RAM: size.GiB}, Load: crowdLoad,
			Slots: 2, Replicas: 1, Freezable: true, Resumable: true,
		})
	}
	c.step(settings)
	return c
}

func (c *crowd) arrival(class string) sched.Arrive {
	c.lastID++
	c.open[c.lastID] = sched.Arrive{
		ID: c.lastID, Model: fmt.Sprint("m", c.random.IntN(decisionModels)), Class: class, Key: fmt.Sprint("k", c.random.IntN(4)),
		Run: time.Duration(200+c.random.IntN(1800)) * time.Millisecond, Resumable: true,
	}
	return c.open[c.lastID]
}

func (c *crowd) after(d time.Duration, event sched.Event) {
	at := c.now.Add(d)
	i := sort.Search(len(c.due), func(i int) bool { return !c.due[i].at.After(at) })
	c.due = slices.Insert(c.due, i, dueEvent{at, event})
}

// advance moves the clock to whatever comes next.
func (c *crowd) advance() {
	last, wake := len(c.due)-1, c.sched.NextTick()
	switch {
	case !wake.IsZero() && (last < 0 || wake.Before(c.due[last].at)):
		c.now = wake
		c.step(sched.Tick{})
	case last < 0:
		c.err = fmt.Errorf("the scheduler stands still with %d requests open", len(c.open))
	default:
		next := c.due[last]
		c.now, c.due = next.at, c.due[:last]
		if end, ok := next.event.(sched.Finish); ok {
			c.after(0, c.arrival(c.open[end.ID].Class))
			delete(c.open, end.ID)
		}
		c.step(next.event)
	}
}

func (c *crowd) step(event sched.Event) {
	began := time.Now()
	actions := c.sched.Step(c.now, event)
	c.took = append(c.took, float64(time.Since(began))/float64(time.Microsecond))
	for _, action := range actions {
		switch a := action.(type) {
		case sched.Check:
			c.after(time.Millisecond, sched.Checked{Check: a, Size: size.Pools{size.RAM: size.GiB}, Load: crowdLoad})
		case sched.Start:
			c.loads++
			c.after(crowdLoad, sched.Ready{Worker: a.Worker})
		case sched.Stop:
			c.after(10*time.Millisecond, sched.Exited{Worker: a.Worker, Cause: reason.New(a.Why.Code, "stopped")})
		case sched.Run:
			c.after(c.open[a.ID].Run, sched.Finish{ID: a.ID, Answered: true})
		case sched.Interrupt:
			c.due = slices.DeleteFunc(c.due, func(d dueEvent) bool { return d.event == sched.Finish{ID: a.ID, Answered: true} })
			c.after(10*time.Millisecond, sched.Yield{ID: a.ID, Advanced: true, Left: c.open[a.ID].Run})
		case sched.Refuse:
			c.err = fmt.Errorf("a request was refused: %w", a.Err)
		}
	}
}

func micros(us float64) string { return number("%.1f µs", us) }

// judgeDecisions takes the slowest machine at the stated queue, and the largest growth beyond it.
func judgeDecisions(results []result) []verdict {
	sets := ownSamples[[]decisionSet](results)
	var slowest, growth float64
	for i := 0; i+1 < len(sets); i += 2 {
		slowest, growth = max(slowest, sets[i].Mean), max(growth, sets[i+1].Mean/sets[i].Mean)
	}
	return []verdict{
		judged("One decision with 10,000 waiting and 100 models, mean", micros(slowest), "under 100 µs", slowest > 0 && slowest < 100),
		judged("The same with 100,000 waiting, over that", times(growth), "about the same: within 1.5x", growth > 0 && growth <= 1.5),
	}
}

func decisionsTable(results []result) table {
	t := table{{"Room for", "Waiting", "Median", "Mean", "p99", "Decisions", "Loads"}}
	for _, s := range ownSamples[[]decisionSet](results) {
		t = append(t, []string{
			of(s.Room, decisionModels), fmt.Sprint(s.Waiting), micros(s.Median), micros(s.Mean), micros(s.P99), fmt.Sprint(s.Steps), fmt.Sprint(s.Loads),
		})
	}
	return t
}
