package recipe

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"drayman/internal/config"
	"drayman/internal/serve/statedir"
	"drayman/internal/store"
)

// Library is the built-in recipes and the stored ones.
type Library struct {
	Catalog
	Files
	storage  statedir.Storage
	stamp    Stamp
	mirrored *time.Time // when the mirror was written; nil if the recipes were read from a database
}

func builtInLibrary(storage statedir.Storage) Library {
	return Library{Catalog: NewCatalog(nil), Files: Files{StateDir: storage.StateDir, Root: os.Getenv(RootVar)}, storage: storage}
}

// Open reads the recipes. It makes no SQLite file where there is none. With an error, it has only
// the built-in ones.
func Open(ctx context.Context, storage statedir.Storage) (Library, error) {
	lib := builtInLibrary(storage)
	if storage.Store.URL == "" && !statedir.HasDB(storage.StateDir) {
		return lib, nil
	}
	db, err := storage.Open(ctx)
	if err != nil && storage.Store.URL == "" && store.DiskIsFull(storage.StateDir) {
		db, err = store.Peek(storage.StateDir)
	}
	if err != nil {
		return lib, err
	}
	defer db.Close()
	// The stamp is read first, so that a change between the two reads is noticed later.
	lib.stamp, err = (Store{DB: db}).Stamp(ctx)
	if err != nil {
		return lib, err
	}
	stored, err := Store{DB: db}.Stored(ctx)
	lib.Catalog = NewCatalog(stored)
	return lib, err
}

// ImportResult is the outcome of an import. Its JSON form is public.
type ImportResult struct {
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
func (lib Library) Import(ctx context.Context, sources []Source, dryRun bool) (ImportResult, error) {
	var all []Recipe
	var files []string
	warnings := []string{}
	for _, source := range sources {
		read, notes, err := NewCatalog(slices.Concat(all, lib.All())).Read(source)
		if err != nil {
			return ImportResult{}, fmt.Errorf("nothing was imported:\n%w", err)
		}
		again := idsOf(read)
		all = append(slices.DeleteFunc(all, func(r Recipe) bool { return slices.Contains(again, r.ID) }), read...)
		files, warnings = append(files, source.Files()...), append(warnings, notes...)
	}
	change := lib.Compare(all)
	changed := slices.Concat(change.Added, change.Updated)
	all = slices.Concat(changed, change.Unchanged)
	done := ImportResult{
		Files: files, Read: len(all), Added: idsOf(change.Added), Updated: idsOf(change.Updated), Unchanged: len(change.Unchanged),
		WithoutConfig: []string{}, Warnings: append(warnings, Summary(all)...), DryRun: dryRun,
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
	db, err := lib.storage.Open(ctx)
	if err != nil {
		return done, err
	}
	defer db.Close()
	return done, Store{DB: db}.SaveAll(ctx, changed)
}

func idsOf(all []Recipe) []string {
	out := []string{}
	for _, r := range all {
		out = append(out, r.ID)
	}
	return out
}

// CheckUnused refuses the ids of recipes that a model names, and could not be loaded without.
func CheckUnused(cfg *config.Config, ids []string) error {
	builtIn := NewCatalog(nil)
	for _, name := range slices.Sorted(maps.Keys(cfg.Models)) {
		id := strings.ToLower(cfg.Models[name].Recipe)
		if _, err := builtIn.Get(id); err != nil && id != config.AutoRecipe && slices.Contains(ids, id) {
			return fmt.Errorf("%v: model %q launches from %s, so nothing was removed; change its `recipe:` first", cfg.At("models", name), name, id)
		}
	}
	return nil
}

// OpenMirror reads the recipes from the state folder's Mirror, and so never waits for PostgreSQL.
// With an error, the library has only the built-in recipes.
func OpenMirror(storage statedir.Storage) (Library, error) {
	lib, mirror := builtInLibrary(storage), Mirror(storage.StateDir)
	lib.mirrored = new(mirror.modified())
	stored, err := mirror.read()
	lib.Catalog = NewCatalog(stored)
	return lib, err
}

// Stale reports whether the stored recipes have changed since the library was opened. db is the state folder's.
func (lib Library) Stale(ctx context.Context, db *sql.DB) bool {
	if lib.mirrored != nil {
		return !Mirror(lib.storage.StateDir).modified().Equal(*lib.mirrored)
	}
	stamp, err := Store{DB: db}.Stamp(ctx)
	return err == nil && stamp != lib.stamp
}
