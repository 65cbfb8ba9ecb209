package recipe

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"drayman/internal/store"
)

// Store keeps recipes in either database.
type Store struct{ DB *sql.DB }

// Save stores a recipe in place of any with its id, and returns it as stored.
func (s Store) Save(ctx context.Context, r Recipe) (Recipe, error) {
	if r.Measured() {
		if r.WeightsID == "" || r.HardwareID == "" {
			return r, errors.New("a measured recipe needs the ids of its weights and its hardware")
		}
		r.ID = cmp.Or(r.ID, r.measuredID())
	}
	all := []Recipe{r}
	err := s.SaveAll(ctx, all)
	return all[0], err
}

// SaveAll stores all of the recipes or none, and fills in their versions and times.
func (s Store) SaveAll(ctx context.Context, all []Recipe) error {
	tx, err := store.Begin(ctx, s.DB, "recipes")
	if err != nil {
		return fmt.Errorf("store recipes: %w", err)
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after the commit
	now := time.Now().UTC()
	for i := range all {
		r := &all[i]
		r.Version = Version
		if r.Saved.IsZero() {
			r.Saved = now
		}
		body, err := json.Marshal(r)
		if err == nil {
			_, err = tx.ExecContext(ctx, `INSERT INTO recipes (id, body, saved_ms) VALUES ($1, $2, $3)
				ON CONFLICT (id) DO UPDATE SET body = excluded.body, saved_ms = excluded.saved_ms`, r.ID, string(body), now.UnixMilli())
		}
		if err != nil {
			return fmt.Errorf("store recipe %s: %w", r.ID, err)
		}
	}
	return tx.Commit()
}

// Stored returns the recipes that are not built in, by id.
func (s Store) Stored(ctx context.Context) ([]Recipe, error) {
	rows, err := s.DB.QueryContext(ctx, "SELECT id, body FROM recipes ORDER BY id")
	if err != nil {
		return nil, fmt.Errorf("read the stored recipes: %w", err)
	}
	defer rows.Close()
	var all []Recipe
	for rows.Next() {
		var id string
		var body []byte
		var r Recipe
		if err := rows.Scan(&id, &body); err != nil {
			return nil, fmt.Errorf("read the stored recipes: %w", err)
		}
		if err := json.Unmarshal(body, &r); err != nil || r.Version != Version {
			return nil, fmt.Errorf("the stored recipe %s is damaged, or from a newer drayman; upgrade, or run `drayman recipe remove %s`", id, id)
		}
		all = append(all, r)
	}
	return all, rows.Err()
}

// Stamp changes whenever the stored recipes do, and costs far less than Stored.
type Stamp struct{ count, savedMs int64 }

// Stamp returns the stamp of the stored recipes.
func (s Store) Stamp(ctx context.Context) (now Stamp, err error) {
	err = s.DB.QueryRowContext(ctx, "SELECT count(*), coalesce(sum(saved_ms), 0) FROM recipes").Scan(&now.count, &now.savedMs)
	return now, err
}

// Remove deletes stored recipes, all of them or none.
func (s Store) Remove(ctx context.Context, ids []string) error {
	tx, err := store.Begin(ctx, s.DB, "recipes")
	if err != nil {
		return fmt.Errorf("remove recipes: %w", err)
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after the commit
	for _, id := range ids {
		result, err := tx.ExecContext(ctx, "DELETE FROM recipes WHERE id = $1", id)
		if err != nil {
			return fmt.Errorf("remove recipe %s: %w", id, err)
		}
		if n, err := result.RowsAffected(); err != nil || n == 0 {
			return fmt.Errorf("%.200q is not a stored recipe, so nothing was removed: see `drayman recipe list`; the built-in ones stay", id)
		}
	}
	return tx.Commit()
}
