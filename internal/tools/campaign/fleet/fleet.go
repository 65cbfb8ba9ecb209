// Package fleet runs on a node, and does its share of the campaigns that target
// its fleet. It takes the intents for its kind of hardware from the store and
// checks them one at a time.
//
// Work arrives only through the database, and may name only the files and flags
// that the node's own configuration trusts.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"drayman/internal/store"
	"drayman/internal/sys/sleep"
	"drayman/internal/tools/campaign"
	"drayman/internal/tools/campaign/screen"
)

const (
	longestLook = time.Second
	// longestWait caps the back-off after consecutive faults. Other nodes of the
	// same kind can take the work meanwhile.
	longestWait = 5 * time.Minute
)

// ErrDied means that a check's process exited without a result.
var ErrDied = errors.New("the check's process died")

var errDrained = errors.New("the node is drained")

// Worker checks models for a node. Every field must be set.
type Worker struct {
	campaign.Checker
	Store campaign.Store
	Log   *slog.Logger
	// Draining reports whether the node is being drained, and Able whether it has
	// what a check needs.
	Draining func() bool
	Able     func(context.Context) bool
	// Check validates one model, as a local target's Follow does.
	Check func(context.Context, campaign.Settings, campaign.Request) (*campaign.Verdict, error)
}

// Run checks models until ctx ends, and then requeues the one that it was
// checking.
func (w Worker) Run(ctx context.Context) {
	faults := 0
	for wait := time.Duration(0); sleep.For(ctx, wait); {
		wait = w.tick()
		if !w.Able(ctx) || w.Draining() {
			continue
		}
		a, err := w.Store.Take(ctx, w.Checker)
		if a != nil {
			wait, err = 0, w.carry(ctx, a)
		} else if err == nil || store.Down(err) { // the node's heartbeat already reports an outage
			continue
		}
		if err == nil || ctx.Err() != nil {
			faults = 0
			continue
		}
		faults++
		wait = min(w.tick()<<min(2*faults, 16), longestWait)
		w.Log.Warn("this node rests from campaigns after a fault that is not a model's", "for", wait, "error", err)
	}
}

func (w Worker) tick() time.Duration { return min(w.Lease/5, longestLook) }

// carry checks one intent, and stores its verdict or gives it back. It returns
// an error only for a fault of the node.
func (w Worker) carry(ctx context.Context, a *campaign.Assignment) error {
	log := w.Log.With("model", a.Request.Source.String())
	log.Info("checking a model for a campaign")
	held, letGo := context.WithCancelCause(ctx)
	var keeper sync.WaitGroup
	keeper.Go(func() { w.keep(held, a, letGo) })
	v, fault := w.Check(held, a.Settings, a.Request)
	stopped := context.Cause(held)
	letGo(nil)
	keeper.Wait()

	var write func() error
	switch {
	case fault == nil:
		log.Info("a campaign's model has its verdict", "status", v.Status)
		write = func() error { return a.Conclude(ctx, *v) }
	case ctx.Err() != nil:
		fault, write = nil, func() error { return a.GiveBack(ctx, "the node is stopping", false) }
	case stopped != nil:
		fault, write = nil, func() error { return a.GiveBack(ctx, stopped.Error(), false) }
	case errors.Is(fault, ErrDied):
		write = func() error { return a.Abandon(ctx) }
	default:
		write = func() error { return a.GiveBack(ctx, fault.Error(), true) }
	}
	err := write()
	for store.Down(err) && sleep.For(ctx, w.tick()) {
		err = write()
	}
	if errors.Is(err, campaign.ErrTakenOver) {
		log.Warn("this node was silent for longer than its lease, and another has taken over its check")
		return nil
	}
	return errors.Join(fault, err)
}

// keep renews the claim during a check. If the database is down the check
// continues, since no other node can take it over then.
func (w Worker) keep(ctx context.Context, a *campaign.Assignment, letGo context.CancelCauseFunc) {
	for sleep.For(ctx, w.tick()) {
		if w.Draining() {
			letGo(errDrained)
		} else if err := a.Renew(ctx); errors.Is(err, campaign.ErrTakenOver) {
			letGo(err)
		}
	}
}

// Missing returns an inconclusive verdict if a model is named by a path and
// this machine does not have the same files there. Otherwise it returns nil.
func Missing(ctx context.Context, r campaign.Request) (*campaign.Verdict, error) {
	if !r.Source.Local() {
		return nil, nil
	}
	facts, err := screen.Read(ctx, r.Source.String(), nil)
	if err != nil || facts.Revision == r.Revision {
		return nil, err
	}
	return &campaign.Verdict{Status: campaign.Inconclusive, Cause: screen.OneLine(fmt.Sprintf(
		"the node has not the same files at %s; share the folder or copy it with its times (rsync -a), and raise `round`", r.Source.Path))}, nil
}
