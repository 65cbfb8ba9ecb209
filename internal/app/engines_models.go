package app

import (
	"context"
	"errors"
	"maps"
	"slices"

	"drayman/internal/config"
	"drayman/internal/engine/builds"
	"drayman/internal/engine/kit"
	"drayman/internal/engine/llamacpp/install"
)

// getEngines installs what the models need, without waiting for a request, and then warns of builds that are slow.
func (s *server) getEngines(ctx context.Context, cfg *config.Config) {
	for _, p := range []*install.Project{install.Llama, install.Whisper} {
		if !slices.ContainsFunc(slices.Collect(maps.Values(cfg.Models)), func(m config.Model) bool { return builds.AutoInstalled(m) == p && !m.Incidental() }) {
			continue
		}
		_, missing := p.Find(cfg.DataDir, "")
		err := s.engines.Ensure(ctx, p)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			s.log.Error("an engine is missing; the next request for one of its models tries again", "error", err)
		case missing != nil: // the models' kinds and sizes can be worked out now
			s.applying.Lock()
			s.apply(ctx, s.config.Load())
			s.applying.Unlock()
		}
	}
	for _, advice := range builds.Warnings(ctx, cfg) {
		if ctx.Err() == nil {
			s.log.Warn(advice)
		}
	}
}

// llamaBuild returns the build of llama.cpp that runs the model.
func (r *resolver) llamaBuild(ctx context.Context) (install.Build, error) {
	build, err := install.Find(r.dataDir, r.model.EnginePath)
	build, _ = install.ForArgs(ctx, build, r.model.Args)
	return build, err
}

// awaitEngine returns once the model's engine is installed.
func (r *resolver) awaitEngine(ctx context.Context) error {
	if p := builds.AutoInstalled(r.model); p != nil && r.engines != nil {
		return r.engines.Ensure(ctx, p)
	}
	return nil
}

// awaitedEngine says why awaitEngine waits, or returns "".
func (r *resolver) awaitedEngine() string {
	if p := builds.AutoInstalled(r.model); p != nil && r.engines != nil {
		return r.engines.Waiting(p)
	}
	return ""
}

// notInstalled is like errNotPulled: the next load gets what is missing.
type notInstalled struct{ error }

func (notInstalled) Is(target error) bool { return target == errNotPulled }

// unlessInstallable marks the lack of an engine that a load would install. A fault of the weights goes before it, so
// that nothing is installed for a model that cannot run.
func (r *resolver) unlessInstallable(ctx context.Context, err error, fetch bool) error {
	if _, missing := errors.AsType[*kit.MissingError](err); !missing || fetch || builds.AutoInstalled(r.model) == nil {
		return err
	}
	if _, fault := r.weights(ctx, false); fault != nil && !errors.Is(fault, errNotPulled) {
		return fault
	}
	return notInstalled{err}
}
