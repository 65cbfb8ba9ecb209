package node

import (
	"context"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine/worker"
	"drayman/internal/serve/sched"
)

// withModel has Run do some work on a configured model.
func (n *Node) withModel(name string, work func(*model)) error {
	var missing error
	err := n.call(func() {
		var m *model
		m, missing = n.find(name)
		if m != nil {
			work(m)
		}
	})
	if err != nil {
		return err
	}
	return missing
}

// Load returns once the model is ready. It takes its turn like a request of the class, and ends any back-off.
func (n *Node) Load(ctx context.Context, name, class string) error {
	ready := false
	err := n.withModel(name, func(*model) {
		n.step(sched.Forgive{Model: name})
		ready = n.sched.Serves(name)
	})
	if err != nil || ready {
		return err
	}
	t, err := n.Admit(ticket.Ask{Model: name, Class: class, LoadOnly: true})
	if err != nil {
		return err
	}
	defer t.Close(ticket.Result{})
	select {
	case turn := <-t.Turns():
		if turn.Err != nil {
			return turn.Err
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Forgive ends every model's back-off or quarantine.
func (n *Node) Forgive() error {
	return n.call(func() {
		for name := range n.models {
			n.step(sched.Forgive{Model: name})
		}
	})
}

// Unload lets the model's running requests finish, and returns once its workers have exited.
// It cancels the loads that are still waiting, which would otherwise bring the model back.
func (n *Node) Unload(ctx context.Context, name string) error {
	var ends []chan struct{}
	err := n.withModel(name, func(*model) {
		ends = n.endsOf(name)
		n.cancelLoads(name)
		n.step(sched.Unload{Model: name})
	})
	if err != nil {
		return err
	}
	return awaitAll(ctx, ends)
}

// AwaitExit returns once the workers that a model has now have exited. The model may have been removed.
func (n *Node) AwaitExit(ctx context.Context, name string) error {
	var ends []chan struct{}
	if err := n.call(func() { ends = n.endsOf(name) }); err != nil {
		return err
	}
	return awaitAll(ctx, ends)
}

func (n *Node) endsOf(name string) (ends []chan struct{}) {
	for _, r := range n.replicas {
		if r.model.name == name {
			ends = append(ends, r.ended)
		}
	}
	return ends
}

func awaitAll(ctx context.Context, ends []chan struct{}) error {
	for _, ended := range ends {
		select {
		case <-ended:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// KeepAlive sets how long a key wants the model's present workers to stay once they are idle. Zero goes back
// to the model's `unload_after`.
func (n *Node) KeepAlive(name, key string, idle time.Duration) error {
	return n.withModel(name, func(*model) { n.step(sched.KeepAlive{Model: name, Key: key, For: idle}) })
}

func (n *Node) cancelLoads(name string) {
	for id, p := range n.tickets {
		if p.ask.LoadOnly && p.ask.Model == name && p.replica == nil {
			n.refuse(id, reason.New(reason.Canceled, "the load of model %q was canceled by an unload", name))
			n.step(sched.Finish{ID: id})
		}
	}
}

// Logs returns the output of a model's workers.
func (n *Node) Logs(name string) (*worker.Log, error) {
	var log *worker.Log
	if err := n.withModel(name, func(m *model) { log = m.log }); err != nil {
		return nil, err
	}
	return log, nil
}

// Description is what clients may be told of a model. What is not known yet is zero.
type Description struct {
	Kind    launch.Kind
	Context int // the most that a request may have, with a reload if need be
	Loaded  bool
}

// Describe neither loads the model nor keeps it loaded.
func (n *Node) Describe(name string) Description {
	var d Description
	if n.withModel(name, func(m *model) { d = n.describe(m) }) != nil {
		return Description{}
	}
	return d
}

func (n *Node) describe(m *model) Description {
	if m == nil || m.plan == nil {
		return Description{}
	}
	return Description{Kind: m.plan.Launch.Kind, Context: m.next.Window(), Loaded: n.sched.Serves(m.name)}
}

// Stopped is closed when the last worker has exited after a shutdown.
func (n *Node) Stopped() <-chan struct{} { return n.stopped }

// Ping returns once Run has answered, and fails once it has ended.
func (n *Node) Ping() error { return n.call(func() {}) }
