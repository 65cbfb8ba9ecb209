package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"drayman/internal/tools/bench"
)

const (
	swapRounds = 3 // which --samples replaces
	swapPrompt = 20

	// The series of the cases that time swaps.
	afterSwap  = "after a swap"
	whenLoaded = "loaded"
)

// swapKind is the weights of both models, and whether the page cache can hold both files.
type swapKind struct {
	weights fourBit
	spare   bool
}

// On a CPU, llama-server copies Q4_0 into another layout ("repacks" it), and a sleeping worker cannot give that copy back.
// It uses IQ4_XS where it is mapped from the file.
var swapParts = []part[swapKind]{
	{"mapped-spare", swapKind{iq4XS, true}},
	{"mapped-tight", swapKind{iq4XS, false}},
	{"repacked-spare", swapKind{q40, true}},
	{"repacked-tight", swapKind{q40, false}},
}

// swap runs one server after another. Side by side, each would keep the files' pages in memory for the others.
func (h *harness) swap(ctx context.Context) error {
	return eachPart(ctx, h, swapParts, func(kind swapKind) error {
		set, err := h.planSwap(kind)
		if err != nil {
			return err
		}
		file, err := os.Stat(set.models[0].path)
		if err != nil {
			return err
		}
		var failures []error
		for _, name := range []string{bare, drayman, router, llamaSwap, ollama} {
			if !slices.Contains(h.servers, name) || ctx.Err() != nil {
				continue
			}
			measure := func(set setup) error { return h.timeSwaps(ctx, name, set) }
			if kind.spare {
				err = measure(set)
			} else {
				err = limited(set, file.Size()*3/2, measure)
			}
			if why, skipped := errors.AsType[skip](err); skipped {
				err = h.keepSkip(name, why)
			}
			failures = append(failures, err)
		}
		return cmp.Or(ctx.Err(), errors.Join(failures...))
	})
}

func (h *harness) planSwap(kind swapKind) (setup, error) {
	set := setup{oneFits: true, unprivileged: true}
	for i, name := range []string{chatModel.name, summaryModel.name} {
		m, err := h.largeModel(name, kind.weights, uint64(i+1))
		if err != nil {
			return set, err
		}
		set.models = append(set.models, m)
	}
	if !kind.spare {
		set.adjust = func(config object, _ setup) { delete(config, "memory") } // drayman finds the cgroup's limit itself
	}
	set, err := h.plan(set)
	if err == nil && kind.weights == q40 {
		// drayman has such weights read, not mapped, by a variable that `check` does not show. The others get the same.
		for i, m := range set.models {
			set.models[i].command = append(m.command, "--load-mode", "none")
		}
	}
	return set, err
}

// timeSwaps brings in the other model, and then times a chat that must swap, and one that need not.
// The first round is not kept: it starts both workers, and fills whatever page cache there is.
func (h *harness) timeSwaps(ctx context.Context, name string, set setup) error {
	s, err := h.start(ctx, name, set)
	if err != nil {
		return err
	}
	defer s.stop()
	send := func(to *server, model string, stream, round int) bench.Sample {
		return to.counted(ctx, ask(model, user(letters(random(1, stream, round), swapPrompt)), 1), swapPrompt)
	}
	return h.takeTurns(ctx, []*server{s}, 1+cmp.Or(h.samples, swapRounds), func(s *server, round int) error {
		other := func(to *server) error {
			return to.require("a request to the other model", send(to, to.in("batch", summaryModel.name), workStream, round))
		}
		var err error
		if name == bare {
			err = h.swapByHand(ctx, s, set, other)
		} else {
			err = other(s)
		}
		if err != nil {
			return err
		}
		got := send(s, chatModel.name, chatStream, round)
		if round == 0 {
			return s.require("a warm-up chat", got)
		}
		if name == bare {
			got = s.sinceStart(got)
		}
		return cmp.Or(s.record(afterSwap, got), s.record(whenLoaded, send(s, chatModel.name, baselineStream, round)))
	})
}

// swapByHand stops the bare engine, uses the setup's second model on another, and starts the first again.
func (h *harness) swapByHand(ctx context.Context, s *server, set setup, use func(*server) error) error {
	s.halt()
	set.models = set.models[1:]
	other, err := h.start(ctx, bare, set)
	if err != nil {
		return err
	}
	err = use(other)
	other.stop()
	if err != nil {
		return err
	}
	return s.restart(ctx)
}

// sinceStart adds the time that the server took to start to its first request, as that request's load time.
func (s *server) sinceStart(got bench.Sample) bench.Sample {
	got.Load = s.startup
	got.First += s.startup
	got.Last += s.startup
	got.Total += s.startup
	return got
}

// swapTime is how much later a first token comes after a swap than from the loaded model.
func swapTime(r result) float64 {
	return r.median(afterSwap, bench.Sample.TTFT) - r.median(whenLoaded, bench.Sample.TTFT)
}

func loadTime(s bench.Sample) float64 { return s.Load }

func judgeSwap(results []result) []verdict {
	const figure, target = "First token after a swap, over the bare start plus the unloaded time", "at most 1.1x"
	ours := results[0]
	first := unmeasured(figure, "the bare engine was not run", target)
	if engine, found := resultOf(results, bare); found {
		took, start, loaded := ours.median(afterSwap, bench.Sample.TTFT), engine.median(afterSwap, loadTime), engine.median(whenLoaded, bench.Sample.TTFT)
		ratio := took / (start + loaded)
		first = judged(figure, fmt.Sprintf("%s: %s, over %s + %s", times(ratio), duration(took), duration(start), duration(loaded)), target, ratio <= 1.1)
	}
	swap := judgeSooner("The swap alone", results, swapTime, 2)
	if ours.Part != "mapped-spare" { // the target is for models that can sleep, with RAM to spare
		swap = reported(swap.figure, swap.measured)
	}
	return []verdict{first, swap, judgeEqualWork(results)}
}

func swapTable(results []result) table {
	t := table{{"Weights and RAM", "Server", "Swaps", "First token after a swap: median (range)", "When loaded", "The swap alone"}}
	for _, r := range results {
		t = append(t, append([]string{r.Part}, swapRow(r)...))
	}
	return t
}

func swapRow(r result) []string {
	first := bench.Each(r.Series[afterSwap], bench.Sample.TTFT)
	return []string{
		r.Server, finished(r.Series[afterSwap]),
		fmt.Sprintf("%s (%s to %s)", duration(bench.Median(first)), duration(bench.Percentile(first, 0)), duration(bench.Percentile(first, 100))),
		duration(r.median(whenLoaded, bench.Sample.TTFT)), duration(swapTime(r)),
	}
}
