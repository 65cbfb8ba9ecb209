package pyserver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	"drayman/internal/core/chat"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/sys/sleep"
	"drayman/internal/text/rawjson"
)

// job is what one request keeps from turn to turn.
type job struct {
	server *Server
	req    *engine.Request
	ask    ticket.Ask
	transcript
}

// Close implements engine.Job.
func (*job) Close() {}

// Suspend implements engine.Suspender.
func (j *job) Suspend() []byte {
	if !j.Started || j.Final {
		return nil
	}
	return chat.Marshal(j.transcript)
}

// Resume implements engine.Suspender.
func (j *job) Resume(saved []byte) error {
	var t transcript
	err := json.Unmarshal(saved, &t)
	if err == nil {
		j.transcript = t
	}
	return err
}

// run is one turn of a job.
type run struct {
	*job
	turn    ticket.Turn
	gate    *engine.Gate
	session *session

	asked   chat.Request    // in the server's dialect
	methods methods         // by which this reply can be continued
	dropped map[string]bool // the optional fields that the worker has refused in this turn
}

// Call implements engine.Job.
func (j *job) Call(ctx context.Context, turn ticket.Turn, sink engine.Sink) (engine.Ending, error) {
	work, gate := engine.Watch(ctx, turn, sink)
	defer gate.Close()
	r := &run{job: j, turn: turn, gate: gate, dropped: map[string]bool{}}
	r.session, _ = turn.Session.(*session)
	if r.session == nil {
		r.session = &session{server: j.server, worker: engine.Worker{Launch: turn.Launch, Endpoint: turn.Endpoint}}
	}
	end, err := r.serve(work)
	if cut, _ := gate.Cut(err); cut {
		return end, &engine.YieldError{Progress: j.progress()}
	}
	return end, r.explain(ctx, err)
}

func (r *run) serve(ctx context.Context) (engine.Ending, error) {
	req := r.req
	if req.ChatErr != nil {
		return engine.Ending{}, &engine.Refusal{Status: http.StatusBadRequest, Reason: reason.Of(req.ChatErr, reason.BadRequest)}
	}
	if err := checkMedia(req, len(r.turn.Launch.Weights) == 0); err != nil {
		return engine.Ending{}, err
	}
	if !usesChatEvents(req) && !req.Route.Counts() {
		return r.pass(ctx)
	}
	r.asked = r.server.adapt(req.Chat)
	if req.Route.Counts() {
		r.gate.Translating(r.asked.Ignored)
		count, err := r.count(ctx)
		return engine.ChatEnding(chat.Event{Usage: chat.Usage{Prompt: count}}), err
	}
	return r.reply(ctx)
}

// pass sends the request as it is, and hands on the worker's own reply.
func (r *run) pass(ctx context.Context) (end engine.Ending, err error) {
	if r.req.Route.Generates() { // it could only start again
		if err := r.gate.HoldSlot(); err != nil {
			return end, err
		}
	}
	for again := true; again; again = r.learn(err) {
		var call *engine.Call
		call, err = r.post(ctx, r.req)
		if err == nil {
			defer call.Close()
			return call.Pass()
		}
	}
	return end, err
}

// post sends a request with its class's priority and its key's salt. They replace any that the caller sent.
func (r *run) post(ctx context.Context, req *engine.Request) (*engine.Call, error) {
	body := req.JSON
	if req.Route.Generates() || req.Route == engine.Embeddings || req.Route == engine.Rerank {
		priority, err := r.session.priority(ctx, r.ask.Priority)
		if err != nil {
			return nil, err
		}
		body = body.Edited(priority)
		if req.Private {
			body = body.Edited(saltOf(r.ask.Key))
		}
		body = body.Without(func(key string) bool {
			_, lacks := r.session.lacks.Load(key)
			return lacks
		})
		req = req.As(req.Route, body, req.Stream)
	}
	return engine.Post(ctx, req, r.turn, r.gate)
}

// learn reports whether the request should be retried because the worker refused an optional field. It records the
// field, so that this and later requests leave it out.
func (r *run) learn(err error) bool {
	refusal, ok := errors.AsType[*engine.Refusal](err)
	if !ok || refusal.Status != http.StatusBadRequest {
		return false
	}
	for field, words := range r.server.Optional {
		if strings.Contains(refusal.Error(), words) && !r.dropped[field] {
			r.session.lacks.Store(field, true)
			r.dropped[field] = true
			return true
		}
	}
	return false
}

// count has the worker render the conversation, and returns its length in tokens.
func (r *run) count(ctx context.Context) (int, error) {
	body := r.asked.Body.Without(func(key string) bool { return key == "stream" || key == "stream_options" })
	call, err := engine.Post(ctx, r.req.As(engine.Tokenize, body, false), r.turn, r.gate.Sink)
	if err != nil {
		return 0, err
	}
	defer call.Close()
	reply, _, err := call.JSON()
	return int(reply.Get("count").Int()), err
}

// When the engine process dies, its HTTP server keeps running for some seconds.
const (
	exitTimeout = 15 * time.Second
	healthEvery = 200 * time.Millisecond
)

var errEngineDead = errors.New("the engine behind the worker's server has died")

// engineDied checks the worker's health route. If the engine has died, it waits for the HTTP server to exit too, so
// that the node sees the exit with its cause and sends the worker no more requests.
func (r *run) engineDied(ctx context.Context) (died bool) {
	ctx, cancel := context.WithTimeout(ctx, exitTimeout)
	defer cancel()
	for {
		_, err := engine.Get(ctx, r.turn.Endpoint, r.server.Health)
		if err == nil || engine.Declined(err) || ctx.Err() != nil {
			return died
		}
		died = true
		if _, answered := errors.AsType[checkpoint.DeclinedError](err); !answered || !sleep.For(ctx, healthEvery) {
			return true
		}
	}
}

// explain adds detail to a worker's refusal, or replaces it with errEngineDead if the engine has died.
func (r *run) explain(ctx context.Context, err error) error {
	refusal, ok := errors.AsType[*engine.Refusal](err)
	switch {
	case !ok:
	case refusal.Status == http.StatusInternalServerError && r.server.Health != "":
		if r.engineDied(ctx) { // a refusal would say that the worker is well
			return errEngineDead
		}
	case refusal.Reason.Code == reason.ContextExceeded && r.asked.Has("messages"):
		// The worker stops counting at the limit, but agents need the real size and the limit to compact their
		// history.
		count, uncounted := r.count(ctx)
		if _, limit, _ := refusal.Overflow(); uncounted == nil && cmp.Or(r.turn.Launch.Context, limit) > 0 {
			counted := engine.Refuse(http.StatusBadRequest, reason.ContextExceeded,
				"the prompt has %d tokens, and the model's maximum context length is %d tokens; shorten it, or raise `context`",
				count, cmp.Or(r.turn.Launch.Context, limit))
			counted.ContextBound = new(launch.BySetting)
			return counted
		}
	case strings.Contains(refusal.Error(), "--tool-call-parser"):
		refusal.Reason.Message += "; no format of tool calls is known for this model, so give those flags in its `args` or `cmd`"
	}
	return err
}

// model is the name by which the worker knows the model.
func (r *run) model() rawjson.Edit {
	return rawjson.Edit{Key: "model", Value: rawjson.Quote(r.req.NameFor(r.turn.Launch))}
}
