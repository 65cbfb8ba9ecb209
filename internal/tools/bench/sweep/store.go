package sweep

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"drayman/internal/store"
)

// keptPerModel bounds the store. The result files stay.
const keptPerModel = 200

// Store keeps results in either database.
type Store struct{ DB *sql.DB }

// Entry is a stored result, without its figures.
type Entry struct {
	ID          string    `json:"id"`
	Model       string    `json:"model"`
	Card        string    `json:"card"`
	Config      string    `json:"config"`
	Status      string    `json:"status"`
	Fingerprint string    `json:"fingerprint,omitempty"`
	Stored      time.Time `json:"stored"`
}

// Put stores a result of drayman's own. That of a resumed run replaces its earlier one.
func (s *Store) Put(ctx context.Context, r *Result) error {
	document, err := json.Marshal(r)
	if err != nil {
		return err
	}
	p := r.Drayman
	_, err = s.DB.ExecContext(ctx, `INSERT INTO results (id, fingerprint, model, card, label, status, stored_ms, document) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
		ON CONFLICT (id) DO UPDATE SET status = excluded.status, stored_ms = excluded.stored_ms, document = excluded.document`,
		p.ID, p.Fingerprint, p.Model, r.Card, r.Config, r.Status, time.Now().UnixMilli(), string(document))
	if err == nil {
		// Never delete the result that this one was compared with, or a long series
		// of failures would end in a new baseline.
		_, err = s.DB.ExecContext(ctx, `DELETE FROM results WHERE model = $1 AND id <> $2 AND id NOT IN
			(SELECT id FROM results WHERE model = $3 ORDER BY stored_ms DESC, id LIMIT $4)`, p.Model, value(p.Since).ID, p.Model, keptPerModel)
	}
	if err != nil {
		return fmt.Errorf("store the result: %w", err)
	}
	return nil
}

// List returns the stored results, the latest first.
func (s *Store) List(ctx context.Context) ([]Entry, error) {
	entries := []Entry{}
	err := store.EachRow(ctx, s.DB, func(row *sql.Rows) error {
		var e Entry
		var ms int64
		err := row.Scan(&e.ID, &e.Model, &e.Card, &e.Config, &e.Status, &e.Fingerprint, &ms)
		e.Stored = time.UnixMilli(ms)
		entries = append(entries, e)
		return err
	}, "SELECT id, model, card, label, status, fingerprint, stored_ms FROM results ORDER BY stored_ms DESC, id")
	return entries, err
}

// complete returns a model's results that ran to their end, the latest first. It passes over those that cannot be read.
func (s *Store) complete(ctx context.Context, model string) (results []*Result, err error) {
	documents, err := store.Strings(ctx, s.DB, "SELECT document FROM results WHERE model = $1 AND status IN ($2, $3) ORDER BY stored_ms DESC, id", model, Done, PrefillOnlyDone)
	for _, document := range documents {
		if r, err := parse("a stored result", []byte(document)); err == nil && r.Drayman != nil {
			results = append(results, r)
		}
	}
	return results, err
}

// Find returns the latest result of an id, a model or a fingerprint, after skipping that many later ones. If there is none,
// the error is fs.ErrNotExist.
func (s *Store) Find(ctx context.Context, name string, skip int) (*Result, error) {
	var id, document string
	err := s.DB.QueryRowContext(ctx, `SELECT id, document FROM results WHERE id = $1 OR model = $2 OR (fingerprint = $3 AND fingerprint <> '')
		ORDER BY stored_ms DESC, id LIMIT 1 OFFSET $4`, name, name, name, skip).Scan(&id, &document)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, fs.ErrNotExist
	} else if err != nil {
		return nil, err
	}
	return parse("stored result "+id, []byte(document))
}
