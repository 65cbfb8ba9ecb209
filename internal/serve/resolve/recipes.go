package resolve

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"drayman/internal/config"
	"drayman/internal/serve/recipe"
	"drayman/internal/serve/statedir"
	"drayman/internal/store"
	"drayman/internal/sys/host"
)

// recipeUse applies recipes to the models of one Setup, and records what it did.
type recipeUse struct {
	from     statedir.Storage
	mirrored bool         // see Env.MirroredRecipes
	trust    config.Trust // limits what a recipe from PostgreSQL may do

	served map[string]string // ids, by model
	notes  []string          // for `check` and the log
	// unknown has the models with `recipe: auto` whose weights had not been pulled or hashed.
	unknown []*Resolver

	// These are read for the first model that has a recipe.
	recipes *recipe.Library
	digests *Digests
	err     error
}

// stale reports whether applying the recipes again might give another result.
func (u *recipeUse) stale(ctx context.Context, db *sql.DB) bool {
	if u.recipes == nil {
		return false
	}
	return u.recipes.Stale(ctx, db) || slices.ContainsFunc(u.unknown, func(r *Resolver) bool {
		_, found := u.auto(r)
		return found
	})
}

func (u *recipeUse) auto(r *Resolver) (recipe.Recipe, bool) {
	return recipe.Auto(u.recipes.All(), r.WeightsID(), r.machine.ID())
}

func (u *recipeUse) read(ctx context.Context) (rs recipe.Library, err error) {
	if !u.mirrored {
		rs, err = recipe.Open(ctx, u.from)
		if u.from.Store.URL == "" || !store.Down(err) {
			return rs, err
		}
	}
	return recipe.OpenMirror(u.from)
}

// apply changes a new resolver's model to the settings of its recipe.
func (u *recipeUse) apply(ctx context.Context, r *Resolver) {
	if u.recipes == nil {
		u.recipes, u.served = &recipe.Library{}, map[string]string{}
		*u.recipes, u.err = u.read(ctx)
		if u.err == nil && r.digests == nil {
			u.digests, u.err = readDigests(ctx, r.stateDir)
		}
	}
	if r.digests == nil { // as in `check`, which hashes nothing
		r.digests = u.digests
	}
	if r.model.Recipe == config.AutoRecipe {
		if why := u.applyAuto(ctx, r); why != nil {
			u.note(r, "has the default launch: %v", why)
		}
		return
	}
	named, err := u.recipes.Get(r.model.Recipe)
	if u.err != nil && (err != nil || !store.Damaged(u.err)) { // a built-in recipe needs no database
		err = u.err
	} else if err == nil {
		err = u.use(ctx, r, named)
	}
	r.recipeErr = err
}

// applyAuto applies the best recipe for the model's weights and hardware, or returns why there is none.
func (u *recipeUse) applyAuto(ctx context.Context, r *Resolver) error {
	if u.err != nil {
		return u.err
	}
	if _, err := r.Plan(ctx); errors.Is(err, errNotPulled) {
		u.unknown = append(u.unknown, r)
		return errors.New("no recipe can be chosen until its weights have been pulled")
	} else if err != nil {
		return nil //nolint:nilerr // it is the model's own error, and is reported as that
	}
	if r.WeightsID() == "" && slices.ContainsFunc(u.recipes.All(), recipe.Recipe.Measured) {
		u.unknown = append(u.unknown, r)
		return fmt.Errorf("no recipe can be chosen until its weights have been hashed, which a server does soon after their first load, and `drayman tune %s` at once",
			recipe.Quote(r.model.Name))
	}
	best, found := u.auto(r)
	if !found {
		return fmt.Errorf("no recipe is known for these weights on this hardware; `drayman tune %s` makes one", recipe.Quote(r.model.Name))
	}
	original := r.model
	if err := u.use(ctx, r, best); err != nil {
		return err
	}
	if _, err := r.Plan(ctx); err != nil {
		r.rewrite(original)
		delete(u.served, original.Name)
		return fmt.Errorf("recipe %s: %w", best.ID, err)
	}
	return nil
}

// rewrite changes the model of a resolver that nothing else uses yet.
func (r *Resolver) rewrite(m config.Model) { r.model, r.launch, r.files = m, nil, nil }

func (u *recipeUse) use(ctx context.Context, r *Resolver, chosen recipe.Recipe) error {
	if u.from.Store.URL != "" {
		if err := chosen.CheckTrust(u.trust); err != nil {
			return fmt.Errorf("recipe %s: %w", chosen.ID, err)
		}
	}
	m, warnings, err := u.recipes.Apply(r.model, chosen)
	if err != nil {
		return fmt.Errorf("recipe %s: %w", chosen.ID, err)
	}
	r.rewrite(m)
	r.useInstalled()
	u.served[m.Name] = chosen.ID
	if len(warnings) == 0 || !chosen.Measured() {
		warnings = append(warnings, r.recipeMismatches(ctx, chosen)...)
	}
	for _, warning := range warnings {
		u.note(r, "on recipe %s: %s", chosen.ID, warning)
	}
	if len(m.Cmd) > 0 && m.Memory == nil {
		u.note(r, "declares no `memory`, so it counts as nothing until it has been measured")
	}
	return nil
}

func (u *recipeUse) note(r *Resolver, format string, args ...any) {
	u.notes = append(u.notes, fmt.Sprintf("model %q ", r.model.Name)+fmt.Sprintf(format, args...))
}

// recipeMismatches says how this machine and launch differ from what the recipe was made for.
func (r *Resolver) recipeMismatches(ctx context.Context, chosen recipe.Recipe) []string {
	hardwareID, hardware := r.machine.ID(), r.machine.Name()
	if chosen.Measured() {
		switch plan, err := r.Plan(ctx); {
		case chosen.HardwareID != hardwareID:
			return []string{fmt.Sprintf("it was measured on other hardware (%s)", chosen.Hardware)}
		case err == nil && chosen.Fingerprint != "" && plan.Fingerprint != plan.Provisional && plan.Fingerprint != chosen.Fingerprint:
			return []string{"the engine, the weights or the model's settings are not those that were measured; `drayman tune` measures again"}
		}
		return nil
	}
	cards := slices.DeleteFunc(slices.Clone(r.machine.Cards), func(card host.GPU) bool {
		return !chosen.RunsOn(card.Name) || r.model.GPUs != nil && !slices.Contains(r.model.GPUs, card.Index)
	})
	if len(cards) < chosen.GPUs || len(cards) == 0 && !chosen.RunsOn(hardware) {
		return []string{fmt.Sprintf("it is for %s, of which the model has %d on this machine (%s)", chosen.Machine(), len(cards), hardware)}
	}
	return nil
}
