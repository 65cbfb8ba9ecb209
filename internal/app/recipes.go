package app

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"drayman/internal/config"
	"drayman/internal/store"
	"drayman/internal/tools/recipe"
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
	if err != nil && k.Store.URL == "" && store.DiskIsFull(k.StateDir) {
		db, err = store.Peek(k.StateDir)
	}
	if err != nil {
		return rs, err
	}
	defer db.Close()
	// First, so that a change in between is not missed.
	rs.stamp, err = (recipe.Store{DB: db}).Stamp(ctx)
	if err != nil {
		return rs, err
	}
	stored, err := recipe.Store{DB: db}.Stored(ctx)
	rs.Catalog = recipe.NewCatalog(stored)
	return rs, err
}

// Imported is the outcome of an import. Its JSON form is public.
type Imported struct {
	Files         []string `json:"files"`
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
	var files []string
	warnings := []string{}
	for _, source := range sources {
		read, notes, err := recipe.NewCatalog(slices.Concat(all, rs.All())).Read(source)
		if err != nil {
			return Imported{}, fmt.Errorf("nothing was imported:\n%w", err)
		}
		again := ids(read)
		all = append(slices.DeleteFunc(all, func(r recipe.Recipe) bool { return slices.Contains(again, r.ID) }), read...)
		files, warnings = append(files, source.Files()...), append(warnings, notes...)
	}
	change := rs.Compare(all)
	changed := slices.Concat(change.Added, change.Updated)
	all = slices.Concat(changed, change.Unchanged)
	done := Imported{
		Files: files, Read: len(all), Added: ids(change.Added), Updated: ids(change.Updated), Unchanged: len(change.Unchanged),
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
