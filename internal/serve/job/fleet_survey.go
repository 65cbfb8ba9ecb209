package job

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"drayman/internal/core/reason"
)

// staleness is how much the fleet has changed since the last survey.
type staleness int

const (
	fresh     staleness = iota
	staleSoon           // its counts
	staleNow            // what there is to claim, or who would
)

// markStale needs the lock.
func (m *fleetDispatcher) markStale(s staleness) {
	if s > m.stale {
		m.stale = s
		m.wakeDispatcher()
	}
}

func (m *fleetDispatcher) untilSurvey() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	gaps := [...]time.Duration{fresh: m.renewInterval(), staleSoon: min(m.renewInterval(), 200*time.Millisecond), staleNow: 20 * time.Millisecond}
	return gaps[m.stale] - time.Since(m.surveyed)
}

// survey reads the other nodes and the fleet's counts into memory. Its cost does not grow with the backlog.
func (m *fleetDispatcher) survey(ctx context.Context, db claimStore) error {
	m.locked(func() { m.stale = fresh })
	m.surveyed = time.Now()
	if offers := m.Fleet.Offers(); offers != nil { // the last ones let jobs wait for this node's return
		m.offers = offers
	}
	leases, err := db.leases(ctx)
	if err != nil {
		return err
	}
	var peers []peer
	for _, l := range leases {
		if l.node == m.Fleet.Node {
			continue
		}
		p := peer{name: l.node, silent: l.expired}
		if json.Unmarshal([]byte(l.offer), &p.nodeStatus) != nil || p.Version != nodeStatusVersion {
			p.nodeStatus = nodeStatus{Closed: true}
		}
		// A node that is not listed but takes jobs has only just joined.
		p.forgotten = (p.silent || p.Closed) && m.Fleet.Named() && !m.Fleet.Listed(p.name)
		if p.forgotten {
			p.Models = nil
		}
		peers = append(peers, p)
	}
	tallies, err := db.counts(ctx)
	if err != nil {
		return err
	}
	m.locked(func() {
		m.peers = peers
		m.recount(tallies)
	})
	return nil
}

// recount needs the lock.
func (m *fleetDispatcher) recount(tallies []backlogCount) {
	clear(m.kept)
	for _, l := range m.backlogs {
		l.waiting, l.remote, l.first, l.passed = 0, 0, 0, 0
	}
	for _, t := range tallies {
		switch t.state {
		case "waiting":
			l := m.backlogOf(t.backlogKey)
			l.waiting, l.first, l.passed = t.n, t.first, t.position-1
		case "claimed":
			l := m.backlogOf(t.backlogKey)
			l.remote = max(t.n-l.active, 0)
		default:
			m.kept[Status(t.state)] = t.n
		}
	}
	for key, l := range m.backlogs {
		if l.waiting+l.active+l.remote == 0 {
			delete(m.backlogs, key)
			continue
		}
		m.updateCapacity(key, l)
	}
}

// updateCapacity notes what the fleet can do for a backlog. It needs the lock.
func (m *fleetDispatcher) updateCapacity(key backlogKey, l *backlog) {
	var run time.Duration
	l.remoteWidth = 0
	served := peer{nodeStatus: nodeStatus{Models: m.offers, Closed: m.closedToWork()}}.serves(key.model)
	var outage *reason.Error
	for _, p := range m.peers {
		if why := p.outage(key.model); why != nil && !p.silent {
			outage = why
		} else if p.serves(key.model) {
			served = true
		}
		if o := p.Models[key.model]; p.serves(key.model) && o.holds() {
			l.remoteWidth, run = l.remoteWidth+o.Width, max(run, o.Run) // one that has only just loaded it knows none
		}
	}
	switch {
	case served:
		l.orphaned, l.warned = nil, false
	case outage != nil:
		l.orphaned = outage
	default:
		if !l.warned && l.waiting > 0 && m.joined && !m.closedToWork() {
			l.warned = true
			m.Log.Warn("jobs wait until a node can load their model", "model", key.model, "class", key.class, "jobs", l.waiting)
		}
		l.orphaned = reason.New(reason.ModelUnavailable, "no node that takes jobs can load %s now; see `drayman ps`", key.model)
	}
	if l.active == 0 {
		l.width, l.run = 0, cmp.Or(run, l.run)
	}
}
