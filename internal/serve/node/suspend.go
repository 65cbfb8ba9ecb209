package node

import (
	"sync"
	"time"
)

// suspender holds what the scheduler wants of a worker: to run, to be frozen or to sleep. It also times how long
// the worker's requests have stood still. No method blocks: the waiting is done by applySuspensions.
type suspender struct {
	changed chan struct{}

	mu      sync.Mutex
	frozen  bool      // the processes should be stopped by signal
	asleep  bool      // from the order to sleep until the worker is awake again
	command command   // not yet taken up by applySuspensions
	since   time.Time // zero while requests run
	total   time.Duration
}

type command int

const (
	noCommand command = iota
	fallAsleep
	wakeUp
)

// change has applySuspensions look at the state that edit leaves.
func (s *suspender) change(edit func()) {
	s.mu.Lock()
	edit()
	switch still := s.frozen || s.asleep; {
	case still && s.since.IsZero():
		s.since = time.Now()
	case !still && !s.since.IsZero():
		s.total, s.since = s.total+time.Since(s.since), time.Time{}
	}
	s.mu.Unlock()
	signal(s.changed)
}

func (s *suspender) freeze(frozen bool) { s.change(func() { s.frozen = frozen }) }

func (s *suspender) sleep(byFreezing bool) {
	s.change(func() { s.command, s.asleep, s.frozen = fallAsleep, true, byFreezing })
}

func (s *suspender) wake()  { s.change(func() { s.command, s.frozen = wakeUp, false }) }
func (s *suspender) awake() { s.change(func() { s.asleep = false }) }

func (s *suspender) isAsleep() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.asleep
}

// next returns the order that is due, if any, and whether the processes should be frozen after it.
func (s *suspender) next() (due command, frozen bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	due, s.command = s.command, noCommand
	return due, s.frozen
}

// read returns whether the worker is frozen or asleep, and for how long it has been so far.
func (s *suspender) read() (bool, time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.since.IsZero() {
		return false, s.total
	}
	return true, s.total + time.Since(s.since)
}

// stopwatch returns a function that tells that time from now on.
func (s *suspender) stopwatch() func() time.Duration {
	_, start := s.read()
	return func() time.Duration {
		_, now := s.read()
		return now - start
	}
}

// applySuspensions freezes, thaws, puts to sleep and wakes the process as the scheduler says, until it is to end.
func (n *Node) applySuspensions(r *replica, p Process) {
	isFrozen := false
	for {
		select {
		case <-r.suspender.changed:
		case <-r.asked.Done():
			return // stopping thaws it
		case <-p.Done():
			return
		}
		due, frozen := r.suspender.next()
		switch due {
		case fallAsleep:
			n.putToSleep(r, p)
			isFrozen = r.plan.Launch.Sleep.Freezes()
		case wakeUp:
			n.wakeFromSleep(r, p)
			isFrozen = false
		case noCommand:
		}
		if frozen == isFrozen {
			continue
		}
		act := p.Thaw
		if frozen {
			act = p.Freeze
		}
		if err := act(); err != nil {
			n.Log.Warn("cannot freeze or thaw a worker", "model", r.model.name, "error", err)
		}
		isFrozen = frozen
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
