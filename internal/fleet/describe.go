package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"drayman/internal/core/reason"
)

// Absent says why no node takes a request for a model that only other nodes have.
func (m *Member) Absent(model string) *reason.Error {
	code, advice := reason.NodeLost, "start one, or add the model to another node"
	var where []string
	for _, n := range m.having(model) {
		where = append(where, fmt.Sprintf("%s (%s)", n.Name, n.State))
		if n.Drain && (n.State == Draining || n.State == Drained) {
			code, advice = reason.Draining, "end the drain with `drayman fleet resume "+n.Name+"`"
		}
	}
	why := reason.New(code, "model %q is only on nodes that take no work now: %s; %s", model, strings.Join(where, ", "), advice)
	why.RetryAfter = m.Lease
	return why
}

// Elsewhere refuses what only a node with the model can do, such as to load it or show its log.
func (m *Member) Elsewhere(model string) *reason.Error {
	var where []string
	for _, n := range m.having(model) {
		where = append(where, fmt.Sprintf("%s (%s)", n.Name, cmp.Or(n.Address, string(n.State))))
	}
	return reason.New(reason.UnknownModel, "model %q is not on this node, but on %s; run this there, or name its address with --server",
		model, strings.Join(where, ", "))
}

func (m *Member) having(model string) []Node {
	return slices.DeleteFunc(m.Status().Nodes, func(n Node) bool {
		return !slices.ContainsFunc(n.Models, func(m Model) bool { return m.Name == model })
	})
}

// Status describes the fleet from memory.
func (m *Member) Status() *Status {
	m.mu.RLock()
	defer m.mu.RUnlock()
	now := time.Now()
	s := &Status{Node: m.Name, Store: StoreStatus{State: "up", AgeMs: now.Sub(m.readAt).Milliseconds()}}
	own := Node{Name: m.Name, Drain: m.drain.Load(), Report: m.own}
	own.State = working(own.Drain, m.own)
	if errors.Is(m.fault, errNameTaken) {
		own.Warning = "another node has taken this name, so this one is out of the fleet"
	} else if m.fault != nil {
		s.Store.State, s.Store.Error = "down", m.fault.Error()
	}
	s.Nodes = []Node{own}
	for _, p := range m.peers {
		s.Nodes = append(s.Nodes, m.describe(p, now))
	}
	slices.SortStableFunc(s.Nodes, func(a, b Node) int { return strings.Compare(a.Name, b.Name) })
	for i := range s.Nodes {
		s.Nodes[i].Warning = cmp.Or(s.Nodes[i].Warning, unreachedBy(s.Nodes, s.Nodes[i]))
	}
	return s
}

func (m *Member) describe(p *peer, now time.Time) Node {
	n := p.node(p.quiet(now))
	if p.unreached(now) {
		n.Warning = fmt.Sprintf("%s cannot reach it (%v); %s", m.Name, p.fault, reachAdvice)
	}
	if p.alive(now) {
		return n
	}
	// The node is down, so the load and model states in its last report are out of date.
	n.Load, n.Unreached, n.Models = Load{Budget: n.Load.Budget}, nil, unavailable(n.Models)
	return n
}

// node describes a row whose node has been quiet for so long.
func (r row) node(quiet time.Duration) Node {
	n := Node{Name: r.name, State: working(r.drain, r.report), Drain: r.drain, SeenMs: quiet.Milliseconds(), Report: r.report}
	if r.stopped {
		n.State = Stopped
	} else if quiet >= r.lease {
		n.State = Lost
	}
	return n
}

// working is the state of a live node.
func working(drain bool, r Report) State {
	switch {
	case drain && r.Refusing && r.Load.Running+r.Load.Waiting+r.Load.Forwarded == 0:
		return Drained
	case drain || r.Refusing:
		return Draining
	case r.Address == "":
		return Starting
	}
	return Serving
}

func unreachedBy(nodes []Node, target Node) string {
	var by []string
	for _, n := range nodes {
		if slices.Contains(n.Unreached, target.Name) {
			by = append(by, n.Name)
		}
	}
	if by == nil || target.State == Lost || target.State == Stopped {
		return ""
	}
	return strings.Join(by, ", ") + " cannot reach it; " + reachAdvice
}
