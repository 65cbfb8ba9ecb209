package app

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"drayman/internal/config"
	"drayman/internal/engine/kit"
	"drayman/internal/engine/llamacpp/install"
)

// projectOf returns the model's engine if that is llama.cpp or whisper.cpp and drayman starts it, or else nil.
func projectOf(m config.Model) *install.Project {
	if onLlama(m) {
		return install.Llama
	} else if m.OwnWorker() {
		return install.Named(m.Engine)
	}
	return nil
}

// installedFor returns the engine that a server installs for the model, or nil.
func installedFor(m config.Model) *install.Project {
	if m.EnginePath != "" {
		return nil
	}
	return projectOf(m)
}

// expectsBuild reports whether a model would be refused if the engine's current build changed.
func expectsBuild(cfg *config.Config, engine string) bool {
	for _, m := range cfg.Models {
		if m.Expect != "" && installedFor(m) == install.Named(engine) {
			return true
		}
	}
	return false
}

// getEngines installs what the models need, without waiting for a request, and then warns of builds that are slow.
func (s *server) getEngines(ctx context.Context, cfg *config.Config) {
	for _, p := range []*install.Project{install.Llama, install.Whisper} {
		if !slices.ContainsFunc(slices.Collect(maps.Values(cfg.Models)), func(m config.Model) bool { return installedFor(m) == p && !m.Incidental() }) {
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
	for _, advice := range engineAdvice(ctx, cfg) {
		if ctx.Err() == nil {
			s.log.Warn(advice)
		}
	}
}

// engineAdvice warns of the builds in use that are missing, that waste this machine, or that a model cannot use.
func engineAdvice(ctx context.Context, cfg *config.Config) []string {
	var advice []string
	asked := map[string]bool{}
	for _, name := range cfg.Offered() {
		m := cfg.Models[name]
		p := projectOf(m)
		if p == nil {
			continue
		}
		build, err := p.Find(cfg.DataDir, m.EnginePath)
		if !asked[p.Name+m.EnginePath] {
			if err == nil {
				advice = append(advice, describeEngine(ctx, p.Name, build).Warnings...)
			} else if m.EnginePath == "" { // a wrong engine_path is its model's error
				advice = append(advice, fmt.Sprintf("%s is not installed yet: `drayman serve` installs it, and `drayman engine install %[1]s` does so now", p.Name))
			}
		}
		asked[p.Name+m.EnginePath] = true
		if previous, flag := install.ForArgs(ctx, build, m.Args); flag != "" {
			advice = append(advice, fmt.Sprintf("model %q stays on the previous build of llama.cpp, %s, since the current one has no %s; take that out of its `args`",
				name, previous.Path, flag))
		}
	}
	return advice
}

// llamaBuild returns the build of llama.cpp that runs the model.
func (r *resolver) llamaBuild(ctx context.Context) (install.Build, error) {
	build, err := install.Find(r.dataDir, r.model.EnginePath)
	build, _ = install.ForArgs(ctx, build, r.model.Args)
	return build, err
}

// awaitEngine returns once the model's engine is installed.
func (r *resolver) awaitEngine(ctx context.Context) error {
	if p := installedFor(r.model); p != nil && r.engines != nil {
		return r.engines.Ensure(ctx, p)
	}
	return nil
}

// awaitedEngine says why awaitEngine waits, or returns "".
func (r *resolver) awaitedEngine() string {
	if p := installedFor(r.model); p != nil && r.engines != nil {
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
	if _, missing := errors.AsType[*kit.MissingError](err); !missing || fetch || installedFor(r.model) == nil {
		return err
	}
	if _, fault := r.weights(ctx, false); fault != nil && !errors.Is(fault, errNotPulled) {
		return fault
	}
	return notInstalled{err}
}
