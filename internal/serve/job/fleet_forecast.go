package job

import (
	"context"
	"slices"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
)

// forecast is the best that any node would promise. Even a stopped one makes a job worth keeping.
func (m *fleetDispatcher) forecast(ask ticket.Ask) (ticket.Forecast, error) {
	best, err := m.Scheduler.Forecast(ask)
	if err != nil && !isNodeFault(reason.Of(err, reason.Internal).Code) {
		return best, err
	}
	elsewhere := err != nil && reason.Of(err, reason.Internal).Code == reason.UnknownModel && m.Fleet.Has(ask.Model)
	m.mu.Lock()
	defer m.mu.Unlock()
	if elsewhere && !slices.ContainsFunc(m.peers, func(p peer) bool { _, known := p.Models[ask.Model]; return known }) {
		return ticket.Forecast{Guess: true}, nil // its node has listed it, and its offer is on the way
	}
	for _, p := range m.peers {
		o, known := p.Models[ask.Model]
		f := ticket.Forecast{ETA: o.untilReady() + o.Run, Guess: o.Run == 0, Run: o.Run, Width: o.Width}
		if err != nil && known && o.Kind != "" && !o.Kind.Serves(ask.Kind) {
			err = reason.New(reason.WrongKind, "model %q is of kind %s, and this route needs one of kind %s; name another model", ask.Model, o.Kind, ask.Kind)
		} else if err != nil && known && !isPermanent(o.Trouble) || err == nil && p.serves(ask.Model) && o.Run > 0 && f.ETA < best.ETA {
			best, err = f, nil
		}
	}
	return best, err
}

func (m *fleetDispatcher) position(j Job, l *backlog) (ahead int, waits bool) {
	return int(j.position - l.passed), j.Node == ""
}

// describeRemote goes by what the job's node has said of its model.
func (m *fleetDispatcher) describeRemote(ctx context.Context, j Job) Job {
	if j.Node == m.Fleet.Node { // it may have ended since it was read
		if again, _ := m.db.findByID(ctx, []string{j.ID}); len(again) > 0 {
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
	j.ETA, j.Guess = o.untilReady()+o.Run, o.Run == 0
	switch {
	case m.peers[i].silent:
		j.Why = reason.New(reason.NodeLost, "node %s has gone silent, so another will take the job", j.Node)
	case m.peers[i].Outages[j.Model] != nil:
		j.Why = m.peers[i].outage(j.Model)
	case j.Status == Running && time.Since(j.Started) > o.Run:
		j.ETA, j.Guess = max(time.Since(j.Started)-o.Run, o.Run/4), true
	case j.Status == Running:
		j.ETA = max(o.Run-time.Since(j.Started), o.Run/10)
	case o.Loading:
		j.Why = reason.New(reason.Loading, "node %s is loading %s", j.Node, j.Model)
	default:
		j.Why = reason.New(reason.Backlog, "it waits for its turn on node %s", j.Node)
	}
	return j
}
