package llamacpp

import (
	"context"
	"slices"
	"time"

	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/engine/checkpoint"
)

const (
	// sliceTime is about how long a slice should take, since whoever wants the slot waits for its end.
	sliceTime = 150 * time.Millisecond
	// minSlice is the usual smallest slice. On a CPU, batches of at least this many tokens give the same
	// floating-point results, and smaller ones are much slower.
	minSlice = 64
	// Beyond longContext tokens, the time of a batch below minSlice is proportional to its size. So on a slow engine,
	// a short addition to a long conversation can use slices of tinySlice tokens at no extra cost.
	longContext, tinySlice = 256, 4
	// lostLimit is how many turns in a row may lose a slow batch before the prompt switches to tiny slices. Those take
	// longer in total and change the rounding, but they fit between chats that arrive faster than a batch ends.
	lostLimit = 3
	// missLimit is how often in a turn the worker may lose the earlier slices before the rest of the prompt is sent
	// whole.
	missLimit = 2
	// ubatch is the batch size in which llama-server processes a prompt that is sent whole.
	ubatch = 512
	// maxReplayTokens is the most tokens of a seeded or greedy plain reply that are replayed one at a time, to reproduce
	// their original rounding.
	maxReplayTokens = 256
)

// prefill processes a prompt in slices, with checkpoints between them, and leaves the last slice to the request's own
// call. When a reply is being continued, p includes the reply so far.
func (r *run) prefill(ctx context.Context, p *prompt) error {
	if p == nil || p.Tokens == nil || r.use == nil {
		return nil
	}
	defer r.use.SkipStops()
	total := len(p.Tokens)
	r.at = r.alreadyRead(p.Tokens)
	exact := r.saved != nil && len(r.saved.Tokens) == total && r.at == total
	r.fallBack(p.Tokens)
	keep := 0
	switch {
	case p.Media:
	case 0 < r.reread && r.reread < min(r.at, total) && !r.Text.begun():
		keep = r.reread
	case exact:
		keep = min(r.at, total-1) // llama.cpp 9222 aborts if a recurrent model is given exactly what its slot has
	}
	if keep > 0 {
		if err := r.rewind(ctx, p.Tokens, keep); err != nil {
			return err
		}
	}
	r.at = min(r.at, total-1)
	if r.at < minSlice && r.saved == nil && total >= 2*minSlice {
		r.at = 0 // a few tokens that another request left would only change the rounding
	}
	if r.saved == nil || r.at < r.origin {
		r.origin = r.at
	}
	r.reading = p
	own, known := r.Text.exact()
	r.replaysTokens = known && !r.reservation.Crowded() && !r.fixedState() && (r.seeded() || (r.greedy() && r.plain())) && slices.Equal(own, p.Tokens)
	for r.misses = 0; r.misses < missLimit; {
		if err := r.gate.YieldPoint(); err != nil {
			return err
		}
		r.savePrefix(ctx)
		if r.use.Due(r.at, r.lostWork) || (r.tinySlices && r.at > r.savedTokens) {
			r.save(ctx, r.at) // before another request's slice can begin, since a save waits for the batch in progress
		}
		if err := r.occupy(r.promptTokens() + r.Text.Count); err != nil {
			return err
		}
		if total-r.at <= tinySlice && r.reservation.Crowded() {
			return nil // that delays nobody, and replies that were paused together go on together
		}
		if err := r.awaitSlice(ctx); err != nil {
			return err
		}
		end := r.use.Advance(r.at, r.nextSlice(total))
		r.worker.sliceDue.Store(new(time.Now().Add(time.Duration(min(end, total)-r.at) * r.use.PerToken())))
		if end >= total {
			return nil
		}
		part, err := r.prefix(ctx, p, end)
		if err == nil {
			err = r.slice(ctx, part, end)
		}
		if declined(err) {
			break // the request's own call will report the error
		} else if err != nil {
			return err
		}
	}
	r.endSlice() // the rest may be long, and the others should not have to wait for all of it
	return nil
}

