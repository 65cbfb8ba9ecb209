package recipe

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
)

// Mirror is a state folder's copy of the recipes in PostgreSQL. With it a node launches its models
// in the same way whether or not the database is up, even after a restart.
type Mirror string

type mirrorFile struct {
	Version int      `json:"version"`
	Recipes []Recipe `json:"recipes"`
}

func (m Mirror) path() string { return filepath.Join(string(m), "fleet-recipes.json") }

// modified returns when the copy was last written, or zero if there is none.
func (m Mirror) modified() time.Time {
	info, err := os.Stat(m.path())
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

func (m Mirror) read() ([]Recipe, error) {
	text, err := os.ReadFile(m.path())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var copied mirrorFile
	if json.Unmarshal(text, &copied) != nil || copied.Version != Version {
		return nil, errors.New("the recipes have not been read from the database that `store` names; `drayman check` says why")
	}
	return copied.Recipes, nil
}

// Updater returns a function that brings the copy up to date.
func (m Mirror) Updater(db *sql.DB) func(context.Context) error {
	var last *Stamp
	return func(ctx context.Context) error {
		stamp, err := Store{DB: db}.Stamp(ctx)
		if err != nil || last != nil && stamp == *last {
			return err
		}
		stored, err := Store{DB: db}.Stored(ctx)
		if err != nil {
			return err
		}
		text, err := json.Marshal(mirrorFile{Version, stored})
		if old, _ := os.ReadFile(m.path()); err == nil && !bytes.Equal(old, text) {
			err = atomicfile.Write(m.path(), text, 0o600)
		}
		if err == nil {
			last = &stamp
		}
		return err
	}
}
