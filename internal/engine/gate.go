package engine

import (
	"context"
	"errors"
	"sync"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/core/ticket"
)

// YieldError is returned by a turn that was interrupted. It carries the progress that the request keeps.
type YieldError struct{ ticket.Progress }

func (*YieldError) Error() string { return "the request gave up its slot" }

// When says which interruptions may end a turn now. The others stay pending.
type When int

// The values of When. Once Never is set, it cannot be changed.
const (
	Always When = iota
	OnEviction
	NotNow
	Never
)

// Gate decides when an interruption takes effect ("cuts" the turn), which it does by cancelling the turn's context.
//
// It also wraps the Sink for a reply that cannot be resumed. Before any of that reply reaches the caller, the Gate
// either fails the write, because the turn has been cut, or makes the request keep its slot to the end.
type Gate struct {
	Sink
	cancel  context.CancelFunc // nil if the turn cannot be interrupted
	arrived chan struct{}      // closed at the interruption; likewise
	asleep  func() bool        // may be nil

	mu                sync.Mutex
	when              When
	asked, evict, cut bool
}

// Watch returns a turn's gate, which starts at Always, and its context. Close the gate.
func Watch(ctx context.Context, turn ticket.Turn, sink Sink) (context.Context, *Gate) {
	g := &Gate{Sink: sink, asleep: turn.Asleep}
	if turn.Interrupt == nil {
		return ctx, g
	}
	ctx, g.cancel = context.WithCancel(ctx)
	g.arrived = make(chan struct{})
	go func() {
		select {
		case i := <-turn.Interrupt:
			g.mu.Lock()
			defer g.mu.Unlock()
			g.asked, g.evict = true, i.Evict
			g.decide()
			close(g.arrived)
		case <-ctx.Done():
		}
	}()
	return ctx, g
}

// Close ends the watch.
func (g *Gate) Close() {
	if g.cancel != nil {
		g.cancel()
	}
}

// Asked returns a channel that is closed once an interruption has come, whether or not it may take effect yet.
func (g *Gate) Asked() <-chan struct{} { return g.arrived }

// Allow sets when the turn may be cut short, and fails if it has been. Any goroutine may call it.
func (g *Gate) Allow(when When) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.when != Never {
		g.when = when
	}
	g.decide()
	if g.cut {
		return context.Canceled
	}
	return nil
}

// YieldPoint is called before a short piece of work. It fails if an interruption is pending. Otherwise only an eviction
// may interrupt from then on, since the slot would not be free before that piece ends anyway.
func (g *Gate) YieldPoint() error {
	_ = g.Allow(Always) // a cut is final
	return g.Allow(OnEviction)
}

func (g *Gate) decide() {
	if g.asked && (g.when == Always || (g.when == OnEviction && g.evict)) {
		g.cut = true
		g.cancel()
	}
}

// Cut reports whether an interruption is what caused err, and whether the worker is to be evicted. A
// connection that breaks while the worker sleeps counts as an eviction, since the request cannot have caused that.
func (g *Gate) Cut(err error) (cut, evict bool) {
	_, refused := errors.AsType[*Refusal](err)
	g.mu.Lock()
	defer g.mu.Unlock()
	if err == nil || refused {
		return false, g.evict
	}
	if !g.cut && g.when != Never && g.asleep != nil && g.asleep() {
		return true, true
	}
	return g.cut, g.evict
}

// HoldSlot makes the request keep its slot until it ends, so that nothing interrupts it any more. It fails if the turn
// has already been interrupted.
func (g *Gate) HoldSlot() error {
	if g.cancel == nil {
		return nil
	}
	if err := g.Allow(Never); err != nil {
		return err
	}
	g.Hold()
	return nil
}

// Event implements Sink.
func (g *Gate) Event(e client.Event) error {
	if err := g.HoldSlot(); err != nil {
		return err
	}
	return g.Sink.Event(e)
}

// Chat implements Sink.
func (g *Gate) Chat(e chat.Event) error {
	if err := g.HoldSlot(); err != nil {
		return err
	}
	return g.Sink.Chat(e)
}

// Begin implements Sink.
func (g *Gate) Begin(head Head) error {
	if err := g.HoldSlot(); err != nil {
		return err
	}
	return g.Sink.Begin(head)
}
