// Package llamacpp calls llama-server.
//
// Text is always streamed from the worker, with progress reports, because llama-server notices that a
// caller has left only when it writes. A caller that wants one JSON reply gets it assembled here.
//
// A preemptible request is run so that it can be interrupted and lose next to nothing: its prompt in
// slices, its text with a note of each token's id, and its many inputs one at a time.
package llamacpp

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/client"
	"drayman/internal/engine"
	"drayman/internal/engine/rawjson"
	"drayman/internal/reason"
	"drayman/internal/ticket"
)

var (
	streamed      = []rawjson.Edit{{Key: "stream", Value: "true"}, {Key: "return_progress", Value: "true"}}
	errUnfinished = errors.New("the worker ended its reply without a finish_reason")
)

func pass(ctx context.Context, req *engine.Request, turn ticket.Turn, sink engine.Sink, edits ...rawjson.Edit) (engine.Ending, error) {
	call, err := engine.Post(ctx, req, turn, sink, edits...)
	if err != nil {
		return engine.Ending{}, err
	}
	defer call.Close()
	end, err := call.Pass()
	if reply, notJSON := rawjson.Parse(end.Body); notJSON == nil {
		end.Body = rename(reply, rawjson.Quote(req.Model))
	}
	return end, err
}

// generate passes on a reply that cannot be resumed.
func (r *run) generate(ctx context.Context) (engine.Ending, error) {
	req, turn, sink := r.req, r.turn, r.gate
	if req.Route.Bare() {
		return r.generateBare(ctx)
	}
	if !req.Stream && req.JSON.Get("logprobs").Bool() && len(req.JSON.Get("tools").Array()) > 0 {
		defer vouch(ctx, turn, sink)()
		return pass(ctx, req, turn, sink, r.edits()...) // llama-server refuses to stream these two together
	}
	typed := req.Route == engine.Responses || req.Route == engine.Messages
	heard := func() {}
	if typed { // these routes say nothing while the prompt is read
		heard = vouch(ctx, turn, sink)
		defer heard()
	}
	edits := append(r.edits(), streamed...)
	deliver := sink.Event
	finish := func(data []byte) []byte { return data }
	if req.Stream && req.Route == engine.Responses {
		finish = new(numbering).number
	}
	var whole assembler
	if !req.Stream {
		edits = append(edits, rawjson.Edit{Key: "stream_options", Value: `{"include_usage":true}`})
		whole = assemblerFor(req.Route)
		deliver = func(e client.Event) error { whole.add(gjson.ParseBytes(e.Data)); return nil }
	}
	call, err := engine.Post(ctx, req, turn, sink, edits...)
	if err != nil {
		return engine.Ending{}, err
	}
	defer call.Close()

	name := rawjson.Quote(req.Model)
	wantsProgress := req.Stream && req.JSON.Get("return_progress").Bool()
	finished := typed // their last event says so
	end, err := call.Events(func(e client.Event, data rawjson.Object) error {
		heard()
		if err := r.gate.Allow(engine.Always); err != nil { // events that were on their way
			return err
		}
		if r.follow(data); !r.decoding && !wantsProgress {
			return nil
		}
		finished = finished || data.Get("choices").Get("0.finish_reason").Str != ""
		if data.Bytes() != nil {
			e.Data = finish(rename(data, name))
		}
		if r.sliced > 0 && (data.Raw("usage") != nil || data.Raw("timings") != nil) {
			e.Data = amend(e.Data, r.withSlices(engine.Measure(data)))
		}
		return deliver(e)
	})
	if err != nil {
		return end, err
	}
	if !finished {
		return engine.Ending{}, errUnfinished
	}
	if last, notJSON := rawjson.Parse(end.Last.Data); notJSON == nil {
		end.Last.Data = finish(rename(last, name))
	}
	if req.Stream {
		return end, nil
	}
	return wholeReply(end.Result, whole.reply(gjson.ParseBytes(end.Last.Data))), nil
}

// follow notes whether an event is about the prompt, or a part of the reply.
func (r *run) follow(data rawjson.Object) {
	progress := data.Get("prompt_progress")
	if r.decoding = !progress.Exists(); !r.decoding {
		r.saw(int(progress.Get("cache").Int()))
		r.read = int(progress.Get("total").Int())
	}
}

func wholeReply(result ticket.Result, body []byte) engine.Ending {
	head := engine.Head{Status: http.StatusOK, Header: http.Header{"Content-Type": {"application/json; charset=utf-8"}}}
	return engine.Ending{Result: result, Head: &head, Body: body}
}

// rename puts the configured name, quoted, where llama-server gives its own, which is a file's.
func rename(data rawjson.Object, name string) []byte {
	if data.Raw("model") != nil {
		return data.With(rawjson.Edit{Key: "model", Value: name})
	}
	for _, key := range [...]string{"message", "response"} {
		if raw := data.Raw(key); raw != nil {
			if inner, err := rawjson.Parse(raw); err == nil {
				return data.With(rawjson.Edit{Key: key, Value: string(rename(inner, name))})
			}
		}
	}
	return data.Bytes()
}

// llama-server answers 500 to whatever is thrown while it reads a request, so only the words tell whose
// fault it was.
var (
	ownFault = []string{"context size has been exceeded", "compute error", "invalid input batch", "alloc", "parse input at pos"}
	badInput = []string{
		"json.exception", "parse", "too large", "invalid", "must ", "expected", "support", "missing", "require",
		"jinja", "template", "grammar", "schema", "cannot ", "only ", "failed to load image", "failed to tokenize",
	}
)

// ownAdvice replaces llama-server's advice where that names flags which drayman sets itself.
var ownAdvice = strings.NewReplacer(
	"please increase -np", "so raise the model's `slots`",
	"increase the physical batch size (current batch size:", "Split it, or raise the model's `context` if the model allows (now",
	"try increasing it", "so shorten it, or raise the model's `context`",
)

// blame turns the server errors that the caller caused into the caller's errors.
func blame(r *engine.Refusal, req *engine.Request) {
	text := strings.ToLower(r.Error())
	says := func(words string) bool { return strings.Contains(text, words) }
	switch {
	case r.Status == http.StatusNotImplemented:
		*r = *engine.Refuse(http.StatusBadRequest, reason.WrongKind,
			"model %q cannot serve %s; pick another model, or set this one's `kind` (llama-server: %s)", req.Model, req.Route, r)
	case r.Status == http.StatusInternalServerError && slices.ContainsFunc(badInput, says) && !slices.ContainsFunc(ownFault, says):
		*r = *engine.Refuse(http.StatusBadRequest, reason.BadRequest, "%s", r)
	}
	r.Reason.Message = ownAdvice.Replace(r.Reason.Message)
}
