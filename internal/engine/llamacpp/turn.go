package llamacpp

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/text/rawjson"
)

// write generates text for one turn. An interruption cancels the context work, but not ctx.
func (r *run) write(ctx, work context.Context) (engine.Ending, error) {
	if err := cmp.Or(r.checkLogprobs(), r.checkDraftDelay()); err != nil {
		return engine.Ending{}, err
	}
	for {
		end, err := r.writeInSlot(ctx, work)
		if overflowed(err) && r.reservation != nil && r.overflows < overflowLimit && r.recoverFromOverflow() {
			r.overflows++
		} else if !errors.Is(err, errNoRoom) {
			return end, err
		}
		r = &run{job: r.job, turn: r.turn, gate: r.gate, worker: r.worker, overflows: r.overflows}
		_ = r.gate.Allow(engine.Always) // a cut ends the wait for room
	}
}

// writeInSlot writes until the reply ends, is interrupted, or has to give up its room in a shared cache.
func (r *run) writeInSlot(ctx, work context.Context) (end engine.Ending, err error) {
	defer func() {
		_, yielded := errors.AsType[*engine.YieldError](err)
		r.vacate(yielded || errors.Is(err, errNoRoom))
	}()
	if err := r.enter(work); err != nil {
		if cut, _ := r.gate.Cut(err); cut {
			err = &engine.YieldError{Progress: r.kept}
		}
		return end, err
	}
	r.abandonSlot()
	defer r.endSlice()
	r.takeSlot(work)
	defer r.use.Close()
	r.sliced = r.savedPrefill
	if r.req.Route.IsLlamaNative() {
		end, err = r.generateBare(work)
	} else {
		end, err = r.reply(work)
	}
	if cut, evict := r.gate.Cut(err); cut {
		r.endSlice()
		return engine.Ending{}, &engine.YieldError{Progress: r.yield(ctx, evict)}
	}
	switch _, refused := errors.AsType[*engine.Refusal](err); {
	case errors.Is(err, errNoRoom):
		r.endSlice()
		r.saveOrLeave(ctx, r.hasUnsaved())
		r.kept = r.keptProgress(r.savedTokens)
	case overflowed(err): // the worker has emptied the slot
	case err == nil && r.req.Route.IsLlamaNative():
		r.leave(end.Result.PromptTokens + end.Result.OutputTokens)
	case err == nil, r.decoding: // a caller that pressed stop will be back with this prompt
		r.leave(r.size())
		r.leaveAnchor()
	case refused && r.sliced == 0 && r.promptSize == 0:
		r.use.Untouched()
	}
	return end, err
}

// takeSlot readies the turn's slot, which replaces any id_slot that the caller set.
func (r *run) takeSlot(ctx context.Context) {
	r.slot = r.turn.Slot
	if r.worker.isShared() {
		r.slot, r.foreign = anySlot, true
		return
	}
	if r.mixesKeys(ctx) {
		r.foreign, r.mixed = true, true
		return
	}
	conversation := r.conversation
	adapted := r.body().Raw("lora") != nil // what the slot then holds is of no use under other adapters
	if adapted || r.refusesCache() {
		conversation = nil
	}
	r.use = r.worker.slots.Take(ctx, r.slot, checkpoint.Ask{
		Owner: r.key, Conversation: conversation, Checkpoint: r.saved, Stayed: r.stayedOn == r.worker,
		Preemptible: r.turn.Preemptible, Transient: r.req.Transient,
	})
	r.foreign = r.use.Foreign()
	if adapted {
		r.use = nil
	}
	// A llama-server that the user set up often has spare slots and a prompt cache in RAM, but uses them only if it
	// picks the slot itself. Let it pick, except with API keys, whose prompts it would mix, and for a seeded reply,
	// which makes many calls in quick succession.
	if r.turn.Session != nil && r.worker.keepsPrompts() && r.turn.Launch.Slots <= 1 && r.key == "" && !r.req.Private && !r.foreign && !r.seeded() {
		r.slot = anySlot
	}
}

// body is the request before it was adapted to the worker.
func (r *run) body() rawjson.Object {
	if r.req.Route.IsLlamaNative() {
		return r.req.JSON
	}
	return r.req.Chat.Body
}

func (r *run) refusesCache() bool {
	return string(r.body().Raw("cache_prompt")) == "false" || string(r.req.JSON.Raw("cache_prompt")) == "false"
}

// edits returns the fields that pin a call to the slot, and that let it reuse the request's earlier work but never
// another API key's prompt.
func (r *run) edits() []rawjson.Edit {
	edits := []rawjson.Edit{{Key: "id_slot", Value: strconv.Itoa(r.slot)}}
	switch {
	case r.foreign:
		return append(edits, rawjson.Edit{Key: "cache_prompt", Value: "false"})
	case r.refusesCache() && (r.at > 0 || r.promptSize > 0):
		return append(edits, rawjson.Edit{Key: "cache_prompt", Value: "true"})
	}
	return edits
}

// notePrompt reports whether a chunk is a prefill progress report, and if so records its token counts.
func (r *run) notePrompt(chunk rawjson.Object) bool {
	progress := chunk.Get("prompt_progress")
	if !progress.Exists() {
		return false
	}
	r.noteCached(int(progress.Get("cache").Int()))
	r.promptSize = int(progress.Get("total").Int())
	return true
}

// noteCached records how many of the prompt's tokens the worker found in its cache.
func (r *run) noteCached(cached int) {
	r.wrote = true
	if !r.fresh {
		r.use.RecordCachedTokens(cached)
	}
	if r.slot != anySlot && !r.mixed {
		r.use.Claim()
		r.foreign = false
	}
	if r.Cached < 0 || cached < r.Cached { // what had to be read again after a cut was not cached
		r.Cached = cached
	}
}

// size returns about how many tokens the slot has.
func (r *run) size() int {
	if !r.decoding {
		return r.at
	}
	return r.promptSize + r.Text.Count - r.Text.First
}

// known returns the first tokens of what the request has put in its slot. Some may be checkpoint.UnknownToken.
func (r *run) known() []int32 {
	switch {
	case r.decoding && r.Text.Base != nil:
		tokens, _ := r.Text.exact()
		return tokens
	case r.reading == nil:
		return nil
	case r.decoding:
		return r.reading.Tokens
	}
	return r.reading.Tokens[:min(r.at, len(r.reading.Tokens))]
}

// leave records what the request has left in the slot, so that the next request or an eviction can reuse or save it.
func (r *run) leave(size int) {
	if !r.wrote && !r.busy { // the slot may still have the end of a conversation that must not be kept
		r.use.Untouched()
		return
	}
	known := r.known()
	r.use.Release(known, size, nil)
	r.worker.remember(r.key, known)
}

// progress returns the request's progress, given the processed tokens of the prompt and the generated tokens of the
// current choice.
func (r *run) progress(read, written int) ticket.Progress {
	p := ticket.Progress{Output: r.Usage.Output + written}
	if r.prompt != nil {
		p.Prompt = min(float64(read)/float64(len(r.prompt.Tokens)), 1)
	}
	return p
}
