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

// Engine is one sort of worker. Nothing outside its package needs to know which one it is.
type Engine interface {
	Abilities() Abilities
	// Resumable reports whether the request could be interrupted at any point and lose next to nothing.
	Resumable(*Request) bool
	// Attach returns the session that turns on a worker will carry.
	Attach(context.Context, Worker) ticket.Session
	NewJob(*Request, ticket.Ask) Job
}

// Divider is an Engine that sends a request's inputs to the worker in groups.
type Divider interface {
	// Divides reports whether it does so with this request, which can then give way between groups and lose nothing.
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
	// WeightsID tells the files of its weights, as they were before it was started, from any others. It may be empty.
	WeightsID string
	Endpoint  launch.Endpoint
	// Checkpoints is nil unless the worker was told to save its slots there.
	Checkpoints *checkpoint.Store
	// Restores is what earlier workers of the launch have shown of ticket.Session.Restores, or nil.
	Restores *bool
}

// Job is what one request keeps from turn to turn. One goroutine uses it.
type Job interface {
	// Call carries one turn. When it returns, it no longer uses the connection to the worker.
	//
	// A *Refusal is the worker's answer, or the engine's on its behalf. A *YieldError answers the turn's
	// interruption. Any other error that does not come from the context or the Sink means that the
	// connection failed or was cut short.
	Call(context.Context, ticket.Turn, Sink) (Ending, error)
	// Close frees what the job holds, such as its checkpoint.
	Close()
}

// Suspender is a Job whose progress can outlive the process.
type Suspender interface {
	// Suspend returns the progress as JSON, or nil if there is none. It comes between turns.
	Suspend() []byte
	// Resume comes before the first turn of a job for the same request. It fails if the state cannot be read.
	Resume(state []byte) error
}

// Sink takes the parts of a reply that cannot wait for its end. Those are chat events, or the worker's own
// events, or a Head and then bytes.
type Sink interface {
	// Progress notes work of which the caller sees nothing yet. Any goroutine may call it.
	Progress()
	// Clock returns how long the turn has run, and how long its worker has been frozen besides.
	Clock() (ran, frozen time.Duration)
	// Report and Hold are the ticket's. Hold may be called again.
	Report(ticket.Progress)
	Hold()

	// Translating says that the reply will come as chat events, and names what the worker was not given or cannot use.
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
