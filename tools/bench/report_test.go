package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strconv"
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

// The published pages are what the published samples give.
func TestThePublishedPagesAreUpToDate(t *testing.T) {
	published, docs := filepath.Join("..", "..", "docs"), t.TempDir()
	read := func(dir, name string) string {
		text, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	if err := os.Mkdir(filepath.Join(docs, "benchmarks"), 0o700); err != nil {
		t.Fatal(err)
	}
	names := []string{overviewPage, detailsPage}
	for _, name := range names {
		stale := strings.Replace(read(published, name), regionStart, regionStart+"stale\n", 1)
		if err := os.WriteFile(filepath.Join(docs, name), []byte(stale), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	f, err := readFile(filepath.Join(published, samplesFile))
	if err != nil {
		t.Fatal(err)
	}
	if err := f.report(docs); err != nil {
		t.Fatal(err)
	}
	for _, h := range headlines {
		read(docs, h.file()) // the charts are not compared, since processors may round their coordinates differently
	}
	for _, name := range names {
		if read(docs, name) != read(published, name) {
			t.Errorf("%s is out of date; run `go run ./tools/bench --results docs/%s report`", name, samplesFile)
		}
	}
}

func TestChartsMarkUnfinishedAndUnequalWork(t *testing.T) {
	unequal := oneRun(ollama, 1000, 10)
	unequal.Runs[0].Work[0].Output = 143
	f := &file{Results: []result{oneRun(drayman, 1000, 200), oneRun(llamaSwap, 1000, 100), unequal, oneRun(router, 0, 20), oneRun(tuned, 1000, 5)}}
	panels := []panel{f.compare("Chats", seconds, "one-fits", "", chatSeconds)}
	// Only llama-swap is a peer that did the same work and finished it.
	if got := standing(panels); !strings.Contains(got, "2.0 times worse") {
		t.Error(got)
	}
	drawn, err := drawPanels("A < B", panels)
	if err != nil {
		t.Fatal(err)
	}
	var svg struct {
		Texts []string `xml:"g>svg>text"`
	}
	if err := xml.Unmarshal([]byte(drawn), &svg); err != nil {
		t.Fatal(err)
	}
	if !slices.Contains(svg.Texts, "left out: unequal work") || !slices.Contains(svg.Texts, "finished only 0 of 1") || slices.Contains(svg.Texts, "10 ms") {
		t.Errorf("the chart says %q", svg.Texts)
	}
}

func TestRunsThatDifferAreListed(t *testing.T) {
	later := oneRun(drayman, 1)
	later.Started, later.Flags = "later", "--seeds 1"
	got := (&file{Results: []result{later, oneRun(ollama, 1)}}).differences().String()
	if !strings.Contains(got, "`--seeds 1`") || !strings.Contains(got, "drayman ran at another time than ollama") {
		t.Error(got)
	}
}

func TestAResumedRunSkipsOnlyWhatThisBuildFinished(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	for i, sitting := range []struct {
		build, interrupt string
		resume           bool
		want             string
	}{
		{"a", "second", true, "first second"},
		{"a", "", true, "second"},
		{"a", "", true, ""},
		{"a", "", false, "first second"},
		{"b", "", true, "first second"},
	} {
		f, err := readFile(path)
		if err != nil {
			t.Fatal(err)
		}
		h := &harness{file: f, resultsPath: path, current: "swap", parts: []string{"*"}, resume: sitting.resume, fingerprint: sitting.build, started: strconv.Itoa(i)}
		var ran []string
		_ = h.once(t.Context(), func() error { // the interruption is the only error
			return eachPart(t.Context(), h, []part[string]{{"first", "first"}, {"second", "second"}}, func(name string) error {
				ran = append(ran, name)
				err := h.keep(result{Server: drayman})
				if name == sitting.interrupt {
					return errLimit
				}
				return err
			})
		})
		if got := strings.Join(ran, " "); got != sitting.want {
			t.Errorf("sitting %d ran %q, want %q", i+1, got, sitting.want)
		}
	}
}

func TestLoggedRatesOfOldAndNewEngines(t *testing.T) {
	for _, prefix := range []string{"", "0.05.160.055 I slot print_timing: id  0 | task 0 | "} {
		log := []byte(prefix + "prompt eval time =    1000.00 ms /   512 tokens\n" + prefix + "       eval time =    500.00 ms /    11 tokens\n")
		got := slices.Concat(loggedRates(log, "prompt eval", 0, 3), loggedRates(log, "eval", 1, 3))
		if !slices.Equal(got, []float64{512, 20}) {
			t.Errorf("with the prefix %q: %v", prefix, got)
		}
	}
}
