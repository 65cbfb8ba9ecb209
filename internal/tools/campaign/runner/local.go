package runner

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"time"

	"drayman/internal/config"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/engine/llamacpp/placement"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/digest"
	"drayman/internal/serve/hardware"
	"drayman/internal/serve/node"
	"drayman/internal/serve/recipe"
	"drayman/internal/serve/statedir"
	"drayman/internal/text/progress"
	"drayman/internal/tools/bench/sweep"
	"drayman/internal/tools/campaign"
	"drayman/internal/tools/campaign/local"
	"drayman/internal/tools/campaign/screen"
)

// thisMachine returns the memory and GPUs that a model may use here. If no
// engine is installed, it counts every GPU.
func thisMachine(ctx context.Context, cfg *config.Config) (*screen.Machine, error) {
	m, err := hardware.Read(ctx)
	if err != nil {
		return nil, err
	}
	return forScreening(m, cfg, usableDevices(ctx, m, cfg)), nil
}

// usableDevices returns the GPUs that a campaign's engine can use.
func usableDevices(ctx context.Context, m *hardware.Machine, cfg *config.Config) []placement.Device {
	if build, _, err := findEngine(cfg); err == nil {
		if devices, err := m.Devices(ctx, build); err == nil {
			return devices
		}
	}
	return m.HostDevices()
}

func forScreening(m *hardware.Machine, cfg *config.Config, devices []placement.Device) *screen.Machine {
	var in plan.Input
	placement.Use(&in, devices)
	return &screen.Machine{Budget: m.Budget(cfg), GPUs: in.GPUs, Unified: in.Unified}
}

// findEngine finds the usual llama-server or, without one, that of a configured model, with its `engine_path`.
func findEngine(cfg *config.Config) (build install.Build, path string, err error) {
	build, err = install.Find(cfg.DataDir, "")
	for _, name := range slices.Sorted(maps.Keys(cfg.Models)) {
		if m := cfg.Models[name]; err != nil && m.UsesLlamaServer() && m.EnginePath != "" {
			path = m.EnginePath
			build, err = install.Find(cfg.DataDir, path)
		}
	}
	return build, path, err
}

// localTarget returns the target that validates models on this machine. It starts nothing.
func localTarget(cfg *config.Config, db *sql.DB, server Server, here *screen.Machine, s campaign.Settings, p progress.Reporter) campaign.Target {
	return local.New(local.Options{
		Settings: s, Machine: *here, DataDir: cfg.DataDir, Lender: server.Lender, Recipes: recipe.Store{DB: db}, Results: &sweep.Store{DB: db}, Progress: p,
		Engine: func() (string, error) {
			_, path, err := findEngine(cfg)
			return path, err
		},
		Named: func() ([]string, error) { return namedPaths(cfg.Path) },
		Busy:  func(ctx context.Context) bool { return hasUrgentWork(ctx, cfg, server.Status) },
		Hash: func(ctx context.Context, paths []string, p progress.Reporter) {
			// If this fails, the server hashes the files itself, and says what is wrong with them.
			stateDB, err := statedir.OpenDB(ctx, cfg.StateDir)
			if err != nil {
				return
			}
			defer stateDB.Close()
			if hasher, err := digest.New(ctx, stateDB); err == nil {
				_, _ = hasher.Files(ctx, paths, digest.Options{Progress: p})
			}
		},
	})
}

// namedPaths returns every string in the configuration that may be a model's
// path. It rereads the file, which may be edited during a campaign.
func namedPaths(configPath string) (words []string, err error) {
	cfg, err := config.LoadWithoutSecrets(configPath)
	if err != nil {
		return nil, err
	}
	for _, m := range cfg.Models {
		words = slices.Concat(words, []string{m.Source, m.Projector}, m.Args, m.Cmd)
	}
	return words, nil
}

// hasUrgentWork reports whether the state folder's server has work of a class that is not preemptible.
func hasUrgentWork(ctx context.Context, cfg *config.Config, status hardware.StatusFunc) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	return slices.ContainsFunc(status(ctx, cfg.StateDir).Requests, func(r node.RequestStatus) bool { return !cfg.Classes[r.Class].Preemptible })
}
