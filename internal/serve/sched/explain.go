package sched

import (
	"fmt"
	"slices"
	"strings"

	"drayman/internal/core/reason"
)

// explain puts a lane's wait into words.
func (s *Scheduler) explain(l *lane, k *key) *reason.Error {
	if k.full() {
		return reason.New(reason.KeyLimit, "key %q is at its `max_running` of %d", k.name, k.limit)
	}
	if why := s.explainProtectedTurn(l.queue(k).front); why != nil && !s.protectedTurn.began.IsZero() {
		return why
	}
	if why := s.explainMeasurement(l.queue(k).front); why != nil {
		return why
	}
	if l.replacing.code != "" && l.queue(k).front.outgrew > 0 {
		return s.explainWait(l, l.replacing)
	}
	return s.explainWait(l, l.wait)
}

// explainPause says why the requests of a sleeper do not go on.
func (s *Scheduler) explainPause(w *worker) *reason.Error {
	why := reason.New(reason.Sleeping, "%s went to sleep %s ago to make room for %s, and goes on from there when it wakes",
		w.model.Name, rounded(s.now.Sub(w.frozenAt)), w.frozenFor.label())
	if w.retire == nil && w.paused.wait.code != "" {
		why.Message += "; " + s.explainWait(&w.paused, w.paused.wait).Message
	}
	return why
}

func (s *Scheduler) explainWake(w *worker) *reason.Error {
	m := w.model
	why := reason.New(reason.Waking, "%s has been waking for %s", m.Name, rounded(s.now.Sub(w.calledAt)))
	if !m.Sleep.Guess {
		why.Message += " of about " + rounded(m.Sleep.Wake).String()
	}
	return why
}

func (s *Scheduler) explainWait(l *lane, wait wait) *reason.Error {
	m := l.model
	var text string
	switch wait.code {
	case reason.Waking:
		return s.explainWake(wait.workers[0])
	case reason.Measuring:
		text = "a measurement has the machine"
	case reason.Outranked:
		text = "short work of its class has the device"
		if wait.model != nil {
			text = "higher work has the device: " + explainHigher(wait.model, l.class)
		}
	case reason.AwaitingLull:
		w := wait.workers[0]
		text = fmt.Sprintf("a higher class uses %s too often for a swap of %s to pay", w.model.label(), rounded(m.readyIn()+w.swapCost()))
	case reason.Preparing:
		text = fmt.Sprintf("%s's files have been fetched or checked for %s", m.Name, rounded(s.now.Sub(m.check.at)))
	case reason.Loading:
		text = fmt.Sprintf("%s has been loading for %s", m.Name, rounded(s.now.Sub(wait.workers[0].startedAt)))
		if m.LoadGuess {
			text += "; no load of it has been timed yet"
		} else {
			text += " of about " + rounded(m.Load).String()
		}
	case reason.DeadlineFirst:
		text = fmt.Sprintf("starting now would put an admitted deadline at risk; %d requests with one are waiting", len(s.deadlines))
		if len(wait.workers) > 0 {
			text = "starting now would slow a running request past its deadline"
		}
	case reason.BackingOff:
		return s.backingOff(m)
	case reason.LeaseBusy:
		text = fmt.Sprintf("needs %d of lease %q; %d of %d are in use", m.counted[wait.lease], wait.lease, s.leased[wait.lease], s.leases[wait.lease].Count)
		text += s.draining(s.workersInTheWay(m), l.class)
	case reason.GivingWay:
		text = fmt.Sprintf("%s is draining to make room for %s, which needs %s", m.Name, wait.model.label(), wait.model.roomNeeded())
	case reason.MakingRoom:
		text = fmt.Sprintf("%s needs %s, which is being freed", m.Name, m.roomNeeded()) + s.draining(s.workersInTheWay(m), l.class)
	case reason.NoRoom:
		text = s.explainNoRoom(m, wait) + s.draining(wait.workers, l.class)
	default:
		text = explainBusy(l) + s.draining(m.workers, l.class)
	}
	return &reason.Error{Code: wait.code, Message: text}
}

