package llamacpp

import (
	"bytes"
	"context"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// generateBare serves llama-server's native routes /completion and /infill. After an interruption the processed prompt
// can be reused, but the generated text is lost.
func (r *run) generateBare(ctx context.Context) (engine.Ending, error) {
	req, err := adaptBare(r.req)
	if err != nil {
		return engine.Ending{}, err
	}
	choices := choicesOf(req.JSON, false)
	if choices == nil {
		return engine.Ending{}, tooManyChoices()
	}
	if req.Route == engine.Completion && len(choices) == 1 {
		if err := r.prefillBare(ctx, req.JSON); err != nil {
			return engine.Ending{}, err
		}
	}
	var total ticket.Result
	var replies [][]byte
	for index, c := range choices {
		one := req
		if len(choices) > 1 {
			one = req.As(req.Route, r.bareChoice(req.JSON, c), req.Stream)
		}
		reply, result, err := r.callBare(ctx, one, index)
		if err != nil {
			return engine.Ending{}, err
		}
		replies = append(replies, reply)
		total.Outcome = result.Outcome
		total.OutputTokens += result.OutputTokens
		total.Decode += result.Decode
		if c.sample == 0 {
			total.PromptTokens += result.PromptTokens
			total.CachedTokens += result.CachedTokens
			total.Prefill += result.Prefill
		}
	}
	if r.sliced > 0 {
		total.CachedTokens, total.Prefill = max(r.Cached, 0), total.Prefill+r.sliced
	}
	switch {
	case req.Stream:
		return engine.Ending{Result: total}, nil
	case len(replies) == 1:
		return wholeReply(total, replies[0]), nil
	}
	return wholeReply(total, []byte(jsonList(replies))), nil
}

// prefillBare processes as much of the prompt as it can ahead of the request's own call.
func (r *run) prefillBare(ctx context.Context, body rawjson.Object) error {
	if !r.turn.Preemptible {
		return r.usePrefix(ctx, body)
	}
	if err := r.readPrompt(ctx, body); err != nil {
		return err
	}
	if err := r.usePrefix(ctx, body); err != nil {
		return err
	}
	return r.prefill(ctx, r.prompt)
}

// bareChoice returns the request for one choice alone. Given several, llama-server would fill a slot with each.
func (r *run) bareChoice(body rawjson.Object, c choice) rawjson.Object {
	body = body.Without(func(key string) bool { return key == "n" || key == "n_cmpl" })
	if c.prompt != nil { // in a list, so that a prompt which is itself a list stays one
		body = body.Edited(rawjson.Edit{Key: "prompt", Value: jsonList([][]byte{c.prompt})})
	}
	if r.seeded() {
		seed := uint32(body.Get("seed").Int()) + uint32(c.sample)
		body = body.Edited(rawjson.Edit{Key: "seed", Value: strconv.FormatUint(uint64(seed), 10)})
	}
	return body
}

// callBare generates one choice. It streams the reply to the caller, or else returns it whole.
func (r *run) callBare(ctx context.Context, req *engine.Request, index int) (whole []byte, _ ticket.Result, _ error) {
	if err := r.gate.Allow(engine.Always); err != nil {
		return nil, ticket.Result{}, err
	}
	r.busy = true
	// With `response_fields`, the worker would omit the stop flag and timings that are needed here. So ask for all
	// fields, and filter them afterwards.
	wanted := req.JSON.Get("response_fields").Array()
	edits := append(r.edits(), streamed...)
	if len(wanted) > 0 {
		edits = append(edits, rawjson.Edit{Key: "response_fields", Value: "[]"})
	}
	call, err := engine.Post(ctx, req, r.turn, r.gate, edits...)
	if err != nil {
		return nil, ticket.Result{}, err
	}
	defer call.Close()

	wantsProgress := req.Stream && req.JSON.Get("return_progress").Bool()
	var reply bareReply
	end, err := call.Events(func(e client.Event, data rawjson.Object) error {
		if err := r.gate.Allow(engine.Always); err != nil { // events that were on their way
			return err
		}
		r.decoding = !r.notePrompt(data)
		if r.decoding {
			r.endSlice()
		}
		_ = r.occupy(r.promptSize + int(data.Get("tokens_predicted").Int())) // an untracked request is never asked to give up its room
		if !r.decoding && !wantsProgress {
			return nil
		}
		if index > 0 {
			data = data.Edited(rawjson.Edit{Key: "index", Value: strconv.Itoa(index)})
			e.Data = data.Bytes()
		}
		if !data.Get("stop").Bool() {
			if req.Stream {
				return r.gate.Event(e)
			}
			reply.add(data)
			return nil
		}
		e.Data = rename(r.withSlices(data), rawjson.Quote(req.Model))
		if req.Stream {
			e.Data = pick(e.Data, wanted)
			return r.gate.Event(e)
		}
		whole = pick(reply.finish(e.Data, req.JSON.Get("return_tokens").Bool()), wanted)
		return nil
	})
	return whole, end.Result, err
}

// withSlices corrects the timings in a reply's last event. The worker counts the tokens of earlier slices as cached,
// although they were processed for this request.
func (r *run) withSlices(last rawjson.Object) rawjson.Object {
	if r.sliced == 0 || last.Raw("timings") == nil {
		return last
	}
	var figures chat.Reader
	figures.Read(last)
	usage := figures.Usage
	usage.Cached, usage.Prefill = max(r.Cached, 0), usage.Prefill+r.sliced
	return last.Edited(timings(last.Raw("timings"), usage))
}

// bareReply gathers the events of one choice.
type bareReply struct {
	content               []byte // JSON text, without its quotes
	tokens, probabilities [][]byte
}

func jsonList(items [][]byte) string { return string(rawjson.Array(items...)) }

func (b *bareReply) add(data rawjson.Object) {
	if text := data.Raw("content"); len(text) > 2 && text[0] == '"' {
		b.content = append(b.content, text[1:len(text)-1]...)
	}
	data.Elements("tokens", func(t []byte) { b.tokens = append(b.tokens, bytes.Clone(t)) })
	data.Elements("completion_probabilities", func(p []byte) { b.probabilities = append(b.probabilities, bytes.Clone(p)) })
}

// finish makes the last event into the reply that the worker gives without a stream.
func (b *bareReply) finish(event []byte, withTokens bool) []byte {
	last, _ := rawjson.Parse(event) // it was an object before
	b.add(last)
	edits := []rawjson.Edit{{Key: "content", Value: `"` + string(b.content) + `"`}}
	if withTokens {
		edits = append(edits, rawjson.Edit{Key: "tokens", Value: jsonList(b.tokens)})
	}
	if b.probabilities != nil {
		edits = append(edits, rawjson.Edit{Key: "completion_probabilities", Value: jsonList(b.probabilities)})
	}
	if settings, err := rawjson.Parse(last.Raw("generation_settings")); err == nil {
		edits = append(edits, rawjson.Edit{Key: "generation_settings", Value: string(settings.With(rawjson.Edit{Key: "stream", Value: "false"}))})
	}
	return last.With(edits...)
}

// pick keeps the wanted fields of a reply, or all if none is named. A nested one stays under its path, as timings/prompt_n.
func pick(reply []byte, wanted []gjson.Result) []byte {
	if len(wanted) == 0 {
		return reply
	}
	var edits []rawjson.Edit
	seen := map[string]bool{}
	whole := gjson.ParseBytes(reply).Map()
	for _, path := range wanted {
		first, rest, nested := strings.Cut(path.Str, "/")
		value := whole[first]
		if nested {
			for key := range strings.SplitSeq(rest, "/") {
				value = value.Get(gjson.Escape(key))
			}
		}
		if value.Exists() && !seen[path.Str] {
			seen[path.Str], edits = true, append(edits, rawjson.Edit{Key: path.Str, Value: value.Raw})
		}
	}
	return rawjson.Empty().With(edits...)
}
