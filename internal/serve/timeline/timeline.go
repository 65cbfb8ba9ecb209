// Package timeline keeps a node's recent history of workers and requests, for the dashboard.
//
// Readers poll for what is new, so a slow reader never blocks the node. Memory is bounded. Above a set rate for each
// model and class, requests are only counted, so that a flood neither pushes out the history nor overloads the
// browser.
package timeline

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"drayman/internal/core/ticket"
	"drayman/internal/serve/activity"
)

const (
	keptWorkers, keptRequests, keptCrowds = 512, 2048, 2048
	keptFreezes, keptTurns                = 256, 64

	// A series keeps up to burst ended requests individually, and then trickle more each second. The rest are only
	// counted.
	burst, trickle = 40, 2
	// A request is tracked from its admission while its series has fewer than mostWaiting open ones. Otherwise it is
	// tracked once it runs, up to mostOpen.
	mostWaiting, mostOpen = 24, 96
)

// Timeline is an activity.Observer.
type Timeline struct {
	began time.Time

	mu       sync.Mutex // held for no I/O and no encoding
	serial   uint64
	workers  ring[Worker]
	requests ring[Request]
	crowds   ring[Crowd]
	living   map[uint64]*Worker
	open     map[uint64]*Request
	series   map[seriesKey]*series
	spare    []*Request // so that a request which is only counted allocates nothing
}

type seriesKey struct{ model, class string }

// series is the history of one model and class.
type series struct {
	open  int
	spent int64 // of the burst
	crowd Crowd // of the second in which a request last ended
}

// New returns an empty timeline.
func New() *Timeline {
	return &Timeline{began: time.Now(), living: map[uint64]*Worker{}, open: map[uint64]*Request{}, series: map[seriesKey]*series{}}
}

func (t *Timeline) at(when time.Time) Time {
	return Time(t.began.UnixMilli() + when.Sub(t.began).Milliseconds())
}

func (t *Timeline) next() uint64 { t.serial++; return t.serial }

// Worker implements activity.Observer.
func (t *Timeline) Worker(e activity.Worker) {
	now := t.at(e.At)
	t.mu.Lock()
	defer t.mu.Unlock()
	w := t.living[e.ID]
	if w == nil {
		w = &Worker{ID: e.ID, Model: e.Model, Span: Span{From: now}}
		t.living[e.ID] = w
	}
	if n := len(w.Freezes); n > 0 && w.Freezes[n-1].To == 0 {
		w.Freezes[n-1].note(e.Change, now)
	}
	switch e.Change {
	case activity.Ready:
		w.Ready = now
	case activity.Frozen, activity.FallingAsleep:
		if len(w.Freezes) == keptFreezes {
			w.Freezes = slices.Delete(w.Freezes, 0, 1)
		}
		w.Freezes = append(w.Freezes, Freeze{Span: Span{From: now}, Sleep: e.Change == activity.FallingAsleep})
	case activity.Exited:
		w.To, w.Why = now, e.Why
		delete(t.living, e.ID)
		t.workers.add(t.next(), w, keptWorkers)
		t.dropIdleSeries(e.Model)
	default:
	}
}

// note updates an open freeze with the worker's next event.
func (f *Freeze) note(change activity.Change, now Time) {
	switch change {
	case activity.Asleep:
	case activity.Waking:
		f.Waking = now
	default:
		f.To = now
	}
}

// dropIdleSeries keeps names that come and go, as those of the tools' launches do, from piling up.
func (t *Timeline) dropIdleSeries(model string) {
	for name, l := range t.series {
		if name.model == model && l.open == 0 {
			t.closeCrowd(l)
			delete(t.series, name)
		}
	}
}

