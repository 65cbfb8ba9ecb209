package llamacpp

import (
	"context"
	"errors"
	"strconv"
	"time"

	"drayman/internal/engine"
	"drayman/internal/engine/rawjson"
	"drayman/internal/ticket"
)

const (
	// An eviction waits for a save no longer than three tokens, twice the save's own time and saveSlack,
	// and never longer than saveLimit. It does not wait for much of another request's slice.
	saveSlack = 150 * time.Millisecond
	saveLimit = 2 * time.Second
)

// write takes a turn at generating text. An interruption ends the context work, but not ctx.
func (r *run) write(ctx, work context.Context) (end engine.Ending, err error) {
	defer r.endSlice()
	r.takeSlot(work)
	r.sliced = r.savedPrefill
	if r.req.Route.Bare() {
		end, err = r.generateBare(work)
	} else {
		end, err = r.reply(work)
	}
	if cut, evict := r.gate.Cut(err); cut {
		r.endSlice()
		return engine.Ending{}, r.yield(ctx, evict)
	}
	switch _, refused := errors.AsType[*engine.Refusal](err); {
	case err == nil && r.req.Route.Bare():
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
	conversation, own := r.conversation, r.saved
	adapted := r.body().Raw("lora") != nil // what the slot then holds is of no use under other adapters
	if adapted || r.refusesCache() {
		conversation = nil
	}
	r.use = r.worker.slots.Take(ctx, r.slot, r.key, conversation, own)
	r.use.SetMinor(r.turn.Preemptible)
	r.foreign = r.use.Foreign()
	if adapted {
		r.use = nil
	}
	// A server of the user's own often has spare slots and a cache in RAM, and uses them only if it picks the
	// slot itself. That is not for keys, whose prompts it would mix, nor for the quick run of calls of a seeded reply.
	if r.turn.Session != nil && r.worker.retains() && r.turn.Launch.Slots <= 1 && r.key == "" && !r.req.Private && !r.foreign && !r.seeded() {
		r.slot = anySlot
	}
}

// body is the request before it was adapted to the worker.
func (r *run) body() rawjson.Object {
	if r.req.Route.Bare() {
		return r.req.JSON
	}
	return r.req.Chat.Body
}

func (r *run) refusesCache() bool { return string(r.body().Raw("cache_prompt")) == "false" }

// edits place a call in the slot, and have it build on the request's earlier work and on no other key's.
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

// notePrompt reports whether a chunk is about the reading of the prompt, and takes its figures if so.
func (r *run) notePrompt(chunk rawjson.Object) bool {
	progress := chunk.Get("prompt_progress")
	if !progress.Exists() {
		return false
	}
	r.saw(int(progress.Get("cache").Int()))
	r.promptSize = int(progress.Get("total").Int())
	return true
}

// saw takes the worker's count of the tokens that it already had.
func (r *run) saw(cached int) {
	if !r.fresh {
		r.use.Saw(cached)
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

// leave tells the slot's next user, or its eviction, what the request has left there.
func (r *run) leave(size int) {
	known := r.known()
	r.use.Release(known, size, nil)
	r.worker.remember(r.key, known)
}

// yield saves what can be saved in the time that the interruption allows.
func (r *run) yield(ctx context.Context, evict bool) error {
	size := r.size()
	worthy := r.decoding || (!evict && !r.busy && r.at > r.savedTokens)
	if evict {
		cost := r.use.SaveTime(size)
		worthy = worthy && cost < saveLimit/2 && r.worker.sliceLeft() < saveSlack/2
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, min(3*r.Text.pace()+2*cost+saveSlack, saveLimit))
		defer cancel()
	}
	if worthy && r.save(ctx, size) {
		r.use.Release(r.saved.Tokens, size, r.saved)
		if r.decoding && !r.Text.begun() && r.repeatable() && !r.fixedState() {
			r.giveUpLastSlice()
		}
	} else {
		r.eager = true
		if r.decoding || (!r.busy && r.at > r.savedTokens) {
			r.leave(size)
		}
	}
	read := r.savedTokens
	if !evict && r.worker.retains() {
		read = size
	}
	p := ticket.Progress{Prompt: r.progress(read, 0).Prompt, Resumable: r.saved != nil || read > 0}
	if r.Tracked {
		p.Output = r.Usage.Output + r.Text.Count
		p.Resumable = p.Resumable || p.Output > 0
	}
	ran, _ := r.gate.Clock()
	r.note(p.Prompt > r.kept.Prompt || p.Output > r.kept.Output, ran)
	r.kept = p
	return &engine.YieldError{Progress: p}
}

// progress is how far the request is with so many tokens of the prompt and of the current choice.
func (r *run) progress(read, written int) ticket.Progress {
	p := ticket.Progress{Output: r.Usage.Output + written}
	if r.prompt != nil {
		p.Prompt = min(float64(read)/float64(len(r.prompt.Tokens)), 1)
	}
	return p
}

// save replaces the job's checkpoint with the slot, which has about size tokens.
func (r *run) save(ctx context.Context, size int) bool {
	f := r.use.Checkpoint(ctx, size)
	if f == nil {
		return false
	}
	r.gate.Progress()
	if r.saved != r.anchor {
		r.saved.Discard()
	}
	r.saved, r.savedTokens, r.savedPrefill, r.reread = f, size, r.sliced, 0
	r.savedPrompt = r.promptInSlot()
	r.keepAnchor(f)
	if r.decoding && r.Tracked && !r.seeded() && len(f.Tokens) >= r.promptSize {
		// A caller that has gone is noticed by relay, which ends the request.
		_ = r.send(r.Text.confirm(f.Tokens[r.promptSize:], r.opened()))
	}
	if r.reading != nil && r.reading.Media {
		f.Tokens = r.known() // prompts with media are compared by the tokens of their text
	}
	return true
}

// giveUpLastSlice is for a reply that has to choose its first token again. The worker would then read the
// prompt's last token alone, which rounds otherwise than in its slice.
func (r *run) giveUpLastSlice() {
	r.reread, r.savedTokens = r.at, r.at
	if r.at == 0 {
		r.saved.Discard()
		r.saved = nil
	}
}
