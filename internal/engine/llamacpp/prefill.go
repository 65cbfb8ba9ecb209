package llamacpp

import (
	"context"
	"errors"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/checkpoint"
	"drayman/internal/engine"
	"drayman/internal/ticket"
)

const (
	// sliceTime is about how long a slice should take, since whoever wants the slot waits for its end.
	sliceTime = 150 * time.Millisecond
	// On a CPU, batches of minSlice tokens or more all round alike, and smaller ones are much slower.
	minSlice = 64
	// After longContext tokens, a batch below minSlice is slow in proportion to its size. So on a slow
	// engine a short addition to a long conversation is read in crumbs, at no extra cost.
	longContext, crumb = 256, 4
	// lostLimit is how often in a row a slow batch may be killed before the prompt is read in crumbs. They
	// take longer and round otherwise, but fit between chats that come faster than a batch ends.
	lostLimit = 3
	// ubatch is the size in which llama-server reads a prompt that it gets whole.
	ubatch = 512
	// maxRetrace is the most tokens of a greedy reply that are put back in a slot one at a time.
	maxRetrace = 256
)

// prefill has the slot process all of tokens but a last slice, with checkpoints between the slices.
// Tokens beyond the prompt are the reply so far.
func (r *run) prefill(ctx context.Context, tokens []int32) error {
	if !r.use.Reusable() {
		return nil
	}
	if r.saved != nil || !r.refusesCache() {
		r.at = r.use.Cached(tokens)
	}
	if 0 < r.reread && r.reread < min(r.at, len(tokens)) && !r.text.begun() {
		if err := r.rewind(ctx, tokens, r.reread); err != nil {
			return err
		}
	}
	if tokens != nil {
		r.at = min(r.at, len(tokens)-1)
	}
	if r.at < minSlice && r.saved == nil && len(tokens) >= 2*minSlice {
		r.at = 0 // a few tokens that another request left would only change the rounding
	}
	if r.saved == nil || r.at < r.origin {
		r.origin = r.at
	}
	for r.use.Reusable() {
		if err := r.gate.Between(); err != nil {
			return err
		}
		if r.use.Due(r.at, r.eager) || (r.crumbs && r.at > r.savedTokens) {
			r.save(ctx, r.at)
		}
		end := r.nextSlice(len(tokens))
		if end >= len(tokens) {
			break
		}
		err := r.slice(ctx, tokens[:end])
		if _, declined := errors.AsType[checkpoint.DeclinedError](err); declined {
			break // the request's own route will say why
		} else if err != nil {
			return err
		}
	}
	return nil
}

// losses are the turns in a row that ended before any of their work could be kept.
type losses struct {
	count   int
	longest time.Duration
	crumbs  bool // for the rest of the prompt
}

func (l *losses) note(kept bool, ran time.Duration) {
	if kept {
		l.count, l.longest = 0, 0
		return
	}
	l.count, l.longest = l.count+1, max(l.longest, ran)
	l.crumbs = l.crumbs || (l.count >= lostLimit && l.longest > 2*sliceTime)
}

// nextSlice returns where the next slice ends, or total if the rest is for the last call.
func (r *run) nextSlice(total int) int {
	if limit := r.turn.Launch.Context; limit > 0 && total >= limit && !r.text.begun() {
		return total // to be refused at once
	}
	if r.crumbs && r.at < min(len(r.prompt), total) {
		return r.at + crumb
	}
	want := minSlice
	if each := r.use.PerToken(); each > 0 {
		want = max(int(sliceTime/each)/minSlice, 1) * minSlice
	}
	switch prompt := min(len(r.prompt), total); {
	case r.at < prompt && r.origin >= longContext && prompt-r.origin < minSlice && r.use.PerToken()*minSlice > sliceTime:
		return r.at + crumb
	case r.at < prompt:
		return r.origin + sliceEnd(r.at-r.origin, prompt-r.origin, want)
	case r.text.begun() && total-r.at <= maxRetrace && greedy(r.req):
		return r.at + 1 // as they were first processed, so that they round as they did
	}
	return r.at + want
}

// sliceEnd cuts a prompt so that its tokens round as they would if it were sent whole: no slice makes a
// batch of less than minSlice, unless llama-server would have made the same one.
func sliceEnd(at, total, want int) int {
	end := at + want
	if next := (at/ubatch + 1) * ubatch; end > next {
		if end = end / ubatch * ubatch; at%ubatch != 0 {
			end = next
		}
	}
	if end > total || (total-end < minSlice && end%ubatch != 0) {
		return total
	}
	return end
}

func (r *run) slice(ctx context.Context, tokens []int32) error {
	var reply struct {
		Timings struct {
			Cached int `json:"cache_n"`
		} `json:"timings"`
	}
	began, _ := r.gate.Clock()
	r.busy, r.fresh = true, r.at == 0
	err := checkpoint.Exchange(ctx, r.turn.Endpoint, "/completion", map[string]any{
		"prompt": tokens, "id_slot": r.slot, "cache_prompt": !r.fresh,
		"n_predict": 1, "temperature": 0, "grammar": "", "response_fields": []string{"timings"},
	}, &reply)
	if err != nil {
		return err
	}
	now, _ := r.gate.Clock()
	r.saw(reply.Timings.Cached)
	if r.use.Prefilled(len(tokens)-reply.Timings.Cached, now-began); r.crumbs {
		r.use.Guess(len(tokens)-reply.Timings.Cached, now-began)
	}
	r.at, r.busy, r.fresh, r.sliced = len(tokens), false, false, r.sliced+now-began
	r.gate.Progress()
	r.gate.Report(ticket.Progress{Prompt: min(float64(r.at)/float64(len(r.prompt)), 1), Output: r.text.tokens()})
	return nil
}

// rewind leaves the slot with only the first n of tokens. llama-server has no call for that, but drops what
// it has from where a prompt differs.
func (r *run) rewind(ctx context.Context, tokens []int32, n int) error {
	var other int32
	if tokens[n] == other {
		other++
	}
	err := r.slice(ctx, append(tokens[:n:n], other))
	r.at = n
	return err
}

func greedy(req *engine.Request) bool {
	temperature := req.JSON.Get("temperature")
	return (temperature.Type == gjson.Number && temperature.Num <= 0) || req.JSON.Get("top_k").Int() == 1
}
