package resolve

import (
	"context"
	"errors"

	"drayman/internal/engine/builds"
	"drayman/internal/engine/kit"
	"drayman/internal/engine/llamacpp/install"
)

// llamaBuild returns the build of llama.cpp that runs the model.
func (r *Resolver) llamaBuild(ctx context.Context) (install.Build, error) {
	build, err := install.Find(r.dataDir, r.model.EnginePath)
	build, _ = install.ForArgs(ctx, build, r.model.Args)
	return build, err
}

// awaitEngine returns once the model's engine is installed.
func (r *Resolver) awaitEngine(ctx context.Context) error {
	if p := builds.AutoInstalled(r.model); p != nil && r.engines != nil {
		return r.engines.Ensure(ctx, p)
	}
	return nil
}

// awaitedEngine says why awaitEngine waits, or returns "".
func (r *Resolver) awaitedEngine() string {
	if p := builds.AutoInstalled(r.model); p != nil && r.engines != nil {
		return r.engines.Waiting(p)
	}
	return ""
}

// notInstalled is the error for a missing engine. It counts as errNotPulled, because the next load fetches what is
// missing.
type notInstalled struct{ error }

func (notInstalled) Is(target error) bool { return target == errNotPulled }

// unlessInstallable turns the error of a missing engine into notInstalled if a load would install it. An error in the
// weights is returned instead, so that nothing is installed for a model that cannot run.
func (r *Resolver) unlessInstallable(ctx context.Context, err error, fetch bool) error {
	if _, missing := errors.AsType[*kit.MissingError](err); !missing || fetch || builds.AutoInstalled(r.model) == nil {
		return err
	}
	if _, fault := r.weights(ctx, false); fault != nil && !errors.Is(fault, errNotPulled) {
		return fault
	}
	return notInstalled{err}
}

func lacksEngine(err error) bool {
	return errors.As(err, new(notInstalled)) || errors.As(err, new(*kit.MissingError))
}

// CheckArgs reports a flag in the model's `args` that its llama-server does not know. It returns nil if the engine is
// not installed yet.
func (r *Resolver) CheckArgs(ctx context.Context) error {
	if !r.model.UsesLlamaServer() {
		return nil
	}
	if build, err := r.llamaBuild(ctx); err == nil {
		return install.CheckArgs(ctx, build, r.model.Args)
	}
	return nil
}
