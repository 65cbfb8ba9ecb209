package capture

import (
	"context"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/receipt"
	"drayman/internal/engine/worker"
	"drayman/internal/serve/node"
	"drayman/internal/serve/resolve"
	"drayman/internal/tools/inspect"
)

// Loaded returns the receipt of a model's oldest worker. The model must have one.
func Loaded(ctx context.Context, in inspect.Inspector, model string, running node.Running) (*receipt.Receipt, error) {
	live := running.Workers[0]
	w := inspect.Worker{
		Launch: live.Launch, PID: live.PID, PIDs: live.PIDs, Endpoint: live.Endpoint, State: receipt.Running,
		Running: running.Running, Waiting: running.Waiting,
	}
	if live.Frozen {
		w.State = receipt.Frozen
	} else if !live.Ready {
		w.State = receipt.Loading
	}
	r := in.Worker(ctx, model, w)
	r.Subject.Fingerprint, r.Subject.Workers = live.Fingerprint, len(running.Workers)
	noteUnenforced(r, live.Launch)
	return r, ctx.Err()
}

// Planned returns the receipt of what would run for a model that is not loaded. It downloads nothing.
func Planned(ctx context.Context, in inspect.Inspector, r *resolve.Resolver) (*receipt.Receipt, error) {
	model := r.Model().Name
	plan, err := r.Plan(ctx)
	if resolve.NeedsPull(err) {
		return nil, reason.New(reason.ModelUnavailable, "model %q has no files to inspect yet; run `drayman pull %s`", model, model)
	} else if err != nil {
		return nil, reason.New(reason.ModelUnavailable, "model %q is not loaded, and cannot be: %v", model, err)
	}
	planned := in.Planned(ctx, model, plan.Launch)
	noteUnenforced(planned, plan.Launch)
	_ = r.HashNow(ctx)                        // the receipt leaves out the back ends, which the fingerprint needs; if this fails it stays provisional
	if plan, err := r.Plan(ctx); err == nil { // its files are hashed now
		planned.Subject.Fingerprint = plan.Fingerprint
	}
	return planned, ctx.Err()
}

func noteUnenforced(r *receipt.Receipt, l *launch.Launch) {
	if l.MemoryLimit == 0 || r.Containment.Problem() == "" {
		return
	}
	if err := worker.Uncontained(l.Command, 0); err != nil {
		r.Containment.Unenforced = err.Error()
	}
}
