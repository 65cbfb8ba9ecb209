package trace

import (
	"fmt"
	"slices"
	"time"
)

// row is a request that has been read, before the whole file has settled its time and its prefix.
type row struct {
	Arrival
	times   readings
	blocks  []uint64
	session string
}

// window keeps the rows that lie within a span of the earliest. Rows may come in any order, so a later one can
// move the window back; those that it then leaves behind are dropped.
type window struct {
	span     time.Duration // zero keeps every row
	valid    func(reading int) bool
	earliest readings
	rows     []*row
	blocks   int // of those rows
	pruneAt  int // the weight at which to drop rows again
}

var errTooLarge = fmt.Errorf("a replay may have at most %d requests and %d hash_ids; take its start, with --span for example", MaxRows, maxBlocks)

// reaches notes a row's time, and reports whether the row is to be added.
func (w *window) reaches(at readings) bool {
	for i := range at {
		if len(w.rows) == 0 || at[i].Before(w.earliest[i]) {
			w.earliest[i] = at[i]
		}
	}
	return w.holds(at)
}

func (w *window) holds(at readings) bool {
	for i := range at {
		if w.valid(i) && (w.span == 0 || at[i].Sub(w.earliest[i]) <= w.span) {
			return true
		}
	}
	return false
}

// weight is in proportion to the memory that the rows take.
func (w *window) weight() int { return len(w.rows) + w.blocks*MaxRows/maxBlocks }

func (w *window) add(r *row) error {
	w.rows, w.blocks = append(w.rows, r), w.blocks+len(r.blocks)
	if w.weight() < w.pruneAt {
		return nil
	}
	return w.prune()
}

// prune drops the rows that the window has left behind, and fails if too many remain.
func (w *window) prune() error {
	w.rows = slices.DeleteFunc(w.rows, func(r *row) bool { return !w.holds(r.times) })
	w.blocks = 0
	for _, r := range w.rows {
		w.blocks += len(r.blocks)
	}
	if len(w.rows) > MaxRows || w.blocks > maxBlocks {
		return errTooLarge
	}
	w.pruneAt = w.weight() + w.weight()/8 + 1024
	return nil
}

// arrivals returns the rows in order of time, once all have been added.
func (w *window) arrivals() ([]Arrival, error) {
	if err := w.prune(); err != nil {
		return nil, err
	}
	reading := 0
	if !w.valid(0) {
		reading = 1
	}
	slices.SortStableFunc(w.rows, func(a, b *row) int { return a.times[reading].Compare(b.times[reading]) })
	prefixes := newPrefixTree()
	arrivals := make([]Arrival, len(w.rows))
	for i, r := range w.rows {
		r.At, r.Prefix = r.times[reading], prefixes.of(r)
		arrivals[i] = r.Arrival
	}
	return arrivals, nil
}
