// Package benchtest is a server with known rates, which speaks as SGLang, vLLM or plain OpenAI does.
// Only tests and benchmarks import it.
package benchtest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/sys/sleep"
	"drayman/internal/tools/bench"
)

type object = map[string]any

// Template is the tokens that a chat adds to its words, each of which is one token.
const Template = 9

// Server is an http.Handler. Each stream has the rates to itself, however many there are.
type Server struct {
	API     string // sglang, vllm or openai
	Model   string // default "scripted"
	Version string
	Context int // zero is not told
	Vocab   int // ids beyond it are refused, if it is set
	// LateRefusal sends a refusal inside a 200 stream.
	LateRefusal bool

	Prefill, Decode float64 // tokens a second; zero takes no time
	Answer          int     // the tokens after which an answer ends by itself; default 12
	Chunk           int     // tokens in each chunk; default 1

	Reasoning bool // answers are all reasoning
	Caches    bool // a prompt that comes again takes no time, and is reported as cached
	Strict    bool // fields that OpenAI lacks are refused
	// Edit may change each event of a reply, which it knows by its request. An empty event is not sent.
	Edit func(request gjson.Result, event string) string

	mu   sync.Mutex
	seen map[string]bool
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	began := time.Now()
	data, _ := io.ReadAll(r.Body)
	body := gjson.ParseBytes(data)
	send := func(v any) { _ = json.NewEncoder(w).Encode(v) }
	switch route := s.API + r.URL.Path; {
	case r.URL.Path == "/v1/models":
		entry := object{"id": cmp.Or(s.Model, "scripted"), "owned_by": s.API}
		if s.Context > 0 {
			entry["max_model_len"] = s.Context
		}
		send(object{"data": []object{entry}})
	case route == "vllm/version":
		send(object{"version": s.Version})
	case route == "sglang/server_info":
		send(object{"version": s.Version, "context_length": s.Context, "kv_cache_dtype": "auto", "api_key": "hush", "random_seed": began.UnixNano()})
	case route == "vllm/tokenize", route == "sglang/tokenize":
		text := cmp.Or(body.Get("prompt").Str, body.Get("messages.0.content").Str)
		send(object{"tokens": bench.Each(strings.Fields(text), func(word string) float64 { return float64(crc32.ChecksumIEEE([]byte(word)) % 30000) })})
	case route == "sglang/generate", route == "vllm/v1/completions", r.URL.Path == "/v1/chat/completions":
		s.generate(w, r, body, began)
	default:
		http.NotFound(w, r)
	}
}

// reply is one answer, as far as it has come.
type reply struct {
	path                  string
	prompt, cached, total int
	made, fresh           int
	finish                string
}

func (s *Server) plan(path string, body gjson.Result) (p reply, refusal string) {
	ids := cmp.Or(body.Get("input_ids").Raw, body.Get("prompt").Raw)
	text := body.Get("messages.0.content").Str
	p = (reply{path: path, prompt: strings.Count(ids, ",") + 1, finish: "stop", total: cmp.Or(s.Answer, 12)})
	if ids == "" {
		p.prompt = len(strings.Fields(text)) + Template
	}
	sampling := body
	if s.API == "sglang" {
		sampling = body.Get("sampling_params")
	}
	limit := int(cmp.Or(sampling.Get("max_tokens").Int(), sampling.Get("max_new_tokens").Int(), 16))
	if limit < p.total || sampling.Get("ignore_eos").Bool() {
		p.total, p.finish = limit, "length"
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Caches {
		if s.seen[ids+text] {
			p.cached = p.prompt - 1
		} else if s.seen == nil {
			s.seen = map[string]bool{}
		}
		s.seen[ids+text] = true
	}
	switch {
	case s.Context > 0 && p.prompt+limit > s.Context:
		return p, "this is beyond the model's context length"
	case s.Vocab > 0 && slices.ContainsFunc(gjson.Parse(ids).Array(), func(id gjson.Result) bool { return id.Int() >= int64(s.Vocab) }):
		return p, "a token id is out of vocabulary"
	case s.Strict && (body.Get("chat_template_kwargs").Exists() || body.Get("ignore_eos").Exists()):
		return p, "unrecognized argument"
	}
	return p, ""
}

func (s *Server) generate(w http.ResponseWriter, r *http.Request, body gjson.Result, began time.Time) {
	p, refusal := s.plan(r.URL.Path, body)
	if refusal != "" && s.LateRefusal {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, "data: {\"error\":{\"message\":%q}}\n\ndata: [DONE]\n\n", refusal)
		return
	} else if refusal != "" {
		http.Error(w, fmt.Sprintf(`{"error":{"message":%q}}`, refusal), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(event string) {
		if s.Edit != nil {
			event = s.Edit(body, event)
		}
		if event != "" {
			_, _ = io.WriteString(w, "data: "+event+"\n\n")
			_ = http.NewResponseController(w).Flush()
		}
	}
	if p.path == "/v1/chat/completions" {
		send(`{"choices":[{"delta":{"role":"assistant","content":""}}]}`)
	}
	// Each token has its own moment, so that late wake-ups do not add up.
	first := began.Add(seconds(p.prompt-p.cached, s.Prefill))
	for p.made < p.total {
		p.fresh = min(max(s.Chunk, 1), p.total-p.made)
		p.made += p.fresh
		if !sleep.For(r.Context(), time.Until(first.Add(seconds(p.made-1, s.Decode)))) {
			return
		}
		send(s.event(p))
	}
	if p.path != "/generate" {
		send(fmt.Sprintf(`{"choices":[],"usage":{"prompt_tokens":%d,"completion_tokens":%d,"prompt_tokens_details":{"cached_tokens":%d}}}`, p.prompt, p.made, p.cached))
	}
	send("[DONE]")
}

func seconds(tokens int, rate float64) time.Duration {
	if rate == 0 {
		return 0
	}
	return time.Duration(float64(tokens) / rate * float64(time.Second))
}

func (s *Server) event(p reply) string {
	finish, text := "null", strings.Repeat("word ", p.fresh)
	if p.made == p.total {
		finish = `"` + p.finish + `"`
	}
	const head = `{"id":"cmpl-0123456789abcdef","created":1700000000,"model":"scripted","choices":[{"index":0,"logprobs":null,"finish_reason":`
	switch p.path {
	case "/generate":
		if finish != "null" {
			finish = `{"type":` + finish + `}`
		}
		return fmt.Sprintf(`{"text":"%s","meta_info":{"finish_reason":%s,"prompt_tokens":%d,"completion_tokens":%d,"cached_tokens":%d}}`,
			strings.Repeat("word ", p.made), finish, p.prompt, p.made, p.cached)
	case "/v1/completions":
		return head + finish + `,"text":"` + text + `","token_ids":[7` + strings.Repeat(",7", p.fresh-1) + `]}]}`
	}
	field := "content"
	if s.Reasoning {
		field = "reasoning_content"
	}
	return head + finish + `,"delta":{"` + field + `":"` + text + `"}}]}`
}
