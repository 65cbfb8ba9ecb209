package fleet

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"drayman/internal/core/reason"
	"drayman/internal/text/suggest"
)

// drainMark is the path of a file that keeps the node drained if it restarts while the database is down.
func (m *Member) drainMark() string { return filepath.Join(m.Dir, "drained") }

func (m *Member) keepDrain(drain bool) {
	var err error
	if drain {
		err = os.WriteFile(m.drainMark(), nil, 0o600)
		m.Log.Warn("this node is drained, and takes no work from the fleet until `drayman fleet resume " + m.Name + "`")
	} else {
		err = os.RemoveAll(m.drainMark())
		m.Log.Info("this node takes work from the fleet again")
	}
	if err != nil {
		m.Log.Warn("the change is in the database, but not in the state folder", "error", err)
	}
}

// Draining reports whether the node is to take no new work from the fleet.
func (m *Member) Draining() bool { return m.drain.Load() || m.stopping.Load() || m.ousted.Load() }

// Stopping says that the node has begun to shut down.
func (m *Member) Stopping() { m.stopping.Store(true) }

// Drain tells a node to take no new work, or to take it again.
func (m *Member) Drain(ctx context.Context, name string, drain bool) error {
	return m.change(ctx, name, func(ctx context.Context) (bool, error) { return m.writeDrain(ctx, name, drain) })
}

// Forget removes a node that is stopped or lost, and its models with it.
func (m *Member) Forget(ctx context.Context, name string) error {
	return m.change(ctx, name, func(ctx context.Context) (bool, error) { return m.deleteLapsed(ctx, name) })
}

func (m *Member) change(ctx context.Context, name string, write func(context.Context) (bool, error)) error {
	limited, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	done, err := write(limited)
	if down(err) {
		return reason.New(reason.StoreDown, "the fleet cannot be changed while its database is out of reach: %v", err)
	} else if err != nil {
		return err
	}
	if m.Refresh(ctx); done {
		return nil
	}
	var names []string
	for _, n := range m.Status().Nodes {
		names = append(names, n.Name)
	}
	if slices.Contains(names, name) {
		return reason.New(reason.Conflict, "node %q is alive, and would only join again; stop it first", name)
	}
	return reason.New(reason.NotFound, "there is no node %.100q%s; `drayman ps` lists them", name, suggest.Hint(name, names))
}
