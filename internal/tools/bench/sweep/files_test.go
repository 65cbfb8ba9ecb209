package sweep

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/core/receipt"
	"drayman/internal/tools/bench"
)

const foreignResult = `{"card": "c", "protocol": "bench/sweep.py v1 (a fork)", "status": "DONE", "tol": 0.05, "best_known_before": {"prefill_8192": 900}, "gpu_power_w_mean": 300,
"prefill": {"8192": {"median": 500, "min": 490, "max": 510, "n": 3, "all": [490, 510, 500]}, "65536": {"skipped": "> context 65536"}},
"decode": {"C1": {"aggregate": {"median": 4.095000000000001, "all": [4.09, 4.1]}, "rounds": [{"aggregate": 4.09}]}},
"gates": {"prefill_8192": {"value": 500, "best_known": 900, "pass": false}, "decode_C1": {"value": 4.1, "best_known": null, "pass": true}}}`

func TestReadNamesThePlaceAndTheCause(t *testing.T) {
	path := filepath.Join(t.TempDir(), "r.json")
	write(t, path, "\ufeff"+strings.ReplaceAll(foreignResult, "\n", "\r\n"))
	r, err := Read(path)
	if err != nil || r.Verdicts()[0].Outcome != Fail || r.Verdicts()[1].Outcome != NoBaseline {
		t.Fatalf("%+v, %v", r, err)
	}
	edit := func(old, with string) string { return strings.Replace(foreignResult, old, with, 1) }
	for text, want := range map[string]string{
		foreignResult[:200]:                       "truncated",
		`{"rtx3090": {"decode_C1": 63.7}}`:        "not the result of a sweep",
		`[1]`:                                     "not the result of a sweep",
		edit("v1 (a fork)", "v12"):                "protocol: drayman reads",
		edit(`"DONE"`, `"OK"`):                    "status:",
		edit(`"median": 500`, `"median": 950`):    "r.json:2:32: prefill.8192.median: it is 950",
		edit(`"median": 500`, `"median": "fast"`): "median",
		edit(`"n": 3`, `"n": 4`):                  "prefill.8192.n",
		edit(`"8192"`, `"8k"`):                    "number of tokens",
		edit(`"value": 500`, `"value": 900`):      "gates.prefill_8192.value",
		edit(`"pass": false`, `"pass": true`):     "gates.prefill_8192.pass",
		edit(`"best_known": 900, "pass": false`, `"best_known": 400, "pass": true`):    "gates.prefill_8192.best_known: it is not 900",
		edit(`"best_known": 900`, `"best_known": null`):                                "gates.prefill_8192.best_known",
		edit(`"prefill_8192": {"value": 500, "best_known": 900, "pass": false}, `, ""): "prefill_8192 is missing",
		edit(`"c",`, `"c", "drayman": {"version": 2},`):                                "upgrade",
	} {
		write(t, path, text)
		_, err := Read(path)
		wantError(t, err, want)
	}
	for text, want := range map[string]string{foreignResult: "maps each card", `{"c": {"decode_C1": "9"}}`: "c.decode_C1", "null": "maps each card", `{"c": {`: "truncated"} {
		write(t, path, text)
		_, err := readBest(path)
		wantError(t, err, want)
	}
}

func measured(origin Origin, rates ...float64) *Result {
	all := summaryOf(rates)
	return &Result{
		Card: "card", Status: Done, Drayman: &Provenance{Origin: origin},
		Decode: Keyed[Decode]{"C1": {Aggregate: all}}, Gates: Keyed[Gate]{"decode_C1": {Value: all.Median}},
	}
}

func TestBaselinesBelongToAModel(t *testing.T) {
	path := filepath.Join(t.TempDir(), bestName)
	small, large := Origin{Model: "small", Engine: "vllm 1"}, Origin{Model: "large", Engine: "vllm 1"}
	expect := func(run Origin, value float64, note string) {
		t.Helper()
		b, err := readBest(path)
		if err != nil {
			t.Fatal(err)
		}
		if got := b.lookup("card", "decode_C1", run); got.value != value || !strings.Contains(got.note, note) || note == "" && got.note != "" {
			t.Errorf("%+v has %+v, want %v and %q", run, got, value, note)
		}
	}
	update := func(r *Result) {
		t.Helper()
		if _, err := updateBest(path, r); err != nil {
			t.Fatal(err)
		}
	}
	expect(small, 0, "")
	update(measured(small, 100))
	update(measured(small, 90))
	expect(small, 100, "")
	expect(Origin{Model: "small", Engine: "vllm 2", Arguments: "x"}, 100, "another engine (vllm 1) and other arguments")
	expect(Origin{Model: "small", HardwareID: "x"}, 0, "hardware")
	expect(large, 0, "another model, small")
	expect(Origin{Model: "small", WeightsID: "q4"}, 0, "other weights")
	update(measured(large, 10))
	expect(large, 10, "")
	if shared := gjson.Get(contents(path), "@ugly").Raw; shared != `{"card":{"decode_C1":100}}` {
		t.Errorf("the shared file is %s", shared)
	}
	write(t, path, `{"card": {"decode_C1": 120}}`) // as another program would
	expect(small, 120, "not recorded")
	expect(large, 10, "")
	write(t, path, `{}`)
	expect(large, 0, "")
}

