// Package llamacpp is the engine for llama-server.
//
// Every conversation is sent as a chat completion, and is always streamed with progress reports, because llama-server
// notices that a caller has left only when it writes.
//
// A preemptible request is run so that an interruption (a "cut") loses almost nothing. Its prompt is processed in
// short calls ("slices"), the id of each token of its reply is recorded, and a long list of inputs is sent in groups.
// llama-server still applies the chat template and parses tool calls, also when a reply is continued.
//
// A job holds a request's state across its turns, a run is one turn, and a call is one streamed request to the worker.
//
// Floating-point results depend on the sizes of the batches in which tokens are processed. Comments here call that
// "rounding". It matters because an interrupted reply should equal an uninterrupted one.
package llamacpp

import (
	"slices"
	"time"

	"drayman/internal/core/chat"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
)

// Engine is the engine of `source` models, and of others that have `engine: llama.cpp`.
type Engine struct{}

// Abilities implements engine.Engine. An orderly exit of llama-server takes several times as long as a kill.
func (Engine) Abilities() engine.Abilities {
	return engine.Abilities{Continues: true, Disposable: true}
}

// Resumable implements engine.Engine.
func (Engine) Resumable(req *engine.Request) bool {
	return req.Route.Generates() && !req.Route.IsLlamaNative() && continuable(req.Chat, req.Route != engine.Completions)
}

// NewJob implements engine.Engine.
func (Engine) NewJob(req *engine.Request, ask ticket.Ask) engine.Job {
	return &job{
		req: req, key: req.Owner, conversation: ask.Conversation, maxTokens: ask.MaxTokens, roughPrompt: ask.PromptTokens,
		priority: ask.Priority, arrival: time.Now(), state: newState(""),
	}
}

// continuable reports whether a reply can be continued by a second call. Some options keep state inside llama-server
// that a new call would lose: a caller's own grammar, for example, always starts from its beginning.
func continuable(req chat.Request, isChat bool) bool {
	set := func(key string) bool {
		return !slices.Contains([]string{"", "null", "false", "0", "-1", `""`}, string(req.Body.Raw(key)))
	}
	return !set("grammar") && !set("n_indent") && !set("t_max_predict_ms") && !set("echo") && (isChat || !set("json_schema"))
}
