package sim

import (
	"math"
	"slices"
	"time"

	"drayman/internal/serve/estimate"
	"drayman/internal/serve/sched"
)

// paused reports whether the call has a slot, but computes nothing.
func (c *call) paused() bool { return c.leaving || c.behind != nil }

// jobs is how many shares of its device the worker takes.
func (w *worker) jobs() float64 {
	var prefills, decodes float64
	for _, c := range w.calls {
		switch {
		case w.frozen || c.paused():
		case c.done < c.prefill:
			prefills++
		case decodes == 0:
			decodes = 1
		default:
			decodes += w.model.crowding(c.Request)
		}
	}
	return prefills + decodes
}

func (a *model) sharesDevice(b *model) bool {
	if a.spec.Remote || b.spec.Remote {
		return a == b
	}
	return len(a.cards)+len(b.cards) == 0 || slices.ContainsFunc(a.cards, func(card string) bool { return slices.Contains(b.cards, card) })
}

func (m *machine) shareDevices() {
	for _, w := range m.workers {
		w.speed = 0
		if w.jobs() == 0 {
			continue
		}
		var jobs float64
		for _, other := range m.workers {
			if w.model.sharesDevice(other.model) {
				jobs += other.jobs()
			}
		}
		w.speed = 1 / jobs
	}
}

// milestone returns the amount of work at which the call next changes state.
func (c *call) milestone() float64 {
	switch {
	case c.yieldAt > 0:
		return c.yieldAt
	case c.done < c.prefill:
		return c.prefill
	}
	return c.total
}

func (m *machine) nextMilestone() (first *call, at time.Duration) {
	at = forever
	for _, w := range m.workers {
		for _, c := range w.calls {
			if w.speed == 0 || c.paused() {
				continue
			}
			if t := m.now + seconds((c.milestone()-c.done)/w.speed); t < at {
				first, at = c, t
			}
		}
	}
	return first, at
}

// advance moves the clock forward. No milestone may come before the new time.
func (m *machine) advance(to time.Duration) {
	passed := to - m.now
	m.now = to
	for _, w := range m.workers {
		for _, c := range w.calls {
			if w.speed == 0 || c.paused() {
				continue
			}
			c.ran += passed
			if c.done >= c.prefill {
				c.decoded += passed
			}
			milestone := c.milestone()
			c.done += passed.Seconds() * w.speed
			if c.done > milestone-instant {
				c.done = milestone
			}
		}
	}
}

// reach acts on a milestone. The end of a prefill only changes the speeds.
func (m *machine) reach(c *call) {
	if c.done >= c.total {
		m.finish(c)
	} else if c.yieldAt > 0 && c.done >= c.yieldAt {
		m.yield(c)
	}
}

func (m *machine) finish(c *call) {
	m.keepPrompt(c)
	c.leaveSlot()
	c.answered, c.ended = true, m.now
	m.open--
	sharing := m.scheduler.Sharing(epoch.Add(m.now), c.id)
	c.model.record.Learn(estimate.Sample{
		Origin: c.work().Origin, Prompt: c.Prompt, MaxTokens: c.MaxTokens, Output: c.Output, Took: c.ran, Decode: c.decoded, Sharing: sharing,
		Cached: float64(c.cached) / float64(max(c.Prompt, 1)),
	})
	m.step(sched.Finish{ID: c.id, Answered: true, Widths: c.model.record.WidthsAfter(sharing)})
}

func (c *call) leaveSlot() {
	c.worker.calls = slices.DeleteFunc(c.worker.calls, func(other *call) bool { return other == c })
	c.worker, c.yieldAt, c.leaving, c.behind = nil, 0, false, nil
}

// slice is the work of one prefill batch.
func (c *call) slice() float64 {
	return c.prefill * min(sliceTokens/float64(max(c.Prompt-c.cached, 1)), 1)
}

func (m *machine) interrupt(c *call, evict bool) {
	if evict || c.worker.frozen || c.behind != nil || c.done >= c.prefill || !c.model.spec.Resumable {
		m.yield(c)
		return
	}
	c.yieldAt = min((math.Floor(c.done/c.slice())+1)*c.slice(), c.prefill)
}

func (m *machine) yield(c *call) {
	var kept, processed float64
	made := 0
	switch {
	case !c.model.spec.Resumable:
	case c.done >= c.prefill:
		further := math.Floor((c.done - c.prefill) / c.model.PerOutput)
		kept, processed, made = c.prefill+further*c.model.PerOutput, 1, 1+int(further)
	default:
		kept = math.Floor((c.done+instant)/c.slice()) * c.slice()
		processed = kept / c.prefill
	}
	kept = max(kept, c.kept)
	left := c.model.record.Left(c.work(), processed, made)
	c.keptPrompt, c.keptOutput = processed, made
	yield := sched.Yield{ID: c.id, Advanced: kept > c.kept+instant, Left: left.Mean, Longest: left.Longest, Spread: sched.SpreadOf(left)}
	m.interruptions++
	m.lost += max(c.done-kept, 0)
	if kept == 0 {
		c.ran, c.decoded = 0, 0
	}
	c.done, c.kept, c.leaving = kept, kept, true
	m.after(yieldTakes, func() {
		c.leaveSlot()
		m.step(yield)
	})
}

// seconds converts to a duration. It rounds up, so that the work is complete by
// then, and caps the value to avoid overflow.
func seconds(s float64) time.Duration { return time.Duration(math.Ceil(min(s, 1e9) * 1e9)) }
