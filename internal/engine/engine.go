// Package engine defines the interface for calling a worker, and has the steps that all engines share.
//
// An engine knows how to call its workers, and nothing of queues, timers or the caller's connection. It gets a
// conversation as a chat.Request and answers with chat.Events, unless its worker speaks the caller's format itself.
// Each engine is a package in this folder, and package catalog lists them.
package engine

import (
	"context"
	"net/http"
	"time"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/core/ticket"
	"drayman/internal/engine/checkpoint"
)

// Engine is the interface to one kind of worker. No other package needs to know which engine it is using.
type Engine interface {
	Abilities() Abilities
	// Resumable reports whether the request could be interrupted at any point and lose almost no work.
	Resumable(*Request) bool
	// Attach is called once a worker is ready. It returns the worker's state, which each later turn carries as its
	// Session.
	Attach(context.Context, Worker) ticket.Session
	NewJob(*Request, ticket.Ask) Job
}

// Divider is an Engine that sends a request's inputs to the worker in groups.
type Divider interface {
	// Divides reports whether this request is sent in groups. It can then be interrupted between groups without losing
	// work.
	Divides(*Request) bool
}

// Abilities are what an engine can do.
type Abilities struct {
	// Continues says that an interrupted reply usually goes on where it stopped.
	Continues bool
	// PassesFormats says that a worker may get Messages and Responses untouched, and answer in that format.
	PassesFormats bool
	// Disposable says that a worker has nothing to flush, so that it can be killed without being asked to stop.
	Disposable bool
}

// Worker is a worker that has become ready.
type Worker struct {
	Launch   *launch.Launch
	LaunchID string // the same for workers that can use each other's saved slots, also after a restart
	// WeightsID identifies the weight files as they were before the worker started. It may be empty.
	WeightsID string
	Endpoint  launch.Endpoint
	// Checkpoints is nil unless the worker was told to save its slots there.
	Checkpoints *checkpoint.Store
	// Restores says whether restoring a saved slot worked for earlier workers of the launch. It is nil if that is
	// unknown.
	Restores *bool
}

// Job is what one request keeps from turn to turn. One goroutine uses it.
type Job interface {
	// Call runs one turn. When it returns, it no longer uses the connection to the worker.
	//
	// A *Refusal is an error reply from the worker, or from the engine on its behalf. A *YieldError means that the
	// turn was interrupted. Any other error that does not come from the context or the Sink means that the connection
	// failed or ended early.
	Call(context.Context, ticket.Turn, Sink) (Ending, error)
	// Close frees what the job holds, such as its checkpoint.
	Close()
}

// Suspender is a Job whose progress can outlive the process.
type Suspender interface {
	// Suspend returns the progress as JSON, or nil if there is none. It is called between turns.
	Suspend() []byte
	// Resume loads what Suspend returned for the same request. It is called before the job's first turn, and fails if
	// the state cannot be read.
	Resume(state []byte) error
}

// Sink receives the parts of a reply that are sent before it ends. A reply takes one of three forms: chat events
// (Chat), the worker's own events (Event), or a Head followed by bytes (Begin and Write).
type Sink interface {
	// Progress reports work that the caller cannot see yet, so that the turn is not taken for stalled. Any goroutine
	// may call it.
	Progress()
	// Clock returns how long the turn has run, not counting freezes, and how long its worker has been frozen.
	Clock() (ran, frozen time.Duration)
	// Report and Hold are forwarded to the request's ticket. Hold may be called more than once.
	Report(ticket.Progress)
	Hold()

	// Translating announces that the reply will come as chat events. ignored names the request's fields that have no
	// effect.
	Translating(ignored []string)
	// Chat takes every event but chat.End, which belongs in the Ending.
	Chat(chat.Event) error
	// Restart drops the chat events so far. It reports false, and drops nothing, if the caller has any of them.
	Restart() bool

	Event(client.Event) error
	Begin(Head) error
	Write([]byte) (int, error)
}

// Head opens a reply that is not a stream of events.
type Head struct {
	Status int
	Header http.Header
	Length int64 // negative if unknown
}

// JSONHead opens a successful reply in JSON.
func JSONHead() *Head {
	return &Head{Status: http.StatusOK, Header: http.Header{"Content-Type": {"application/json; charset=utf-8"}}}
}

// Ending is the rest of a reply. It is sent once the slot has been given back, so that a slow caller
// holds no slot, and a quick one finds its own slot free for the next turn of its conversation.
type Ending struct {
	Result ticket.Result
	End    *chat.Event // ends a reply of chat events
	Head   *Head       // with Body, a whole reply
	Body   []byte
	Last   *client.Event // ends a stream of the worker's own events
}

// ChatEnding ends a reply of chat events.
func ChatEnding(end chat.Event) Ending {
	u := end.Usage
	end.Kind = chat.End
	return Ending{End: &end, Result: ticket.Result{
		Outcome: ticket.Answered, PromptTokens: u.Prompt, CachedTokens: u.Cached, OutputTokens: u.Output, Prefill: u.Prefill, Decode: u.Decode,
	}}
}
