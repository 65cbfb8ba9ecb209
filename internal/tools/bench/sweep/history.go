package sweep

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"drayman/internal/tools/bench"
)

const (
	// earlierTol is the default tolerance against an earlier result. It is wider
	// than that for an explicit baseline, since separate runs vary more than the
	// repetitions within one run.
	earlierTol = 0.10
	// certainLoss is a loss of speed that always fails, however noisy the
	// repetitions are.
	certainLoss = 0.5
)

// Earlier is a figure from the last passing result that has it. It is used
// where no baseline has been set.
type Earlier struct {
	ID  string    `json:"id"`
	All []float64 `json:"all"`
	Tol float64   `json:"tol"`
}

// threshold returns the lowest median that passes. A figure fails only if it
// falls short by more than both the tolerance and the noise. The noise is
// computed on logarithms, because speeds vary by a factor and not by an amount.
func (e Earlier) threshold(baseline float64, measured []float64) float64 {
	share := 1 - e.Tol
	if noise := bench.Noise(bench.Each(e.All, math.Log), bench.Each(measured, math.Log)); noise > 0 {
		share = min(share, max(math.Exp(-noise), 1-certainLoss))
	}
	return share * baseline
}

// Since says how the launch differs from that of an earlier result.
type Since struct {
	ID      string   `json:"id"`
	Started string   `json:"started"`
	Changes []string `json:"changes"`
}

// history is the passing results of one model on one hardware, the latest first.
type history []*Result

// readHistory reads the earlier passing results, back to the last accepted one,
// which supersedes those before it.
func (r *runner) readHistory(ctx context.Context) error {
	if !r.HoldToLast {
		return nil
	}
	now := r.res.Drayman
	results, err := r.Store.complete(ctx, now.Model)
	if err != nil {
		return fmt.Errorf("read the earlier results: %w", err)
	}
	for _, old := range results {
		// For a server at a URL, the card is the only sign of its hardware.
		same := old.Drayman.same(now.Origin) && (now.HardwareID != "" || old.Card == r.res.Card)
		if outcome, _ := old.Outcome(); !same || outcome == Fail || len(old.Gates) == 0 {
			continue
		}
		r.history = append(r.history, old)
		if old.accepted() {
			break
		}
	}
	if len(r.history) == 0 && len(results) > 0 && !results[0].Drayman.same(now.Origin) {
		r.note("The last result of %s had other weights or hardware, so it is no baseline. `drayman bench compare %s %s` compares the two.",
			now.Model, results[0].Drayman.ID, now.ID)
	}
	return nil
}

// latest returns the latest result that matches, or nil.
func (h history) latest(matches func(*Result) bool) *Result {
	if i := slices.IndexFunc(h, matches); i >= 0 {
		return h[i]
	}
	return nil
}

// holdToHistory gives each gate that has no baseline the figure of the last passing result.
func (r *runner) holdToHistory() {
	now := r.res.Drayman
	now.Earlier = map[string]Earlier{}
	var gates Keyed[Gate]
	for _, old := range r.history {
		gates = union(gates, old.Gates)
	}
	for key := range gates {
		has := func(old *Result) bool { return old.Gates[key].Value > 0 }
		sameWork := func(old *Result) bool {
			return has(old) && (strings.HasPrefix(key, "prefill_") || old.Drayman.Answer == now.Answer)
		}
		last := r.history.latest(has)
		if last == nil || now.Baselines[key] > 0 || r.wasDeleted(last, key) {
			continue
		}
		old, tol := cmp.Or(r.history.latest(sameWork), last), now.EarlierTol
		if !sameWork(old) {
			tol = max(tol, certainLoss) // the length of the answers changes the figure too
		}
		now.Baselines[key], now.Earlier[key] = old.Gates[key].Value, Earlier{old.Drayman.ID, old.metric(key).All, tol}
	}
}

// wasDeleted reports whether a baseline has been deleted from the best-known
// file since the old run. That resets the gate, so the old result must not
// replace it.
func (r *runner) wasDeleted(old *Result, key string) bool {
	was := old.Drayman
	_, stoodIn := was.Earlier[key]
	hadOne := was.Options.UpdateBest || was.Baselines[key] > 0 && !stoodIn
	return hadOne && old.Card == r.res.Card && was.Options.BestKnown == r.Options.BestKnown
}

// baselineOf returns the baseline of a gate.
func (r *runner) baselineOf(key string) baseline {
	now := r.res.Drayman
	earlier, ok := now.Earlier[key]
	if !ok {
		return r.best.lookup(r.res.Card, key, now.Origin)
	}
	note := "against run " + earlier.ID
	if earlier.Tol > now.EarlierTol {
		note += ", which had answers of another length"
	}
	return baseline{value: now.Baselines[key], all: earlier.All, note: note}
}

// explain records what has changed since the result that the first failed gate
// was compared with, or else since the last one that passed.
func (r *runner) explain() {
	if len(r.history) == 0 {
		return
	}
	old := r.history[0]
	for _, v := range r.res.Verdicts() {
		if v.Outcome == Fail {
			id := r.res.Drayman.Earlier[v.Metric].ID
			old = cmp.Or(r.history.latest(func(old *Result) bool { return old.Drayman.ID == id }), old)
			break
		}
	}
	r.res.Drayman.Since = &Since{old.Drayman.ID, old.Started, Compare(old, r.res, 0).Changes}
}
