package datadir

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/models"
	"drayman/internal/model/library"
	"drayman/internal/text/progress"
	"drayman/internal/text/size"
)

// Pulled is a model on disk. Its JSON form is public.
type Pulled struct {
	// Name is the one that it is served under.
	Name string `json:"name"`
	library.Model
	Kind launch.Kind `json:"kind"`
	// Memory is what its launch on this machine reserves, as `check` reports it.
	Memory size.Pools `json:"memory_bytes"`
	// Problem says why it cannot be loaded as things stand.
	Problem string `json:"problem,omitempty"`
}

// Estimator says how the named models would run.
type Estimator func(ctx context.Context, cfg *config.Config, names []string) (map[string]models.Estimate, error)

// PullAll fetches the named sources or models, or all configured models if none is named. It carries on after a failure,
// and returns what it got.
func (s *Service) PullAll(ctx context.Context, names []string, estimate Estimator, reporter progress.Reporter) ([]Pulled, error) {
	cfg := s.Config()
	if len(names) == 0 {
		names = slices.DeleteFunc(slices.Sorted(maps.Keys(cfg.Models)), func(name string) bool { return cfg.Models[name].Source == "" })
	}
	if len(names) == 0 {
		return nil, errors.New("there is nothing to pull: name a source, as in `drayman pull hf:ORG/REPO`, or give a model a `source` in drayman.yaml")
	}
	pulled := []Pulled{}
	var served []string
	var failures []error
	for _, typed := range names {
		name, files, err := s.Fetch(ctx, models.PullRequest{Model: typed, Update: true}, reporter)
		switch {
		case ctx.Err() != nil:
			return pulled, ctx.Err()
		case err != nil:
			failures = append(failures, err)
		case files.Path == "":
			progress.Note(reporter, fmt.Sprintf("%s has no `source`, so there is nothing to pull", name))
		default:
			pulled, served = append(pulled, Pulled{Name: name, Model: files}), append(served, name)
		}
	}
	if len(pulled) == 0 {
		return pulled, errors.Join(failures...)
	}
	all, err := WithEveryPulled(cfg)
	if err != nil {
		return pulled, err
	}
	estimates, err := estimate(ctx, all, served)
	for i, p := range pulled {
		e := estimates[p.Name]
		pulled[i].Kind, pulled[i].Memory, pulled[i].Problem = e.Kind, e.Memory, e.Problem
	}
	s.Prepare(ctx, served)
	return pulled, errors.Join(append(failures, err)...)
}