// explainHigher counts the model's requests that outrank the class.
func explainHigher(m *model, than *class) string {
	running, waiting := 0, 0
	for _, d := range m.demands {
		if d.class.Priority > than.Priority {
			running += d.running
		}
	}
	for _, l := range m.lanes {
		if l.class.Priority > than.Priority {
			waiting += l.count
		}
	}
	if running+waiting == 0 {
		return m.label() + " is between such requests"
	}
	return fmt.Sprintf("%s has %d running and %d waiting", m.label(), running, waiting)
}

// explainBusy gives no count of waiters, because the scheduler sees only the front of a backlog of jobs.
func explainBusy(l *lane) string {
	m, w, next := l.model, l.model.firstUsable(), l.soonest
	if w == nil || w.cache == 0 || next == nil {
		return fmt.Sprintf("%s has %d of %d slots busy", m.Name, m.running(), m.width())
	}
	text := fmt.Sprintf("%s has %d running; ", m.Name, m.running())
	if needs := next.tokensIn(w.cache); w.tokens()+needs > w.cache {
		return text + fmt.Sprintf("the next needs about %d tokens of the cache, where %d of %d are taken", needs, w.tokens(), w.cache)
	}
	return text + fmt.Sprintf("prompts of this size go fastest %d at a time", m.bestWidth(next.Footprint))
}

// label is the model's name in a reason that is about another model. Any key may come to read such a reason.
func (m *model) label() string {
	if m.Unlisted {
		return "an unlisted model"
	}
	return m.Name
}

// explainProtectedTurn says that a protected turn delays the request. Otherwise it is nil.
func (s *Scheduler) explainProtectedTurn(r *request) *reason.Error {
	if s.protectedTurnDelay(r) == 0 {
		return nil
	}
	t, state := s.protectedTurn, "is about to have a protected turn"
	if !t.began.IsZero() {
		state = "has had a protected turn for " + rounded(t.spent+s.now.Sub(t.began)).String()
	}
	return reason.New(reason.ProtectedTurn, "%s work for %s reached its `max_wait` of %s without progress, and %s",
		t.demand.class.name, t.demand.model.label(), t.demand.class.MaxWait, state)
}

// draining says why lower work on the workers is not simply interrupted, if there is any such.
func (s *Scheduler) draining(workers []*worker, waiting *class) string {
	for _, w := range workers {
		for r := range w.requests() {
			if r.held && r.preemptible && !w.dormant() && r.class.Priority < waiting.Priority {
				return fmt.Sprintf("; %s request %d has to finish, because it has begun a reply that cannot be resumed, and needs %s more",
					r.Class, r.ID, about(s.remaining(r), s.runIsGuess(r)))
			}
		}
	}
	return ""
}

// workersInTheWay returns the workers whose running requests may hold a slot, a lease or the memory that the model needs.
func (s *Scheduler) workersInTheWay(m *model) []*worker {
	lacksRoom := m.usable() == 0 && !s.fitsWithout(m, func(w *worker) bool { return w.running == 0 })
	return slices.DeleteFunc(slices.Clone(s.workers), func(w *worker) bool {
		hasRoom := lacksRoom && !w.model.Pinned && (w.holds.overlaps(m.roomNeeded()) || w.blocksByLease(m))
		hasSlot := w.model == m && m.openSlots() == 0
		return !hasRoom && !hasSlot && !sharesCount(w.model, m)
	})
}

func (s *Scheduler) explainNoRoom(m *model, wait wait) string {
	if wait.model != nil {
		return fmt.Sprintf("%s needs %s; %s has its turn first", m.Name, m.roomNeeded(), wait.model.label())
	}
	need := m.roomNeeded().String()
	var holders []string
	for _, w := range wait.workers {
		if w.blocksByLease(m) {
			need = fmt.Sprintf("the lease %q", shared(w.exclusive, m.exclusive))
		}
		holders = append(holders, fmt.Sprintf("%s (%d running, %d waiting)", w.model.label(), w.running, w.model.waiting()))
	}
	return fmt.Sprintf("%s needs %s, held by %s", m.Name, need, strings.Join(holders, ", "))
}
