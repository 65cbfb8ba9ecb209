package app

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/receipt"
	"drayman/internal/engine/worker"
	"drayman/internal/model/digest"
	"drayman/internal/tools/inspect"
)

// profilesFile, beside the configuration, extends the engines' profiles.
const profilesFile = "inspect.yaml"

// readProfiles reads the profiles beside a configuration file, if there are any.
func readProfiles(configPath string) (inspect.Profiles, error) {
	if configPath == "" {
		return inspect.Profiles{}, nil
	}
	profiles, err := inspect.ReadProfiles(filepath.Join(filepath.Dir(configPath), profilesFile))
	if errors.Is(err, fs.ErrNotExist) {
		return profiles, nil
	}
	return profiles, err
}

// receipt inspects a model's oldest worker, or else what would run. It loads nothing, and keeps nothing loaded.
func (s *server) receipt(ctx context.Context, model string, rehash bool) (*receipt.Receipt, error) {
	running, err := s.node.Running(model)
	if err != nil {
		return nil, err
	}
	in := inspect.Inspector{Hasher: s.digests.hasher, Hashing: digest.Options{Again: rehash}, Host: s.machine.Host, StateDir: s.config.Load().StateDir}
	in.Profiles, err = readProfiles(s.ConfigPath)
	if err != nil {
		return nil, err
	}
	if len(running.Workers) == 0 {
		return s.resolverOf(model).receipt(ctx, in, model)
	}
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

func noteUnenforced(r *receipt.Receipt, l *launch.Launch) {
	if l.MemoryLimit == 0 || r.Containment.Problem() == "" {
		return
	}
	if err := worker.Uncontained(l.Command, 0); err != nil {
		r.Containment.Unenforced = err.Error()
	}
}

// resolverOf is nil for a model that has just been removed.
func (s *server) resolverOf(model string) *resolver {
	s.applying.Lock()
	defer s.applying.Unlock()
	if guest := s.guests[model]; guest != nil {
		return guest.resolvers[model]
	}
	return s.setup.resolvers[model]
}

// receipt is that of what would run. It downloads nothing.
func (r *resolver) receipt(ctx context.Context, in inspect.Inspector, model string) (*receipt.Receipt, error) {
	if r == nil {
		return nil, reason.New(reason.UnknownModel, "model %q was removed from the configuration", model)
	}
	plan, err := r.resolve(ctx, false)
	if errors.Is(err, errNotPulled) && !errors.As(err, new(notInstalled)) {
		return nil, reason.New(reason.ModelUnavailable, "model %q has no files to inspect yet; run `drayman pull %s`", model, model)
	} else if err != nil {
		return nil, reason.New(reason.ModelUnavailable, "model %q is not loaded, and cannot be: %v", model, err)
	}
	planned := in.Planned(ctx, model, plan.Launch)
	noteUnenforced(planned, plan.Launch)
	if r.digests != nil {
		_ = r.hashNow(ctx) // for back ends that the receipt lacks; without them the fingerprint is provisional
	}
	if plan, err := r.resolve(ctx, false); err == nil { // its files are hashed now
		planned.Subject.Fingerprint = plan.Fingerprint
	}
	return planned, ctx.Err()
}
