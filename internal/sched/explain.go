package sched

import (
	"fmt"
	"strings"

	"drayman/internal/reason"
)

// explain puts a lane's wait into words.
func (s *Scheduler) explain(l *lane, k *key) *reason.Error {
	m, wait := l.model, l.wait
	if k.full() {
		return reason.New(reason.KeyLimit, "key %q is at its `max_running` of %d", k.name, k.limit)
	}
	if t := s.turn; t != nil && !t.began.IsZero() && s.turnDelay(l.queues[0].front) > 0 {
		d := t.demand
		return reason.New(reason.ProtectedTurn, "%s work for %s reached its `max_wait` of %s without progress, and has had a protected turn for %s",
			d.class.name, d.model.Name, d.class.MaxWait, rounded(s.now.Sub(t.began)))
	}
	if why := s.explainSole(l.queue(k).front); why != nil {
		return why
	}
	var text string
	switch wait.code {
	case reason.Outranked:
		text = fmt.Sprintf("higher work has the device: %s has %d running and %d waiting", wait.model.Name, wait.model.running(), wait.model.waiting())
	case reason.AwaitingLull:
		w := wait.workers[0]
		text = fmt.Sprintf("a higher class uses %s too often for a swap of %s to pay", w.model.Name, rounded(m.Load+w.loadTook()))
	case reason.Preparing:
		text = fmt.Sprintf("%s's files have been fetched or checked for %s", m.Name, rounded(s.now.Sub(m.check.at)))
	case reason.Loading:
		text = fmt.Sprintf("%s has been loading for %s of about %s", m.Name, rounded(s.now.Sub(wait.workers[0].startedAt)), rounded(m.Load))
	case reason.BackingOff:
		return s.backingOff(m)
	case reason.LeaseBusy:
		text = fmt.Sprintf("needs %d of lease %q; %d of %d are in use", m.counted[wait.lease], wait.lease, s.leased[wait.lease], s.leases[wait.lease].Count)
	case reason.GivingWay:
		text = fmt.Sprintf("%s is draining to make room for %s, which needs %s", m.Name, wait.model.Name, wait.model.need)
	case reason.MakingRoom:
		text = fmt.Sprintf("%s needs %s, which is being freed", m.Name, m.need)
	case reason.NoRoom:
		text = s.explainNoRoom(m, wait) + draining(wait.workers, l.class)
	default:
		text = fmt.Sprintf("%s has %d of %d slots busy and %d waiting", m.Name, m.running(), m.width(), m.waiting()) + draining(m.workers, l.class)
	}
	return &reason.Error{Code: wait.code, Message: text}
}

// draining says why lower work on the workers is not simply interrupted, if there is any such.
func draining(workers []*worker, waiting *class) string {
	for _, w := range workers {
		for r := range w.requests() {
			if r.held && r.preemptible && r.class.Priority < waiting.Priority {
				return fmt.Sprintf("; %s request %d has to finish, because it has begun a reply that cannot be resumed", r.Class, r.ID)
			}
		}
	}
	return ""
}

func (s *Scheduler) explainNoRoom(m *model, wait wait) string {
	if wait.model != nil {
		return fmt.Sprintf("%s needs %s; %s has its turn first", m.Name, m.need, wait.model.Name)
	}
	need := m.need.String()
	var holders []string
	for _, w := range wait.workers {
		if w.blocksByLease(m) {
			need = fmt.Sprintf("the lease %q", shared(w.exclusive, m.exclusive))
		}
		holders = append(holders, fmt.Sprintf("%s (%d running, %d waiting)", w.model.Name, w.running, w.model.waiting()))
	}
	return fmt.Sprintf("%s needs %s, held by %s", m.Name, need, strings.Join(holders, ", "))
}
