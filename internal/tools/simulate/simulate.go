// Package simulate is `drayman simulate`. It builds a scenario from the configuration, the stored timings, traces and
// flags, and has package sim replay it.
package simulate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"drayman/internal/api/edge"
	"drayman/internal/config"
	"drayman/internal/serve/sched"
	"drayman/internal/serve/trace"
	"drayman/internal/text/size"
	"drayman/internal/text/suggest"
	"drayman/internal/tools/sim"
)

// Options are the command line of `drayman simulate`.
type Options struct {
	ConfigPath string // empty if there is no file
	StateDir   string // overrides the file
	Traces     []TraceSource
	Models     []ModelChange
	Budget     []BudgetChange
	Rules      []MapRule
	Targets    map[string]sim.Target
	Rate       float64
	Span       time.Duration // of the traces' own time; zero is all
	TimeUnit   trace.Unit    // of times that are plain numbers; zero lets each file tell
	Seed       uint64
	Progress   func(step string, share float64)
}

// BudgetChange sets or moves the budget of one pool.
type BudgetChange struct {
	Pool     string
	Bytes    int64
	Relative bool
}

// Report holds a replay's assumptions and results. Its JSON form is public.
type Report struct {
	Requests int          `json:"requests"`
	SpanMs   int64        `json:"span_ms"`
	Budget   size.Pools   `json:"budget_bytes"`
	Models   []Model      `json:"models"`
	Policies []sim.Result `json:"policies"`
	Warnings []string     `json:"warnings"`
}

// simulation builds a scenario and its report.
type simulation struct {
	Options
	cfg      *config.Config
	scenario sim.Scenario
	report   Report
}

// Run replays traces under each policy. It starts no worker, and downloads nothing.
func Run(ctx context.Context, o Options) (Report, error) {
	cfg, err := config.LoadWithoutSecrets(o.ConfigPath)
	if err == nil {
		cfg, err = edge.Configure(cfg)
	}
	if err != nil {
		return Report{}, err
	}
	s := &simulation{Options: o, cfg: cfg, report: Report{Warnings: []string{}}}
	if s.StateDir == "" {
		s.StateDir = cfg.StateDir
	}
	for _, class := range slices.Sorted(maps.Keys(o.Targets)) {
		if err := s.checkClass(class); err != nil {
			return Report{}, fmt.Errorf("--on-time: %w", err)
		}
	}
	s.scenario.Targets = o.Targets
	s.scenario.Caches = sim.Caches{Bytes: cfg.CheckpointLimit, Lifetime: cfg.KeepPromptCaches}
	if err := s.buildMachine(ctx); err != nil {
		return Report{}, err
	}
	if err := s.buildRequests(ctx); err != nil {
		return Report{}, err
	}
	misfits := sched.Misfits(s.scenario.Settings)
	for _, name := range slices.Sorted(maps.Keys(misfits)) {
		s.warn("all its requests are refused: %s", misfits[name].Message)
	}

	n := len(s.scenario.Requests)
	s.report.Requests, s.report.SpanMs, s.report.Budget = n, s.scenario.Requests[n-1].At.Milliseconds(), s.scenario.Settings.Budget
	for i, policy := range sim.Policies {
		result, err := sim.Run(ctx, s.scenario, policy, func(arrived int) {
			o.Progress("simulating", float64(i*n+arrived)/float64(len(sim.Policies)*n))
		})
		if err != nil {
			return Report{}, err
		}
		s.report.Policies = append(s.report.Policies, result)
	}
	return s.report, nil
}

func (s *simulation) warn(format string, args ...any) {
	s.report.Warnings = append(s.report.Warnings, fmt.Sprintf(format, args...))
}

func (s *simulation) checkClass(name string) error {
	if _, ok := s.cfg.Classes[name]; !ok {
		names := slices.Sorted(maps.Keys(s.cfg.Classes))
		return fmt.Errorf("there is no class %.40q%s; the classes are %q", name, suggest.Hint(name, names), names)
	}
	return nil
}
