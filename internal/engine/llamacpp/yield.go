package llamacpp

import (
	"context"
	"time"

	"drayman/internal/core/ticket"
	"drayman/internal/engine/llamacpp/kvcache"
)

const (
	// An eviction waits for its saves for at most the slice in progress, three tokens, twice the expected time of the
	// saves and saveSlack together, and never longer than saveLimit.
	saveSlack = 150 * time.Millisecond
	saveLimit = 2 * time.Second
	// An eviction waits for a long slice of another request only if the saves preserve minRescueRatio times as much
	// work as that wait.
	minRescueRatio = 4
)

// yield saves what can be saved in the time that the interruption allows, and returns what the request has kept.
func (r *run) yield(ctx context.Context, evict bool) ticket.Progress {
	if r.slowSteps && !evict { // an eviction does not wait long for any step
		r.worker.draftsDelayed.Store(true)
	}
	size := r.size()
	stays := !evict && r.staysInSlot()
	switch {
	case stays:
		r.stayedOn, r.savedPrefill = r.worker, r.sliced
		r.leave(size)
	case evict:
		r.saveForEviction(ctx)
	default:
		r.saveOrLeave(ctx, r.hasUnsaved())
	}
	read := r.savedTokens
	if stays || (!evict && r.worker.keepsPrompts()) {
		read = size
	}
	p := r.keptProgress(read)
	ran, _ := r.gate.Clock()
	r.note(p.Prompt > r.kept.Prompt || p.Output > r.kept.Output, ran)
	r.kept = p
	return p
}

// keptProgress returns the progress from which the request will resume, if read tokens of its prompt are preserved.
func (r *run) keptProgress(read int) ticket.Progress {
	p := ticket.Progress{Prompt: r.progress(read, 0).Prompt, Resumable: r.saved != nil || read > 0}
	if r.Tracked {
		p.Output = r.Usage.Output + r.Text.Count
		p.Resumable = p.Resumable || p.Output > 0
	}
	return p
}

// hasUnsaved reports whether the slot has work that no checkpoint has, and can be saved without waiting for a slice.
func (r *run) hasUnsaved() bool { return r.decoding || (!r.busy && r.at > r.savedTokens) }

// saveForEviction saves a reply, unless that would hold the eviction up for too long.
func (r *run) saveForEviction(ctx context.Context) {
	saves := kvcache.Saves{Mine: true, Time: r.use.SaveTime(r.size())}
	if r.reservation != nil && r.use != nil {
		saves = r.reservation.Evict(r.use.SaveTime)
	}
	if !saves.Mine {
		r.lostWork = true // and the slot is not left as a prompt cache, which the eviction would save after all
		return
	}
	wait := max(r.worker.sliceLeft(), 0)
	soon := wait < saveSlack/2 || (saves.Rescued > 0 && minRescueRatio*wait < time.Duration(saves.Rescued)*r.use.PerToken())
	ctx, cancel := context.WithTimeout(ctx, min(wait+3*r.Text.pace()+2*saves.Time+saveSlack, saveLimit))
	defer cancel()
	r.saveOrLeave(ctx, r.decoding && soon && wait+saves.Time < saveLimit/2)
}

// saveOrLeave ends the use of the slot, with a checkpoint if one is wanted.
func (r *run) saveOrLeave(ctx context.Context, wanted bool) {
	size := r.size()
	if wanted && r.save(ctx, size) {
		r.use.Release(r.saved.Tokens, size, r.saved)
		if r.decoding && !r.Text.begun() && r.repeatable() && !r.fixedState() && !r.reservation.Crowded() {
			r.giveUpLastSlice()
		}
		return
	}
	r.lostWork = true
	if r.hasUnsaved() {
		r.leave(size)
	}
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
	r.savedPrompt, r.stayedOn = r.promptInSlot(), nil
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

// giveUpLastSlice arranges for the prompt's whole last slice to be processed again, when the reply was interrupted
// before its first token. The worker would otherwise redo only the last token, which rounds differently.
func (r *run) giveUpLastSlice() {
	r.reread, r.savedTokens = r.at, r.at
	if r.at == 0 {
		r.saved.Discard()
		r.saved = nil
	}
}
