package sweep

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"drayman/internal/bench"
	"drayman/internal/estimate"
)

func (r *runner) prefill(ctx context.Context) error {
	o := &r.Options
	for i, n := range o.Prefill {
		key := strconv.Itoa(n)
		if n+headroom > r.res.Context {
			r.res.Prefill[key] = Prefill{Skipped: fmt.Sprintf("> context %d", r.res.Context)}
		}
		for cell := r.res.Prefill[key]; r.wants(cell); cell = r.res.Prefill[key] {
			r.done = i*o.Reps + len(cell.All)
			if err := r.prefillOnce(ctx, n, cell); err != nil {
				return err
			}
		}
		switch cell := r.res.Prefill[key]; {
		case cell.Skipped != "":
		case cell.Median < o.MinPrefill:
			r.res.PrefillAborted = fmt.Sprintf("prefill %d median %.1f < %v tok/s: larger sizes skipped", n, cell.Median, o.MinPrefill)
			return r.save()
		default:
			if err := r.gate("prefill_" + key); err != nil {
				return err
			}
		}
	}
	return nil
}

// wants reports whether a size needs another repetition. One below the floor is the last.
func (r *runner) wants(cell Prefill) bool {
	slow := func(rate float64) bool { return rate < r.Options.MinPrefill }
	return cell.Skipped == "" && len(cell.All) < r.Options.Reps && !slices.ContainsFunc(cell.All, slow)
}

func (r *runner) prefillOnce(ctx context.Context, n int, cell Prefill) error {
	const tries = 3
	rep, key := len(cell.All), strconv.Itoa(n)
	name := fmt.Sprintf("prefill %d, %d of %d", n, rep+1, r.Options.Reps)
	seed, standIn := r.res.Seed+1000*int64(n)+int64(rep), int64(0)
	for range tries {
		p := r.server.random(n, seed)
		var got bench.Sample
		err := r.step(ctx, name, float64(n)*r.promptPace, func(ctx context.Context) error {
			if got = r.server.generate(ctx, p, firstToken); tooLong(got.Error) {
				return nil
			}
			return failure(got)
		})
		if err != nil {
			return err
		}
		if got.Error != "" {
			r.res.Prefill[key] = Prefill{Skipped: "> context: " + got.Error}
			return r.save()
		}
		receipt := PromptReceipt{Tokens: n, Rep: rep, SHA256: p.hash(), TTFT: round(got.First/1000, 6), Cached: cached(got), Seed: standIn}
		if !r.server.hit(got) {
			r.res.Prompts = append(r.res.Prompts, receipt)
			return r.countPrefill(n, cell, got)
		}
		r.res.CacheHits = append(r.res.CacheHits, receipt)
		r.Progress.Say(fmt.Sprintf("prefill %d: not counted, since %d tokens came from the prefix cache", n, cached(got)))
		seed = freshSeed()
		standIn, r.done = seed, r.done-1
	}
	return fmt.Errorf("%s: the server served %d new prompts in a row from its prefix cache, so none was counted; turn that cache off", name, tries)
}

func (r *runner) countPrefill(n int, cell Prefill, got bench.Sample) error {
	if got.Prompt == 0 {
		return fmt.Errorf("prefill %d: %s", n, errNoCount)
	}
	computed := float64(got.Prompt - cached(got))
	rate := max(round(computed*1000/got.First, 1), 0.1)
	cell.Summary = summaryOf(append(cell.All, rate))
	if r.server.API == OpenAI || r.server.API == LlamaCpp {
		cell.PromptTokens, cell.CachedTokens = append(cell.PromptTokens, got.Prompt), append(cell.CachedTokens, got.Cached)
	}
	if got.OwnPrefill > 0 {
		cell.ServerRate = append(cell.ServerRate, round(computed*1000/got.OwnPrefill, 1))
	}
	if got.Prompt < n*3/4 {
		r.note("The server counted far fewer tokens than the %d that it was sent: it may be cutting prompts short.", n)
	}
	if got.Cached == nil && r.seeded && r.server.API != VLLM {
		r.note("The server does not report cache hits. If it has met this seed before, prefill is overstated.")
	}
	r.res.Prefill[strconv.Itoa(n)], r.promptPace = cell, 1/rate
	// Without an output, so that one-token replies are not taken for the usual length.
	r.learn(estimate.Sample{Prompt: rough(float64(got.Prompt) * r.bytesPerToken), Took: duration(got.First)})
	r.Progress.Say(fmt.Sprintf("prefill %d: %.1f tok/s", n, rate))
	return r.save()
}

// rough is the size that admission would guess for so many bytes of text, which is what estimates go by.
func rough(bytes float64) int { return int(bytes / 4) }

func (r *runner) learn(s estimate.Sample) {
	if r.bytesPerToken > 0 {
		r.learned = append(r.learned, s)
	}
}

func duration(ms float64) time.Duration { return time.Duration(ms * float64(time.Millisecond)) }
