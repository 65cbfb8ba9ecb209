package llamacpp

import (
	"net/http"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
)

// checkLogprobs sends a request that wants logprobs away from a worker that speculates. llama-server gives none
// for the tokens of a step that had a draft, and a request cannot turn drafts off. A bad count is refused first, so that it costs no reload.
func (r *run) checkLogprobs() error {
	for _, field := range []string{"logprobs", "top_logprobs"} {
		if given := r.body().Get(field); given.Num < 0 {
			return badRequest("`%s` must not be negative, but is %.40s", field, given.Raw)
		}
	}
	switch drafts := r.turn.Launch.Speculation; {
	case drafts == launch.NoDrafts || !logprobsOf(r.body(), !r.req.Route.Bare() && r.isChat()).wanted:
		return nil
	case drafts == launch.FixedDrafts:
		return engine.Refuse(http.StatusBadRequest, reason.BadRequest,
			"model %q speculates, and so gives no logprobs; give it `speculation: false`, and no drafts in its `args` or recipe", r.req.Model)
	}
	return engine.ErrSpeculates
}

// draftMeter works out what drafts save one call. A step of the worker gives one token, and the drafted ones that it
// accepts. The call's steps without a draft show what a token costs.
type draftMeter struct {
	last              draftCounts
	steps, plainSteps int
	decoded, plain    time.Duration // in those steps
	// Replies that run together share their steps. share is the call's part of the worker's time, and spared its
	// part of the steps that the accepted tokens would have taken. The time that a draft adds is all the call's own.
	share  time.Duration
	spared float64
}

// draftCounts are a call's figures at one chunk.
type draftCounts struct {
	at                       time.Duration
	steps, drafted, accepted int
}

// note takes the timings of a chunk that came while so many replies were being written.
func (m *draftMeter) note(timings []byte, at time.Duration, width int) {
	counts := gjson.GetManyBytes(timings, "predicted_n", "draft_n", "draft_n_accepted")
	now := draftCounts{at: at, drafted: int(counts[1].Int()), accepted: int(counts[2].Int())}
	now.steps = int(counts[0].Int()) - now.accepted
	if now.steps <= m.last.steps { // more of the step's tokens are to come
		return
	}
	if m.last.steps > 0 {
		steps, took := now.steps-m.last.steps, now.at-m.last.at
		m.steps, m.decoded = m.steps+steps, m.decoded+took
		m.share += took / time.Duration(width)
		m.spared += float64(now.accepted-m.last.accepted) / float64(width)
		if now.drafted == m.last.drafted {
			m.plainSteps, m.plain = m.plainSteps+steps, m.plain+took
		}
	}
	m.last = now
}

// addTo adds the call's figures to a request's. A call with too few plain steps to go by adds nothing.
func (m *draftMeter) addTo(total *ticket.Drafts) {
	const leastPlainSteps = 4
	if m.plainSteps < leastPlainSteps {
		return
	}
	step := float64(m.plain) / float64(m.plainSteps)
	total.Decoded += m.share
	total.Saved += time.Duration(step*(float64(m.steps)+m.spared)) - m.decoded
}
