package llamacpp

import (
	"context"

	"drayman/internal/core/chat"
	"drayman/internal/engine"
)

// This file lets a stream continue in a larger context once it has filled one whose size drayman chose. A reply that
// is not streamed just starts again.

// lastTokens is the distance from the end of the context at which a stream begins to hold events back, so that what
// the caller has always ends at a point that can be continued.
const lastTokens = 128

// outgrowsWithin reports whether a stream is within that many tokens of the end of a context that could be enlarged.
func (c *call) outgrowsWithin(tokens int) bool {
	l, written := c.turn.Launch, max(c.reader.Usage.Output, c.tokens)
	return c.req.Stream && c.promptSize+written+tokens >= l.Context && l.CutShort(c.Text.First+written, c.maxTokens)
}

// sendsImmediately reports whether a step of a reply that is not tracked goes to the caller now.
func (c *call) sendsImmediately(s step) bool { return s.safe || !c.outgrowsWithin(lastTokens) }

// pauseIfFull returns a refusal that asks for a larger context if a stream has filled this one. The held events are
// generated again after the reload. It returns nil for a stream that cannot be continued, which then ends as if it had
// reached its token limit.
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

// canContinue reports whether the reply can be continued from what the caller has received. It builds the next call
// now to find out, because a failure in the next turn would end the stream with an error.
func (r *run) canContinue(ctx context.Context) bool {
	if !continuable(r.workerRequest, r.isChat()) {
		return false
	}
	r.media = r.isChat() && r.workerRequest.HasMedia()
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
