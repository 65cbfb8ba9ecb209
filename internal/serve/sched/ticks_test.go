package sched

import "slices"

// watched is an event after which the test notes the earliest time that the plan waits for.
type watched struct {
	Event
	awaited *instant
}

func (e watched) apply(s *Scheduler) {
	e.Event.apply(s) // the forecasts of an admission ask about times too, but need no Tick
	s.onUnreached = func(t instant) { *e.awaited = min(*e.awaited, t) }
}

// stepAndCheckTick takes a step, and fails if the plan waits for a time that no Tick covers. A step with actions is
// not checked, since an action may end the wait that an earlier part of the same pass asked about.
func (w *world) stepAndCheckTick(e Event) []Action {
	s, awaited := w.s, endOfTime
	actions := slices.Clone(s.Step(w.now, watched{e, &awaited}))
	s.onUnreached = nil
	if len(actions) == 0 && awaited != endOfTime {
		w.require(s.willTickBy(awaited), "the plan waits for a time %s from now, and has asked for no Tick by then", awaited.Sub(s.now))
	}
	return actions
}
