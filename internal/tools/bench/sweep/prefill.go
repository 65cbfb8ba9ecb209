package sweep

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"drayman/internal/tools/bench"
)

func (r *runner) prefill(ctx context.Context) error {
	o := &r.Options
	for i := 0; i < len(o.Prefill); i++ { // the list may become shorter on the way
		n := o.Prefill[i]
		key := strconv.Itoa(n)
		if n+headroom > r.res.Context {
			r.res.Prefill[key] = Prefill{Skipped: fmt.Sprintf("> context %d", r.res.Context)}
		}
		for cell := r.res.Prefill[key]; r.wants(n, cell); cell = r.res.Prefill[key] {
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
		r.trimPrefill(i + 1)
	}
	return nil
}

// wants reports whether a size needs another repetition. It needs none after
// one below --min-prefill.
func (r *runner) wants(size int, cell Prefill) bool {
	slow := func(rate float64) bool { return rate < r.Options.MinPrefill }
	return cell.Skipped == "" && len(cell.All) < r.Options.Reps && !slices.ContainsFunc(cell.All, slow) &&
		!r.plainlySlower("prefill_"+strconv.Itoa(size), cell.Summary)
}

func (r *runner) prefillOnce(ctx context.Context, n int, cell Prefill) error {
	rep, key := len(cell.All), strconv.Itoa(n)
	name := fmt.Sprintf("prefill %d, %d of %d", n, rep+1, r.Options.Reps)
	seed, standIn := r.res.Seed+1000*int64(n)+int64(rep), int64(0)
	var p prompt
	for try := 1; ; try++ {
		var got bench.Sample
		err := r.step(ctx, name, r.pace.prompt(n), func(ctx context.Context) error {
			// A prompt that was sent before, even in an interrupted step, may be
			// cached without the server saying so.
			if p.ids != nil || p.text != "" {
				seed = freshSeed()
				standIn = seed
			}
			p = r.server.random(n, seed)
			got = r.server.generate(ctx, p, firstToken)
			if tooLong(got.Error) {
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
		receipt := receiptOf(n, rep, p, got)
		receipt.Seed = standIn
		if !r.server.hit(got) {
			r.res.Prompts = append(r.res.Prompts, receipt)
			return r.countPrefill(n, cell, got)
		}
		if err := r.cacheHit(name, try, receipt); err != nil {
			return err
		}
	}
}

func receiptOf(tokens, rep int, p prompt, got bench.Sample) PromptReceipt {
	return PromptReceipt{Tokens: tokens, Rep: rep, SHA256: p.hash(), TTFT: round(got.First/1000, 6), Cached: value(got.Cached)}
}

// cacheHit records a prompt that hit the cache and is not counted. It returns
// an error after too many in a row.
func (r *runner) cacheHit(name string, try int, receipt PromptReceipt) error {
	const tries = 3
	r.res.CacheHits = append(r.res.CacheHits, receipt)
	r.Progress.Say(fmt.Sprintf("%s: not counted, since %d tokens came from the prefix cache", name, receipt.Cached))
	if try < tries {
		return nil
	}
	return fmt.Errorf("%s: the server served %d new prompts in a row from its prefix cache, so none was counted; turn that cache off", name, tries)
}

func (r *runner) countPrefill(n int, cell Prefill, got bench.Sample) error {
	if got.Prompt == 0 {
		return fmt.Errorf("prefill %d: %s", n, errNoCount)
	}
	computed := float64(got.Prompt - value(got.Cached))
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
	r.res.Prefill[strconv.Itoa(n)] = cell
	r.pace.promptTokens, r.pace.promptSeconds = n, float64(n)/cell.Median
	r.Progress.Say(fmt.Sprintf("prefill %d: %.1f tok/s", n, rate))
	return r.save()
}
