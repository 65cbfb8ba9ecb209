// Package chat is the one form of a conversation and of its reply inside drayman.
//
// Each wire format decodes its requests to a Request, and encodes a stream of Events. Each engine takes a
// Request and produces Events. So a wire format knows nothing of engines, and an engine nothing of wire
// formats.
package chat

import (
	"github.com/tidwall/gjson"

	"drayman/internal/text/rawjson"
)

// Request is a chat completion request. Its methods read the fields that drayman needs, and the rest of the body is
// passed on unchanged. A null field counts as absent.
type Request struct {
	Body rawjson.Object
	// Ignored names the caller's fields and tools that were accepted but have no effect.
	Ignored []string
	// NamesStop says that the reply has to tell which stop string ended it.
	NamesStop bool
}

// With returns the request with fields set.
func (r Request) With(edits ...rawjson.Edit) Request {
	r.Body = r.Body.Edited(edits...)
	return r
}

// Has reports whether a field is present and not null.
func (r Request) Has(key string) bool {
	raw := r.Body.Raw(key)
	return raw != nil && string(raw) != "null"
}

// HasTools reports whether the model is offered any tool.
func (r Request) HasTools() bool {
	found := false
	r.Body.Elements("tools", func([]byte) { found = true })
	return found
}

// HasMedia reports whether any message has a part that is not text.
func (r Request) HasMedia() bool {
	found := false
	r.Body.Elements("messages", func(message []byte) {
		found = found || gjson.GetBytes(message, `content.#(type!="text")`).Exists()
	})
	return found
}

// WantsUsage reports whether a stream is to end with a chunk that counts its tokens.
func (r Request) WantsUsage() bool { return r.Body.Get("stream_options").Get("include_usage").Bool() }

// MediaTokens is the token estimate for an inline image or sound, whose size in bytes says little about that.
const MediaTokens = 512
