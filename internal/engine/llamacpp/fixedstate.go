package llamacpp

import "drayman/internal/engine/checkpoint"

// This file has what is particular to models with a recurrent state or a sliding window.
//
// llama-server can extend such a slot, but can wind it back only to a context checkpoint. It takes those just
// before the end of each prompt, never during a reply, and keeps a few. Current builds save them with the slot.

// worthAnchoring is the shortest prompt that gets an anchor.
const worthAnchoring = 256

func (r *run) fixedState() bool { return r.turn.Launch.FixedState != nil }

// promptInSlot returns how many of the slot's tokens the worker has read as a prompt, and not written itself.
func (r *run) promptInSlot() int {
	if r.decoding && r.Text.Base != nil {
		return len(r.Text.Base.Tokens)
	}
	return r.at
}

// fallBack corrects how much the slot has of a reply that is being continued. The worker had gone on for a token or
// two after the cut, and has to return to the end of its last prompt. What it wrote since is then read in slices.
func (r *run) fallBack(tokens []int32) {
	if !r.fixedState() || !r.Text.begun() || r.Text.Base == nil {
		return
	}
	end := len(r.Text.Base.Tokens)
	if r.saved != nil {
		if r.at == len(r.saved.Tokens) && r.at < len(tokens) {
			return // the reply extends all that was saved
		}
		end = r.savedPrompt
	}
	if end < r.at {
		r.at = min(end, r.use.Cached(tokens[:min(end, len(tokens))]))
		r.savedTokens = min(r.savedTokens, r.at)
	}
}

// wantsAnchor reports whether a save of the slot would now be the first that has all of a chat's prompt.
func (r *run) wantsAnchor() bool {
	return r.fixedState() && r.anchor == nil && r.decoding && r.Text.First == 0 && r.isChat() && r.promptSize >= worthAnchoring && !r.refusesCache()
}

// keepAnchor holds on to the first save after the prompt, as the conversation's prompt cache.
//
// A template that drops reasoning makes the next turn's prompt differ from the slot at the start of the reply.
// That turn needs the context checkpoint at the end of this prompt, but the calls that continue a reply push it out
// with their own. Without it, the whole conversation would be read again.
func (r *run) keepAnchor(f *checkpoint.File) {
	if r.wantsAnchor() {
		r.anchor = f
	}
}

// leaveAnchor hands the anchor, if there is one, over to the conversation.
func (r *run) leaveAnchor() {
	if r.anchor == nil {
		return
	}
	r.use.GoOnFrom(r.anchor)
	if r.saved == r.anchor {
		r.saved = nil
	}
	r.anchor = nil
}
