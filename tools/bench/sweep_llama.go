package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/tools/bench"
	"drayman/internal/tools/bench/sweep"
)

const (
	benchyVar     = "DRAYMAN_BENCH_LLAMA_BENCHY"
	benchyPackage = "llama-benchy==0.4.0"
	// The sizes that both tools measure.
	sharedPrompt, sharedAnswer = 512, 48
)

func (h *harness) sweepLlama(ctx context.Context) error {
	m, err := h.realModel(ctx)
	if err != nil {
		return err
	}
	s, err := h.newServer("llama-server")
	if err != nil {
		return err
	}
	defer s.stop()
	_, port, _ := strings.Cut(s.address(), ":")
	if err := s.spawn(ctx, s.command([]string{h.llamaServer, "-m", m.path, "--port", port, "-c", "2048", "-np", "1", "--cache-ram", "0"}), "/health"); err != nil {
		return fmt.Errorf("start llama-server: %w", err)
	}
	reps := cmp.Or(h.samples, 3)
	var checks []check
	for _, api := range []string{sweep.LlamaCpp, sweep.OpenAI} {
		h.say("--api %s", api)
		r, _, err := h.runSweep(ctx, s.endpoint.URL, fmt.Sprintf("--api %s --prefill %d --conc 1 --output-tokens %d --reps %d --dec-reps %[4]d", api, sharedPrompt, sharedAnswer, reps))
		if err != nil {
			return err
		}
		prefill, decode := r.Prefill[strconv.Itoa(sharedPrompt)], r.Decode["C1"]
		checks = append(checks, check{Name: "`--api " + api + "`: prefill, tok/s", Measured: prefill.All, Reference: prefill.ServerRate},
			check{Name: "`--api " + api + "`: decode, tok/s", Measured: decode.PerStream.All,
				Reference: bench.Each(decode.Rounds, func(r sweep.Round) float64 { return r.Streams[0].ServerRate })})
	}
	// It speaks OpenAI's chat, so its figures stand beside the last two.
	if err := h.benchy(ctx, s, reps, &checks[2], &checks[3]); err != nil {
		h.say("llama-benchy is left out: %v", err)
	}
	return h.keepOwn(checks)
}

// findBenchy installs the tool in the data folder, unless the variable names one.
func (h *harness) findBenchy(ctx context.Context) (string, error) {
	venv := h.path("llama-benchy")
	path := cmp.Or(os.Getenv(benchyVar), filepath.Join(venv, "bin", "llama-benchy"))
	if _, err := os.Stat(path); err == nil || os.Getenv(benchyVar) != "" {
		return path, err
	}
	h.say("installing %s", benchyPackage)
	for _, words := range [][]string{{"python3", "-m", "venv", venv}, {filepath.Join(venv, "bin", "pip"), "install", "-q", benchyPackage}} {
		if said, err := exec.CommandContext(ctx, words[0], words[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%s: %w: %s; or name one with %s", words[0], err, said, benchyVar)
		}
	}
	return path, nil
}

func (h *harness) benchy(ctx context.Context, s *server, reps int, prefill, decode *check) error {
	program, err := h.findBenchy(ctx)
	if err != nil {
		return err
	}
	// It cuts its prompts from a book, which it would otherwise download.
	book := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for day := range 1000 {
			fmt.Fprintf(w, "On day %d the cart took %d barrels up the hill, and came back before dark. ", day, day%7+2)
		}
	}))
	defer book.Close()
	ctx, cancel := context.WithTimeoutCause(ctx, h.limit, errLimit)
	defer cancel()
	h.say("llama-benchy")
	out := filepath.Join(s.dir, "benchy.json")
	flags := fmt.Sprintf("--base-url %s/v1 --model %s --served-model-name real --book-url %s --pp %d --tg %d --runs %d --exact-tg --no-cache --skip-coherence --format json",
		s.endpoint.URL, strings.TrimPrefix(realSource, "hf:"), book.URL, sharedPrompt, sharedAnswer, reps)
	cmd := exec.CommandContext(ctx, program, append(strings.Fields(flags), "--save-result", out)...)
	cmd.Env = append(os.Environ(), "HOME="+s.dir, "HF_HOME="+h.path("llama-benchy-hub"))
	if said, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, said)
	}
	figures, err := os.ReadFile(out)
	if err != nil {
		return err
	}
	values := func(name string) []float64 {
		return bench.Each(gjson.GetBytes(figures, "benchmarks.0."+name+".values").Array(), gjson.Result.Float)
	}
	log, err := os.ReadFile(s.log)
	prefill.Peer, prefill.PeerReference = values("pp_throughput"), loggedRates(log, "prompt eval", 0, reps)
	decode.Peer, decode.PeerReference = values("tg_throughput"), loggedRates(log, "eval", 1, reps)
	return err
}

// loggedRates are llama-server's own for its last n requests. The time of decode has nothing of the first token, which is free.
// Newer builds put a prefix that ends in a bar before each line.
func loggedRates(log []byte, phase string, free float64, n int) []float64 {
	lines := regexp.MustCompile(`(?m)(?:^|\|) *`+phase+` time = +([\d.]+) ms / +(\d+) tokens`).FindAllSubmatch(log, -1)
	return bench.Each(lines[max(len(lines)-n, 0):], func(line [][]byte) float64 {
		ms, _ := strconv.ParseFloat(string(line[1]), 64) // the pattern has only numbers
		tokens, _ := strconv.ParseFloat(string(line[2]), 64)
		return (tokens - free) * 1000 / ms
	})
}
