// Package pyservertest is a fake of the servers of vLLM and SGLang. Its fields, routes and refusals follow the sources
// of vLLM 0.36 and SGLang 1.0.
//
// Its model always writes the same script. It continues that only if the prompt ends with an exact prefix of the
// script.
package pyservertest

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
)

// The marks of the model's format. Between the last two stand a call's arguments.
const (
	EndOfReasoning = "</think>"
	Call           = "<tool_call>"
	EndOfCall      = "</tool_call>"
)

// Server is an http.Handler. Set its fields before the first request.
type Server struct {
	Engine  string
	Script  []string // tokens; the model reasons if EndOfReasoning is among them
	Context int

	IgnoresTokens   bool           // as vLLM without --enable-prompt-token-ids
	RefusesPriority bool           // as an old vLLM without priority scheduling
	Info            map[string]any // SGLang's /server_info
	// Before is called before each token of the script. If it returns false, the engine has died.
	Before func(r *http.Request, token int) bool

	mu     sync.Mutex
	bodies []gjson.Result
	dead   bool
}

// Bodies returns the requests for the script so far.
func (s *Server) Bodies() []gjson.Result {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bodies
}

func (s *Server) die() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dead = true
}

type object = map[string]any

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	raw, _ := io.ReadAll(r.Body)
	body := gjson.ParseBytes(raw)
	w.Header().Set("Content-Type", "application/json")
	reply := json.NewEncoder(w).Encode
	switch r.URL.Path {
	case "/health":
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.dead {
			w.WriteHeader(http.StatusServiceUnavailable)
			s.dead = false // as after a restart
		}
	case "/v1/models":
		_ = reply(object{"data": []object{{"id": "m", "owned_by": s.Engine, "max_model_len": s.Context}}})
	case "/server_info":
		if s.Info == nil {
			w.WriteHeader(http.StatusNotFound)
		}
		_ = reply(s.Info)
	case "/tokenize":
		tokens := s.tokenize(s.render(body))
		_ = reply(object{"tokens": tokens, "count": len(tokens), "max_model_len": s.Context})
	case "/detokenize":
		_ = reply(object{"prompt": s.detokenize(body.Get("tokens"))})
	case "/v1/chat/completions", "/v1/completions":
		s.complete(w, r, body)
	default:
		w.WriteHeader(http.StatusNotFound)
		_ = reply(object{"detail": "Not Found"})
	}
}

func (s *Server) refuse(w http.ResponseWriter, format string, args ...any) {
	detail := object{"message": fmt.Sprintf(format, args...), "type": "BadRequestError", "param": nil, "code": http.StatusBadRequest}
	w.WriteHeader(http.StatusBadRequest)
	if s.Engine == launch.VLLM {
		detail = object{"error": detail}
	} else {
		detail["object"] = "error"
	}
	_ = json.NewEncoder(w).Encode(detail)
}

// Ids below firstWord are bytes.
const firstWord = 256

func (s *Server) words() []string { return append([]string{" the"}, s.Script...) }

// tokenize takes the longest word each time.
func (s *Server) tokenize(text string) (tokens []int) {
	for text != "" {
		id, length := int(text[0]), 1
		for i, word := range s.words() {
			if len(word) > length && strings.HasPrefix(text, word) {
				id, length = firstWord+i, len(word)
			}
		}
		tokens, text = append(tokens, id), text[length:]
	}
	return tokens
}

func (s *Server) detokenize(tokens gjson.Result) string {
	var text strings.Builder
	for _, token := range tokens.Array() {
		if id := int(token.Int()); id < firstWord {
			text.WriteByte(byte(id))
		} else {
			text.WriteString(s.words()[id-firstWord])
		}
	}
	return text.String()
}

// Turn is where the model's own text begins in a prompt.
const Turn = "\x01"

// render is the chat template. It opens the model's reasoning, unless a last message is continued.
func (s *Server) render(body gjson.Result) string {
	if ids := body.Get("kv_transfer_params.prompt_token_ids"); ids.Exists() && s.Engine == launch.VLLM && !s.IgnoresTokens {
		return s.detokenize(ids)
	}
	messages := body.Get("messages").Array()
	if len(messages) == 0 {
		return body.Get("prompt").Str
	}
	var begun string
	if body.Get("continue_final_message").Bool() {
		begun, messages = messages[len(messages)-1].Get("content").Str, messages[:len(messages)-1]
	}
	var text strings.Builder
	for _, m := range messages {
		text.WriteString(m.Get("content").String())
	}
	return text.String() + Turn + begun
}
