package pyserver

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// isSet reports whether a request has any of the fields, with a value that asks for something.
func isSet(req chat.Request, keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool {
		value := req.Body.Get(key)
		return value.IsObject() || value.Str != "" || value.Num != 0 || value.Type == gjson.True
	})
}

// usesChatEvents reports whether the reply can be represented as chat events. A reply that has more in it, such as token
// ids or the answers to several prompts, is passed on as the worker wrote it.
func usesChatEvents(req *engine.Request) bool {
	asked := req.Chat
	switch req.Route {
	case engine.Messages, engine.Responses:
		return true
	case engine.Completions:
		if asked.Body.Get("prompt").Type != gjson.String || asked.Has("logprobs") {
			return false
		}
	case engine.Chat:
	default:
		return false
	}
	for key := range asked.Body.Fields() {
		if strings.HasPrefix(key, "return_") && isSet(asked, key) {
			return false
		}
	}
	return !asked.Has("prompt_logprobs") && !isSet(asked, "use_beam_search", "kv_transfer_params")
}

// continuable reports whether a reply can be continued by a second call. Some options keep state that a new call would
// lose: a grammar starts from its beginning, and penalties count only the tokens of their own call.
func continuable(req chat.Request) bool {
	format, choice := req.Body.Get("response_format").Get("type").Str, req.Body.Get("tool_choice")
	switch {
	case format != "" && format != "text", choice.IsObject(), choice.Str == "required":
		return false
	case req.Body.Get("n").Int() > 1, req.Body.Get("include_reasoning").Type == gjson.False:
		return false
	}
	return !isSet(req, "structured_outputs", "grammar", "json_schema", "regex", "ebnf", "guided_json", "guided_regex", "guided_grammar",
		"presence_penalty", "frequency_penalty", "min_tokens", "logprobs", "echo", "suffix", "truncate_prompt_tokens", "stop_regex",
		"include_stop_str_in_output", "no_stop_trim") &&
		!req.Has("guided_choice")
}

// llamaOnly are options that only llama-server has. These servers silently ignore unknown fields, so drayman reports
// them as ignored.
var llamaOnly = []string{
	"typical_p", "top_n_sigma", "samplers", "min_keep", "repeat_last_n", "dry_multiplier", "xtc_probability", "dynatemp_range", "mirostat",
	"lora", "thinking_budget_tokens", "reasoning_budget_tokens",
}

// adapt rewrites a conversation into the server's dialect.
func (s *Server) adapt(req chat.Request) chat.Request {
	// There is no way to ask whether the template allows later system messages, so merge them into one.
	req, _ = req.FoldSystem()
	req.Ignored = slices.Clone(req.Ignored)
	for name, own := range s.Renamed {
		if req.Has(name) {
			req = renamed(req, name, own)
		}
	}
	for _, name := range llamaOnly {
		if req.Has(name) {
			req.Ignored = chat.Ignore(req.Ignored, name)
		}
	}
	_, last := splitPrefill(req)
	if last.Exists() && !req.Has("add_generation_prompt") && !req.Has("continue_final_message") {
		req = req.With(s.WithPrefill...)
	}
	return req
}

// renamed moves a field to the server's name for it, unless the caller has set that too.
func renamed(req chat.Request, name, own string) chat.Request {
	value := string(req.Body.Raw(name))
	outer, inner, nested := strings.Cut(own, ".")
	if nested {
		value = "{" + rawjson.Quote(inner) + ":" + value + "}"
	}
	req.Body = req.Body.Without(func(key string) bool { return key == name })
	if req.Has(outer) {
		return req
	}
	return req.With(rawjson.Edit{Key: outer, Value: value})
}

// splitPrefill splits a request's messages into the history and, if there is one, the content of the final assistant
// message that the caller wants continued.
func splitPrefill(req chat.Request) (history [][]byte, content gjson.Result) {
	history = rawjson.Items(req.Body.Raw("messages"))
	if len(history) == 0 {
		return nil, content
	}
	last := gjson.ParseBytes(history[len(history)-1])
	if last.Get("role").Str != chat.Assistant || len(last.Get("tool_calls").Array()) > 0 || last.Get("content").String() == "" {
		return history, content
	}
	return history[:len(history)-1], last.Get("content")
}

// saltSecret keeps callers from working out each other's salts.
var saltSecret = rand.Text()

// saltOf returns the field that gives an API key a prompt cache of its own.
func saltOf(key string) rawjson.Edit {
	mac := hmac.New(sha256.New, []byte(saltSecret))
	mac.Write([]byte(key))
	return rawjson.Edit{Key: "cache_salt", Value: rawjson.Quote(hex.EncodeToString(mac.Sum(nil)))}
}
