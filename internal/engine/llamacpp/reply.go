package llamacpp

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/core/reason"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// maxChoices bounds `n` times the number of prompts.
const maxChoices = 1024

// choice is one answer of a reply. Choices are written one after the other, so that the request keeps to the
// one slot that it was given, and can give way at any point.
type choice struct {
	prompt []byte // one of the several of a text completion, or nil
	sample int    // which of the `n` answers to its prompt it is
}

// choicesOf returns nil for a request that has too many.
func choicesOf(body rawjson.Object, isChat bool) (all []choice) {
	var prompts [][]byte
	if !isChat {
		body.Elements("prompt", func(p []byte) { prompts = append(prompts, p) })
	}
	isToken := func(p []byte) bool { return gjson.ParseBytes(p[:1]).Type == gjson.Number }
	if len(prompts) == 0 || slices.ContainsFunc(prompts, isToken) { // a list with token ids in it is one prompt
		prompts = [][]byte{nil}
	}
	n := max(body.Get("n").Int(), body.Get("n_cmpl").Int(), 1)
	if n > maxChoices/int64(len(prompts)) {
		return nil
	}
	for _, p := range prompts {
		for sample := range int(n) {
			all = append(all, choice{p, sample})
		}
	}
	return all
}

func tooManyChoices() error {
	return engine.Refuse(http.StatusBadRequest, reason.BadRequest, `the request asks for more than %d answers; lower "n", or send fewer prompts`, maxChoices)
}

// adapt rewrites the request for the worker and lists its choices. Later calls do nothing.
func (r *run) adapt(ctx context.Context) (err error) {
	if r.choices != nil {
		return nil
	}
	if r.isChat() {
		r.workerRequest, err = adapt(r.req.Chat, func() (template, error) { return r.worker.template(ctx) })
	} else {
		r.workerRequest, err = adaptText(r.req.Chat)
	}
	if err != nil {
		return err
	}
	r.wrapped = r.answersByTool()
	r.gate.Translating(r.workerRequest.Ignored)
	r.choices = choicesOf(r.workerRequest.Body, r.isChat())
	if r.choices == nil {
		return tooManyChoices()
	}
	return nil
}

// begin makes sure that there is a current choice.
func (r *run) begin(ctx context.Context) error {
	if err := r.adapt(ctx); err != nil {
		return err
	}
	if r.Choice >= len(r.choices) { // it was suspended, and the model's `n` has been lowered since
		r.gate.Restart()
		r.state = newState(r.Weights)
	}
	return nil
}

// reply writes the choices that are left.
func (r *run) reply(ctx context.Context) (engine.Ending, error) {
	if err := r.begin(ctx); err != nil {
		return engine.Ending{}, err
	}
	for {
		last, err := r.writeChoice(ctx)
		if err != nil {
			return engine.Ending{}, err
		}
		if r.Choice == len(r.choices)-1 {
			return engine.ChatEnding(chat.Event{Usage: r.Usage, Extra: append(r.extra, timings(last.timings, r.Usage))}), nil
		}
		r.nextChoice()
	}
}

func (r *run) nextChoice() {
	r.Choice++
	r.Text, r.busy, r.decoding = transcript{}, false, false
	if r.choices[r.Choice].sample == 0 {
		r.dropPrompt()
		r.Cached, r.sliced = -1, 0
	}
}

