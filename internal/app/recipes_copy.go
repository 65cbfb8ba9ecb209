package app

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"drayman/internal/sys/atomicfile"
	"drayman/internal/tools/recipe"
)

// recipeCopy is a state folder's copy of the recipes in PostgreSQL. With it a node launches its models
// in the same way whether or not the database is up, even after a restart.
type recipeCopy string

type copiedRecipes struct {
	Version int             `json:"version"`
	Recipes []recipe.Recipe `json:"recipes"`
}

func (c recipeCopy) path() string { return filepath.Join(string(c), "fleet-recipes.json") }

// written is zero if there is no copy.
func (c recipeCopy) written() time.Time {
	info, err := os.Stat(c.path())
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

func (c recipeCopy) read() ([]recipe.Recipe, error) {
	text, err := os.ReadFile(c.path())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var copied copiedRecipes
	if json.Unmarshal(text, &copied) != nil || copied.Version != recipe.Version {
		return nil, errors.New("the recipes have not been read from the database that `store` names; `drayman check` says why")
	}
	return copied.Recipes, nil
}

// renewer returns a function that brings the copy up to date.
func (c recipeCopy) renewer(db *sql.DB) func(context.Context) error {
	var last *recipe.Stamp
	return func(ctx context.Context) error {
		stamp, err := recipe.Store{DB: db}.Stamp(ctx)
		if err != nil || last != nil && stamp == *last {
			return err
		}
		stored, err := recipe.Store{DB: db}.Stored(ctx)
		if err != nil {
			return err
		}
		text, err := json.Marshal(copiedRecipes{recipe.Version, stored})
		if old, _ := os.ReadFile(c.path()); err == nil && !bytes.Equal(old, text) {
			err = atomicfile.Write(c.path(), text, 0o600)
		}
		if err == nil {
			last = &stamp
		}
		return err
	}
}
