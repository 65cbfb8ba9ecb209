package fleet

import (
	"bytes"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
)

// failuresToWarn is how many calls in a row must fail before a warning is given. A single failure may be a restart.
const failuresToWarn = 3

// Peer is how to call another node.
type Peer struct {
	Name, Address string
	Key           string
}

// peer is what is known of another node, from the table and from calling it.
type peer struct {
	row
	models   map[string]figures
	readAt   time.Time // when its row was last read
	heardAt  time.Time // when it last answered a call
	failures int       // failed calls since heardAt
	failedAt time.Time
	fault    error
}

// figures are a model as a node last reported it, with this node's request counts at that moment.
type figures struct {
	Model
	mark Mark
}

// alive reports whether the node has written its row or answered a call within its lease. Either is enough, so that the
// fleet keeps working while the database is down.
func (p *peer) alive(now time.Time) bool { return !p.stopped && p.quiet(now) < p.lease }

func (p *peer) quiet(now time.Time) time.Duration {
	return min(p.silent+now.Sub(p.readAt), now.Sub(p.heardAt))
}

// takesWork reports whether requests may be sent to the node. One that is still starting has no address yet.
func (p *peer) takesWork(now time.Time) bool {
	return p.alive(now) && !p.drain && !p.report.Refusing && p.report.Address != ""
}

// unreached reports whether the node is alive, but calls to it keep failing.
func (p *peer) unreached(now time.Time) bool { return p.failures >= failuresToWarn && p.alive(now) }

func (p *peer) contact() Peer {
	return Peer{Name: p.name, Address: p.report.Address, Key: string(p.key)}
}

func (m *Member) sorted() []*peer {
	return slices.SortedFunc(maps.Values(m.peers), func(a, b *peer) int { return strings.Compare(a.name, b.name) })
}

// see updates the peers from the other nodes' rows in the table.
func (m *Member) see(rows []row, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	peers, fresh := map[string]*peer{}, false
	for _, r := range rows {
		p := m.peers[r.name]
		if p == nil || !bytes.Equal(p.key, r.key) {
			p = &peer{}
			m.merged.Store(nil)
		}
		fresh = fresh || p.report.Address != r.report.Address
		report := r.report
		if now.Sub(p.heardAt) < r.silent { // the report that it sent directly is newer than its row
			report = p.report
		}
		r.report = p.report
		p.row, p.readAt, peers[r.name] = r, now, p
		m.adopt(p, report)
	}
	if len(peers) != len(m.peers) {
		m.merged.Store(nil)
	}
	m.peers, m.readAt = peers, now
	if fresh {
		select {
		case m.news <- struct{}{}:
		default:
		}
	}
}

func (m *Member) adopt(p *peer, report Report) {
	if !slices.EqualFunc(p.report.Models, report.Models, func(a, b Model) bool { return reflect.DeepEqual(a.configured(), b.configured()) }) {
		m.merged.Store(nil)
	}
	if slices.Contains(report.Unreached, m.Name) && !slices.Contains(p.report.Unreached, m.Name) && m.own.Address != "" {
		m.Log.Warn(fmt.Sprintf("node %s cannot reach this one at %s, and so sends it no requests; %s", p.name, m.own.Address, reachAdvice))
	}
	p.report, p.models = report, map[string]figures{}
	for _, model := range report.Models {
		mark, _ := m.Traffic.Mark(p.name, model.Name)
		p.models[model.Name] = figures{model, mark}
	}
}

const reachAdvice = "check `listen`, `fleet.advertise` and the firewall"

func (m *Member) setOwn(report Report) {
	m.mu.Lock()
	defer m.mu.Unlock()
	report.Refusing = m.Draining()
	for _, p := range m.sorted() {
		if p.unreached(time.Now()) {
			report.Unreached = append(report.Unreached, p.name)
		}
	}
	m.own = report
}

// Own returns this node's latest report.
func (m *Member) Own() Report {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.own
}

// News delivers a value when a node has appeared or moved.
func (m *Member) News() <-chan struct{} { return m.news }

// Peers returns the other nodes that may be running.
func (m *Member) Peers() (all []Peer) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, p := range m.peers {
		if !p.stopped && p.report.Address != "" {
			all = append(all, p.contact())
		}
	}
	return all
}

// Peer returns the other node with the given name.
func (m *Member) Peer(name string) (Peer, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if p := m.peers[name]; p != nil {
		return p.contact(), true
	}
	return Peer{}, false
}

// Knows reports whether a key is that of a node in the table.
func (m *Member) Knows(key []byte) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, p := range m.peers {
		if !p.stopped && bytes.Equal(p.key, key) {
			return true
		}
	}
	return false
}

// Heard records a report that a node has sent directly, and clears its failures.
func (m *Member) Heard(from Peer, report Report) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.peers[from.Name]; p != nil && string(p.key) == from.Key {
		if p.failures >= failuresToWarn {
			m.Log.Info("a node answers again", "node", p.name)
		}
		p.heardAt, p.failures, p.fault = time.Now(), 0, nil
		m.adopt(p, report)
	}
}

// Missed records that a call failed. Until the node answers again, it gets only requests that no other can take.
func (m *Member) Missed(to Peer, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.peers[to.Name]; p != nil && string(p.key) == to.Key {
		if p.failures > 0 && time.Since(p.failedAt) < m.Beat()/2 {
			return // calls that fail together are one failure
		}
		p.failures, p.failedAt, p.fault = p.failures+1, time.Now(), err
		if p.failures == failuresToWarn && p.alive(time.Now()) {
			m.Log.Warn("cannot reach a node; if it is running, "+reachAdvice+" there", "node", p.name, "address", to.Address, "error", err)
		}
	}
}

// Offers returns the other nodes that would take a request for the model, with their last figures. With a
// variant, only those that have it count.
func (m *Member) Offers(model, variant string) (options []Option) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	now := time.Now()
	for _, p := range m.peers {
		if f, ok := p.models[model]; ok && p.takesWork(now) && (variant == "" || slices.Contains(f.Variants, variant)) {
			options = append(options, Option{
				Node: p.name, Wait: fromMs(f.WaitMs), Run: fromMs(f.RunMs), Timed: f.Timed, Loaded: f.Loaded,
				Slots: f.Slots, Busy: f.Running + f.Waiting, LastResort: p.failures > 0 || f.Refuses, Mark: f.mark,
			})
		}
	}
	return options
}

// HasVariant reports whether a name is a variant of the model on any other node.
func (m *Member) HasVariant(model, name string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, p := range m.peers {
		if slices.Contains(p.models[model].Variants, name) {
			return true
		}
	}
	return false
}

// OwnModel returns a model from this node's latest report, and its expected run time.
func (m *Member) OwnModel(name string) (model Model, run time.Duration) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if i := slices.IndexFunc(m.own.Models, func(m Model) bool { return m.Name == name }); i >= 0 {
		model = m.own.Models[i]
	}
	return model, fromMs(model.RunMs)
}

func fromMs(ms float64) time.Duration { return time.Duration(ms * float64(time.Millisecond)) }

// Describe returns a model as reported by another node that takes work, preferring a node that has it loaded.
func (m *Member) Describe(model string) (best Model, found bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	now := time.Now()
	for _, p := range m.sorted() {
		if f, ok := p.models[model]; ok && p.takesWork(now) && (!found || (f.Loaded && !best.Loaded)) {
			best, found = f.Model, true
		}
	}
	return best, found
}
