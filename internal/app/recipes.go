package app

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"drayman/internal/config"
	"drayman/internal/host"
	"drayman/internal/recipe"
	"drayman/internal/store"
)

// Recipes is the built-in recipes and the stored ones.
type Recipes struct {
	recipe.Catalog
	recipe.Files
	from  Keeping
	stamp recipe.Stamp
}

func builtInRecipes(k Keeping) Recipes {
	return Recipes{Catalog: recipe.NewCatalog(nil), Files: recipe.Files{StateDir: k.StateDir, Root: os.Getenv(recipe.RootVar)}, from: k}
}

// OpenRecipes reads the recipes. It makes no SQLite file where there is none. With an error, it has only
// the built-in ones.
func OpenRecipes(ctx context.Context, k Keeping) (Recipes, error) {
	rs := builtInRecipes(k)
	if k.Store.URL == "" && !hasDatabase(k.StateDir) {
		return rs, nil
	}
	db, err := k.Open(ctx)
	if err != nil {
		return rs, err
	}
	defer db.Close()
	// First, so that a change in between is not missed.
	if rs.stamp, err = (recipe.Store{DB: db}).Stamp(ctx); err != nil {
		return rs, err
	}
	stored, err := recipe.Store{DB: db}.Stored(ctx)
	rs.Catalog = recipe.NewCatalog(stored)
	return rs, err
}

// readDigests returns those by which a state folder knows weights, or nil.
func readDigests(ctx context.Context, stateDir string) (*digests, error) {
	db, err := openIfThere(ctx, stateDir)
	if db == nil {
		return nil, err
	}
	defer db.Close()
	return loadDigests(ctx, db, slog.New(slog.DiscardHandler))
}

// Imported is the outcome of an import. Its JSON form is public.
type Imported struct {
	Read          int      `json:"read"`
	Added         []string `json:"added"`
	Updated       []string `json:"updated"`
	Unchanged     int      `json:"unchanged"`
	WithConfig    int      `json:"with_config"`
	WithoutConfig []string `json:"without_config"`
	Warnings      []string `json:"warnings"`
	DryRun        bool     `json:"dry_run,omitempty"`
}

// Import stores the recipes of all the sources, or none. Of two with one id, the later source's wins.
func (rs Recipes) Import(ctx context.Context, sources []recipe.Source, dryRun bool) (Imported, error) {
	var all []recipe.Recipe
	warnings := []string{}
	for _, source := range sources {
		read, notes, err := recipe.NewCatalog(slices.Concat(all, rs.All())).Read(source)
		if err != nil {
			return Imported{}, fmt.Errorf("nothing was imported:\n%w", err)
		}
		again := ids(read)
		all = append(slices.DeleteFunc(all, func(r recipe.Recipe) bool { return slices.Contains(again, r.ID) }), read...)
		warnings = append(warnings, notes...)
	}
	change := rs.Compare(all)
	changed := slices.Concat(change.Added, change.Updated)
	all = slices.Concat(changed, change.Unchanged)
	done := Imported{
		Read: len(all), Added: ids(change.Added), Updated: ids(change.Updated), Unchanged: len(change.Unchanged),
		WithoutConfig: []string{}, Warnings: append(warnings, recipe.Summary(all)...), DryRun: dryRun,
	}
	for _, r := range all {
		if r.LacksConfig() {
			done.WithoutConfig = append(done.WithoutConfig, r.ID)
		} else if r.Config != "" {
			done.WithConfig++
		}
	}
	if dryRun || len(changed) == 0 {
		return done, nil
	}
	db, err := rs.from.Open(ctx)
	if err != nil {
		return done, err
	}
	defer db.Close()
	return done, recipe.Store{DB: db}.SaveAll(ctx, changed)
}

func ids(all []recipe.Recipe) []string {
	out := []string{}
	for _, r := range all {
		out = append(out, r.ID)
	}
	return out
}

// CheckUnused refuses the ids of recipes that a model names, and could not be loaded without.
func CheckUnused(cfg *config.Config, ids []string) error {
	builtIn := recipe.NewCatalog(nil)
	for _, name := range slices.Sorted(maps.Keys(cfg.Models)) {
		id := strings.ToLower(cfg.Models[name].Recipe)
		if _, err := builtIn.Get(id); err != nil && id != config.AutoRecipe && slices.Contains(ids, id) {
			return fmt.Errorf("%v: model %q launches from %s, so nothing was removed; change its `recipe:` first", cfg.At("models", name), name, id)
		}
	}
	return nil
}

// recipeUse is what the models of one setup took from recipes.
type recipeUse struct {
	from Keeping
	// copied keeps a server from waiting for PostgreSQL: it reads the copy that it keeps up to date.
	copied bool
	copyAt time.Time

	served map[string]string // ids, by model
	notes  []string          // for `check` and the log
	// unknown has the models with `recipe: auto` whose weights had not been pulled or hashed.
	unknown []*resolver

	// These are read for the first model that has a recipe.
	recipes *Recipes
	digests *digests
	err     error
}

