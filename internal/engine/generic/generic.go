// Package generic calls any OpenAI-compatible server.
//
// A request reaches the server as the caller wrote it, but for the model's name. If the server turns out to lack
// Messages or Responses, those are sent as chat completions instead. An interrupted request starts again,
// unless the caller has part of its reply.
package generic

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"

	"drayman/internal/client"
	"drayman/internal/engine"
	"drayman/internal/ticket"
)

// Engine is the engine of `cmd` and `url` models.
type Engine struct{}

// Abilities implements engine.Engine.
func (Engine) Abilities() engine.Abilities { return engine.Abilities{PassesFormats: true} }

// Resumable implements engine.Engine.
func (Engine) Resumable(*engine.Request) bool { return false }

// Attach implements engine.Engine.
func (Engine) Attach(context.Context, engine.Worker) ticket.Session { return &session{} }

// NewJob implements engine.Engine.
func (Engine) NewJob(req *engine.Request, _ ticket.Ask) engine.Job { return job{req} }

// session remembers the routes that a worker lacks.
type session struct{ lacks sync.Map }

func (*session) Flush(context.Context)                  {}
func (*session) Share(context.Context) (release func()) { return func() {} }
func (*session) Restores() (works, known bool)          { return false, false }

type job struct{ req *engine.Request }

func (job) Close() {}

func (j job) Call(ctx context.Context, turn ticket.Turn, sink engine.Sink) (engine.Ending, error) {
	ctx, gate := engine.Watch(ctx, turn, sink)
	defer gate.Close()
	end, err := j.call(ctx, turn, gate)
	if cut, _ := gate.Cut(err); cut {
		err = &engine.YieldError{}
	}
	return end, err
}

func (j job) call(ctx context.Context, turn ticket.Turn, sink engine.Sink) (engine.Ending, error) {
	req := j.req
	if req.Route == engine.Chat {
		return passChat(ctx, req, turn, sink)
	}
	if req.Route != engine.Messages && req.Route != engine.Responses && !req.Route.Counts() {
		return pass(ctx, req, turn, sink)
	}
	worker, attached := turn.Session.(*session)
	if !attached {
		worker = &session{}
	}
	if _, lacks := worker.lacks.Load(req.Route); lacks {
		return translate(ctx, req, turn, sink)
	}
	end, err := pass(ctx, req, turn, sink)
	if !refusedWith(err, http.StatusNotFound, http.StatusNotImplemented) || !sink.Restart() {
		return end, err
	}
	client.For(turn.Endpoint).Close() // a server that had no route may have left the body unread on the connection
	if end, err = translate(ctx, req, turn, sink); err == nil {
		worker.lacks.Store(req.Route, true) // only now is it sure that the 404 was not about the model's name
	}
	return end, err
}

func pass(ctx context.Context, req *engine.Request, turn ticket.Turn, sink engine.Sink) (engine.Ending, error) {
	call, err := engine.Post(ctx, req, turn, sink)
	if err != nil {
		return engine.Ending{}, err
	}
	defer call.Close()
	return call.Pass()
}

// passChat tries once more with one system message, if the server's template objects to the others.
func passChat(ctx context.Context, req *engine.Request, turn ticket.Turn, sink engine.Sink) (engine.Ending, error) {
	end, err := pass(ctx, req, turn, sink)
	if !refusedWith(err, http.StatusBadRequest, http.StatusUnprocessableEntity, http.StatusInternalServerError) {
		return end, err
	}
	if words := strings.ToLower(err.Error()); !strings.Contains(words, "system") && !strings.Contains(words, "role") {
		return end, err
	}
	folded, changed := req.Chat.FoldSystem()
	if !changed || !sink.Restart() {
		return end, err
	}
	return pass(ctx, req.As(engine.Chat, folded.Body, req.Stream), turn, sink)
}

func refusedWith(err error, statuses ...int) bool {
	refusal, ok := errors.AsType[*engine.Refusal](err)
	return ok && slices.Contains(statuses, refusal.Status)
}