// writeChoice writes the current choice to its end, and returns the last call that it took.
func (r *run) writeChoice(ctx context.Context) (*call, error) {
	if r.Text.Stop.Matched != "" { // found in the last tokens before a cut
		c := &call{run: r}
		return c, c.conclude(0)
	}
	body := r.choiceBody()
	if r.turn.Preemptible || r.seeded() || r.Text.begun() || r.Tracked {
		if err := r.readPrompt(ctx, body); err != nil {
			return nil, err
		}
	}
	if !r.Text.begun() {
		r.Tracked = r.prompt != nil && continuable(r.workerRequest, r.isChat()) && (r.Tracked || !r.Started)
	}
	if r.Tracked && r.Choice > 0 { // its prompt may be longer than the last one
		if err := r.occupy(r.promptTokens() + r.Text.Count); err != nil {
			return nil, err
		}
	}
	if r.Tracked && r.worker.saves && r.turn.Preemptible && r.workerRequest.HasTools() && r.openings == nil {
		// With these known, a cut can fall anywhere in a call.
		if err := r.findOpenings(ctx, body); err != nil && !declined(err) {
			return nil, err
		}
	}
	if err := r.usePrefix(ctx, body); err != nil {
		return nil, err
	}
	for first := true; ; first = false {
		next, err := r.nextCall(ctx, body)
		if err != nil {
			return nil, err
		}
		if first && r.turn.Preemptible {
			if err := r.prefill(ctx, next.prompt); err != nil {
				return nil, err
			}
		}
		c, err := r.generate(ctx, next)
		if !errors.Is(err, errSegmentEnded) {
			return c, err
		}
		if r.wantsAnchor() {
			r.save(ctx, r.size())
		}
	}
}

// choiceBody returns the request for the current choice alone, less the fields that each call sets for itself.
func (r *run) choiceBody() rawjson.Object {
	body := r.workerRequest.Body.Without(func(key string) bool {
		return key == "n" || key == "n_cmpl" || key == "response_fields" || (key == "stop" && r.workerRequest.NamesStop) ||
			(r.isChat() && (key == "logprobs" || key == "top_logprobs"))
	})
	if p := r.choices[r.Choice].prompt; p != nil {
		return body.Edited(rawjson.Edit{Key: "prompt", Value: string(p)})
	}
	return body
}

// send passes events of the current choice on to the caller.
func (r *run) send(events []chat.Event) error {
	if r.wrapped {
		events = unwrapAnswer(events, r.Text.Said.Calls)
	}
	if r.workerRequest.NamesStop {
		events = r.Text.Stop.Filter(events, r.workerRequest.Body.Get("stop").Array())
	}
	if len(events) == 0 {
		return nil
	}
	if !r.Tracked && r.req.Stream {
		if err := r.gate.HoldSlot(); err != nil {
			return err
		}
	}
	if !r.Started {
		r.Started = true
		start := chat.Event{Kind: chat.Start, Usage: chat.Usage{Prompt: r.Text.Prompt, Cached: max(r.Cached, 0)}, Extra: r.extra}
		events = append([]chat.Event{start}, events...)
	}
	for _, e := range events {
		e.Choice = r.Choice
		if err := r.gate.Sink.Chat(e); err != nil {
			return err
		}
	}
	return nil
}

// timings returns llama-server's `timings` field for a whole reply. workers is the worker's own field, which covers
// only the last call, and supplies the figures that drayman does not track.
func timings(workers []byte, u chat.Usage) rawjson.Edit {
	edits := []rawjson.Edit{{Key: "cache_n", Value: strconv.Itoa(u.Cached)}}
	phase := func(name string, tokens int, microseconds int64) {
		ms := float64(max(microseconds, 1)) / 1000
		number := func(suffix string, v float64) rawjson.Edit {
			return rawjson.Edit{Key: name + suffix, Value: strconv.FormatFloat(v, 'f', -1, 64)}
		}
		edits = append(edits, number("_n", float64(tokens)), number("_ms", ms),
			number("_per_token_ms", ms/float64(max(tokens, 1))), number("_per_second", 1000*float64(tokens)/ms))
	}
	phase("prompt", u.Prompt-u.Cached, u.Prefill.Microseconds())
	phase("predicted", u.Output, u.Decode.Microseconds())
	object, err := rawjson.Parse(workers)
	if err != nil {
		object = rawjson.Empty()
	}
	return rawjson.Edit{Key: "timings", Value: string(object.With(edits...))}
}
