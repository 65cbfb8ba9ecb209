package builds

import (
	"context"
	"fmt"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/models"
	"drayman/internal/engine/llamacpp/install"
)

// projectOf returns the model's engine if that is llama.cpp or whisper.cpp and drayman starts it, or else nil.
func projectOf(m config.Model) *install.Project {
	if m.UsesLlamaServer() {
		return install.Llama
	} else if m.OwnWorker() {
		return install.Named(m.Engine)
	}
	return nil
}

// AutoInstalled returns the engine that a server installs for the model when it is missing, or nil.
func AutoInstalled(m config.Model) *install.Project {
	if m.EnginePath != "" {
		return nil
	}
	return projectOf(m)
}

// Pinned reports whether a model's `expect` would refuse it if the engine's current build changed.
func Pinned(cfg *config.Config, engine string) bool {
	for _, m := range cfg.Models {
		if m.Expect != "" && AutoInstalled(m) == install.Named(engine) {
			return true
		}
	}
	return false
}

// Warnings describes the builds in use that are missing, that are slow on this machine, or that a model cannot use.
func Warnings(ctx context.Context, cfg *config.Config) []string {
	var warnings []string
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
				warnings = append(warnings, describe(ctx, p.Name, build).Warnings...)
			} else if m.EnginePath == "" { // a wrong engine_path is its model's error
				warnings = append(warnings, fmt.Sprintf("%s is not installed yet: `drayman serve` installs it, and `drayman engine install %[1]s` does so now", p.Name))
			}
		}
		asked[p.Name+m.EnginePath] = true
		if previous, flag := install.ForArgs(ctx, build, m.Args); flag != "" {
			warnings = append(warnings, fmt.Sprintf("model %q stays on the previous build of llama.cpp, %s, since the current one has no %s; take that out of its `args`",
				name, previous.Path, flag))
		}
	}
	return warnings
}

// InstallFor installs a chat model's engine if that is missing. A server would do so at the model's first load,
// but could show the progress only in its log.
func InstallFor(ctx context.Context, cfg *config.Config, m models.Model, o install.Options) error {
	engine := install.Llama
	if configured, ok := cfg.Models[m.Name]; ok {
		engine = AutoInstalled(configured)
	}
	if engine == nil || m.Kind != launch.Chat {
		return nil
	}
	if _, missing := engine.Find(cfg.DataDir, ""); missing == nil {
		return nil
	}
	o.DataDir = cfg.DataDir
	_, err := engine.Install(ctx, o)
	return err
}
