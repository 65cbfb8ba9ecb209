package llamacpp

import (
	"context"

	"drayman/internal/core/chat"
	"drayman/internal/engine"
)

// This file lets a stream go on in a larger context once it has filled one that drayman chose. A reply that is
// not streamed just starts again.

// lastTokens is how close to the end of the context a stream begins to keep to places that it can be continued from.
const lastTokens = 128

// outgrowsWithin reports whether a stream is so many tokens or fewer from the end of a context that it could outgrow.
func (c *call) outgrowsWithin(tokens int) bool {
	l, written := c.turn.Launch, max(c.reader.Usage.Output, c.tokens)
	return c.req.Stream && c.promptSize+written+tokens >= l.Context && l.CutShort(c.Text.First+written, c.maxTokens)
}

// passesAtOnce reports whether a step of a reply that is not tracked goes to the caller now.
func (c *call) passesAtOnce(s step) bool { return s.safe || !c.outgrowsWithin(lastTokens) }

// pauseIfFull asks for a larger context for a stream that has filled this one. What is still held is then written
// again there. It returns nil for a stream that cannot be continued, which ends as if it had reached its limit.
func (c *call) pauseIfFull(ctx context.Context) (err error) {
	t := &c.Text
	full := c.finish.Reason == chat.Length && c.outgrowsWithin(1) // some builds keep the last place free
	if !full || !t.begun() || t.unsafeEnd || t.Stop.Matched != "" || !c.canContinue(ctx) {
		return nil
	}
	c.Weights, err = c.worker.identity(ctx)
	if err != nil {
		return err
	}
	c.Tracked = true
	refusal := engine.TooLong(c.turn.Launch.Context, c.turn.Launch.Context, c.turn.Launch.ContextBound)
	refusal.Paused = true
	return refusal
}

// canContinue reports whether a call could take the reply up from what has been passed on. It makes that call's
// prompt to find out, since the next turn could only end the stream with an error.
func (r *run) canContinue(ctx context.Context) bool {
	if !continuable(r.asked, r.isChat()) {
		return false
	}
	r.media = r.isChat() && r.asked.HasMedia()
	if said := r.Text.Said; !r.plain() || len(said.Reasoning) > 0 {
		can, err := r.worker.prefills(ctx)
		if err != nil || !can.text || (len(said.Calls) > 0 && !can.calls) {
			return false
		}
	}
	body := r.choiceBody()
	if err := r.readPrompt(ctx, body); err != nil {
		return false
	}
	_, err := r.nextCall(ctx, body)
	return err == nil
}
