package sweep

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// fitOn fits a two-minute run to a machine of known rates, and returns the result that it would begin, and its seconds.
func fitOn(prefill, decode float64, o Options, baselines map[string]float64, earlier ...*Result) (*Result, float64) {
	r := &runner{
		Job: Job{Options: o, FitTo: 2 * time.Minute}, history: earlier, fitted: o.toFit(), best: &bestKnown{cards: map[string]any{}},
		pace: pace{promptTokens: 128, promptSeconds: 128 / prefill, token: 1 / decode},
	}
	for key, rate := range baselines {
		r.best.set("", key, rate)
	}
	_ = r.Options.settle(&Server{API: LlamaCpp, Context: 16384, Slots: 4}) // the options are sound
	r.res = &Result{Context: 16384, Drayman: &Provenance{Fitted: r.fitted, Baselines: baselines}}
	r.choose()
	first := r.next("")
	return r.res, (first.Takes + first.After).Seconds()
}

func sizes(r *Result) string {
	o := r.Drayman.Options
	return fmt.Sprint(o.Prefill, o.Conc, *o.OutputTokens)
}

func TestAFirstRunFitsTheMachine(t *testing.T) {
	for prefill := 10.0; prefill < 1e5; prefill *= 1.5 {
		if r, takes := fitOn(prefill, prefill/8, Options{}, nil); takes > 125 || takes < 30 && sizes(r) != "[512 2048 8192] [1 2 4] 256" {
			t.Errorf("at %.0f tokens a second, %s takes %.0f s", prefill, sizes(r), takes)
		}
	}
	if r, _ := fitOn(10, 1, Options{Prefill: []int{8192}, Conc: []int{1, 8}, OutputTokens: new(512)}, nil); sizes(r) != "[8192] [1 8] 512" {
		t.Errorf("explicit sizes became %s", sizes(r))
	}
}

func TestLaterRunsRepeatTheSizes(t *testing.T) {
	first, _ := fitOn(300, 20, Options{}, nil)
	for _, factor := range []float64{0.6, 1, 3} {
		if r, _ := fitOn(300*factor, 20*factor, Options{Reps: 9, DecReps: 9}, nil, first); sizes(r) != sizes(first) {
			t.Errorf("at %v times the speed, %s became %s", factor, sizes(first), sizes(r))
		}
	}
	slow, takes := fitOn(10, 20.0/30, Options{}, nil, first)
	if o := slow.Drayman.Options; takes > 360 || o.Prefill[0] != first.Drayman.Options.Prefill[0] || o.Conc[0] != 1 {
		t.Errorf("30 times slower, %s became %s, which takes %.0f s", sizes(first), sizes(slow), takes)
	}
	if r, _ := fitOn(30000, 2000, Options{}, nil, first); sizes(r) != "[128 512 2048 8192] [1 2 4] 256" {
		t.Errorf("100 times faster: %s", sizes(r))
	}
	if r, _ := fitOn(30000, 2000, Options{Accept: true}, nil, first); sizes(r) != "[512 2048 8192] [1 2 4] 256" {
		t.Errorf("--accept did not fit the sizes anew: %s", sizes(r))
	}
}

func TestBaselinesThatWereSetAreAllChecked(t *testing.T) {
	set := map[string]float64{"prefill_512": 100, "prefill_8192": 50, "decode_C1": 5}
	if r, _ := fitOn(100, 5, Options{}, set); !strings.HasSuffix(sizes(r), " 512 8192] [1 2 4] 256") {
		t.Error(sizes(r))
	}
	if r, _ := fitOn(100.0/30, 5.0/30, Options{}, set); sizes(r) != "[512] [1] 8" {
		t.Errorf("30 times slower: %s", sizes(r))
	}
}

type recorder struct {
	quiet
	steps []Step
	lines []string
}

func (r *recorder) Begin(s Step)    { r.steps = append(r.steps, s) }
func (r *recorder) Say(line string) { r.lines = append(r.lines, line) }

func TestAFittedRunFindsASlowdown(t *testing.T) {
	for _, api := range []string{VLLM, OpenAI} {
		t.Run(api, func(t *testing.T) {
			s, heard := newSeries(t), &recorder{}
			s.server.API, s.server.Context, s.server.Answer, s.server.Prefill, s.server.Decode = api, 100_000, 1500, 5000, 1000
			s.Options, s.FitTo, s.Progress = Options{URL: s.Options.URL}, time.Second, heard
			first := s.expect(NoBaseline, nil)
			last := heard.steps[len(heard.steps)-1]
			if o := first.Drayman.Options; slices.Max(o.Prefill) > 512 || *o.OutputTokens == 0 || len(first.Decode) > 4 ||
				!strings.HasPrefix(heard.lines[0], "Plan: prompts of 32") || last.Number != len(heard.steps)-2 || last.Total < last.Number || last.Takes <= 0 {
				t.Errorf("%s, %q, %+v", sizes(first), heard.lines[0], last)
			}
			s.speedUp(first, "prefill_32")
			s.server.Prefill, s.server.Decode = 5000/30, 1000/30
			if r := s.expect(Fail, nil); len(r.Prompts) != 1 {
				t.Errorf("a plain slowdown was measured %d times", len(r.Prompts))
			}
		})
	}
}
