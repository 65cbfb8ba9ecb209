package llamacpp

import "drayman/internal/engine/checkpoint"

// This file handles models with a recurrent state or a sliding window.
//
// llama-server can extend such a slot, but can rewind it only to one of its own "context checkpoints". It takes those
// just before the end of each prompt, never during a reply, and keeps a few. Current builds save them with the slot.

// minAnchorTokens is the length in tokens of the shortest prompt that gets an anchor. See keepAnchor.
const minAnchorTokens = 256

func (r *run) fixedState() bool { return r.turn.Launch.FixedState != nil }

// promptInSlot returns how many of the slot's tokens came from a prompt, as opposed to being generated.
func (r *run) promptInSlot() int {
	if r.decoding && r.Text.Base != nil {
		return len(r.Text.Base.Tokens)
	}
	return r.at
}

// fallBack lowers r.at for a reply that is being continued. The worker generated a token or two after the interruption
// and cannot drop only those, so it rewinds to the end of its last prompt. The reply since then has to be processed
// again, in slices.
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
	return r.fixedState() && r.anchor == nil && r.decoding && r.Text.First == 0 && r.isChat() && r.promptSize >= minAnchorTokens && !r.refusesCache()
}

// keepAnchor keeps the first checkpoint after the prompt (the "anchor"), to become the conversation's prompt cache.
//
// If the template drops reasoning from the history, the conversation's next prompt differs from the slot at the start
// of this reply. It then needs the context checkpoint at the end of this prompt, which the calls that continue a reply
// displace with their own. Without the anchor, the whole conversation would be processed again.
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
	r.use.KeepAsPromptCache(r.anchor)
	if r.saved == r.anchor {
		r.saved = nil
	}
	r.anchor = nil
}
