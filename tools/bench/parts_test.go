package main

import (
	"strings"
	"testing"

	"drayman/internal/tools/bench"
)

// timed has one request in each series, whose first token takes that many milliseconds.
func timed(part, server string, times map[string]float64) result {
	r := result{Part: part, Server: server, Series: map[string][]bench.Sample{}}
	for series, ms := range times {
		r.Series[series] = []bench.Sample{{First: ms, Last: 2 * ms, Total: 2 * ms, Prompt: 20, Output: 10}}
	}
	return r
}

func swapped(part, server string, first float64) result {
	r := timed(part, server, map[string]float64{afterSwap: first, whenLoaded: 100})
	r.Series[afterSwap][0].Load = first - 100
	return r
}

func TestVerdictsOfSwapsAndSpeeds(t *testing.T) {
	const spare = "mapped-spare"
	speedOf := func(part, server string, ms float64) result {
		return timed(part, server, map[string]float64{replies: ms})
	}
	editsOf := func(server string, code, prose float64) result {
		return timed("", server, map[string]float64{codeTurns: code, proseTurns: prose})
	}
	for name, c := range map[string]struct {
		got  []verdict
		want string
	}{
		"a swap on the targets": {judgeSwap([]result{swapped(spare, drayman, 549), swapped(spare, router, 1000), swapped(spare, bare, 500)}), "met, met, met"},
		"a swap just past them": {judgeSwap([]result{swapped(spare, drayman, 551), swapped(spare, router, 1000), swapped(spare, bare, 500)}), "missed, missed, met"},
		"a swap without sleep":  {judgeSwap([]result{swapped("repacked-spare", drayman, 551)}), "not measured, reported, not measured"},
		"sleep":                 {judgeSleep([]result{swapped("", drayman, 869), swapped("", llamaSwap, 13_000)}), "met, met, met"},
		"a slow sleep":          {judgeSleep([]result{swapped("", drayman, 870), swapped("", llamaSwap, 7000)}), "missed, missed, met"},
		"no sleep at all":       {judgeSleep([]result{swapped("", drayman, 101)}), "not measured, missed, not measured"},
		"as fast as Ollama":     {judgeSpeed([]result{speedOf("Q8_0", drayman, 100), speedOf("Q8_0", ollama, 100)}), "met"},
		"slower than Ollama":    {judgeSpeed([]result{speedOf("Q8_0", drayman, 101), speedOf("Q8_0", ollama, 100)}), "missed"},
		"F16 has no target":     {judgeSpeed([]result{speedOf("F16", drayman, 200), speedOf("F16", ollama, 100)}), "reported"},
		"tuned is not a peer":   {judgeEdits([]result{editsOf(drayman, 100, 101), editsOf(router, 151, 100), editsOf(tuned, 50, 200)}), "met, missed, met"},
	} {
		if got := outcomes(c.got); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}

func TestPartsAreKeptAndJudgedApart(t *testing.T) {
	f := &file{}
	for _, r := range []result{
		swapped("repacked-tight", drayman, 900), swapped("mapped-spare", router, 1100), swapped("mapped-spare", drayman, 900), swapped("mapped-spare", drayman, 200),
	} {
		r.Case = "swap"
		f.put(r)
	}
	page := f.details()
	for _, want := range []string{
		"| `swap` mapped-spare | The swap alone | 100 ms, and router 1.00 s; 10.0x |", "| `swap` repacked-tight | The swap alone | 800 ms; no peer was run |",
		"`backlog`, `edits`",
	} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q:\n%s", want, page)
		}
	}
}

func TestAMistypedPartIsAnError(t *testing.T) {
	parts, err := chosen(&harness{parts: []string{"*-tight"}}, swapParts)
	if err != nil || len(parts) != 2 {
		t.Errorf("%v, %v", parts, err)
	}
	if _, err := chosen(&harness{parts: []string{"tight"}}, swapParts); err == nil || !strings.Contains(err.Error(), "mapped-tight") {
		t.Errorf("the error should list the parts: %v", err)
	}
}
