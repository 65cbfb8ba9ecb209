package sweep

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/store"
	"drayman/internal/tools/bench/benchtest"
)

// series runs one model again and again, with its results in a store.
type series struct {
	*testing.T
	Job
	server *benchtest.Server
}

func newSeries(t *testing.T) *series {
	t.Parallel()
	db, err := store.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	s := &series{T: t, server: &benchtest.Server{API: VLLM, Version: "1", Context: 16384}}
	s.Job = job(t, s.server)
	s.Store, s.HoldToLast = &Store{DB: db}, true
	s.Options.Prefill, s.Options.Conc, s.Options.Reps, s.Options.DecReps, s.Options.OutputTokens = []int{100}, []int{1}, 1, 1, new(8)
	return s
}

// expect runs with some options changed, and checks the outcome.
func (s *series) expect(outcome string, change func(*Options)) *Result {
	s.Helper()
	time.Sleep(2 * time.Millisecond) // results are ordered by the millisecond
	j := s.Job
	if change != nil {
		change(&j.Options)
	}
	r := mustRun(s.T, j)
	if got, why := r.Outcome(); got != outcome {
		s.Fatalf("want %s, got %s: %s\n%+v", outcome, got, why, r.Verdicts())
	}
	return r
}

// speedUp makes a stored result so much faster that any run is a regression from it, however busy the machine is.
func (s *series) speedUp(r *Result, key string) {
	fast := summaryOf([]float64{1e12})
	if size, ok := strings.CutPrefix(key, "prefill_"); ok {
		r.Prefill[size] = Prefill{Summary: fast}
	} else {
		r.Decode[strings.TrimPrefix(key, "decode_")] = Decode{Aggregate: fast}
	}
	r.Gates[key] = Gate{Value: fast.Median}
	if err := s.Store.Put(s.Context(), r); err != nil {
		s.Fatal(err)
	}
}

func lenient(o *Options) { o.Tol = new(1.0) }

func TestARunIsHeldToTheLastThatPassed(t *testing.T) {
	s := newSeries(t)
	first := s.expect(NoBaseline, nil)
	s.speedUp(first, "decode_C1")
	s.server.Version = "2"
	// A run that leaves out decode does not hide the figure of the run before it.
	s.expect(Pass, func(o *Options) { o.PrefillOnly, o.Tol = true, new(1.0) })
	noPrefill := func(o *Options) { o.Prefill = []int{} }
	for name, change := range map[string]func(*Options){
		"plainly":             noPrefill,
		"to the end":          func(o *Options) { noPrefill(o); o.NoEarlyExit = true },
		"setting baselines":   func(o *Options) { noPrefill(o); o.NoEarlyExit, o.UpdateBest = true, true },
		"with longer answers": func(o *Options) { noPrefill(o); o.OutputTokens = new(16) },
	} {
		for range 2 { // the failure before it is no baseline
			r := s.expect(Fail, change)
			if since := r.Drayman.Since; since.ID != first.Drayman.ID || !slices.Contains(since.Changes, "engine changed from vllm 1 to vllm 2") {
				t.Errorf("%s: %+v", name, since)
			}
		}
	}
	if text := contents(s.Options.BestKnown); text != "" {
		t.Errorf("a regression was set as the baseline: %s", text)
	}
	s.expect(NoBaseline, func(o *Options) { o.Card = "another" })
	accepted := s.expect(Pass, func(o *Options) { o.Accept = true })
	if r := s.expect(Pass, lenient); r.Drayman.Earlier["decode_C1"].ID != accepted.Drayman.ID || contents(s.Options.BestKnown) != "" {
		t.Errorf("after --accept it was held to %+v", r.Drayman.Earlier)
	}
	s.server.Model = "another"
	s.expect(NoBaseline, nil)
}

func TestABaselineThatWasSetComesFirst(t *testing.T) {
	s := newSeries(t)
	s.speedUp(s.expect(NoBaseline, func(o *Options) { o.UpdateBest = true }), "decode_C1")
	write(t, s.Options.BestKnown, `{"card": {"prefill_100": 1e15}}`)
	// The number that was deleted starts afresh, and the one that is too high is lowered.
	r := s.expect(Pass, func(o *Options) { o.Accept = true })
	after := gjson.Get(contents(s.Options.BestKnown), "card")
	if r.Gates["decode_C1"].Verdict != NoBaseline || len(after.Map()) != 1 || after.Get("prefill_100").Num != r.Gates["prefill_100"].Value {
		t.Errorf("%+v, %s", r.Verdicts(), after)
	}
}

func TestFailuresDoNotPushOutTheLastPassingResult(t *testing.T) {
	s := newSeries(t)
	s.speedUp(s.expect(NoBaseline, nil), "prefill_100")
	for n := range keptPerModel {
		if _, err := s.Store.DB.Exec("INSERT INTO results VALUES ($1, '', 'scripted', '', '', 'FAILED', $2, '')", fmt.Sprint(n), time.Now().UnixMilli()+1); err != nil {
			t.Fatal(err)
		}
	}
	s.expect(Fail, nil)
	s.expect(Fail, nil)
}

func TestThresholdAgainstAnEarlierRun(t *testing.T) {
	for name, c := range map[string]struct {
		was, now []float64
		pass     bool
	}{
		"within the tolerance":   {[]float64{100, 100}, []float64{91, 91}, true},
		"steadily slower":        {[]float64{99, 101}, []float64{84, 86}, false},
		"slower within noise":    {[]float64{80, 120}, []float64{60, 90}, true},
		"too slow for any noise": {[]float64{20, 180}, []float64{30, 60}, false},
		"single repetitions":     {[]float64{100}, []float64{85}, false},
	} {
		threshold := Earlier{All: c.was, Tol: earlierTol}.threshold(100, c.now)
		if pass := summaryOf(c.now).Median >= threshold; pass != c.pass {
			t.Errorf("%s: the threshold is %v", name, threshold)
		}
	}
}
