package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"drayman/internal/tools/bench"
)

// oneRun has an unloaded time of 100 ms, and one summary. A time of zero is a failure.
func oneRun(server string, summary float64, chats ...float64) result {
	sample := func(ms float64) bench.Sample {
		if ms == 0 {
			return bench.Sample{Total: 1, Error: "lost"}
		}
		return bench.Sample{Total: ms}
	}
	r := run{Seed: 1, Arrival: burst, Baseline: []bench.Sample{sample(100)}, Work: []bench.Sample{sample(summary)}}
	for _, ms := range chats {
		r.Chats = append(r.Chats, sample(ms))
	}
	return result{Case: "one-fits", Server: server, Runs: []run{r}}
}

func outcomes(verdicts []verdict) string {
	var words []string
	for _, v := range verdicts {
		words = append(words, strings.Trim(v.outcome, "*"))
	}
	return strings.Join(words, ", ")
}

func TestOneFitsVerdicts(t *testing.T) {
	quick := slices.Repeat([]float64{300}, 19)
	// The router loses its summary, so it gets the third verdict to itself.
	peers := []result{oneRun(llamaSwap, 1000, 3000), oneRun(ollama, 5000, 9000), oneRun(router, 0, 400)}
	for name, c := range map[string]struct {
		results []result
		want    string
	}{
		"on the targets":      {append([]result{oneRun(drayman, 2000, append(quick, 0)...)}, peers...), "met, met, missed, met, met, met"},
		"just past them":      {append([]result{oneRun(drayman, 2001, 301)}, peers...), "missed, missed, missed, met, missed, met"},
		"failures are misses": {append([]result{oneRun(drayman, 0, append(quick, 0, 0)...)}, peers...), "missed, missed, missed, missed, missed, met"},
		"no chats":            {append([]result{oneRun(drayman, 1000)}, peers...), "missed, missed, missed, met, met, met"},
		"no peer finished":    {[]result{oneRun(drayman, 1000, 100), peers[2]}, "met, not measured, missed, met, not measured, met"},
	} {
		if got := outcomes(judgeOneFits(c.results)); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}

func TestUnequalWorkIsAMiss(t *testing.T) {
	ours, same, lost, more := oneRun(drayman, 1, 1), oneRun(llamaSwap, 1, 1), oneRun(router, 0, 1), oneRun(ollama, 1, 1)
	ours.Runs[0].Work[0].Output, same.Runs[0].Work[0].Output, more.Runs[0].Work[0].Output = 66, 66, 143
	if got := judgeEqualWork([]result{ours, same, lost}); !got.met() {
		t.Errorf("equal work: %v", got)
	}
	if got := judgeEqualWork([]result{ours, same, more}); got.met() || !strings.Contains(got.measured, "ollama: 0 in, 143 out") {
		t.Errorf("unequal work: %v", got)
	}
}

func TestIdenticalNeedsProofOfInterruption(t *testing.T) {
	good := trial{Interrupted: true, Identical: true}
	got := outcomes(judgeIdentical([]result{{Trials: []trialSet{
		{Wanted: 1, Trials: []trial{{Identical: true}, good}},
		{Wanted: 1, Trials: []trial{{Identical: true}}},
		{Wanted: 1, Trials: []trial{{}, good}},
		{Wanted: 1, Trials: []trial{{}, good}, Defaults: true},
	}}}))
	if got != "met, missed, missed, reported" {
		t.Error(got)
	}
}

func TestALaterRunReplacesOnlyItsOwn(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	for _, r := range []result{
		oneRun(ollama, 1), oneRun(drayman, 2), oneRun(drayman, 3), {Case: "one-fits", Server: ollama, Skipped: "absent"},
	} {
		f, err := readFile(path)
		if err != nil {
			t.Fatal(err)
		}
		f.put(r)
		if err := f.write(path); err != nil {
			t.Fatal(err)
		}
	}
	f, err := readFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if got := bench.Each(f.measured("one-fits"), func(r result) float64 { return makespan(r.Runs) }); !slices.Equal(got, []float64{3, 1}) {
		t.Errorf("makespans %v", got)
	}
}

func TestNoCaseComparesTwoMachines(t *testing.T) {
	f := &file{}
	for _, r := range []result{
		{Case: "edits", Server: ollama, Machine: "fast"},
		{Case: "prefix", Server: ollama, Machine: "fast"},
		{Case: "prefix", Server: router, Machine: "slow", Skipped: "it is missing"},
		{Case: "edits", Server: drayman, Machine: "slow"},
	} {
		f.put(r)
	}
	if got := f.measured("edits"); len(got) != 1 || got[0].Server != drayman {
		t.Errorf("the case that was run again has %v", got)
	}
	if got := f.measured("prefix"); len(got) != 1 {
		t.Errorf("the case that was only skipped has %v", got)
	}
}

func TestReportFillsOnlyItsRegion(t *testing.T) {
	original, err := os.ReadFile(filepath.Join("..", "..", "docs", page))
	if err != nil {
		t.Fatal(err)
	}
	docs := t.TempDir()
	if err := os.WriteFile(filepath.Join(docs, page), original, 0o600); err != nil {
		t.Fatal(err)
	}
	f := &file{Version: fileVersion, Results: []result{oneRun(drayman, 1000, 200), oneRun(router, 0, 0, 700)}}
	for range 2 {
		if err := f.report(docs); err != nil {
			t.Fatal(err)
		}
	}
	filled, _ := os.ReadFile(filepath.Join(docs, page))
	before, _, _ := strings.Cut(string(original), regionStart)
	_, after, _ := strings.Cut(string(original), regionEnd)
	if want := before + regionStart + f.figures() + regionEnd + after; string(filled) != want || !strings.Contains(want, "| 1 of 1 | 95% | met |") {
		t.Errorf("the page is now:\n%s", filled)
	}
	drawn, _ := os.ReadFile(filepath.Join(docs, "benchmarks/latency.svg"))
	var svg struct {
		Dots []struct{} `xml:"circle"`
	}
	if err := xml.Unmarshal(drawn, &svg); err != nil || len(svg.Dots) != 3 {
		t.Errorf("%d dots, %v", len(svg.Dots), err)
	}
}
