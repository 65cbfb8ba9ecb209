// Package check is `drayman check`. It finds what would keep a configuration from being served, without loading a model.
package check

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"

	"drayman/internal/admin"
	"drayman/internal/api/certs"
	"drayman/internal/api/edge"
	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/engine/builds"
	"drayman/internal/model/digest"
	"drayman/internal/model/library"
	"drayman/internal/serve/hardware"
	"drayman/internal/serve/resolve"
	"drayman/internal/serve/statedir"
	"drayman/internal/text/progress"
	"drayman/internal/text/size"
	"drayman/internal/tools/importer"
	"drayman/internal/tools/inspect"
)

// Report is the verdict on a configuration. Its JSON form is public.
type Report struct {
	OK       bool          `json:"ok"`
	Config   string        `json:"config"`
	Store    string        `json:"store,omitempty"` // without its password
	Budget   size.Pools    `json:"budget_bytes"`
	Models   []ModelReport `json:"models"`
	Problems config.Errors `json:"problems"`
	Warnings []string      `json:"warnings"`
}

// ModelReport is how one model would be launched.
type ModelReport struct {
	Name    string      `json:"name"`
	Status  string      `json:"status"` // "ok", "not_pulled" or "error"
	Kind    launch.Kind `json:"kind,omitempty"`
	Context int         `json:"context,omitempty"`
	// MaxContext is the context that a longer prompt would be given.
	MaxContext int        `json:"max_context,omitempty"`
	Placement  string     `json:"placement,omitempty"`
	Slots      int        `json:"slots"`
	Memory     size.Pools `json:"memory_bytes,omitempty"`
	Command    []string   `json:"command,omitempty"`
	Recipe     string     `json:"recipe,omitempty"` // the id of the one in use
}

// Run finds what would keep a file's models from being served. It downloads and loads nothing, but hashes the
// files of models that have an `expect`, and shows that on stderr. stateDir overrides the file's.
func Run(ctx context.Context, path, stateDir string, stderr io.Writer) (Report, error) {
	report := Report{Config: path, Budget: size.Pools{}, Models: []ModelReport{}, Problems: config.Errors{}, Warnings: []string{}}
	cfg, err := config.Load(path)
	if err == nil {
		cfg, err = edge.Configure(cfg)
	}
	if problems, ok := errors.AsType[config.Errors](err); ok {
		report.Problems = problems
		return report, nil
	} else if err != nil {
		return report, err
	}
	machine, err := hardware.Read(ctx)
	if err != nil {
		return report, err
	}
	cfg.StateDir = cmp.Or(stateDir, cfg.StateDir)
	known, done := openDigests(ctx, cfg, stderr)
	defer done()
	machine.DiscountServer(ctx, cfg, admin.LocalStatus)
	s := resolve.Env{Machine: machine, Library: library.New(cfg.DataDir, nil), Digests: known}.Resolve(ctx, cfg)
	report.Budget = s.Settings.Budget
	for _, spec := range s.Settings.Models {
		m := ModelReport{Name: spec.Name, Status: "not_pulled", Slots: spec.Slots, Memory: spec.Size, Recipe: s.Recipes()[spec.Name]}
		if plan := s.Sources[spec.Name].Plan; plan != nil {
			m.Status, m.Kind, m.Context, m.Command = "ok", plan.Launch.Kind, plan.Launch.Context, plan.Launch.Command
			m.MaxContext, m.Placement = plan.Launch.Window(), plan.Launch.Placement
			if model := s.Resolvers[spec.Name].Model(); model.Expect != "" && s.Errors[spec.Name] == nil {
				in := inspect.Inspector{Hasher: known.Hasher, Hashing: digest.Options{Progress: known.Progress}, Host: machine.Host, StateDir: cfg.StateDir}
				s.Errors[spec.Name] = in.Verify(ctx, cfg.Path, model, plan.Launch)
			}
		}
		if s.Errors[spec.Name] == nil {
			s.Errors[spec.Name] = s.Resolvers[spec.Name].CheckArgs(ctx)
		}
		if err := s.Errors[spec.Name]; err != nil {
			m.Status = "error"
			report.Problems = append(report.Problems, cfg.ProblemAt(err.Error(), "models", spec.Name))
		}
		report.Models = append(report.Models, m)
	}
	report.Warnings = append(append(report.Warnings, Warnings(cfg, machine, s)...), builds.Warnings(ctx, cfg)...)
	report.Warnings = append(report.Warnings, importer.Reminders(path)...)
	report.checkTLS(cfg)
	report.checkState(ctx, cfg)
	report.checkStore(ctx, cfg)
	report.OK = len(report.Problems) == 0
	return report, ctx.Err()
}

// openDigests returns nil unless a model has an `expect`. It uses the digests in the state folder's database if it can
// open that, and never creates one.
func openDigests(ctx context.Context, cfg *config.Config, stderr io.Writer) (*resolve.Digests, func()) {
	if !slices.ContainsFunc(slices.Collect(maps.Values(cfg.Models)), func(m config.Model) bool { return m.Expect != "" }) {
		return nil, func() {}
	}
	reporter, done := progress.New(stderr)
	known := &resolve.Digests{Hasher: &digest.Hasher{}, Progress: reporter}
	db, _ := statedir.OpenExistingDB(ctx, cfg.StateDir)
	if db == nil {
		return known, done
	}
	known.Hasher, _ = digest.New(ctx, db) // what it could not read is hashed again
	return known, func() { done(); db.Close() }
}

// checkTLS adds what is wrong with the TLS files to the report.
func (r *Report) checkTLS(cfg *config.Config) {
	warning, err := certs.Check(cfg.TLS)
	if warning != "" {
		r.Warnings = append(r.Warnings, warning)
	}
	if err != nil {
		r.Problems = append(r.Problems, cfg.ProblemAt(err.Error(), "tls", "cert"))
	}
	if _, err := certs.ReadAuthorities(cfg.TLS.CA); err != nil {
		r.Problems = append(r.Problems, cfg.ProblemAt(err.Error(), "tls", "ca"))
	}
}
