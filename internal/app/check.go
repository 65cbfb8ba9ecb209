package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"drayman/internal/api/certs"
	"drayman/internal/api/edge"
	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/engine/builds"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/engine/worker"
	"drayman/internal/model/digest"
	"drayman/internal/model/library"
	"drayman/internal/serve/sched"
	"drayman/internal/serve/statedir"
	"drayman/internal/text/progress"
	"drayman/internal/text/size"
	"drayman/internal/tools/importer"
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

// Check finds what would keep a file's models from being served. It downloads and loads nothing, but hashes the
// files of models that have an `expect`, and shows that on stderr. stateDir overrides the file's.
func Check(ctx context.Context, path, stateDir string, stderr io.Writer) (Report, error) {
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
	machine, err := readMachine(ctx)
	if err != nil {
		return report, err
	}
	cfg.StateDir = cmp.Or(stateDir, cfg.StateDir)
	known, done := checkDigests(ctx, cfg, stderr)
	defer done()
	machine.discountServer(ctx, cfg)
	s := newSetup(ctx, cfg, machine, library.New(cfg.DataDir, nil), known)
	report.Budget = s.settings.Budget
	for _, spec := range s.settings.Models {
		m := ModelReport{Name: spec.Name, Status: "not_pulled", Slots: spec.Slots, Memory: spec.Size, Recipe: s.recipes.served[spec.Name]}
		if plan := s.sources[spec.Name].Plan; plan != nil {
			m.Status, m.Kind, m.Context, m.Command = "ok", plan.Launch.Kind, plan.Launch.Context, plan.Launch.Command
			m.MaxContext, m.Placement = plan.Launch.Window(), plan.Launch.Placement
			if s.errors[spec.Name] == nil {
				s.errors[spec.Name] = s.resolvers[spec.Name].vet(ctx, plan.Launch)
			}
		}
		if s.errors[spec.Name] == nil {
			s.errors[spec.Name] = s.resolvers[spec.Name].checkArgs(ctx)
		}
		if err := s.errors[spec.Name]; err != nil {
			m.Status = "error"
			report.Problems = append(report.Problems, cfg.ProblemAt(err.Error(), "models", spec.Name))
		}
		report.Models = append(report.Models, m)
	}
	report.Warnings = append(append(report.Warnings, s.warnings(cfg, machine)...), builds.Warnings(ctx, cfg)...)
	report.Warnings = append(report.Warnings, importer.Reminders(path)...)
	report.checkTLS(cfg)
	report.checkState(ctx, cfg)
	report.checkStore(ctx, cfg)
	report.OK = len(report.Problems) == 0
	return report, ctx.Err()
}

// checkArgs finds a flag in the model's `args` that its llama-server does not know. An engine that is not installed yet cannot be asked.
func (r *resolver) checkArgs(ctx context.Context) error {
	if !r.model.UsesLlamaServer() {
		return nil
	}
	if build, err := r.llamaBuild(ctx); err == nil {
		return install.CheckArgs(ctx, build, r.model.Args)
	}
	return nil
}

// checkDigests shares the digests of the state folder if they are needed and it has a database. A check
// creates none, and does without one that it cannot open.
func checkDigests(ctx context.Context, cfg *config.Config, stderr io.Writer) (*digests, func()) {
	if !slices.ContainsFunc(slices.Collect(maps.Values(cfg.Models)), func(m config.Model) bool { return m.Expect != "" }) {
		return nil, func() {}
	}
	reporter, done := progress.New(stderr)
	known := &digests{hasher: &digest.Hasher{}, progress: reporter}
	db, _ := statedir.OpenExistingDB(ctx, cfg.StateDir)
	if db == nil {
		return known, done
	}
	known.hasher, _ = digest.New(ctx, db) // what it could not read is hashed again
	return known, func() { done(); db.Close() }
}

// warnings are about what will work, but probably not as the user meant.
func (s setup) warnings(cfg *config.Config, machine *machine) []string {
	warnings := slices.Clone(s.recipes.notes)
	for _, pool := range cfg.Memory.Names() {
		if total := machine.Pools()[pool].Total; total > 0 && cfg.Memory[pool] > total {
			warnings = append(warnings, fmt.Sprintf("the %s budget of %s is more than the %s that there is; loads are held to what is really free",
				pool, size.Format(cfg.Memory[pool]), size.Format(total)))
		}
	}
	// Hot models stay loaded together exactly if they could all be pinned.
	pinned := s.settings
	pinned.Models = nil
	for _, spec := range s.settings.Models {
		if m := cfg.Models[spec.Name]; len(m.Cmd) > 0 && m.Memory == nil {
			warnings = append(warnings, fmt.Sprintf("model %q declares no `memory`, so it counts as nothing until it has been measured", spec.Name))
		}
		if path := cfg.Models[spec.Name].Expect; path != "" && s.errors[spec.Name] == nil {
			if _, err := readExpected(spec.Name, path); err != nil {
				warnings = append(warnings, fmt.Sprintf("model %q will not be loaded: %v", spec.Name, err))
			}
		}
		warnings = append(warnings, limitWarnings(s.resolvers[spec.Name].model, spec.Size[size.RAM])...)
		if plan := s.sources[spec.Name].Plan; plan != nil {
			if misfit := edge.Misfit(cfg, spec.Name, plan.Launch.Kind); misfit != "" {
				warnings = append(warnings, misfit)
			}
		}
		if (spec.Hot || spec.Pinned) && s.errors[spec.Name] == nil {
			spec.Pinned = true
			pinned.Models = append(pinned.Models, spec)
		}
	}
	if len(sched.Misfits(pinned)) > 0 {
		warnings = append(warnings, "the hot and pinned models do not all fit at once, so some hot ones will load only on demand")
	}
	return warnings
}

// limitWarnings are about a model's `memory_limit`. need is the RAM that it is declared or estimated to take.
func limitWarnings(m config.Model, need int64) (warnings []string) {
	if m.MemoryLimit == 0 {
		return nil
	}
	limit := size.Format(m.MemoryLimit)
	if err := worker.Uncontained(m.Cmd, 0); err != nil {
		warnings = append(warnings, fmt.Sprintf("model %q is uncontained, in spite of its `memory_limit` of %s: %v", m.Name, limit, err))
	}
	if m.MemoryLimit < need {
		warnings = append(warnings, fmt.Sprintf("model %q is expected to need %s of RAM, more than its `memory_limit` of %s, at which it would crawl or be killed; raise the limit",
			m.Name, size.Format(need), limit))
	}
	return warnings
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
