package sched

import (
	"time"

	"drayman/internal/core/reason"
)

// Forecast is what a request would be promised.
type Forecast struct {
	ETA   time.Duration
	Bound time.Duration
	Guess bool
	Run   time.Duration
	Width int // requests that its model runs at once
	// TooLate is why its deadline could not be promised, or nil.
	TooLate *reason.Error
}

// Forecast admits nothing. It is for work that waits elsewhere and comes when it can, so a back-off, a
// full queue and the deadline are not reasons to refuse. A TooLate counts towards mostGuessedLate.
func (s *Scheduler) Forecast(now time.Time, e Arrive) (f Forecast, err *reason.Error) {
	s.setClock(now)
	r := s.newRequest(e)
	err = s.checkNames(r)
	if err != nil {
		return f, err
	}
	err = s.modelRefusal(r.model)
	if err != nil && err.Code != reason.Quarantined {
		return f, err
	}
	placed := s.prepare(r)
	f.ETA, f.Bound, f.Guess = placed.eta, placed.bound, placed.guess
	if r.Deadline > 0 {
		f.TooLate = s.admitDeadline(r, placed)
	}
	f.Run, _ = s.ownTime(r)
	r.leastWidth = 0 // a backlog soon has more than a few callers
	f.Width = r.width()
	return f, nil
}

func (s *Scheduler) checkNames(r *request) *reason.Error {
	switch {
	case r.model == nil:
		return reason.New(reason.UnknownModel, "model %q is not configured", r.Model)
	case r.class == nil:
		return reason.New(reason.BadRequest, "class %q is not configured", r.Class)
	}
	return nil
}
