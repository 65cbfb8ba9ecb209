package store_test

import (
	"database/sql"
	"math"
	"testing"

	"drayman/internal/store/pgtest"
)

func TestValuesComeBackAsTheyWere(t *testing.T) {
	pgtest.Each(t, func(t *testing.T, db *sql.DB) {
		for _, want := range []string{"", "plain 模型", "nul\x00", "latin\xe9", "\xf4\x8f", "\U0010FF00", "\U0010FFFF\uFFFD", `\x00 '; --`} {
			if _, err := db.Exec("INSERT INTO recipes (saved_ms, id, body) VALUES ($2, $1, $1)", want, int64(math.MinInt64)); err != nil {
				t.Fatal(err)
			}
			var got string
			var number int64
			if err := db.QueryRow("SELECT body, saved_ms FROM recipes WHERE id = $1", want).Scan(&got, &number); err != nil || got != want || number != math.MinInt64 {
				t.Errorf("got %q, %d and %v, want %q", got, number, err, want)
			}
		}
	})
}
