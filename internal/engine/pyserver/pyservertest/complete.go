package pyservertest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
)

func (s *Server) complete(w http.ResponseWriter, r *http.Request, body gjson.Result) {
	prompt := s.render(body)
	tokens := s.tokenize(prompt)
	limit := int(max(body.Get("max_tokens").Int(), body.Get("max_completion_tokens").Int()))
	isVLLM := s.Engine == launch.VLLM
	switch {
	case s.RefusesPriority && body.Get("priority").Int() != 0:
		s.refuse(w, "Got priority %d but Priority scheduling is not enabled.", body.Get("priority").Int())
	case isVLLM && body.Get("continue_final_message").Bool() && body.Get("add_generation_prompt").Type != gjson.False:
		s.refuse(w, "Cannot set both `continue_final_message` and `add_generation_prompt` to True.")
	case !isVLLM && body.Get("return_token_ids").Bool():
		s.refuse(w, "return_token_ids is not supported with streaming on /v1/chat/completions.")
	case limit > s.Context && isVLLM:
		s.refuse(w, "max_tokens=%d cannot be greater than max_model_len=%d. Please request fewer output tokens.", limit, s.Context)
	case limit > s.Context:
		s.refuse(w, "max_completion_tokens is too large: %d.This model supports at most %d completion tokens.", limit, s.Context)
	case len(tokens)+max(limit, 1) > s.Context: // it stops counting at the limit
		s.refuse(w, "This model's maximum context length is %d tokens. However, your prompt contains at least %d input tokens.", s.Context, s.Context+1)
	default:
		if limit == 0 {
			limit = s.Context - len(tokens)
		}
		w.Header().Set("Content-Type", "text/event-stream")
		g := &generation{Server: s, w: w, body: body, prompt: tokens}
		g.write(r, prompt, limit)
		fmt.Fprint(w, "data: [DONE]\n\n")
	}
}

// generation is one reply, with the state of its parsers. These see only the prompt's marks and the new tokens.
type generation struct {
	*Server
	w      http.ResponseWriter
	body   gjson.Result
	prompt []int
	output int

	reasoning, calling bool
	held               string // may be the start of a call
}

func (g *generation) write(r *http.Request, prompt string, limit int) {
	_, begun, _ := strings.Cut(prompt, Turn)
	g.reasoning = slices.Contains(g.Script, EndOfReasoning) && !strings.Contains(begun, EndOfReasoning) && !g.body.Get("continue_final_message").Bool()
	rest, position := g.rest(begun)
	probe := !g.body.Get("priority").Exists() && g.body.Get("temperature").Raw == "0"
	if g.body.Get("logit_bias").Exists() {
		rest = slices.Repeat([]string{" the"}, limit)
	}
	if !probe {
		g.mu.Lock()
		g.bodies = append(g.bodies, g.body)
		g.mu.Unlock()
	}
	first := object{"choices": []object{{"index": 0, "delta": object{"role": "assistant", "content": ""}}}}
	if g.body.Get("return_token_ids").Bool() {
		first["prompt_token_ids"] = g.prompt
	}
	g.send(first)
	for i, token := range rest[:min(limit, len(rest))] {
		if !probe && g.Before != nil && !g.Before(r, position+i) {
			g.die()
			g.send(object{"error": object{"message": "The server had an error while processing your request.", "type": "InternalServerError", "code": 500}})
			return
		}
		if r.Context().Err() != nil {
			return
		}
		g.output++
		choice := g.parse(token)
		if g.body.Get("return_token_ids").Bool() {
			choice["token_ids"] = g.tokenize(token)
		}
		if g.output == len(rest) {
			choice["finish_reason"] = "stop"
		} else if g.output == limit {
			choice["finish_reason"] = "length"
		}
		g.send(object{"choices": []object{choice}})
	}
}

// rest returns what the model writes after a text, and how many tokens of the script that text has begun.
func (g *generation) rest(begun string) (rest []string, position int) {
	for i, token := range g.Script {
		if left, inside := strings.CutPrefix(token, begun); inside && left != "" {
			return slices.Concat([]string{left}, g.Script[i+1:]), i
		}
		var follows bool
		begun, follows = strings.CutPrefix(begun, token)
		if !follows {
			break
		}
	}
	return []string{"GIBBERISH"}, 0
}

func (g *generation) parse(token string) (choice object) {
	delta := object{}
	switch {
	case !g.body.Get("messages").Exists():
		return object{"index": 0, "text": token}
	case token == EndOfReasoning || token == EndOfCall:
		g.reasoning = false
	case g.reasoning:
		delta["reasoning"] = token
	case g.calling:
		delta["tool_calls"] = []object{{"index": 0, "function": object{"arguments": token}}}
	case g.held+token == Call:
		g.calling, g.held = true, ""
		delta["tool_calls"] = []object{{"index": 0, "id": "call_1", "type": "function", "function": object{"name": "look"}}}
	default:
		text := g.held + token
		g.held = ""
		if at := strings.LastIndex(text, "<"); at >= 0 && strings.HasPrefix(Call, text[at:]) {
			text, g.held = text[:at], text[at:]
		}
		delta["content"] = text
	}
	return object{"index": 0, "delta": delta}
}

func (g *generation) send(chunk object) {
	if g.body.Get("stream_options.continuous_usage_stats").Bool() && chunk["error"] == nil {
		chunk["usage"] = object{"prompt_tokens": len(g.prompt), "completion_tokens": g.output}
	}
	text, _ := json.Marshal(chunk) // plain values always encode
	fmt.Fprintf(g.w, "data: %s\n\n", text)
	_ = http.NewResponseController(g.w).Flush()
}
