package sweep

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"drayman/internal/store"
)

// baselinesLock serializes writes to the table baselines, which replaces the
// best-known file on PostgreSQL. It has a row for each number, with that
// number's figures from the origins file.

const baselinesLock = "baselines"

func (r *runner) readBest(ctx context.Context) (*bestKnown, error) {
	if r.Baselines == nil {
		return readBest(r.Options.BestKnown)
	}
	return readBaselines(ctx, r.Baselines.DB)
}

func (r *runner) updateBest(ctx context.Context) (raised []string, err error) {
	if r.Baselines == nil {
		return updateBest(r.Options.BestKnown, r.res)
	}
	tx, err := store.Begin(ctx, r.Baselines.DB, baselinesLock)
	if err != nil {
		return nil, fmt.Errorf("store the baselines: %w", err)
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after the commit
	b, err := readBaselines(ctx, tx)
	if err != nil {
		return nil, err
	}
	raised = b.raise(r.res)
	for _, metric := range raised {
		if err := b.writeRow(ctx, tx, r.res.Card, metric); err != nil {
			return nil, err
		}
	}
	return raised, tx.Commit()
}

func readBaselines(ctx context.Context, db store.Querier) (*bestKnown, error) {
	rows, err := db.QueryContext(ctx, "SELECT card, metric, value, origins FROM baselines ORDER BY card, metric")
	if err != nil {
		return nil, fmt.Errorf("read the baselines: %w", err)
	}
	defer rows.Close()
	b := &bestKnown{path: "the table baselines", cards: map[string]any{}}
	for rows.Next() {
		var card, metric, text string
		var value float64
		var o origins
		if err := rows.Scan(&card, &metric, &value, &text); err != nil {
			return nil, fmt.Errorf("read the baselines: %w", err)
		}
		if json.Unmarshal([]byte(text), &o) != nil || o.Version != version {
			return nil, fmt.Errorf("the baseline %s of %q is damaged, or from a newer drayman; upgrade, or delete its row of the table baselines", metric, card)
		}
		b.set(card, metric, value)
		b.origins.Figures = append(b.origins.Figures, o.Figures...)
	}
	return b, rows.Err()
}

func (b *bestKnown) set(card, metric string, value float64) {
	metrics := b.card(card)
	metrics[metric], b.cards[card] = value, metrics
}

func (b *bestKnown) figures(card, metric string) []figure {
	return slices.DeleteFunc(slices.Clone(b.origins.Figures), func(f figure) bool { return f.Card != card || f.Metric != metric })
}

func (b *bestKnown) writeRow(ctx context.Context, tx *sql.Tx, card, metric string) error {
	text, err := json.Marshal(origins{version, b.figures(card, metric)})
	if err == nil {
		_, err = tx.ExecContext(ctx, `INSERT INTO baselines (card, metric, value, origins) VALUES ($1, $2, $3, $4)
			ON CONFLICT (card, metric) DO UPDATE SET value = excluded.value, origins = excluded.origins`, card, metric, b.card(card)[metric], string(text))
	}
	if err != nil {
		return fmt.Errorf("store the baselines: %w", err)
	}
	return nil
}

// Baseline is one number of a state folder's best-known file.
type Baseline struct {
	Card, Metric string
	from         *bestKnown
}

// OwnBaselines returns the baselines in a state folder.
func OwnBaselines(stateDir string) (all []Baseline, err error) {
	b, err := readBest(filepath.Join(stateDir, bestName))
	if err != nil {
		return nil, err
	}
	for _, card := range slices.Sorted(maps.Keys(b.cards)) {
		for _, metric := range slices.Sorted(maps.Keys(b.card(card))) {
			if value, _ := b.card(card)[metric].(float64); value > 0 && gated.MatchString(metric) {
				all = append(all, Baseline{card, metric, b})
			}
		}
	}
	return all, nil
}

// Content returns the baseline's value and origins as JSON.
func (own Baseline) Content() string {
	text, _ := json.Marshal([]any{own.from.card(own.Card)[own.Metric], own.from.figures(own.Card, own.Metric)}) // it was read from JSON
	return string(text)
}

// Merge adds the baseline to PostgreSQL, and returns it as stored. An existing
// number is kept, and only the figures of other models are added to it.
func (own Baseline) Merge(ctx context.Context, tx *sql.Tx) (stored Baseline, wasThere bool, err error) {
	if err := store.LockTx(ctx, tx, baselinesLock); err != nil {
		return stored, false, err
	}
	b, err := readBaselines(ctx, tx)
	if err != nil {
		return stored, false, err
	}
	_, wasThere = b.card(own.Card)[own.Metric]
	if !wasThere {
		b.set(own.Card, own.Metric, own.from.card(own.Card)[own.Metric].(float64))
	}
	known := b.figures(own.Card, own.Metric)
	for _, f := range own.from.figures(own.Card, own.Metric) {
		if !slices.ContainsFunc(known, func(k figure) bool { return k.Origin.same(f.Origin) }) {
			f.Listed = f.Listed && !wasThere
			b.origins.Figures = append(b.origins.Figures, f)
		}
	}
	err = b.writeRow(ctx, tx, own.Card, own.Metric)
	if err == nil {
		b, err = readBaselines(ctx, tx)
	}
	return Baseline{own.Card, own.Metric, b}, wasThere, err
}
