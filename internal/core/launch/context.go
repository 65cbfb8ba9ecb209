package launch

import (
	"cmp"

	"drayman/internal/text/size"
)

// DefaultContext is the most context that drayman chooses for a model until a request needs more.
const DefaultContext = 32768

// mostReplyRoom is the longest reply for which room is made in advance.
const mostReplyRoom = 4096

// Window returns the most tokens that one request may have, counting a reload with a larger context.
func (l *Launch) Window() int { return max(l.Context, l.MaxContext) }

// Bound is what limits a model's context.
type Bound int

// The bounds.
const (
	BySetting Bound = iota // its configuration, as far as is known
	ByMemory
	ByModel // the length that it was trained for
)

// Advice says what can be done about a prompt that is too long.
func (b Bound) Advice() string { return "shorten it, or " + b.Remedy() }

// Remedy says how to get a larger context.
func (b Bound) Remedy() string {
	switch b {
	case ByMemory:
		return "raise the `memory` budget, which has no room for a larger context"
	case ByModel:
		return "use a model that was made for a longer context"
	default:
		return "raise the model's `context`"
	}
}

// ReplyRoom returns how many tokens to keep free after a prompt. maxTokens is the caller's limit, or zero.
func ReplyRoom(prompt, maxTokens int) int {
	return max(min(cmp.Or(maxTokens, mostReplyRoom), mostReplyRoom, prompt/2), 1)
}

// OutgrownBy reports whether a prompt and its reply need a larger context than this launch's, and can have one.
func (l *Launch) OutgrownBy(prompt, maxTokens int) bool {
	return l.MaxContext > l.Context && prompt < l.MaxContext && prompt+ReplyRoom(prompt, maxTokens) > l.Context
}

// CutShort reports whether a reply of so many tokens, which has filled the context, is owed a larger one.
// Without a limit of the caller's it is owed only the usual one, since it may never end.
func (l *Launch) CutShort(output, maxTokens int) bool {
	return l.MaxContext > l.Context && (output < maxTokens || (maxTokens == 0 && l.Context < DefaultContext))
}

// Fit is what a launch was fitted to, beside its model's configuration. The same Fit gives the same launch again.
// Its JSON form is in receipts.
type Fit struct {
	Room   size.Pools `json:"room_bytes"`
	Needed int        `json:"needed_tokens,omitempty"` // the context that a request needed
	Likely int        `json:"likely_tokens,omitempty"` // and that recent prompts suggested
	RanOut bool       `json:"ran_out,omitempty"`       // an earlier launch ran out of memory, and Room is smaller for that

	// These say what drayman chose of its own accord.
	SharedCache bool `json:"shared_cache,omitempty"`
	Drafts      bool `json:"drafts,omitempty"`
}
