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

// outdate needs the lock.
func (m *member) outdate(s staleness) {
	if s > m.stale {
		m.stale = s
		m.poke()
	}
}

func (m *member) untilSurvey() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	gaps := [...]time.Duration{fresh: m.beat(), staleSoon: min(m.beat(), 200*time.Millisecond), staleNow: 20 * time.Millisecond}
	return gaps[m.stale] - time.Since(m.surveyed)
}

const countJobs = `SELECT state, model, class, owner, n, coalesce(seq, 0), coalesce(place, 1)
FROM (SELECT state, model, class, owner, sum(n)::bigint AS n FROM job_counts GROUP BY 1, 2, 3, 4 HAVING sum(n) != 0) c
LEFT JOIN LATERAL (
	SELECT seq, place FROM jobs j WHERE c.state = 'waiting' AND status = 'queued' AND node IS NULL
		AND (j.model, j.class, j.owner) = (c.model, c.class, c.owner) ORDER BY seq + 0 LIMIT 1
) front ON true`

// tally is a row of countJobs.
type tally struct {
	state string
	backlogKey
	n            int
	first, place int64
}

// survey reads the other nodes and the fleet's counts into memory. Its cost does not grow with the backlog.
func (m *member) survey(ctx context.Context, db querier) error {
	m.locked(func() { m.stale = fresh })
	m.surveyed = time.Now()
	if offers := m.Fleet.Offers(); offers != nil { // the last ones let jobs wait for this node's return
		m.offers = offers
	}
	rows, err := db.QueryContext(ctx, `SELECT node, renewed + lease < now(), offer FROM job_leases ORDER BY node`)
	var peers []peer
	var name, offer string
	var silent bool
	if err := scan(rows, err, func() {
		p := peer{name: name, silent: silent}
		if json.Unmarshal([]byte(offer), &p.stance) != nil || p.Version != stanceVersion {
			p.stance = stance{Closed: true}
		}
		// One that takes jobs has only just joined.
		p.forgotten = (silent || p.Closed) && m.Fleet.Named() && !m.Fleet.Listed(name)
		if p.forgotten {
			p.Models = nil
		}
		if name != m.Fleet.Node {
			peers = append(peers, p)
		}
	}, &name, &silent, &offer); err != nil {
		return err
	}
	rows, err = db.QueryContext(ctx, countJobs)
	var t tally
	var tallies []tally
	if err := scan(rows, err, func() { tallies = append(tallies, t) }, &t.state, &t.model, &t.class, &t.owner, &t.n, &t.first, &t.place); err != nil {
		return err
	}
	m.locked(func() {
		m.peers = peers
		m.recount(tallies)
	})
	return nil
}

// recount needs the lock.
func (m *member) recount(tallies []tally) {
	clear(m.kept)
	for _, l := range m.backlogs {
		l.waiting, l.remote, l.first, l.passed = 0, 0, 0, 0
	}
	for _, t := range tallies {
		switch t.state {
		case "waiting":
			l := m.backlogOf(t.backlogKey)
			l.waiting, l.first, l.passed = t.n, t.first, t.place-1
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
		m.gauge(key, l)
	}
}

// gauge notes what the fleet can do for a backlog. It needs the lock.
func (m *member) gauge(key backlogKey, l *backlog) {
	var run time.Duration
	l.remoteWidth = 0
	served := peer{stance: stance{Models: m.offers, Closed: m.closedToWork()}}.serves(key.model)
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
