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

// checkLogprobs rejects a request for logprobs on a worker that uses speculative decoding. llama-server gives none for
// the tokens of a step that had a draft, and a request cannot turn drafts off. Invalid counts are refused first, so
// that they do not cause a reload.
func (r *run) checkLogprobs() error {
	for _, field := range []string{"logprobs", "top_logprobs"} {
		if given := r.body().Get(field); given.Num < 0 {
			return badRequest("`%s` must not be negative, but is %.40s", field, given.Raw)
		}
	}
	switch drafts := r.turn.Launch.Speculation; {
	case drafts == launch.NoDrafts || !logprobsOf(r.body(), !r.req.Route.IsLlamaNative() && r.isChat()).wanted:
		return nil
	case drafts == launch.FixedDrafts:
		return engine.Refuse(http.StatusBadRequest, reason.BadRequest,
			"model %q speculates, and so gives no logprobs; give it `speculation: false`, and no drafts in its `args` or recipe", r.req.Model)
	}
	return engine.ErrSpeculates
}

// maxDraftDelay is the most that a draft may add to a step, on a model whose requests have to give up their slots.
// llama-server frees a slot only two or three steps after its call was closed.
const maxDraftDelay = 75 * time.Millisecond

// checkDraftDelay has the model reloaded without drafts, once they have made a request slow to give up its slot.
// Only preemptible requests ask for that, so the reload waits until the chats have a pause.
func (r *run) checkDraftDelay() error {
	if r.turn.Preemptible && r.worker.draftsDelayed.Load() {
		return engine.ErrSlowDrafts
	}
	return nil
}

// draftMeter estimates how much time speculative decoding saves one call. Each step of the worker yields one token
// plus the drafted tokens that it accepts. The steps without a draft show what a token costs otherwise.
type draftMeter struct {
	last              draftCounts
	steps, plainSteps int
	decoded, plain    time.Duration // in those steps
	// The steps with a draft, by whether it added more than maxDraftDelay.
	slowDrafts, quickDrafts int
	// Concurrent replies share their steps. share is this call's part of the worker's time, and spared is its part of
	// the steps that the accepted tokens made unnecessary. The time that a draft adds is charged to this call alone.
	share  time.Duration
	spared float64
}

// draftCounts are a call's figures at one chunk.
type draftCounts struct {
	at                       time.Duration
	steps, drafted, accepted int
}

// note records the timings of a chunk. width is the number of replies that the worker was generating.
// besidePrompt says that it was also reading a prompt, which makes any step slow.
func (m *draftMeter) note(timings []byte, at time.Duration, width int, besidePrompt bool) {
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
		switch added := took/time.Duration(steps) - m.plain/time.Duration(max(m.plainSteps, 1)); {
		case now.drafted == m.last.drafted:
			m.plainSteps, m.plain = m.plainSteps+steps, m.plain+took
		case besidePrompt:
		case added > maxDraftDelay:
			m.slowDrafts += steps
		default:
			m.quickDrafts += steps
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

// slowsSteps reports whether most of the call's drafts were slow. One or two may have met a busy machine.
func (m *draftMeter) slowsSteps() bool { return m.slowDrafts > max(m.quickDrafts, 2) }
