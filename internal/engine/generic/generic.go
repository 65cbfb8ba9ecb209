// Package generic calls any OpenAI-compatible server.
//
// A request reaches the server as the caller wrote it, except for the model's name. If the server turns out to lack
// Messages or Responses, those are sent as chat completions instead. An interrupted request starts again, unless the
// caller already has part of its reply.
//
// The exception is a private request, which must not reuse the cached prompt of another API key. If the server turns
// out to be one that drayman has an engine for, such a request goes through that engine.
package generic

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"drayman/internal/core/client"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
)

// Engine is the engine of `cmd` and `url` models.
type Engine struct {
	// ByOwner returns the engine for a server that reports this `owned_by` in /v1/models, or nil.
	ByOwner func(owner string) engine.Engine
}

// Abilities implements engine.Engine.
func (Engine) Abilities() engine.Abilities { return engine.Abilities{PassesFormats: true} }

// Resumable implements engine.Engine.
func (Engine) Resumable(*engine.Request) bool { return false }

// Attach implements engine.Engine.
func (Engine) Attach(_ context.Context, w engine.Worker) ticket.Session { return &session{worker: w} }

// NewJob implements engine.Engine.
func (e Engine) NewJob(req *engine.Request, ask ticket.Ask) engine.Job {
	return &job{req: req, ask: ask, byOwner: e.ByOwner}
}

// session is what is known of a worker.
type session struct {
	worker engine.Worker
	lacks  sync.Map               // the routes that the server does not have
	server atomic.Pointer[server] // nil until a private request has come
}

func (*session) Flush(context.Context)         {}
func (*session) Restores() (works, known bool) { return false, false }

func (s *session) Share(ctx context.Context) (release func()) {
	if known := s.server.Load(); known != nil && known.engine != nil {
		return known.session.Share(ctx)
	}
	return func() {}
}

type job struct {
	req     *engine.Request
	ask     ticket.Ask
	byOwner func(owner string) engine.Engine
	inner   engine.Job // nil until a turn has gone through another engine
}

func (j *job) Close() {
	if j.inner != nil {
		j.inner.Close()
	}
}

func (j *job) Call(ctx context.Context, turn ticket.Turn, sink engine.Sink) (engine.Ending, error) {
	req, found := j.req, &server{}
	worker, attached := turn.Session.(*session)
	if !attached {
		worker = &session{worker: engine.Worker{Launch: turn.Launch, Endpoint: turn.Endpoint}}
	}
	switch {
	case req.Private && (req.Route.Generates() || req.Route.Counts()):
		var err error
		found, err = worker.identify(ctx, j.byOwner)
		if err != nil {
			return engine.Ending{}, err
		}
	case req.Route.Generates(), req.Route == engine.Transcriptions: // the server picks the slot
		defer worker.Share(ctx)()
	}
	if found.engine != nil {
		if j.inner == nil {
			j.inner = found.engine.NewJob(req, j.ask)
		}
		turn.Session = found.session
		return j.inner.Call(ctx, turn, sink)
	}
	ctx, gate := engine.Watch(ctx, turn, sink)
	defer gate.Close()
	end, err := worker.call(ctx, req, turn, gate)
	if cut, _ := gate.Cut(err); cut {
		err = &engine.YieldError{}
	}
	return end, err
}

func (s *session) call(ctx context.Context, req *engine.Request, turn ticket.Turn, sink engine.Sink) (engine.Ending, error) {
	if req.Route == engine.Chat {
		return passChat(ctx, req, turn, sink)
	}
	if req.Route != engine.Messages && req.Route != engine.Responses && !req.Route.Counts() {
		return pass(ctx, req, turn, sink)
	}
	if _, lacks := s.lacks.Load(req.Route); lacks {
		return translate(ctx, req, turn, sink)
	}
	end, err := pass(ctx, req, turn, sink)
	if !refusedWith(err, http.StatusNotFound, http.StatusNotImplemented) || !sink.Restart() {
		return end, err
	}
	client.For(turn.Endpoint).Close() // a server that had no route may have left the body unread on the connection
	end, err = translate(ctx, req, turn, sink)
	if err == nil {
		s.lacks.Store(req.Route, true) // only now is it sure that the 404 was not about the model's name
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

// passChat passes a chat completion on. If the server's template rejects its system messages, it merges them into one
// and tries once more.
func passChat(ctx context.Context, req *engine.Request, turn ticket.Turn, sink engine.Sink) (engine.Ending, error) {
	end, err := pass(ctx, req, turn, sink)
	if folded := foldedAfter(err, req); folded != nil && sink.Restart() {
		return pass(ctx, folded, turn, sink)
	}
	return end, err
}

// foldedAfter returns the request with its system messages merged, or nil if that would not help against err.
func foldedAfter(err error, req *engine.Request) *engine.Request {
	if !refusedWith(err, http.StatusBadRequest, http.StatusUnprocessableEntity, http.StatusInternalServerError) {
		return nil
	}
	if words := strings.ToLower(err.Error()); !strings.Contains(words, "system") && !strings.Contains(words, "role") {
		return nil
	}
	folded, changed := req.Chat.FoldSystem()
	if !changed {
		return nil
	}
	return req.As(engine.Chat, folded.Body, req.Stream)
}

func refusedWith(err error, statuses ...int) bool {
	refusal, ok := errors.AsType[*engine.Refusal](err)
	return ok && slices.Contains(statuses, refusal.Status)
}
