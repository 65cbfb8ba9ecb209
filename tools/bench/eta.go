package main

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"drayman/internal/tools/bench"
)

const etaRequests = 40

var questions = []string{
	"What is the capital of France?", "Say hello.", "Name three fruits.", "Is the sun a star? Answer briefly.",
	"What is two plus two?", "Describe a cat in one sentence.", "Who wrote Hamlet?", "Translate 'thank you' into Spanish.",
	"What colour is the sky?", "Give one tip for sleeping well.", "How many days are in a week?", "What is water made of?",
	"Name the largest planet.", "Write one sentence about rain.", "What do bees make?", "Which ocean is the largest?",
	"Define gravity in one sentence.", "What is the opposite of cold?", "How many legs does a spider have?", "Thank me for my help.",
	"What language is spoken in Brazil?", "Name a musical instrument.", "When does water boil?", "Wish me good night.",
}

func (h *harness) eta(ctx context.Context) error {
	if !slices.Contains(h.servers, drayman) {
		return nil
	}
	n := cmp.Or(h.samples, etaRequests)
	var known, saturated []bench.Sample
	err := h.withDrayman(ctx, setup{models: []model{chatModel, summaryModel}, oneFits: true}, func(s *server) (err error) {
		if err := h.warmEstimator(ctx, s); err != nil {
			return err
		}
		known, saturated = h.knownLengths(ctx, s, n, chatGap), h.knownLengths(ctx, s, n, busyGap)
		s.Known, s.Saturated = known, saturated
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return h.keep(s.result)
	})
	if err != nil {
		return err
	}
	trained, err := h.realModel(ctx)
	if err != nil {
		h.say("unknown lengths are skipped: %v", err)
		return ctx.Err()
	}
	return h.withDrayman(ctx, setup{models: []model{trained}}, func(s *server) error {
		warm := min(len(questions)/4, n)
		for i, q := range questions[:min(warm+n, len(questions))] {
			got := s.call(ctx, ask(trained.name, user(q), 0).request())
			if err := s.require("a question", got); err != nil {
				return err
			}
			if i >= warm {
				s.Unknown = append(s.Unknown, got)
				h.say("unknown length, %d tokens: promised %s, took %s", got.Output, duration(got.ETA), duration(got.Total))
			}
		}
		s.Known, s.Saturated = known, saturated
		return h.keep(s.result)
	})
}

// varied draws a request for the small or the large model.
func varied(r *rand.Rand, large bool) completion {
	if large {
		return ask(summaryModel.name, prompt(r, 30+r.IntN(50)), 4+r.IntN(20))
	}
	return ask(chatModel.name, prompt(r, 40+r.IntN(360)), 8+r.IntN(56))
}

func (h *harness) warmEstimator(ctx context.Context, s *server) error {
	h.say("warming the estimator")
	for i, large := range []bool{true, true, false, false, false, true, true, false, false, false} {
		if err := s.require("a warm-up request", s.generated(ctx, varied(random(0, workStream, i), large))); err != nil {
			return err
		}
	}
	return nil
}

// knownLengths sends requests often enough that they queue and swap.
func (h *harness) knownLengths(ctx context.Context, s *server, n int, gap time.Duration) []bench.Sample {
	return bench.OpenLoop(ctx, bench.Take(n, bench.Poisson(1, gap)), func(i int) bench.Sample {
		r := random(1, workStream, i)
		c := varied(r, r.IntN(5) == 0)
		got := s.generated(ctx, c)
		h.say("%-7s %3d + %2d tokens: promised %s, took %s %s", c.model, got.Prompt, got.Output, duration(got.ETA), duration(got.Total), got.Error)
		return got
	})
}
