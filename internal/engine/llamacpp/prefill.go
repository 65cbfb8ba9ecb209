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
	// On a CPU, batches of minSlice tokens or more all round alike, and smaller ones are much slower.
	minSlice = 64
	// After longContext tokens, a batch below minSlice is slow in proportion to its size. So on a slow
	// engine a short addition to a long conversation is read in tiny slices, at no extra cost.
	longContext, tinySlice = 256, 4
	// lostLimit is how often in a row a slow batch may be killed before the prompt is read in tiny slices. They
	// take longer and round otherwise, but fit between chats that come faster than a batch ends.
	lostLimit = 3
	// missLimit is how many slices of a turn may find the earlier ones gone before the rest is sent whole.
	missLimit = 2
	// ubatch is the size in which llama-server reads a prompt that it gets whole.
	ubatch = 512
	// maxRetrace is the most tokens of a seeded reply, or of greedy plain text, that are put back in a slot one at a time.
	maxRetrace = 256
)

// prefill has the slot process all of a prompt but a last slice, with checkpoints between the slices.
// Tokens beyond the request's own prompt are the reply so far.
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
	r.retraces = known && !r.reservation.Crowded() && !r.fixedState() && (r.seeded() || (r.greedy() && r.plain())) && slices.Equal(own, p.Tokens)
	for r.misses = 0; r.misses < missLimit; {
		if err := r.gate.Between(); err != nil {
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
			break // the request's own route will say why
		} else if err != nil {
			return err
		}
	}
	r.endSlice() // the rest may be long, and the others should not have to wait for all of it
	return nil
}

// awaitSlice lets the worker's other requests have their slices first. The last slice is read by the request's
// own call, which ends it at its first token.
func (r *run) awaitSlice(ctx context.Context) error {
	r.endSlice()
	if err := r.gate.Allow(engine.Always); err != nil {
		return err
	}
	select {
	case r.worker.slicing <- struct{}{}:
		r.slicing = true
		r.gate.Progress()
		return r.gate.Between()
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
	return max(r.use.Cached(tokens), r.worker.recalls(r.key, tokens))
}

// losses are the turns in a row that ended before any of their work could be kept.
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
		// llama-server computes the first token together with the other slots' tokens, and the rest has to fill
		// a batch by itself. Beside other work the rounding is not the same anyway.
		if end := r.at + want + 1; prompt-end > minSlice {
			return end
		}
		return prompt
	case r.at < prompt:
		return r.origin + sliceEnd(r.at-r.origin, prompt-r.origin, want)
	case r.retraces && total-r.at <= maxRetrace:
		return r.at + 1 // as they were first processed, so that they round as they did
	case total-r.at < want+minSlice:
		return total
	}
	return r.at + want
}

// sliceEnd cuts a prompt so that its tokens round as they would if it were sent whole: no slice makes a
// batch of less than minSlice, unless llama-server would have made the same one.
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

// slice has the slot process a prompt that is the first n tokens of the one being read.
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
		r.worker.forgot()
		r.misses++
	}
	r.worker.sliceDue.Store(nil)
	r.saw(reply.Timings.Cached)
	r.use.Prefilled(reply.Timings.Read, now-began)
	if r.tinySlices {
		r.use.Guess(reply.Timings.Read, now-began)
	}
	r.at, r.busy, r.fresh, r.sliced = n, false, false, r.sliced+now-began
	r.gate.Progress()
	r.gate.Report(r.progress(r.at, r.Text.Count))
	return nil
}

// rewind leaves the slot with only the first n of tokens. llama-server has no call for that, but drops what
// it has from where a prompt differs.
func (r *run) rewind(ctx context.Context, tokens []int32, n int) error {
	var other int32
	if tokens[n] == other {
		other++
	}
	err := r.slice(ctx, append(tokens[:n:n], other), n+1)
	r.at = n
	return err
}