func TestNoiseIsCalledSo(t *testing.T) {
	for _, c := range []struct {
		a, b []float64
		want string
	}{
		{[]float64{100, 101, 99}, []float64{80, 81, 79}, Slower},
		{[]float64{100, 101, 99}, []float64{120, 121, 119}, Faster},
		{[]float64{100, 130, 70}, []float64{80, 110, 60}, WithinNoise},
		{[]float64{100, 100.1, 99.9}, []float64{98, 98.1, 97.9}, WithinTol},
		{[]float64{100}, []float64{80}, Slower},
		{[]float64{100}, nil, Unmatched},
	} {
		if d := Compare(measured(Origin{}, c.a...), measured(Origin{}, c.b...), 0.05).Differences[0]; d.Outcome != c.want {
			t.Errorf("%v against %v: %+v", c.b, c.a, d)
		}
		if g := judge(summaryOf(c.b), baseline{value: 100, all: c.a}, 0.05); c.b != nil && *g.WithinNoise != (c.want == WithinNoise) {
			t.Errorf("the gate of %v against %v: %+v", c.b, c.a, g)
		}
	}
}

func TestCompareSaysWhatChanged(t *testing.T) {
	a, b := measured(Origin{Model: "m", Engine: "sglang 1"}, 1), measured(Origin{Model: "m", Engine: "sglang 2"}, 1)
	a.Drayman.Settings, b.Drayman.Settings = object{"page_size": 1e6, "same": true}, object{"page_size": 16.0, "same": true}
	for r, image := range map[*Result]string{a: "one", b: "two"} {
		r.Drayman.Receipt, _ = encode(receipt.Receipt{
			Schema: receipt.Schema, Subject: receipt.Subject{Kind: receipt.OfContainer}, Identity: receipt.Identity{State: receipt.Running, Image: receipt.Known(image)},
			Artifacts: []receipt.Artifact{{Name: "engine", Role: receipt.Library, SHA256: strings.Repeat("a", 64)}},
		})
	}
	c := Compare(a, b, 0.05)
	if want := []string{"engine changed from sglang 1 to sglang 2", "page_size changed from 1000000 to 16"}; len(c.Changes) != 3 ||
		!slices.Equal(c.Changes[:2], want) || !strings.Contains(c.Changes[2], "from one to two") {
		t.Errorf("%q, %q", c.Changes, c.Caveats)
	}
}

func TestFailuresDoNotPassForSpeed(t *testing.T) {
	load := func(failed, late int) *Result {
		samples := slices.Repeat([]bench.Sample{{First: 10, Total: 20}}, 40)
		for i := range failed {
			samples[i].Error = "full"
		}
		for i := range late {
			samples[i].First = 200
		}
		limits := Limits{TTFT: 100}
		return &Result{Status: Done, Loads: []Load{{Name: "1/s", Limits: limits, Figures: Summarize(samples, limits)}}}
	}
	for want, b := range map[string]*Result{"": load(1, 0), "answered at 1/s, good at 1/s": load(30, 0), "good at 1/s": load(0, 15), "ttft at 1/s, good at 1/s": load(0, 40)} {
		if got := strings.Join(Compare(load(0, 0), b, 0.05).Regressions(), ", "); got != want {
			t.Errorf("slower at %q, want %q", got, want)
		}
	}
	if crashed := (&Result{Status: Failed}); !Compare(load(0, 0), crashed, 0.05).BFailed || Compare(crashed, load(0, 0), 0.05).BFailed {
		t.Error("only a failure of the second run is a regression")
	}
}

func TestAFailureWithinTheNoiseSaysSo(t *testing.T) {
	for spread, want := range map[float64]bool{1: false, 30: true} {
		r := measured(Origin{}, 80-spread, 80, 80+spread)
		r.Gates["decode_C1"] = judge(r.metric("decode_C1"), baseline{value: 100}, 95)
		if outcome, why := r.Outcome(); outcome != Fail || strings.Contains(why, "within the noise") != want {
			t.Errorf("spread %v: %s, %s", spread, outcome, why)
		}
	}
}
