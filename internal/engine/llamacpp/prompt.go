package llamacpp

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"

	"drayman/internal/checkpoint"
	"drayman/internal/engine"
	"drayman/internal/engine/rawjson"
)

// unresumable are the options whose state inside llama-server, or whose part in the reply, a second call
// could not take up.
var unresumable = [...]string{
	"tools", "functions", "grammar", "json_schema", "logprobs", "n_probs", "mirostat", "n_indent", "t_max_predict_ms",
	"reasoning_format", "thinking_budget_tokens", "echo", "timings_per_token", "return_progress",
}

// resumable reports whether a reply to the request, whose prompt is known as tokens, can be continued.
func resumable(req *engine.Request) bool {
	if format := req.JSON.Get("response_format").Get("type").Str; format != "" && format != "text" {
		return false
	}
	return !slices.ContainsFunc(unresumable[:], func(key string) bool {
		return !slices.Contains([]string{"", "null", "false", "0", `""`, "[]"}, string(req.JSON.Raw(key)))
	})
}

// Resumable reports whether llama-server could be interrupted in the request and lose nothing.
func Resumable(req *engine.Request) bool { return tokenizable(req) && resumable(req) }

// tokenizable reports whether the request has one prompt, all of it text.
func tokenizable(req *engine.Request) bool {
	switch req.Route {
	case engine.Chat:
		return single(req) && !hasMedia(req.JSON)
	case engine.Completions:
		return single(req) && !req.JSON.Get("prompt").IsObject()
	}
	return false
}

// promptTokens returns the tokens that the worker will make of the request, or nil if it cannot tell.
func (r *run) promptTokens(ctx context.Context) (tokens []int32, err error) {
	if !tokenizable(r.req) {
		return nil, nil
	}
	var prompt any = json.RawMessage(r.req.JSON.Raw("prompt"))
	if r.req.Route == engine.Chat {
		if prompt, err = r.render(ctx); err != nil {
			return nil, err
		}
	}
	return r.tokenize(ctx, prompt)
}

func hasMedia(body rawjson.Object) (found bool) {
	body.Elements("messages", func(message []byte) {
		found = found || gjson.GetBytes(message, `content.#(type!="text")`).Exists()
	})
	return found
}

// render applies the model's chat template to the request.
func (r *run) render(ctx context.Context, edits ...rawjson.Edit) (string, error) {
	var reply struct{ Prompt string }
	err := r.ask(ctx, "/apply-template", json.RawMessage(r.req.JSON.With(edits...)), &reply)
	return reply.Prompt, err
}

// tokenize takes text, or a list of texts and token ids.
func (r *run) tokenize(ctx context.Context, prompt any) ([]int32, error) {
	var reply struct{ Tokens []int32 }
	err := r.ask(ctx, "/tokenize", map[string]any{"content": prompt, "add_special": true}, &reply)
	if len(reply.Tokens) == 0 {
		return nil, err
	}
	return reply.Tokens, err
}

func (r *run) ask(ctx context.Context, path string, request, reply any) error {
	return checkpoint.Exchange(ctx, r.turn.Endpoint, path, request, reply)
}
