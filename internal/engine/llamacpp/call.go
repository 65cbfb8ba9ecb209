// Package llamacpp calls llama-server.
//
// Text is always streamed from the worker, with progress reports, because llama-server notices that a
// caller has left only when it writes. A caller that wants one JSON reply gets it assembled here.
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

// Call is an engine.Engine.
func Call(ctx context.Context, req *engine.Request, turn ticket.Turn, sink engine.Sink) (end engine.Ending, err error) {
	switch req.Route {
	case engine.Chat, engine.Completions, engine.Responses, engine.Messages:
		end, err = generate(ctx, req, turn, sink)
	case engine.Embeddings, engine.Rerank, engine.CountTokens, engine.Transcriptions:
		end, err = pass(ctx, req, turn, sink)
	default:
		return end, engine.Refuse(http.StatusBadRequest, reason.WrongKind,
			"model %q runs on llama.cpp, which cannot serve %s; add a server that can with `cmd` or `url`", req.Model, req.Route)
	}
	if refusal, ok := errors.AsType[*engine.Refusal](err); ok {
		blame(refusal, req)
	}
	return end, err
}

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

func generate(ctx context.Context, req *engine.Request, turn ticket.Turn, sink engine.Sink) (engine.Ending, error) {
	slot, release := place(req, turn)
	defer release()
	if !req.Stream && req.JSON.Get("logprobs").Bool() && len(req.JSON.Get("tools").Array()) > 0 {
		defer vouch(ctx, turn, sink)()
		return pass(ctx, req, turn, sink, slot) // llama-server refuses to stream these two together
	}
	typed := req.Route == engine.Responses || req.Route == engine.Messages
	heard := func() {}
	if typed { // these routes say nothing while the prompt is read
		heard = vouch(ctx, turn, sink)
		defer heard()
	}
	edits := []rawjson.Edit{slot, {Key: "stream", Value: "true"}, {Key: "return_progress", Value: "true"}}
	deliver := sink.Event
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
		if data.Raw("prompt_progress") != nil && !wantsProgress {
			return nil
		}
		finished = finished || data.Get("choices").Get("0.finish_reason").Str != ""
		if data.Bytes() != nil {
			e.Data = rename(data, name)
		}
		return deliver(e)
	})
	if err != nil {
		return end, err
	}
	if !finished {
		return engine.Ending{}, errors.New("the worker ended its reply without a finish_reason")
	}
	if last, notJSON := rawjson.Parse(end.Last.Data); notJSON == nil {
		end.Last.Data = rename(last, name)
	}
	if req.Stream {
		return end, nil
	}
	head := engine.Head{Status: http.StatusOK, Header: http.Header{"Content-Type": {"application/json; charset=utf-8"}}}
	return engine.Ending{Result: end.Result, Head: &head, Body: whole.reply(gjson.ParseBytes(end.Last.Data))}, nil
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
}
