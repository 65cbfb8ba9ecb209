package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/tools/bench"
	"drayman/internal/tools/bench/benchtest"
	"drayman/internal/tools/bench/sweep"
)

// check is one figure of `bench run`, beside the same figure from a source that is trusted, and from another tool.
type check struct {
	Name      string    `json:"name"`
	Measured  []float64 `json:"measured"`
	Reference []float64 `json:"reference"`
	Peer      []float64 `json:"peer,omitempty"`
	// PeerReference is llama-server's own timing of the peer's requests.
	PeerReference []float64 `json:"peer_reference,omitempty"`
}

// off is how far one median is from another, in percent.
func off(measured, reference []float64) float64 {
	return 100 * (bench.Median(measured)/bench.Median(reference) - 1)
}

// runSweep runs the built program, and also returns the processor time that it used.
func (h *harness) runSweep(ctx context.Context, url, flags string) (r *sweep.Result, cpuSeconds float64, err error) {
	dir, err := os.MkdirTemp("", "sweep")
	if err != nil {
		return nil, 0, err
	}
	defer os.RemoveAll(dir)
	ctx, cancel := context.WithTimeoutCause(ctx, h.limit, errLimit)
	defer cancel()
	out := filepath.Join(dir, "sweep.json")
	cmd := exec.CommandContext(ctx, h.drayman, append([]string{"bench", "run", "--url", url, "--state-dir", dir, "--out", out}, strings.Fields(flags)...)...)
	if said, err := cmd.CombinedOutput(); err != nil {
		return nil, 0, fmt.Errorf("drayman bench run %s: %w: %s", flags, err, said)
	}
	r, err = sweep.Read(out)
	return r, (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(), err
}

func (h *harness) sweepKnown(ctx context.Context) error {
	const prefill, decode, answer, input = 8000, 200, 400, 4096
	reps := cmp.Or(h.samples, 3)
	var checks []check
	for _, c := range []struct {
		name   string
		server *benchtest.Server
	}{
		{"SGLang", &benchtest.Server{API: sweep.SGLang}}, {"vLLM", &benchtest.Server{API: sweep.VLLM}}, {"OpenAI", &benchtest.Server{API: sweep.OpenAI}},
		{"OpenAI, reasoning in chunks of 4", &benchtest.Server{API: sweep.OpenAI, Chunk: 4, Reasoning: true}},
	} {
		h.say("%s", c.name)
		c.server.Prefill, c.server.Decode, c.server.Answer, c.server.Context = prefill, decode, answer, 32768
		server := httptest.NewServer(c.server)
		r, _, err := h.runSweep(ctx, server.URL, fmt.Sprintf("--prefill 8192 --conc 1 4 --reps %d --dec-reps %[1]d --rate 10 --requests %d --input-tokens %d --output-tokens %d",
			reps, 10*reps, input, answer))
		if server.Close(); err != nil {
			return err
		}
		add := func(name string, measured []float64, known float64) {
			checks = append(checks, check{Name: c.name + ": " + name, Measured: measured, Reference: []float64{known}})
		}
		load, wait := r.Loads[0].Samples, float64(max(c.server.Chunk-1, 0))/decode // for the rest of the first chunk
		add("prefill, tok/s", r.Prefill["8192"].All, prefill)
		add("one stream, tok/s", r.Decode["C1"].PerStream.All, decode)
		add("four streams, tok/s", r.Decode["C4"].Aggregate.All, 4*decode)
		add("open-loop TTFT, ms", bench.Each(load, bench.Sample.TTFT), 1000*(float64(input)/prefill+wait))
		add("open-loop TPOT, ms", bench.Each(load, bench.Sample.PerToken), 1000/decode)
	}
	return h.keepOwn(checks)
}

func judgeWithin(what string, limit float64) func([]result) []verdict {
	return func(results []result) []verdict {
		errs := bench.Each(ownSamples[[]check](results), func(c check) float64 { return math.Abs(off(c.Measured, c.Reference)) })
		worst := bench.Percentile(errs, 100)
		met := worst <= limit && !slices.ContainsFunc(errs, math.IsNaN)
		return []verdict{judged("Largest difference from "+what, fmt.Sprintf("%.2f%% (%d figures)", worst, len(errs)), fmt.Sprintf("at most %g%%", limit), met)}
	}
}

func checksTable(results []result) table {
	checks := ownSamples[[]check](results)
	t := table{{"Figure", "Measured", "The server's own", "Difference"}}
	hasPeer := slices.ContainsFunc(checks, func(c check) bool { return len(c.Peer) > 0 })
	if hasPeer {
		t[0] = append(t[0], "llama-benchy", "The server's own, for its requests", "Difference")
	}
	cells := func(measured, reference []float64) []string {
		if len(measured) == 0 || len(reference) == 0 {
			return []string{"", "", ""}
		}
		return []string{fmt.Sprintf("%.2f", bench.Median(measured)), fmt.Sprintf("%.2f", bench.Median(reference)), fmt.Sprintf("%+.2f%%", off(measured, reference))}
	}
	for _, c := range checks {
		row := append([]string{c.Name}, cells(c.Measured, c.Reference)...)
		if hasPeer {
			row = append(row, cells(c.Peer, c.PeerReference)...)
		}
		t = append(t, row)
	}
	return t
}

// flood is rounds of many streams at one pace.
type flood struct {
	Offered   float64   `json:"offered"` // tokens a second; zero is as fast as the server can
	Aggregate []float64 `json:"aggregate"`
	PerStream []float64 `json:"per_stream"`
	Tokens    int       `json:"tokens"`
	CPU       float64   `json:"cpu_s"` // of the whole command
}

const floodStreams = 256

func (h *harness) sweepClient(ctx context.Context) error {
	var floods []flood
	for _, pace := range []float64{200, 0} {
		server := httptest.NewServer(&benchtest.Server{API: sweep.OpenAI, Context: 32768, Decode: pace, Answer: 2000})
		r, cpu, err := h.runSweep(ctx, server.URL, fmt.Sprintf("--prefill --conc %d --output-tokens 0 --dec-reps %d", floodStreams, cmp.Or(h.samples, 3)))
		if server.Close(); err != nil {
			return err
		}
		cell := r.Decode["C"+strconv.Itoa(floodStreams)]
		f := flood{Offered: pace * floodStreams, Aggregate: cell.Aggregate.All, PerStream: cell.PerStream.All, CPU: cpu}
		for _, round := range cell.Rounds {
			f.Tokens += round.Tokens
		}
		floods = append(floods, f)
		h.say("%.0f tokens a second", cell.Aggregate.Median)
	}
	return h.keepOwn(floods)
}

func judgeClient(results []result) (verdicts []verdict) {
	for _, f := range ownSamples[[]flood](results) {
		got := bench.Median(f.Aggregate)
		if f.Offered == 0 {
			verdicts = append(verdicts, reported("Tokens a second from an unpaced server on the same cores", fmt.Sprintf("%.0f", got)))
			continue
		}
		verdicts = append(verdicts, judged(fmt.Sprintf("Tokens a second read from %d streams, of %.0f offered", floodStreams, f.Offered), fmt.Sprintf("%.0f", got),
			"at least 50000, and within 2%", got >= 50000 && math.Abs(got/f.Offered-1) <= 0.02))
	}
	return verdicts
}

func clientTable(results []result) table {
	t := table{{"Offered, tok/s", "Measured, tok/s", "One stream, tok/s", "The client's processor time for a token"}}
	for _, f := range ownSamples[[]flood](results) {
		offered := "unpaced"
		if f.Offered > 0 {
			offered = fmt.Sprintf("%.0f", f.Offered)
		}
		t = append(t, []string{
			offered, fmt.Sprintf("%.0f", bench.Median(f.Aggregate)), fmt.Sprintf("%.1f", bench.Median(f.PerStream)), fmt.Sprintf("%.1f µs", f.CPU/float64(f.Tokens)*1e6),
		})
	}
	return t
}
