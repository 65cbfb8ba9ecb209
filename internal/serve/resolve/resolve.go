// Package resolve turns a configuration into what a node runs: for each model a launch, with its files, its place on
// the cards and its fingerprint, and the scheduler's settings for all of them together.
//
// The server, `check`, `list`, `inspect` and `simulate` all use it, so they agree on how a model would run.
package resolve

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/model/library"
	"drayman/internal/serve/hardware"
	"drayman/internal/serve/node"
	"drayman/internal/serve/sched"
)

// pulledTimeLimit is how long Update may spend on reading the headers of pulled models.
const pulledTimeLimit = 250 * time.Millisecond

// Env is what models are resolved against. Only Machine and Library are required.
type Env struct {
	Machine *hardware.Machine
	Library *library.Library
	Digests *Digests
	// Engines installs a missing engine before a load. If it is nil, nothing is installed.
	Engines *install.Keeper
	// Verify compares a launch with the receipt that the model's `expect` names. It is needed to load such a model.
	Verify func(context.Context, config.Model, *launch.Launch) error
	// MirroredRecipes reads the recipes from the state folder's copy, so that resolving never waits for PostgreSQL.
	MirroredRecipes bool
}

// Setup is one version of the configuration, resolved as far as is possible without the network.
type Setup struct {
	// Settings and Sources are the arguments of node.Node.Configure.
	Settings sched.Configure
	Sources  map[string]node.Source
	// Errors has the models that cannot be loaded now.
	Errors    map[string]error
	Resolvers map[string]*Resolver

	failed   []*Resolver // configured models whose error a change on the disk may fix
	deferred []*Resolver // pulled models that Update had no time for, or whose engine is not installed yet
	recipes  recipeUse
}

// Resolve resolves every model of the configuration.
func (e Env) Resolve(ctx context.Context, cfg *config.Config) Setup {
	return e.resolve(ctx, cfg, nil, time.Time{})
}

// Update is Resolve for a running server. An unchanged model keeps what its earlier loads have shown about its needs.
// Pulled models that it has no time to examine are served all the same, and are left to Setup.PlanDeferred.
func (e Env) Update(ctx context.Context, cfg *config.Config, earlier Setup) Setup {
	return e.resolve(ctx, cfg, earlier.Resolvers, time.Now().Add(pulledTimeLimit))
}

// Recipes returns, by model, the id of each recipe in use.
func (s Setup) Recipes() map[string]string { return s.recipes.served }

// RecipeWarnings says which models lack a recipe, or have one that does not suit them.
func (s Setup) RecipeWarnings() []string { return slices.Clone(s.recipes.notes) }

// RecipesChanged reports whether resolving again might choose other recipes. db is the state folder's database.
func (s Setup) RecipesChanged(ctx context.Context, db *sql.DB) bool { return s.recipes.stale(ctx, db) }

// Recovered reports whether a model that had an error no longer has it, as after its engine was installed.
func (s Setup) Recovered(ctx context.Context) bool {
	return slices.ContainsFunc(s.failed, func(r *Resolver) bool {
		_, err := r.Plan(ctx)
		return err == nil || errors.Is(err, errNotPulled)
	})
}

// PlanDeferred plans the pulled models that were skipped or that lacked their engine, and reports whether any was planned.
func (s Setup) PlanDeferred(ctx context.Context) (planned bool) {
	missing := map[string]bool{}
	for _, r := range s.deferred {
		if missing[r.model.Engine] || ctx.Err() != nil {
			continue
		}
		_, err := r.Plan(ctx)
		r.examined.Store(!lacksEngine(err))
		missing[r.model.Engine] = lacksEngine(err)
		planned = planned || !lacksEngine(err)
	}
	return planned
}
