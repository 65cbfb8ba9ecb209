package pyserver

import (
	"context"
	"strings"
	"time"

	"drayman/internal/engine"
	"drayman/internal/sys/sleep"
)

// The worker's parser holds back text that may be the start of a marker, even half of a token, and a model continues
// badly from the middle of a token. So an interruption (a "cut") waits for a point at which the caller has received
// all that the model has generated.

const (
	// cutTimeout is how long an interruption waits for such a point. A sleeping worker would never reach one.
	cutTimeout = 500 * time.Millisecond
	// recentChunks is how many chunks are compared with their tokens.
	recentChunks = 3
)

// step is what one chunk has added to the reply.
type step struct {
	tokens []int
	text   string
}

// watchForCut lets an interruption through between chunks. Call stop before the transcript is used again.
func (c *call) watchForCut(ctx context.Context) (stop func()) {
	if !c.methods.any() {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		select {
		case <-c.gate.Asked():
		case <-ctx.Done():
			return
		}
		c.mu.Lock()
		_ = c.offerCut(ctx) // a cut ends the context
		c.mu.Unlock()
		if sleep.For(ctx, cutTimeout) {
			c.mu.Lock()
			defer c.mu.Unlock()
			_ = c.gate.Allow(engine.Always)
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// offerCut ends the turn if an interruption is pending and the worker holds nothing back. It needs the lock.
func (c *call) offerCut(ctx context.Context) error {
	select {
	case <-c.gate.Asked():
	default:
		return nil
	}
	if c.Final || !c.nothingKeptBack(ctx) {
		return nil
	}
	return c.gate.Allow(engine.Always)
}

func (c *call) nothingKeptBack(ctx context.Context) bool {
	var tokens []int
	var text string
	for _, s := range c.recent {
		tokens, text = append(tokens, s.tokens...), text+s.text
	}
	if !c.methods.tokens { // most tokens begin with their space
		return c.seen == c.reader.Usage.Output && !strings.HasSuffix(text, " ")
	}
	written, err := c.detokenize(ctx, tokens)
	return err == nil && (written == text || " "+written == text) // some tokenizers drop a text's first space
}
