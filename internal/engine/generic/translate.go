package generic

import (
	"context"
	"errors"
	"net/http"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// translate sends a request of another format as a chat completion, and answers with chat events.
func translate(ctx context.Context, req *engine.Request, turn ticket.Turn, sink engine.Sink) (engine.Ending, error) {
	if req.ChatErr != nil {
		return engine.Ending{}, &engine.Refusal{Status: http.StatusBadRequest, Reason: reason.Of(req.ChatErr, reason.BadRequest)}
	}
	sink.Translating(req.Chat.Ignored)
	// There is no way to ask whether the template allows later system messages, so merge them into one.
	asked, _ := req.Chat.FoldSystem()
	switch {
	case req.Route.Counts(): // only a reply says how long the prompt is
		asked = asked.With(rawjson.Edit{Key: "max_tokens", Value: "1"})
	case req.Stream:
		asked = asked.With(rawjson.Edit{Key: "stream", Value: "true"}, rawjson.Edit{Key: "stream_options", Value: `{"include_usage":true}`})
	}
	call, err := engine.Post(ctx, req.As(engine.Chat, asked.Body, req.Stream), turn, sink)
	if err != nil {
		return countOfOverflow(req, err)
	}
	defer call.Close()

	t := translation{sink: sink}
	var end engine.Ending
	if req.Stream && !call.IsJSON() { // some servers cannot stream
		end, err = call.Events(func(_ client.Event, chunk rawjson.Object) error { return t.read(chunk) })
	} else {
		var reply rawjson.Object
		reply, end, err = call.JSON()
		if err == nil {
			err = t.read(reply)
		}
	}
	if err != nil {
		return engine.Ending{}, err
	}
	usage := t.reader.Usage
	if !t.finished {
		return engine.Ending{}, engine.Refuse(http.StatusBadGateway, reason.WorkerError,
			"the worker of model %q answered %s without a finish_reason; see `drayman logs`", req.Model, engine.Chat)
	}
	if req.Route.Counts() && usage.Prompt == 0 {
		return engine.Ending{}, engine.Refuse(http.StatusNotImplemented, reason.WorkerError,
			"the worker of model %q reports no `usage`, so tokens cannot be counted; use a model whose server does", req.Model)
	}
	usage.Prefill, usage.Decode = end.Result.Prefill, end.Result.Decode
	return engine.ChatEnding(chat.Event{Usage: usage}), nil
}

// countOfOverflow answers a token count from the server's "prompt too long" error, which states the count. Agents need
// the count most at that point. Any other error is returned as it is.
func countOfOverflow(req *engine.Request, err error) (engine.Ending, error) {
	if refusal, ok := errors.AsType[*engine.Refusal](err); ok && req.Route.Counts() {
		if prompt, _, _ := refusal.Overflow(); prompt > 0 {
			return engine.ChatEnding(chat.Event{Usage: chat.Usage{Prompt: prompt}}), nil
		}
	}
	return engine.Ending{}, err
}

type translation struct {
	sink              engine.Sink
	reader            chat.Reader
	started, finished bool
}

func (t *translation) read(chunk rawjson.Object) error {
	for _, e := range t.reader.Read(chunk) {
		if t.finished || e.Choice != 0 {
			continue
		}
		if !t.started {
			t.started = true
			if err := t.sink.Chat(chat.Event{Kind: chat.Start, Usage: t.reader.Usage}); err != nil {
				return err
			}
		}
		t.finished = e.Kind == chat.Finish
		if err := t.sink.Chat(e); err != nil {
			return err
		}
	}
	return nil
}
