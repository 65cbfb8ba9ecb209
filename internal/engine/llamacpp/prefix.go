package llamacpp

import (
	"context"
	"errors"
	"time"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/text/rawjson"
)

// This file lets a prompt start from what it shares with its key's other prompts, such as an agent's tools and
// system prompt. Package checkpoint says what to restore, whom to wait for, and where to save.

const (
	// minSharedPromptTokens is the estimated length in tokens below which a prompt is not checked for a shared prefix.
	minSharedPromptTokens = 256
	// maxWaits bounds how often a request waits for another's prefix, in case their saves keep failing.
	maxWaits = 4
	// waitProgressInterval is how often a waiting request reports progress, so that it is not taken for stalled. The request
	// that it waits for has its own stall timeout.
	waitProgressInterval = 250 * time.Millisecond
)

// usePrefix restores the longest saved prefix of a new conversation's prompt, and saves the prefixes that later
// prompts may share. For a preemptible request, prefixes that still need processing are left to prefill, which can be
// interrupted.
func (r *run) usePrefix(ctx context.Context, body rawjson.Object) error {
	if !r.mayShare(body) {
		return nil
	}
	p, err := r.promptFor(ctx, body)
	if err != nil || p == nil || r.isRefused(len(p.Tokens)) || len(p.Tokens)-r.savedTokens < minSharedPromptTokens {
		return err
	}
	_ = r.occupy(len(p.Tokens)) // a chat whose size is only a guess blocks the whole shared cache
	head := 0
	if r.isChat() && (r.req.Transient || r.use.IsNew(p.Tokens)) {
		head, err = r.headOf(ctx, body, p)
		if err != nil {
			return err
		}
	}
	if err := r.join(ctx, p.Tokens, head); err != nil {
		return err
	}
	have := r.use.Borrow(ctx)
	r.foreign = r.use.Foreign()
	for stop := r.use.NextStop(); stop > 0; stop = r.use.NextStop() {
		if r.turn.Preemptible && stop > max(have, r.use.Cached(p.Tokens)) {
			break
		}
		r.at = r.use.Advance(0, stop)
		if !r.use.Holds(r.at) { // llama.cpp 9222 aborts if a recurrent model is given exactly what its slot has
			err = r.readWhole(ctx, p.Tokens[:r.at], len(p.Tokens))
		}
		if _, refused := errors.AsType[*engine.Refusal](err); refused { // the request's own route will say why
			r.at, r.busy = 0, false
			r.use.SkipStops()
			return nil
		} else if err != nil {
			return err
		}
		r.savePrefix(ctx)
	}
	if !r.turn.Preemptible {
		r.use.SkipStops()
	}
	return nil
}

// mayShare reports whether the request should look for a prefix shared with other conversations. One that continues
// its own conversation has a better cache already.
func (r *run) mayShare(body rawjson.Object) bool {
	if !r.worker.saves || r.use == nil || r.roughPrompt < minSharedPromptTokens || r.refusesCache() || r.Choice > 0 || r.Text.begun() {
		return false
	}
	if !r.isChat() {
		return true
	}
	// Before the first assistant message, a conversation with mostly the same messages is a different one, not a
	// continuation.
	continues := r.use.Lineage() != checkpoint.Unrelated && body.Get("messages").Get(`#(role=="assistant")`).Exists()
	return !continues && !r.workerRequest.HasMedia()
}

// isRefused reports whether a prompt is too long for this worker.
func (r *run) isRefused(tokens int) bool {
	limit := r.turn.Launch.Context
	return (limit > 0 && tokens >= limit && !r.Text.begun()) || r.outgrows(tokens)
}

// headOf returns the length in tokens of a chat prompt's head: the tools and the system prompt. Only the template
// knows where that ends, so this renders the head with a dummy user message and compares the two prompts.
func (r *run) headOf(ctx context.Context, body rawjson.Object, p *prompt) (int, error) {
	var messages [][]byte
	for _, message := range body.Get("messages").Array() {
		if role := message.Get("role").Str; role != "system" && role != "developer" {
			break
		}
		messages = append(messages, []byte(message.Raw))
	}
	if messages == nil && !r.workerRequest.HasTools() {
		return 0, nil
	}
	messages = append(messages, []byte(`{"role":"user","content":"~"}`))
	text, err := r.render(ctx, body.Edited(rawjson.Edit{Key: "messages", Value: jsonList(messages)}))
	var other *prompt
	if err == nil {
		other, err = r.promptOf(ctx, text)
	}
	if declined(err) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return checkpoint.Shared(other.Tokens, p.Tokens), nil
}

// join registers the prompt with the worker's other requests. It first waits for any of them that is about to save a
// prefix of it.
func (r *run) join(ctx context.Context, tokens []int32, head int) error {
	tick := time.NewTicker(waitProgressInterval)
	defer tick.Stop()
	for waits := 0; ; waits++ {
		saved := r.use.Join(tokens, head, waits < maxWaits)
		if saved == nil {
			return nil
		}
		for saved != nil {
			select {
			case <-saved:
				saved = nil
			case <-tick.C:
				r.gate.Progress()
			case <-ctx.Done():
				r.losses = losses{} // it has lost no work of its own
				return ctx.Err()
			}
		}
	}
}

// readWhole has the slot process the start of a prompt of total tokens in one call. That may take long, so
// it is streamed: the worker then reports its progress, and notices a caller that has left.
func (r *run) readWhole(ctx context.Context, tokens []int32, total int) error {
	body := rawjson.Empty().Edited(
		rawjson.Edit{Key: "prompt", Value: string(chat.Marshal(tokens))},
		rawjson.Edit{Key: "n_predict", Value: "1"},
		rawjson.Edit{Key: "temperature", Value: "0"},
		rawjson.Edit{Key: "grammar", Value: `""`},
	)
	began, _ := r.gate.Clock()
	r.busy = true
	call, err := engine.Post(ctx, r.req.As(engine.Completion, body, true), r.turn, unreported{r.gate.Sink}, append(r.edits(), streamed...)...)
	if err != nil {
		return err
	}
	defer call.Close()
	cached := 0
	if _, err := call.Events(func(_ client.Event, chunk rawjson.Object) error {
		if progress := chunk.Get("prompt_progress"); progress.Exists() {
			cached = int(progress.Get("cache").Int())
			r.gate.Report(ticket.Progress{Prompt: progress.Get("processed").Float() / float64(total)})
		}
		return nil
	}); err != nil {
		return err
	}
	now, _ := r.gate.Clock()
	r.noteCached(cached)
	r.use.Prefilled(len(tokens)-cached, now-began)
	r.busy, r.sliced = false, r.sliced+now-began
	return nil
}

// savePrefix saves the slot as a prefix if the prompt has been processed exactly up to a planned stop.
func (r *run) savePrefix(ctx context.Context) {
	if r.at > 0 && r.at == r.use.NextStop() {
		r.use.SavePrefix(ctx, r.at)
		r.gate.Progress()
	}
}