// stale reports whether the models might now take something else from the recipes.
func (u *recipeUse) stale(ctx context.Context, db *sql.DB) bool {
	if u.recipes == nil {
		return false
	}
	changed := u.copied && !recipeCopy(u.from.StateDir).written().Equal(u.copyAt)
	if !u.copied {
		stamp, err := recipe.Store{DB: db}.Stamp(ctx)
		changed = err == nil && stamp != u.recipes.stamp
	}
	return changed || slices.ContainsFunc(u.unknown, func(r *resolver) bool {
		_, found := u.auto(r)
		return found
	})
}

func (u *recipeUse) auto(r *resolver) (recipe.Recipe, bool) {
	hardwareID, _ := r.machine.ids()
	return recipe.Auto(u.recipes.All(), r.weightsID(), hardwareID)
}

func (u *recipeUse) read(ctx context.Context) (rs Recipes, err error) {
	if !u.copied {
		if rs, err = OpenRecipes(ctx, u.from); u.from.Store.URL == "" || !store.Down(err) {
			return rs, err
		}
	}
	rs, u.copyAt = builtInRecipes(u.from), recipeCopy(u.from.StateDir).written()
	stored, err := recipeCopy(u.from.StateDir).read()
	rs.Catalog = recipe.NewCatalog(stored)
	return rs, err
}

// apply rewrites a new resolver's model as its recipe launches it.
func (u *recipeUse) apply(ctx context.Context, r *resolver) {
	if u.recipes == nil {
		u.recipes, u.served = &Recipes{}, map[string]string{}
		if *u.recipes, u.err = u.read(ctx); u.err == nil && r.digests == nil {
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
	if u.err != nil {
		err = u.err
	} else if err == nil {
		err = u.use(ctx, r, named)
	}
	r.refusal = err
}

// applyAuto returns why it left the model as it is.
func (u *recipeUse) applyAuto(ctx context.Context, r *resolver) error {
	if u.err != nil {
		return u.err
	}
	if _, err := r.resolve(ctx, false); errors.Is(err, errNotPulled) {
		u.unknown = append(u.unknown, r)
		return errors.New("no recipe can be chosen until its weights have been pulled")
	} else if err != nil {
		return nil //nolint:nilerr // it is the model's own error, and is reported as that
	}
	if r.weightsID() == "" && slices.ContainsFunc(u.recipes.All(), recipe.Recipe.Measured) {
		u.unknown = append(u.unknown, r)
		return fmt.Errorf("no recipe can be chosen until its weights have been hashed, which a server does soon after their first load, and `drayman tune %s` at once",
			recipe.Quote(r.model.Name))
	}
	best, found := u.auto(r)
	if !found {
		return fmt.Errorf("no recipe is known for these weights on this hardware; `drayman tune %s` makes one", recipe.Quote(r.model.Name))
	}
	own := r.model
	if err := u.use(ctx, r, best); err != nil {
		return err
	}
	if _, err := r.resolve(ctx, false); err != nil {
		r.rewrite(own)
		delete(u.served, own.Name)
		return fmt.Errorf("recipe %s: %w", best.ID, err)
	}
	return nil
}

// rewrite changes the model of a resolver that nothing else uses yet.
func (r *resolver) rewrite(m config.Model) { r.model, r.launch, r.files = m, nil, nil }

func (u *recipeUse) use(ctx context.Context, r *resolver, chosen recipe.Recipe) error {
	m, warnings, err := u.recipes.Apply(r.model, chosen)
	if err != nil {
		return fmt.Errorf("recipe %s: %w", chosen.ID, err)
	}
	r.rewrite(m)
	u.served[m.Name] = chosen.ID
	if len(warnings) == 0 || !chosen.Measured() {
		warnings = append(warnings, r.misfits(ctx, chosen)...)
	}
	for _, warning := range warnings {
		u.note(r, "on recipe %s: %s", chosen.ID, warning)
	}
	if len(m.Cmd) > 0 && m.Memory == nil {
		u.note(r, "declares no `memory`, so it counts as nothing until it has been measured")
	}
	return nil
}

func (u *recipeUse) note(r *resolver, format string, args ...any) {
	u.notes = append(u.notes, fmt.Sprintf("model %q ", r.model.Name)+fmt.Sprintf(format, args...))
}

// misfits says how this machine and launch differ from what the recipe was made for.
func (r *resolver) misfits(ctx context.Context, chosen recipe.Recipe) []string {
	hardwareID, hardware := r.machine.ids()
	if chosen.Measured() {
		switch plan, err := r.resolve(ctx, false); {
		case chosen.HardwareID != hardwareID:
			return []string{fmt.Sprintf("it was measured on other hardware (%s)", chosen.Hardware)}
		case err == nil && chosen.Fingerprint != "" && plan.Fingerprint != plan.Provisional && plan.Fingerprint != chosen.Fingerprint:
			return []string{"the engine, the weights or the model's settings are not those that were measured; `drayman tune` measures again"}
		}
		return nil
	}
	cards := slices.DeleteFunc(slices.Clone(r.machine.gpus), func(card host.GPU) bool {
		return !chosen.RunsOn(card.Name) || r.model.GPUs != nil && !slices.Contains(r.model.GPUs, card.Index)
	})
	if len(cards) < chosen.GPUs || len(cards) == 0 && !chosen.RunsOn(hardware) {
		return []string{fmt.Sprintf("it is for %s, of which the model has %d on this machine (%s)", chosen.Machine(), len(cards), hardware)}
	}
	return nil
}
