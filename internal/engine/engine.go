// Package engine is the contract for calling a worker, and the steps that all engines share.
//
// An engine carries one turn of one request. It knows wire formats, and nothing of queues, timers or
// the caller's connection.
package engine

import (
	"context"
	"net/http"
	"time"

	"drayman/internal/client"
	"drayman/internal/engine/rawjson"
	"drayman/internal/ticket"
)

// Route is a kind of request, named by its usual path.
type Route string

// The routes.
const (
	Chat            Route = "/v1/chat/completions"
	Completions     Route = "/v1/completions"
	Responses       Route = "/v1/responses"
	Messages        Route = "/v1/messages"
	CountTokens     Route = "/v1/messages/count_tokens"
	Embeddings      Route = "/v1/embeddings"
	Rerank          Route = "/v1/rerank"
	Speech          Route = "/v1/audio/speech"
	Transcriptions  Route = "/v1/audio/transcriptions"
	Translations    Route = "/v1/audio/translations"
	Images          Route = "/v1/images/generations"
	ImageEdits      Route = "/v1/images/edits"
	ImageVariations Route = "/v1/images/variations"
	OCR             Route = "/v1/ocr"

	// llama-server's own.
	Completion    Route = "/completion"
	Infill        Route = "/infill"
	Tokenize      Route = "/tokenize"
	Detokenize    Route = "/detokenize"
	ApplyTemplate Route = "/apply-template"
)

// Generates reports whether the route produces text token by token.
func (r Route) Generates() bool {
	return r == Chat || r == Completions || r == Responses || r == Messages || r.Bare()
}

// Bare reports whether the route generates in llama-server's own form, whose last event says `stop`.
func (r Route) Bare() bool { return r == Completion || r == Infill }

// Trivial reports whether the route runs no model, and leaves every slot's cache as it is.
func (r Route) Trivial() bool {
	return r == CountTokens || r == Tokenize || r == Detokenize || r == ApplyTemplate
}

// Request is a caller's request, whatever its wire format. It is not changed once made.
type Request struct {
	Route  Route
	Model  string         // configured name
	Stream bool           // the caller expects server-sent events
	Header http.Header    // for the worker; holds no credentials
	JSON   rawjson.Object // the body, unless Form is set
	Form   *Form
}

// Engine calls the worker that a turn names. When it returns, it no longer uses the connection.
//
// A *Refusal is the worker's answer, or the engine's on its behalf. A *YieldError answers the turn's
// interruption. Any other error that does not come from the context or the Sink means that the
// connection failed or was cut short.
type Engine func(context.Context, *Request, ticket.Turn, Sink) (Ending, error)

// Sink takes the parts of a reply that cannot wait for its end: events, or a Head and then bytes.
type Sink interface {
	// Progress notes work of which the caller sees nothing yet. Any goroutine may call it.
	Progress()
	// Clock returns how long the turn has run, and how long its worker has been frozen besides.
	Clock() (ran, frozen time.Duration)
	// Report and Hold are the ticket's. Hold may be called again.
	Report(ticket.Progress)
	Hold()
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

// Ending is the rest of a reply. It is sent once the slot has been given back, so that a slow caller
// holds no slot, and a quick one finds its own slot free for the next turn of its conversation.
type Ending struct {
	Result ticket.Result
	Head   *Head // with Body, a whole reply
	Body   []byte
	Last   *client.Event // the event that ends a stream
}
