package relay

import (
	"context"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/serve/relay/relaytest"
)

const (
	heartbeat    = 10 * time.Second
	stallTimeout = time.Minute
	jobState     = `"so far"`
)

// rig carries one streamed request on a virtual clock. It plays the caller and the engine's job.
type rig struct {
	*testing.T
	ctx    context.Context
	cancel context.CancelCauseFunc
	node   *relaytest.Node
	req    *Request

	// The caller.
	readTakes time.Duration
	gone      bool
	onWrite   func(what string)
	written   []string
	timing    Timing

	// The engine.
	turns        []call
	jobs, closed int
	resumed      string

	// The end.
	err    error
	result ticket.Result
	took   time.Duration
}

func bubble(t *testing.T, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, node: relaytest.New(turnOn("first"))}
		r.req = &Request{Request: engine.Request{Stream: true}, Heartbeat: heartbeat, Encoder: encoder{}, Translated: true}
		r.ctx, r.cancel = context.WithCancelCause(t.Context())
		test(r)
	})
}

func turnOn(engineName string) ticket.Turn {
	return ticket.Turn{Launch: &launch.Launch{Engine: engineName, StallTimeout: stallTimeout}}
}

// carry runs the request with one call for each turn. It checks what holds for every request: each turn is used,
// each job and the ticket are closed, and nothing is written afterwards.
func (r *rig) carry(turns ...call) {
	r.Helper()
	r.turns = turns
	began := time.Now()
	r.err = carry(r.ctx, r.node, r.req, r, func(string, *Request) engine.Job {
		r.jobs++
		return job{r}
	})
	r.took = time.Since(began)
	writes := len(r.written)
	time.Sleep(2 * stallTimeout)
	r.equal("writes after the end", len(r.written)-writes, 0)
	r.equal("unused turns", len(r.turns), 0)
	r.equal("jobs that were closed", r.closed, r.jobs)
	r.result = <-r.node.Results
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) equal(what string, got, want any) {
	r.Helper()
	if got != want {
		r.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (r *rig) succeeded(written ...string) {
	r.Helper()
	if r.err != nil || r.result.Outcome != ticket.Answered || !slices.Equal(r.written, written) {
		r.Errorf("got %q, outcome %d and %v; want %q", r.written, r.result.Outcome, r.err, written)
	}
}

func (r *rig) failed(code reason.Code, outcome ticket.Outcome, written ...string) {
	r.Helper()
	if r.err == nil || reason.Of(r.err, reason.Internal).Code != code || r.result.Outcome != outcome || !slices.Equal(r.written, written) {
		r.Errorf("got %q, outcome %d and %v; want %q, outcome %d and %s", r.written, r.result.Outcome, r.err, written, outcome, code)
	}
}

func (r *rig) read(what string) error {
	if r.gone {
		return io.ErrClosedPipe
	}
	if r.onWrite != nil {
		r.onWrite(what)
	}
	time.Sleep(r.readTakes)
	r.written = append(r.written, what)
	return nil
}

func (r *rig) Begin(_ *engine.Head, t Timing) {
	r.timing = t
	r.written = append(r.written, "begin")
}

func (r *rig) Event(e client.Event) error { return r.read(string(e.Data)) }
func (r *rig) Heartbeat() error           { return r.read("beat") }
func (r *rig) Write(p []byte) error       { return r.read(string(p)) }

// encoder writes each event as one word.
type encoder struct{}

func (encoder) Encode(e chat.Event) []client.Event {
	if e.Kind == chat.End {
		return []client.Event{{Data: []byte("end")}}
	}
	return []client.Event{{Data: []byte(e.Text)}}
}

func (encoder) KeepAlive() []client.Event { return []client.Event{{Data: []byte("keep-alive")}} }

func (encoder) Whole(reply chat.Reply) ([]byte, error) {
	body := []byte("whole:")
	for _, choice := range reply.Choices {
		body = append(body, choice.Text...)
	}
	return body, nil
}

type job struct{ rig *rig }

func (j job) Call(ctx context.Context, _ ticket.Turn, sink engine.Sink) (engine.Ending, error) {
	if len(j.rig.turns) == 0 {
		j.rig.Fatal("the engine was called once too often")
	}
	next := j.rig.turns[0]
	j.rig.turns = j.rig.turns[1:]
	return next(ctx, sink)
}

func (j job) Close()          { j.rig.closed++ }
func (j job) Suspend() []byte { return []byte(jobState) }

func (j job) Resume(state []byte) error {
	j.rig.resumed = string(state)
	return nil
}

// call is what the engine does in one turn.
type call func(context.Context, engine.Sink) (engine.Ending, error)

var ended = engine.ChatEnding(chat.Event{})

func text(piece string) chat.Event { return chat.Event{Kind: chat.Text, Text: piece} }

func says(pieces ...string) call {
	return func(ctx context.Context, sink engine.Sink) (engine.Ending, error) {
		for _, piece := range pieces {
			if err := sink.Chat(text(piece)); err != nil {
				return engine.Ending{}, err
			}
		}
		return ended, ctx.Err()
	}
}

func fails(err error) call {
	return func(context.Context, engine.Sink) (engine.Ending, error) { return engine.Ending{}, err }
}

func saysAndFails(piece string, failure error) call {
	return func(_ context.Context, sink engine.Sink) (engine.Ending, error) {
		if err := sink.Chat(text(piece)); err != nil {
			return engine.Ending{}, err
		}
		return engine.Ending{}, failure
	}
}

func after(wait time.Duration, then call) call {
	return func(ctx context.Context, sink engine.Sink) (engine.Ending, error) {
		time.Sleep(wait)
		return then(ctx, sink)
	}
}

func hangs(ctx context.Context, _ engine.Sink) (engine.Ending, error) {
	<-ctx.Done()
	return engine.Ending{}, ctx.Err()
}
