package sweep

import (
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"drayman/internal/store/pgtest"
	"drayman/internal/tools/bench/benchtest"
)

func TestStoredResults(t *testing.T) {
	t.Parallel()
	j := job(t, &benchtest.Server{API: VLLM, Context: 1000})
	j.Options = Options{URL: j.Options.URL, Prefill: []int{16}, Reps: 1, PrefillOnly: true}
	r := mustRun(t, j)
	pgtest.Each(t, func(t *testing.T, db *sql.DB) {
		s, ctx := &Store{DB: db}, t.Context()
		r.Drayman.Model = "m\x00%"
		for n := range keptPerModel {
			if _, err := db.Exec("INSERT INTO results VALUES ($1, '', $2, '', '', '', 1, '')", fmt.Sprint("aB"[n%2:n%2+1], n), r.Drayman.Model); err != nil {
				t.Fatal(err)
			}
		}
		if err := errors.Join(s.Put(ctx, r), s.Put(ctx, r)); err != nil {
			t.Fatal(err)
		}
		if all, err := s.List(ctx); err != nil || len(all) != keptPerModel || all[0].ID != r.Drayman.ID || all[1].ID != "B1" || all[1].Model != r.Drayman.Model {
			t.Errorf("got %d results and %v", len(all), err)
		}
		if found, err := s.Find(ctx, r.Drayman.Model, 0); err != nil || found.Drayman.ID != r.Drayman.ID {
			t.Errorf("got %v", err)
		}
		if complete, err := s.complete(ctx, r.Drayman.Model); err != nil || len(complete) != 1 {
			t.Errorf("got %d complete results and %v", len(complete), err)
		}
		if _, err := s.Find(ctx, "", 0); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("got %v", err)
		}
	})
}

func TestBaselinesInPostgreSQL(t *testing.T) {
	t.Parallel()
	db := pgtest.Open(t)
	j := job(t, &benchtest.Server{API: VLLM, Context: 1000})
	j.Baselines = &Store{DB: db}
	j.Options = Options{URL: j.Options.URL, Prefill: []int{16}, Reps: 1, Conc: []int{1}, OutputTokens: new(8), UpdateBest: true}
	first := mustRun(t, j)
	j.Options.UpdateBest = false
	second := mustRun(t, j)
	if len(first.Drayman.Baselines) != 0 || len(second.Drayman.Baselines) != 2 {
		t.Errorf("the baselines were %v, and then %v", first.Drayman.Baselines, second.Drayman.Baselines)
	}
	for key, best := range second.Drayman.Baselines {
		if g := second.Gates[key]; best != first.Gates[key].Value || g.Note != "" {
			t.Errorf("%s: held to %v (%s), want %v", key, best, g.Note, first.Gates[key].Value)
		}
	}
}