// Request implements activity.Observer.
func (t *Timeline) Request(e activity.Request) {
	now, name := t.at(e.At), seriesKey{e.Ask.Model, e.Ask.Class}
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.series[name]
	if l == nil {
		l = &series{crowd: Crowd{Model: name.model, Class: name.class}}
		t.series[name] = l
	}
	r := t.open[e.ID]
	if r == nil {
		if e.Change == activity.Admitted && l.open >= mostWaiting || e.Change != activity.Ended && l.open >= mostOpen {
			return
		}
		r = t.follow(l, &e)
	}
	if n := len(r.Turns); n > 0 && r.Turns[n-1].To == 0 {
		last := &r.Turns[n-1]
		last.To, last.Interrupted, last.Lost = now, e.Change == activity.Interrupted, e.Lost
	}
	switch e.Change {
	case activity.Started:
		if len(r.Turns) == keptTurns {
			r.Turns = slices.Delete(r.Turns, 1, 2)
		}
		r.Turns = append(r.Turns, Turn{Span: Span{From: now}, Worker: e.Worker})
	case activity.Ended:
		r.To, r.Outcome, r.PromptTokens, r.OutputTokens = now, outcome(&e), e.Result.PromptTokens, e.Result.OutputTokens
		t.end(l, r)
	default:
	}
}

func (t *Timeline) follow(l *series, e *activity.Request) (r *Request) {
	if n := len(t.spare); n > 0 {
		r, t.spare = t.spare[n-1], t.spare[:n-1]
	} else {
		r = &Request{}
	}
	ask := &e.Ask
	*r = Request{
		ID: e.ID, Model: ask.Model, Class: ask.Class, Key: ask.Key, Job: ask.Job,
		Span: Span{From: t.at(e.Arrived)}, EtaMs: e.ETA.Milliseconds(), EtaBoundMs: e.Bound.Milliseconds(), EtaGuess: e.Guess, Turns: r.Turns[:0],
	}
	switch {
	case ask.Exclusive > 0:
		r.Purpose = "measurement"
	case ask.Trivial:
		r.Purpose = "utility"
	case ask.IsControl():
		r.Purpose = "load"
	}
	t.open[e.ID] = r
	l.open++
	return r
}

const answered = "answered"

func outcome(e *activity.Request) string {
	if e.Why != nil {
		return string(e.Why.Code)
	}
	switch e.Result.Outcome {
	case ticket.Answered:
		return answered
	case ticket.Rejected:
		return "rejected"
	case ticket.Stalled:
		return "stalled"
	default:
		return "abandoned"
	}
}

// end keeps an ended request, or only counts it. One with several turns is always kept, since people look for those.
func (t *Timeline) end(l *series, r *Request) {
	delete(t.open, r.ID)
	l.open--
	if second := r.To - r.To%1000; second > l.crowd.From {
		t.closeCrowd(l)
		l.spent = max(0, l.spent-int64(second-l.crowd.From)/1000*trickle)
		l.crowd.From = second
	}
	if l.spent < burst || len(r.Turns) > 1 {
		l.spent = min(l.spent+1, burst)
		t.requests.add(t.next(), r, keptRequests)
		return
	}
	l.crowd.Count++
	if r.Outcome != answered {
		l.crowd.Failed++
	}
	t.spare = append(t.spare, r)
}

func (t *Timeline) closeCrowd(l *series) {
	if l.crowd.Count > 0 {
		t.crowds.add(t.next(), new(l.crowd), keptCrowds)
		l.crowd.Count, l.crowd.Failed = 0, 0
	}
}

// Read returns what is new since the cursor, or everything that is kept if the cursor is not valid. The caller must not
// change the records.
func (t *Timeline) Read(cursor string) News {
	run := strconv.FormatInt(t.began.UnixNano(), 36) + "-"
	digits, ours := strings.CutPrefix(cursor, run)
	seen, err := strconv.ParseUint(digits, 10, 64)
	news := News{Whole: !ours || err != nil, Open: Records{Workers: []*Worker{}, Requests: []*Request{}, Crowds: []*Crowd{}}}
	if news.Whole {
		seen = 0
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	news.Now, news.Cursor = t.at(time.Now()), run+strconv.FormatUint(t.serial, 10)
	news.Ended = Records{Workers: t.workers.after(seen), Requests: t.requests.after(seen), Crowds: t.crowds.after(seen)}
	for _, w := range t.living {
		own := *w
		own.Freezes = slices.Clone(w.Freezes)
		news.Open.Workers = append(news.Open.Workers, &own)
	}
	for _, r := range t.open {
		own := *r
		own.Turns = slices.Clone(r.Turns)
		news.Open.Requests = append(news.Open.Requests, &own)
	}
	for _, l := range t.series {
		if l.crowd.Count > 0 {
			news.Open.Crowds = append(news.Open.Crowds, new(l.crowd))
		}
	}
	return news
}
