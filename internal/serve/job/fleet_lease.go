package job

import (
	"context"
	"encoding/json"
	"time"
)

// suspectAt is how many lost nodes make a job a suspect. Until then each counts, whether or not the job
// was known to run. A suspect runs apart from the others, and only a node that is lost while it runs counts.
const suspectAt = 2

// renewIfDue renews the lease when that is due, or when there is news for the others.
func (m *fleetDispatcher) renewIfDue(ctx context.Context, db claimStore) error {
	now := m.status()
	var recheck bool
	m.locked(func() { recheck, m.recheck = m.recheck, false })
	news, due := !now.similar(m.published), time.Since(m.renewed) >= m.renewInterval()
	if m.joined && !recheck && !news && !due {
		return nil
	}
	offer, _ := json.Marshal(now) // plain values always encode
	asked := time.Now()
	stored, err := db.renew(ctx, m.Fleet.Lease, string(offer))
	if err != nil {
		return err
	}
	m.renewed, m.published = asked, now
	if news {
		m.locked(func() { m.queueNotice(changed, "") })
	}
	if strays := m.reconcile(stored); len(strays) > 0 {
		ids, err := db.releaseOwn(ctx, strays, !m.joined, suspectAt)
		if err == nil {
			err = m.noteReleased(ctx, db, ids)
		}
		if err != nil {
			return err
		} else if !m.joined {
			m.Log.Info("jobs that this node had before its restart are queued again", "jobs", len(ids))
		}
	}
	m.joined = true
	if !due || !m.anySilent() {
		return nil
	}
	ids, err := db.releaseExpired(ctx, suspectAt)
	if err != nil {
		return err
	}
	if len(ids) > 0 {
		m.Log.Warn("a node's lease has run out, and its jobs are queued again", "jobs", len(ids))
	}
	return m.noteReleased(ctx, db, ids)
}

// noteReleased tells the other nodes of jobs that are waiting again, and surveys the fleet, since those jobs are now
// the fronts of their backlogs.
func (m *fleetDispatcher) noteReleased(ctx context.Context, db claimStore, ids []string) error {
	if len(ids) == 0 {
		return nil
	}
	m.locked(func() {
		for _, id := range ids {
			m.queueNotice(Queued, id)
		}
	})
	return m.survey(ctx, db)
}

// reconcile stops the work on jobs that are no longer this node's, and returns the claims that it has no
// use for: those that it dropped, that an earlier run left, or whose reply never came.
func (m *fleetDispatcher) reconcile(stored map[int64]Job) (strays []Job) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, a := range m.active {
		switch j, found := stored[a.job.seq]; {
		case a.job.Status.Final():
		case !found || j.claim != a.job.claim:
			a.drop()
		case !a.dropped:
			delete(stored, j.seq)
			if a.job.Status == Running && j.Status != Running {
				a.marked = false
				signal(m.outbox)
			}
		}
	}
	for seq, j := range stored {
		if m.db.held[seq] == "" {
			strays = append(strays, j)
		}
	}
	return strays
}

// drop stops an attempt without ending its job. It needs the lock.
func (a *attempt) drop() {
	a.dropped = true
	a.cancel()
}

func (m *fleetDispatcher) onExit(a *attempt) {
	if !a.job.Status.Final() && m.db.held[a.job.seq] == "" {
		m.recheck = true
	}
}

// livePeers needs the lock.
func (m *fleetDispatcher) livePeers() (n int) {
	for _, p := range m.peers {
		if !p.silent {
			n++
		}
	}
	return n
}

func (m *fleetDispatcher) anySilent() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.livePeers() < len(m.peers)
}

// closedToWork reports whether the node is stopping or drained.
func (m *fleetDispatcher) closedToWork() bool {
	select {
	case <-m.closing:
		return true
	default:
		return m.Fleet.Draining()
	}
}

// dropUnstarted lets go of what a node that is closed to work has not begun.
func (m *fleetDispatcher) dropUnstarted() {
	if !m.closedToWork() {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, a := range m.active {
		if !a.dropped && !a.job.Status.Final() && (a.job.Status == Queued || !a.until.IsZero()) {
			a.drop()
		}
	}
}
