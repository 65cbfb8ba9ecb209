package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/tools/bench"
)

const (
	indexingBatch = 128 // chunks in a request, which --samples replaces
	// bareBatches is how many the bare engine embeds. It gets no questions.
	bareBatches = 3
)

// indexing asks questions while another caller of the same class embeds large batches on the questions' embedder.
func (h *harness) indexing(ctx context.Context) error {
	embedder, chat := encoder("embed", launch.Embedding), chatModel
	embedder.tuning = strings.Fields("--parallel 1 --cache-ram 0")
	return h.compete(ctx, contest{
		setup:   setup{models: []model{embedder, chat}, defaults: true},
		servers: serverNames, seeds: 1,
		chat: (*server).shortQuestion,
		load: func(ctx context.Context, s *server, r *run, chat func(int) bench.Sample) {
			batch := func(turn int) bench.Sample {
				input := texts(random(r.Seed, workStream, turn), cmp.Or(h.samples, indexingBatch), chunkTokens)
				return s.again(func() bench.Sample { return s.embed(ctx, embedder.name, input) })
			}
			if s.Server != bare {
				beside(ctx, r, 1, chat, func(_, turn int) (bench.Sample, int) { return batch(turn), 0 })
				return
			}
			began := time.Now()
			for turn := range bareBatches {
				at := bench.Ms(time.Since(began))
				got := batch(turn)
				got.At = at
				r.Work = append(r.Work, got)
			}
		},
	})
}

// shortQuestion embeds and chats. It does not rerank, which Ollama cannot.
func (s *server) shortQuestion(ctx context.Context, r *rand.Rand) bench.Sample {
	return s.chatAfter(ctx, r, s.embed(ctx, "embed", texts(r, 1, shortPrompt)))
}

// indexingSpeed is the tokens embedded in a second.
func indexingSpeed(r result) float64 {
	batches := work(r.Runs)
	return rate(r.Runs) / 60 * bench.Median(bench.Each(batches, func(s bench.Sample) float64 { return float64(s.Prompt) }))
}

func judgeIndexing(results []result) []verdict {
	const figure, target = "Indexing beside the questions, over the bare engine's rate without them", "at least 95%"
	speed := unmeasured(figure, "the bare engine was not run", target)
	if engine, found := resultOf(results, bare); found {
		share := indexingSpeed(results[0]) / indexingSpeed(engine)
		speed = judged(figure, fmt.Sprintf("%s of %.0f tokens a second", percent(share), indexingSpeed(engine)), target, share >= 0.95)
	}
	return []verdict{judgeSlowdown("Question p95 over unloaded", results[0].Runs, bench.Sample.Latency, 1.5), speed, judgeEqualWork(results)}
}

func indexingTable(results []result) table {
	t := sharedTable(results, "Question", bench.Sample.Latency, "Batches")
	last := len(t[0]) - 1
	t[0][last] = "Indexing, tokens a second"
	for i, r := range results {
		t[i+1][last] = number("%.0f", indexingSpeed(r))
	}
	return t
}
