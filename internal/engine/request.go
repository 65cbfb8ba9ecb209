package engine

import (
	"cmp"
	"net/http"

	"drayman/internal/core/chat"
	"drayman/internal/core/launch"
	"drayman/internal/text/rawjson"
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
	InputTokens     Route = "/v1/responses/input_tokens"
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
	return r == Chat || r == Completions || r == Responses || r == Messages || r.IsLlamaNative()
}

// IsLlamaNative reports whether the route is one of llama-server's own generation routes, whose last event has `stop`
// set.
func (r Route) IsLlamaNative() bool { return r == Completion || r == Infill }

// Counts reports whether the route only counts the tokens of a conversation.
func (r Route) Counts() bool { return r == CountTokens || r == InputTokens }

// Trivial reports whether the route runs no model, and leaves every slot's cache as it is.
func (r Route) Trivial() bool {
	return r.Counts() || r == Tokenize || r == Detokenize || r == ApplyTemplate
}

// Request is a caller's request, whatever its wire format. It is not changed once made.
type Request struct {
	Route  Route
	Model  string         // configured name
	Stream bool           // the caller expects server-sent events
	Header http.Header    // for the worker; holds no credentials
	JSON   rawjson.Object // the body, unless Form is set
	Form   *Form
	// UpstreamName is the name that the worker is to get for this request, if that is not the launch's.
	UpstreamName string
	// Private says that the server has callers of several keys, so the request may reuse no prompt but its own key's.
	Private bool
	// Owner is config.Config.CacheOwner for the caller's key.
	Owner string
	// Transient says that the caller wants the conversation stored nowhere, so no cache of it may outlive the server.
	Transient bool

	// Chat is the request converted to a chat completion, or to a text completion on that route. It is empty on routes
	// that have neither, and if the conversion failed with ChatErr.
	Chat    chat.Request
	ChatErr error
}

// NameFor returns the model's name as the worker of a launch is to get it.
func (r *Request) NameFor(l *launch.Launch) string { return cmp.Or(r.UpstreamName, l.Name, r.Model) }

// As returns the request that an engine sends to its worker in place of this one.
func (r *Request) As(route Route, body rawjson.Object, stream bool) *Request {
	return &Request{Route: route, Model: r.Model, UpstreamName: r.UpstreamName, Stream: stream, Header: r.Header, JSON: body, Private: r.Private}
}