// awaitSlice waits until no other request on the worker is processing a slice. The right to process one lasts until
// endSlice, which for the last slice comes with the first token of the request's own call.
func (r *run) awaitSlice(ctx context.Context) error {
	r.endSlice()
	if err := r.gate.Allow(engine.Always); err != nil {
		return err
	}
	select {
	case r.worker.slicing <- struct{}{}:
		r.slicing = true
		r.gate.Progress()
		return r.gate.YieldPoint()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *run) endSlice() {
	if r.slicing {
		r.slicing = false
		<-r.worker.slicing
	}
}

// alreadyRead returns how many of the tokens the worker is believed to have.
func (r *run) alreadyRead(tokens []int32) int {
	switch {
	case r.reading != nil: // an earlier choice of this turn
		return checkpoint.Shared(r.reading.Tokens, tokens)
	case r.Text.begun() && !r.use.Reusable(): // the slot has gone past the cut, and cannot be wound back
		return 0
	case r.foreign, r.refusesCache() && r.saved == nil && r.kept == ticket.Progress{}:
		return 0
	}
	return max(r.use.Cached(tokens), r.worker.cachedTokens(r.key, tokens))
}

// losses counts the consecutive turns that were interrupted before any of their work could be kept.
type losses struct {
	count      int
	longest    time.Duration
	tinySlices bool // for the rest of the prompt
}

func (l *losses) note(kept bool, ran time.Duration) {
	if kept {
		l.count, l.longest = 0, 0
		return
	}
	l.count, l.longest = l.count+1, max(l.longest, ran)
	l.tinySlices = l.tinySlices || (l.count >= lostLimit && l.longest > 2*sliceTime)
}

// outgrows reports whether a prompt leaves its reply too little room, in a context that a reload would enlarge.
// The worker itself refuses only a prompt that leaves none.
func (r *run) outgrows(prompt int) bool {
	return !r.Started && r.turn.Launch.OutgrownBy(prompt, r.maxTokens)
}

// nextSlice returns where the next slice ends, or total if the rest is for the last call.
func (r *run) nextSlice(total int) int {
	if r.isRefused(total) {
		return total // to be refused at once
	}
	if r.tinySlices && r.at < min(len(r.prompt.Tokens), total) {
		return r.at + tinySlice
	}
	want := minSlice
	if each := r.use.PerToken(); each > 0 {
		want = max(int(sliceTime/each)/minSlice, 1) * minSlice
	}
	switch prompt := min(len(r.prompt.Tokens), total); {
	case r.at < prompt && r.origin >= longContext && prompt-r.origin < minSlice && r.use.PerToken()*minSlice > sliceTime:
		return r.at + tinySlice
	case r.at < prompt && r.worker.decoding.Load() > 0:
		// llama-server computes a slice's first token together with the other slots' tokens, so one more token is
		// needed to fill the batch. Exact rounding is impossible beside other work anyway.
		if end := r.at + want + 1; prompt-end > minSlice {
			return end
		}
		return prompt
	case r.at < prompt:
		return r.origin + sliceEnd(r.at-r.origin, prompt-r.origin, want)
	case r.replaysTokens && total-r.at <= maxReplayTokens:
		return r.at + 1 // as they were first processed, so that they round as they did
	case total-r.at < want+minSlice:
		return total
	}
	return r.at + want
}

// sliceEnd returns the end of a slice of about want tokens, chosen so that the rounding is the same as for the whole
// prompt: no batch has fewer than minSlice tokens, unless llama-server would have made that batch too.
func sliceEnd(at, total, want int) int {
	end := at + want
	if next := (at/ubatch + 1) * ubatch; end > next {
		end = end / ubatch * ubatch
		if at%ubatch != 0 {
			end = next
		}
	}
	if end > total || (total-end < minSlice && end%ubatch != 0) {
		return total
	}
	return end
}

// slice has the slot process part, which is the first n tokens of the current prompt.
func (r *run) slice(ctx context.Context, part any, n int) error {
	var reply struct {
		Timings struct {
			Cached int `json:"cache_n"`
			Read   int `json:"prompt_n"`
		} `json:"timings"`
	}
	began, _ := r.gate.Clock()
	r.busy, r.fresh = true, r.at == 0
	err := checkpoint.Exchange(ctx, r.turn.Endpoint, "/completion", map[string]any{
		"prompt": part, "id_slot": r.slot, "cache_prompt": !r.fresh,
		"n_predict": 1, "temperature": 0, "grammar": "", "response_fields": []string{"timings"},
	}, &reply)
	if err != nil {
		return err
	}
	now, _ := r.gate.Clock()
	if reply.Timings.Cached < r.at/2 {
		r.worker.noteNoCache()
		r.misses++
	}
	r.worker.sliceDue.Store(nil)
	r.noteCached(reply.Timings.Cached)
	r.use.Prefilled(reply.Timings.Read, now-began)
	if r.tinySlices {
		r.use.Guess(reply.Timings.Read, now-began)
	}
	r.at, r.busy, r.fresh, r.sliced = n, false, false, r.sliced+now-began
	r.gate.Progress()
	r.gate.Report(r.progress(r.at, r.Text.Count))
	return nil
}

// rewind truncates the slot to the first n tokens. llama-server has no call for that, but it drops its cache from
// where a prompt differs, so this sends those tokens followed by a different one.
func (r *run) rewind(ctx context.Context, tokens []int32, n int) error {
	var other int32
	if tokens[n] == other {
		other++
	}
	err := r.slice(ctx, append(tokens[:n:n], other), n+1)
	r.at = n
	return err
}
