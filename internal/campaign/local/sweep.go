package local

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"drayman/internal/bench"
	"drayman/internal/bench/sweep"
	"drayman/internal/campaign"
	"drayman/internal/estimate"
	"drayman/internal/launch"
	"drayman/internal/rig"
)

const (
	// longestStep keeps a step short enough to fit between chats. Sizes that would take longer are left out.
	longestStep = 3 * time.Second
	replyTokens = 16
	rounds      = 3
	batchTexts  = 8
)

var promptSizes = []int{32, 128, 512, 2048}

// sweep times the model in one step for each request, and files the timings for later ETAs.
func (t *trial) sweep(ctx context.Context) error {
	measure := t.sweepPassages
	if t.about.Kind.Serves(launch.Chat) {
		measure = t.sweepChat
	}
	samples, err := measure(ctx)
	if err := t.excuse("its sweep was cut short", err); err != nil || len(samples) == 0 {
		return err
	}
	return t.rig.Learn(ctx, samples)
}

func (t *trial) figure(name string, value float64, unit string) {
	if value > 0 && !math.IsInf(value, 0) {
		t.verdict.Figures = append(t.verdict.Figures, campaign.Figure{Name: name, Value: math.Round(value*10) / 10, Unit: unit})
	}
}

func duration(ms float64) time.Duration { return time.Duration(ms * float64(time.Millisecond)) }

func (t *trial) sweepChat(ctx context.Context) (learned []estimate.Sample, err error) {
	var perToken []float64
	expect := time.Second
	for i, tokens := range promptSizes {
		if i > 0 && (expect > longestStep || tokens+replyTokens >= t.about.Context) {
			break
		}
		samples, err := t.measureChat(ctx, tokens, expect)
		if err != nil {
			return learned, err
		}
		for _, s := range samples {
			perToken = append(perToken, s.PerToken())
			learned = append(learned, estimate.Sample{Prompt: s.Prompt, MaxTokens: replyTokens, Output: s.Output, Took: duration(s.Total), Decode: duration(s.Last - s.First)})
		}
		first := bench.Median(bench.Each(samples, bench.Sample.TTFT))
		t.figure(fmt.Sprintf("first token after %d", tokens), first, "ms")
		expect = duration(4*first + replyTokens*bench.Median(perToken))
	}
	t.figure("decode", 1000/bench.Median(perToken), "tokens/s")
	return learned, nil
}

func (t *trial) measureChat(ctx context.Context, tokens int, expect time.Duration) (samples []bench.Sample, err error) {
	for range rounds {
		var f sweep.Figures
		if err := t.step(ctx, expect, func(ctx context.Context, w rig.Worker) (err error) {
			f, err = sweep.Measure(ctx, w, sweep.Workload{Input: tokens, Output: replyTokens})
			return err
		}); err != nil {
			return nil, err
		}
		// A slow model is timed once.
		if samples = append(samples, f.Samples...); duration(f.EndToEnd.Max) > longestStep/2 {
			break
		}
	}
	return samples, nil
}

func (t *trial) sweepPassages(ctx context.Context) (learned []estimate.Sample, err error) {
	texts := slices.Repeat([]string{answer + " " + unrelated}, batchTexts)
	path, body := "/v1/embeddings", object{"input": texts}
	if t.about.Kind == launch.Rerank {
		path, body = "/v1/rerank", object{"query": question, "documents": texts}
	}
	var s estimate.Sample
	for len(learned) < rounds && s.Took < longestStep/2 {
		if err := t.step(ctx, max(s.Took, time.Second), func(ctx context.Context, w rig.Worker) error {
			began := time.Now()
			reply, err := ask(ctx, w, path, body)
			s = estimate.Sample{Prompt: int(reply.Get("usage.prompt_tokens").Int()), Took: time.Since(began)}
			return err
		}); err != nil {
			return learned, err
		}
		learned = append(learned, s)
	}
	seconds := bench.Median(bench.Each(learned, func(s estimate.Sample) float64 { return s.Took.Seconds() }))
	t.figure("texts", batchTexts/seconds, "texts/s")
	t.figure("prefill", float64(s.Prompt)/seconds, "tokens/s")
	return learned, nil
}
