package job

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"drayman/internal/engine"
	"drayman/internal/reason"
	"drayman/internal/ticket"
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
	laneKey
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
		if p.forgotten = (silent || p.Closed) && m.Fleet.Named() && !m.Fleet.Listed(name); p.forgotten {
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
	for _, l := range m.lanes {
		l.waiting, l.afar, l.first, l.passed = 0, 0, 0, 0
	}
	for _, t := range tallies {
		switch t.state {
		case "waiting":
			l := m.laneOf(t.laneKey)
			l.waiting, l.first, l.passed = t.n, t.first, t.place-1
		case "claimed":
			l := m.laneOf(t.laneKey)
			l.afar = max(t.n-l.active, 0)
		default:
			m.kept[Status(t.state)] = t.n
		}
	}
	for key, l := range m.lanes {
		if l.waiting+l.active+l.afar == 0 {
			delete(m.lanes, key)
			continue
		}
		m.gauge(key, l)
	}
}

// gauge notes what the fleet can do for a lane. It needs the lock.
func (m *member) gauge(key laneKey, l *lane) {
	if l.widthAfar = 0; l.active == 0 {
		l.width = 0
	}
	l.orphaned = !peer{stance: stance{Models: m.offers, Closed: m.closedToWork()}}.serves(key.model)
	for _, p := range m.peers {
		l.orphaned = l.orphaned && !p.serves(key.model)
		if o := p.Models[key.model]; p.serves(key.model) && o.holds() {
			if l.widthAfar += o.Width; l.active == 0 {
				l.run = o.Run
			}
		}
	}
}

// stance returns what the others are to know of this node.
func (m *member) stance() stance {
	s := stance{Version: stanceVersion, Models: maps.Clone(m.offers), Closed: m.closedToWork()}
	classes, now, top := m.Config().Classes, time.Now(), noWork
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, l := range m.lanes {
		o, known := s.Models[key.model]
		if known && l.active > 0 {
			o.Claimed = true
			s.Models[key.model] = o
		}
		if l.active > 0 || l.waiting > 0 && o.Loaded {
			top = max(top, classes[key.class].Priority)
		}
	}
	// A pause between two jobs is no reason to turn to another model.
	if top >= m.top || now.Sub(m.worked) > time.Second/2 {
		m.top, m.worked = top, now
	}
	s.Top = m.top
	maps.DeleteFunc(m.shunned, func(_ string, until time.Time) bool { return now.After(until) })
	for model := range m.shunned {
		if o, known := s.Models[model]; known && o.Trouble == "" {
			o.Trouble = reason.BackingOff
			s.Models[model] = o
		}
	}
	return s
}

// ofTheNode reports whether a failure says something about this node rather than about the job.
func ofTheNode(code reason.Code) bool {
	return lasting(code) || slices.Contains([]reason.Code{
		reason.Quarantined, reason.BackingOff, reason.MemoryTaken, reason.LoadFailed, reason.LoadTimeout, reason.OutOfMemory,
	}, code)
}

func (m *member) passOn(j Job, f *engine.Refusal) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !ofTheNode(f.Reason.Code) || !betterElsewhere(m.peers, j.Model, f.Reason.Code) {
		return false
	}
	m.shunned[j.Model] = time.Now().Add(max(f.Reason.RetryAfter, 5*retryPause))
	return true
}

// forecast is the best that any node would promise. Even a stopped one makes a job worth keeping.
func (m *member) forecast(ask ticket.Ask) (ticket.Forecast, error) {
	best, err := m.Scheduler.Forecast(ask)
	if err != nil && !ofTheNode(reason.Of(err, reason.Internal).Code) {
		return best, err
	}
	elsewhere := err != nil && reason.Of(err, reason.Internal).Code == reason.UnknownModel && m.Fleet.Has(ask.Model)
	m.mu.Lock()
	defer m.mu.Unlock()
	if elsewhere && !slices.ContainsFunc(m.peers, func(p peer) bool { _, known := p.Models[ask.Model]; return known }) {
		return ticket.Forecast{}, nil // its node has listed it, and its offer is on the way
	}
	for _, p := range m.peers {
		o, known := p.Models[ask.Model]
		f := ticket.Forecast{ETA: o.untilReady() + o.Run, Run: o.Run, Width: o.Width}
		if err != nil && known && o.Kind != "" && !o.Kind.Serves(ask.Kind) {
			err = reason.New(reason.WrongKind, "model %q is of kind %s, and this route needs one of kind %s; name another model", ask.Model, o.Kind, ask.Kind)
		} else if err != nil && known && !lasting(o.Trouble) || err == nil && p.serves(ask.Model) && o.Run > 0 && f.ETA < best.ETA {
			best, err = f, nil
		}
	}
	return best, err
}

func (m *member) inLine(j Job, l *lane) (ahead int, waits bool) {
	return int(j.place - l.passed), j.Node == ""
}

// afar goes by what the job's node has said of its model.
func (m *member) afar(ctx context.Context, j Job) Job {
	if j.Node == m.Fleet.Node { // it may have ended since it was read
		if again, _ := m.find(ctx, "WHERE seq = $1", j.seq); len(again) > 0 {
			return again[0]
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.IndexFunc(m.peers, func(p peer) bool { return p.name == j.Node })
	if i < 0 {
		return j
	}
	o := m.peers[i].Models[j.Model]
	switch j.ETA = o.untilReady() + o.Run; {
	case m.peers[i].silent:
		j.Why = reason.New(reason.NodeLost, "node %s has gone silent, so another will take the job", j.Node)
	case j.Status == Running:
		j.ETA = max(o.Run-time.Since(j.Started), o.Run/10)
	case o.Loading:
		j.Why = reason.New(reason.Loading, "node %s is loading %s", j.Node, j.Model)
	default:
		j.Why = reason.New(reason.Backlog, "it waits for its turn on node %s", j.Node)
	}
	return j
}
