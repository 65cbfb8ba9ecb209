package relay

import (
	"errors"

	"drayman/internal/core/launch"
	"drayman/internal/engine"
)

// mostReloads limits how often one request may have its model reloaded. A long prompt needs one reload, and a long
// reply needs one each time the context doubles.
const mostReloads = 8

// need returns what a reload must add to the launch to get past the turn's error. It is zero if no reload would help.
func (c *carrier) need(err error, l *launch.Launch, paused bool) launch.Need {
	if errors.Is(err, engine.ErrSlowDrafts) { // it is not counted, since only another interruption can repeat it
		return launch.Need{QuickSteps: true}
	}
	if errors.Is(err, engine.ErrSpeculates) && c.reloads < mostReloads {
		c.reloads++
		return launch.Need{Logprobs: true}
	}
	return launch.Need{Context: c.largerContext(err, l, paused)}
}

// largerContext returns the context to reload the model with, if the turn's error is that the prompt needs
// a larger one and the model can have it. Otherwise it returns zero. paused says that the turn began after an interruption.
func (c *carrier) largerContext(err error, l *launch.Launch, paused bool) int {
	refusal, refused := errors.AsType[*engine.Refusal](err)
	if !refused {
		return 0
	}
	prompt, _, overflowed := refusal.Overflow()
	switch {
	case !overflowed:
		return 0
	case prompt >= l.MaxContext && l.MaxContext > l.Context:
		// A client that shortens its prompt should aim at the limit that the model lists give.
		*refusal = *engine.TooLong(prompt, l.MaxContext, l.ContextBound)
		return 0
	case !l.OutgrownBy(prompt, c.req.Ask.MaxTokens), c.out.delivered && !paused && !refusal.Paused, c.reloads == mostReloads:
		return 0
	}
	c.reloads++
	return prompt + launch.ReplyRoom(prompt, c.req.Ask.MaxTokens)
}
