package fleet

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"drayman/internal/store"
	"drayman/internal/sys/sleep"
)

const (
	longestBeat = time.Second
	// shortestGap is the least time between heartbeats, however often Refresh is called.
	shortestGap = 20 * time.Millisecond
	// queryLimit is how long the database may take before it counts as down.
	queryLimit = 3 * time.Second
)

// Options describe a node.
type Options struct {
	DB    *sql.DB
	Name  string
	Dir   string // the state folder
	Place string // the same at each start from one state folder, and on no other machine
	Key   []byte // public; new at each start
	Lease time.Duration
	Log   *slog.Logger
}

// Member is this node in its fleet. Its methods are safe for concurrent use.
type Member struct {
	Options
	Traffic Traffic

	refresh chan chan struct{}
	news    chan struct{}

	joined                  atomic.Bool // it has claimed its name and read the table at least once in this run
	ousted, drain, stopping atomic.Bool
	merged                  atomic.Pointer[merged]

	mu     sync.RWMutex
	own    Report
	peers  map[string]*peer
	readAt time.Time
	fault  error // of the last heartbeat
}

// Join takes the node's name, and refuses one that a live node has. If the database is down, Run goes on trying.
func Join(ctx context.Context, o Options) (*Member, error) {
	m := &Member{Options: o, refresh: make(chan chan struct{}), news: make(chan struct{}, 1), readAt: time.Now()}
	m.own = m.former(ctx)
	if _, err := os.Stat(m.drainMark()); err == nil {
		m.drain.Store(true)
		m.keepDrain(true)
	}
	// A dead node keeps its name until its lease ends, so wait for that. A live one is recognised by its next
	// heartbeat.
	for last := time.Duration(-1); ; {
		err := m.beat(ctx)
		if !errors.Is(err, errNameTaken) {
			if err != nil && !down(err) {
				return nil, fmt.Errorf("join the fleet: %w", err)
			}
			m.note(err)
			return m, nil
		}
		holder := m.peers[m.Name]
		if holder != nil && holder.silent < last {
			return nil, fmt.Errorf("the fleet already has a live node named %q, at %s; give this one another name with `fleet: {node: NAME}`",
				m.Name, holder.report.Address)
		}
		if last < 0 {
			m.Log.Info("another node had this name a moment ago; waiting to see if it is alive", "node", m.Name)
		}
		last = 0
		if holder != nil {
			last = holder.silent
		}
		if !sleep.For(ctx, leastBeat) {
			return nil, ctx.Err()
		}
	}
}

// former returns the node's hardware and models from its last run. They are published until it has a new report, so
// that jobs for those models are accepted during a restart, and after a start that fails.
func (m *Member) former(ctx context.Context) Report {
	ctx, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	rows, _ := readRows(ctx, m.DB) // the heartbeat that follows reports a fault
	for _, r := range rows {
		if was := r.report; r.name == m.Name {
			return Report{Hardware: was.Hardware, HardwareID: was.HardwareID, Kind: was.Kind, Room: was.Room, Models: unavailable(was.Models)}
		}
	}
	return Report{Models: []Model{}}
}

// leastBeat is shorter than any node's heartbeat interval.
const leastBeat = 50 * time.Millisecond

func down(err error) bool { return store.Down(err) || errors.Is(err, context.DeadlineExceeded) }

// Beat is the time between heartbeats.
func (m *Member) Beat() time.Duration { return min(m.Lease/5, longestBeat) }

// Run keeps the node's row and its view fresh until ctx ends.
func (m *Member) Run(ctx context.Context, report func() (Report, error)) {
	var waiting []chan struct{}
	for ctx.Err() == nil {
		own, err := report()
		if err != nil { // its scheduler has stopped
			own.Models = unavailable(m.Own().Models)
		}
		m.setOwn(own)
		refused := m.Draining()
		if err := m.beat(ctx); ctx.Err() == nil {
			m.note(err)
		}
		if refused != m.Draining() {
			continue // publish the new drain state before Refresh returns
		}
		for _, done := range waiting {
			close(done)
		}
		waiting = m.pause(ctx)
	}
}

// Leave marks the node as stopped, so that the others no longer connect to it.
func (m *Member) Leave() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if err := m.leave(ctx); err != nil {
		m.Log.Warn("the fleet was not told of this stop, and will take the node for lost", "error", err)
	}
}

// pause waits until the next heartbeat is due. It returns the channels of the Refresh calls that are waiting for it.
func (m *Member) pause(ctx context.Context) (waiting []chan struct{}) {
	earliest, next := time.Now().Add(shortestGap), time.NewTimer(m.Beat())
	defer next.Stop()
	for {
		select {
		case done := <-m.refresh:
			waiting = append(waiting, done)
			next.Reset(time.Until(earliest))
		case <-next.C:
			return waiting
		case <-ctx.Done():
			return nil
		}
	}
}

// Refresh returns once the table has been read anew, or that has failed, or ctx has ended.
func (m *Member) Refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	done := make(chan struct{})
	select {
	case m.refresh <- done:
	case <-ctx.Done():
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// beat writes the node's row and reads everyone's.
func (m *Member) beat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	got, err := m.claim(ctx, m.Own(), !m.joined.Load())
	if err != nil {
		return err
	}
	rows, err := readRows(ctx, m.DB)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(rows, func(r row) bool { return r.name == m.Name }); got && i >= 0 {
		if drain := rows[i].drain; m.drain.Swap(drain) != drain {
			m.keepDrain(drain)
		}
		rows = slices.Delete(rows, i, i+1)
	}
	m.ousted.Store(!got)
	m.see(rows, time.Now())
	if !got {
		return errNameTaken
	}
	m.joined.Store(true)
	return nil
}

// Named reports whether this node holds its name in the table. If not, the name may belong to another live node.
func (m *Member) Named() bool { return m.joined.Load() && !m.ousted.Load() }

// note logs the heartbeat's outcome, when that changes.
func (m *Member) note(err error) {
	m.mu.Lock()
	before := m.fault
	m.fault = err
	m.mu.Unlock()
	switch taken := errors.Is(err, errNameTaken); {
	case taken && !errors.Is(before, errNameTaken):
		m.Log.Error("another node has taken this one's name, so this one is out of the fleet; give each its own `fleet.node`", "node", m.Name)
	case err != nil && before == nil:
		m.Log.Warn("cannot renew this node's place in the fleet; live requests go on among the nodes that it knows", "error", err)
	case err == nil && before != nil:
		m.Log.Info("this node has its place in the fleet again")
	}
}
