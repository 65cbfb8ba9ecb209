package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	ollama "github.com/ollama/ollama/api"
	"github.com/tidwall/gjson"

	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/test/testkit"
	"drayman/internal/test/testkit/scripted"
	"drayman/internal/tools/importer/ollama/storetest"
)

func (s *server) ollama() *ollama.Client {
	base, err := url.Parse(s.url)
	s.must(err)
	return ollama.NewClient(base, &http.Client{Transport: httpClient.Transport, Timeout: patience})
}

func hello(model string, options object) *ollama.ChatRequest {
	return &ollama.ChatRequest{Model: model, Messages: []ollama.Message{{Role: "user", Content: "Hello"}}, Options: options}
}

func greedily(tokens int) object { return object{"num_predict": tokens, "temperature": 0} }

// ollamaChat returns the last line, with the text and the log probabilities of all.
func (s *server) ollamaChat(r *ollama.ChatRequest, each ...func(ollama.ChatResponse)) (last ollama.ChatResponse, err error) {
	err = s.ollama().Chat(s.Context(), r, func(line ollama.ChatResponse) error {
		for _, f := range each {
			f(line)
		}
		line.Message.Content, line.Logprobs = last.Message.Content+line.Message.Content, append(last.Logprobs, line.Logprobs...)
		last = line
		return nil
	})
	return last, err
}

func (s *server) ollamaSays(r *ollama.ChatRequest) ollama.ChatResponse {
	s.Helper()
	last, err := s.ollamaChat(r)
	s.must(err)
	s.equal("done", last.Done, true)
	return last
}

func (s *server) ollamaGenerates(r ollama.GenerateRequest) (last ollama.GenerateResponse) {
	s.Helper()
	s.must(s.ollama().Generate(s.Context(), &r, func(line ollama.GenerateResponse) error {
		line.Response = last.Response + line.Response
		last = line
		return nil
	}))
	return last
}

func (s *server) ollamaRefused(err error, status int, parts ...string) {
	s.Helper()
	refusal, _ := errors.AsType[ollama.StatusError](err)
	if refusal.StatusCode != status {
		s.Fatalf("want status %d, got %v", status, err)
	}
	s.contains(refusal.ErrorMessage, parts...)
}

func (s *server) postOllama(route, body string, h header) reply {
	return s.request(http.MethodPost, s.url+"/api/"+route, []byte(body), h).wait()
}

func TestOllamaWritesWithLlama(t *testing.T) {
	s := newServer(t)
	fim := gguf.Metadata{"tokenizer.ggml.fim_pre_token_id": uint32(1), "tokenizer.ggml.fim_suf_token_id": uint32(2), "tokenizer.ggml.fim_mid_token_id": uint32(3)}
	s.serve(object{"chat": s.llama(gguftest.File(t, gguftest.Spec{Meta: fim}), object{"context": 512})}, nil)

	streamed := s.ollamaSays(hello("Chat:latest", greedily(8)))
	s.equal("reply", fmt.Sprint(streamed.Model, " ", len(streamed.Message.Content), streamed.EvalCount, " ", streamed.DoneReason), "Chat:latest 8 8 length")
	if m := streamed.Metrics; m.PromptEvalCount < len("Hello") || min(m.LoadDuration, m.PromptEvalDuration, m.EvalDuration) <= 1 || m.TotalDuration < m.LoadDuration {
		t.Errorf("figures: %+v", m)
	}
	r := hello("chat", greedily(8))
	r.Stream, r.Logprobs, r.TopLogprobs = new(false), true, 2
	whole := s.ollamaSays(r)
	s.equal("text in one piece", whole.Message.Content, streamed.Message.Content)
	s.equal("a cached prompt counts", whole.PromptEvalCount, streamed.PromptEvalCount)
	s.equal("log probabilities", fmt.Sprint(len(whole.Logprobs), len(whole.Logprobs[0].TopLogprobs)), "8 2")
	stopped := s.ollamaSays(hello("chat", object{"temperature": 0, "num_predict": 8, "stop": []string{whole.Message.Content[:2]}}))
	s.equal("stopped", stopped.Message.Content+stopped.DoneReason, "stop")

	ask := ollama.GenerateRequest{Model: "chat", Prompt: "Hello", Options: greedily(8)}
	s.equal("generated", s.ollamaGenerates(ask).Response, whole.Message.Content)
	next := ask
	next.Context = s.ollamaGenerates(ask).Context
	twice := hello("chat", greedily(8))
	twice.Messages = append(twice.Messages, whole.Message, twice.Messages[0])
	s.equal("a context is the earlier turns", s.ollamaGenerates(next).PromptEvalCount, s.ollamaSays(twice).PromptEvalCount)
	next.Prompt = strings.Repeat("u", 150)
	for range 5 {
		next.Context = s.ollamaGenerates(next).Context
	}
	if len(next.Context) > 200 {
		t.Errorf("a context that outgrew the model's was not shortened: it has %d numbers", len(next.Context))
	}
	asIs := ollama.GenerateRequest{Model: "chat", Prompt: "Hello", Template: "{{ .Prompt }}", Options: greedily(8)}
	first := s.ollamaGenerates(asIs)
	asIs.Context = first.Context
	s.equal("a context without a chat template", s.ollamaGenerates(asIs).PromptEvalCount, first.PromptEvalCount+8+len("Hello"))
	ask.Raw = true
	if raw := s.ollamaGenerates(ask); len(raw.Response) != 8 || raw.Context != nil || raw.PromptEvalCount > len("Hello")+2 {
		t.Errorf("raw: %+v", raw)
	}
	ask.Raw, ask.Suffix = false, strings.Repeat("z", 100)
	for _, stream := range []bool{true, false} {
		ask.Stream = &stream
		if filled := s.ollamaGenerates(ask); len(filled.Response) != 8 || filled.PromptEvalCount < 105 || filled.DoneReason != "length" {
			t.Errorf("with a suffix: %+v", filled)
		}
	}
	for _, raw := range []bool{true, false} {
		formed := s.ollamaGenerates(ollama.GenerateRequest{Model: "chat", Prompt: "Hi", Raw: raw, Format: json.RawMessage(`{"const":"yes"}`), Options: greedily(12)})
		s.contains(formed.Response, `"yes"`)
		formed = s.ollamaGenerates(ollama.GenerateRequest{Model: "chat", Prompt: "Hi", Raw: raw, Format: json.RawMessage(`"json"`), Options: greedily(12)})
		s.contains(formed.Response, "{")
	}

	var agent ollama.ChatRequest
	s.must(json.Unmarshal([]byte(`{"model":"chat","logprobs":true,"options":{"num_predict":2},"messages":[{"role":"user","content":"Hello"},
		{"role":"assistant","tool_calls":[{"function":{"name":"time"}}]},{"role":"tool","content":"noon"}],
		"tools":[{"type":"function","function":{"name":"time","parameters":{"type":"object","properties":{}}}}]}`), &agent))
	if got := s.ollamaSays(&agent); got.PromptEvalCount < whole.PromptEvalCount+50 || len(got.Logprobs) != 2 {
		t.Errorf("with tools: %+v", got)
	}

	long := hello("chat", greedily(2))
	turn := []ollama.Message{{Role: "user", Content: strings.Repeat("u", 60)}, {Role: "assistant", Content: strings.Repeat("a", 60)}}
	long.Messages = append(slices.Repeat(turn, 20), long.Messages...)
	if n := s.ollamaSays(long).PromptEvalCount; n < 120 || n >= 512 {
		t.Errorf("a shortened conversation has %d tokens", n)
	}
	long.Truncate = new(false)
	_, err := s.ollamaChat(long)
	s.ollamaRefused(err, http.StatusBadRequest, "context")

	shown, err := s.ollama().Show(t.Context(), &ollama.ShowRequest{Model: "chat"})
	s.must(err)
	s.equal("capabilities", fmt.Sprint(shown.Capabilities), "[completion tools insert]")
	s.equal("context", shown.ModelInfo[shown.Details.Family+".context_length"], 512.0)
	s.contains(shown.Template, "messages")
}

func TestOllamaThinksAndCallsToolsWithLlama(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts two engines")
	}
	s := newServer(t)
	s.write("think.jinja", `{%- for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking %}<think>{% endif %}{% endif %}`)
	s.serve(object{
		"thinks": s.llama(gguftest.Chat(t), object{"args": "--threads 1 --chat-template-file think.jinja"}),
		"calls":  s.llama(gguftest.ToolCaller(t), object{"overrides": object{"tool_choice": "required", "logit_bias": json.RawMessage(gguftest.ToolBias)}}),
	}, nil)
	shown, err := s.ollama().Show(t.Context(), &ollama.ShowRequest{Model: "thinks"})
	s.must(err)
	s.equal("capabilities", fmt.Sprint(shown.Capabilities), "[completion thinking]")
	s.equal("template", shown.Template, s.read("think.jinja"))

	for _, stream := range []bool{true, false} {
		var thinking string
		var calls []ollama.ToolCall
		gather := func(line ollama.ChatResponse) {
			thinking, calls = thinking+line.Message.Thinking, append(calls, line.Message.ToolCalls...)
		}
		r := hello("thinks", greedily(8))
		r.Stream, r.Think = &stream, &ollama.ThinkValue{Value: true}
		last, err := s.ollamaChat(r, gather)
		s.must(err)
		s.equal("letters of thought and of text", fmt.Sprint(len(thinking), len(last.Message.Content)), "8 0")

		r = hello("calls", greedily(100))
		r.Stream = &stream
		s.must(json.Unmarshal([]byte(`[{"type":"function","function":{"name":"weather","parameters":
			{"type":"object","required":["city"],"properties":{"city":{"type":"string","enum":["Oslo"]}}}}}]`), &r.Tools))
		last, err = s.ollamaChat(r, gather)
		s.must(err)
		if len(calls) == 0 || calls[0].Function.Name != "weather" || calls[0].Function.Arguments.String() != `{"city":"Oslo"}` {
			t.Errorf("got the calls %+v, and %+v", calls, last)
		}
	}
}

func TestOllamaEmbedsWithLlama(t *testing.T) {
	s := newServer(t)
	raw := gguftest.File(t, gguftest.Spec{Kind: "embedding", Context: 64, Meta: gguf.Metadata{"bert.normalize_embeddings": false}})
	s.serve(object{"embed": s.llama(raw, nil)}, nil)
	length := func(v []float32) (sum float64) {
		for _, x := range v {
			sum += float64(x * x)
		}
		return math.Round(math.Sqrt(sum)*1000) / 1000
	}
	embed := func(r ollama.EmbedRequest) *ollama.EmbedResponse {
		r.Model = "embed"
		got, err := s.ollama().Embed(t.Context(), &r)
		s.must(err)
		return got
	}
	two := embed(ollama.EmbedRequest{Input: []string{"one", "two"}}).Embeddings
	s.equal("vectors", fmt.Sprint(len(two), len(two[1]), length(two[1])), "2 64 1")
	short := embed(ollama.EmbedRequest{Input: "two", Dimensions: 8}).Embeddings[0]
	s.equal("short vector", fmt.Sprint(len(short), length(short)), "8 1")

	fits, cut := embed(ollama.EmbedRequest{Input: strings.Repeat("a ", 62)}), embed(ollama.EmbedRequest{Input: strings.Repeat("a ", 62) + strings.Repeat("b ", 99)})
	s.equal("tokens", fmt.Sprint(fits.PromptEvalCount, cut.PromptEvalCount), "64 64")
	s.equal("a cut text is its start", slices.Equal(cut.Embeddings[0], fits.Embeddings[0]), true)
	_, err := s.ollama().Embed(t.Context(), &ollama.EmbedRequest{Model: "embed", Input: strings.Repeat("a ", 63), Truncate: new(false)})
	s.ollamaRefused(err, http.StatusBadRequest, "`context`")

	old, err := s.ollama().Embeddings(t.Context(), &ollama.EmbeddingRequest{Model: "embed", Prompt: "two"})
	s.must(err)
	if scale := old.Embedding[0] / float64(two[1][0]); math.Abs(scale-1) < 0.01 || math.Abs(old.Embedding[5]/float64(two[1][5])/scale-1) > 0.01 {
		t.Errorf("want a multiple of %v, got %v", two[1], old.Embedding)
	}
}

func TestOllamaBatchStreamResumes(t *testing.T) {
	if testing.Short() {
		t.Skip("it writes a long reply")
	}
	const tokens = 2500
	s := newServer(t)
	s.serve(object{"a": s.llama(gguftest.Chat(t), nil)}, nil)
	lines := 0
	cut, err := s.ollamaChat(hello("a:latest@batch", greedily(tokens)), func(ollama.ChatResponse) {
		lines++
		if lines == 1 {
			s.generate("a")
		}
	})
	s.must(err)
	s.equal("interruptions", s.about("a", "interruptions").Int(), int64(1))
	s.equal("tokens", cut.EvalCount, tokens)
	s.equal("letters", len(cut.Message.Content), tokens)
}

func TestOllamaStreamOutlastsALoadAndEndsWithItsError(t *testing.T) {
	s := newServer(t)
	s.serve(object{"a": s.model(script{Name: "a", HoldLoad: true, Tokens: 3}, nil), "b": s.model(script{Name: "b", Tokens: 9, DieAfter: 2}, nil)}, object{"heartbeat": "100ms"})
	// Only a heartbeat lets the load end.
	got, err := s.ollamaChat(hello("a", nil), func(ollama.ChatResponse) { s.release() })
	s.must(err)
	s.equal("text", got.Message.Content, scripted.Text("a", 3))
	s.equal("timed by the clock", got.EvalDuration > 0 && got.PromptEvalDuration > 0, true)
	s.equal("the load is timed", got.LoadDuration > 50*time.Millisecond, true)

	got, err = s.ollamaChat(hello("b", nil))
	if err == nil || got.Done || got.Message.Content != scripted.Text("b", 2) {
		t.Fatalf("want two tokens and an error, got %+v and %v", got, err)
	}
	s.contains(err.Error(), `"b"`)
	s.contains(s.get("/metrics", nil).body, `drayman_http_errors_total{status="502"} 1`)
}

func TestOllamaLoadsAndUnloads(t *testing.T) {
	s := newServer(t)
	s.env = append(s.env, "BOSS=boss-secret", "AGENT=agent-secret")
	s.key = "boss-secret"
	s.serve(s.models(script{}, nil, "a"), object{"keys": object{"boss": object{"env": "BOSS", "scope": "admin"}, "agent": object{"env": "AGENT"}}})
	const unload, once = `{"model":"a","keep_alive":0}`, `{"model":"a","prompt":"Hi","keep_alive":"0s"}`
	agent := bearer("agent-secret")
	running := func() string { return gjson.Get(s.get("/api/ps", agent).body, "models.#.name").Raw }

	s.equal("running", running(), "[]")
	s.contains(s.postOllama("chat", `{"model":"a"}`, agent).body, `"done_reason":"load"`)
	s.counts(`requests_total{class="interactive",model="a",outcome="answered"} 1`)
	s.equal("running", running(), `["a:latest"]`)
	s.contains(s.postOllama("generate", unload, agent).body, `{"code":"forbidden","error":"unloading`)
	s.contains(s.postOllama("generate", once, agent).body, `"done":true`)

	held := s.hold("a")
	s.equal("while it is in use", s.postOllama("generate", unload, nil).status, http.StatusConflict)
	s.release()
	s.answered(held.wait(), "a")
	s.equal("lives", s.lives(), "start a")

	s.contains(s.postOllama("generate", unload, nil).body, `"done_reason":"unload"`)
	s.equal("running", running(), "[]")
	s.contains(s.postOllama("generate", once, nil).body, `"done":true`)
	s.equal("running", running(), "[]")

	s.equal("a wrong key", s.get("/api/tags", bearer("wrong")).status, http.StatusUnauthorized)
	s.equal("the root", s.get("/", bearer("wrong")).body, "Ollama is running")
}

func TestOllamaKeepAlive(t *testing.T) {
	s := newServer(t)
	s.env = append(s.env, "BOSS=boss-secret", "AGENT=agent-secret")
	s.key = "boss-secret"
	s.serve(object{
		"a":      s.model(script{Name: "a"}, object{"unload_after": "1h"}),
		"pinned": s.model(script{Name: "pinned"}, object{"pinned": true, "memory": "1GiB"}),
	}, object{"keys": object{"boss": object{"env": "BOSS", "scope": "admin"}, "agent": object{"env": "AGENT"}}})
	agent := bearer("agent-secret")
	// keep returns the fields that were ignored.
	keep := func(model, value string, key header) string {
		r := s.postOllama("generate", fmt.Sprintf(`{"model":%q,"prompt":"Hi","keep_alive":%s}`, model, value), key)
		s.contains(r.body, `"done":true`)
		return r.header.Get("X-Drayman-Ignored")
	}
	expiry := func(model string) gjson.Result {
		return gjson.Get(s.get("/api/ps", nil).body, `models.#(name=="`+model+`:latest").expires_at`)
	}
	hoursLeft := func(model string) float64 { return math.Round(time.Until(expiry(model).Time()).Hours()) }
	const century = 100 * 365 * 24.0

	s.postOllama("chat", `{"model":"a","keep_alive":"3h"}`, nil)
	s.equal("after a load", hoursLeft("a"), 3.0)
	keep("a", "null", nil)
	s.equal("after a request without one", hoursLeft("a"), 3.0)
	s.equal("ignored", keep("a", "-1", nil), "")
	s.equal("negative", hoursLeft("a"), century)
	keep("a", "0.05", nil)
	s.until("it is unloaded", func() bool { return !expiry("a").Exists() })
	s.contains(s.about("a", "reason.message").Str, "`keep_alive` of 50ms")

	s.equal("shortened without the scope admin", keep("a", `"1ms"`, agent), "keep_alive")
	s.equal("its unload_after", hoursLeft("a"), 1.0)
	keep("a", "7200", agent)
	keep("a", `"1ms"`, nil)
	s.equal("another key still wants it", hoursLeft("a"), 2.0)

	s.equal("on a pinned model", keep("pinned", "0", nil), "keep_alive")
	s.equal("pinned", hoursLeft("pinned"), century)
}

func TestOllamaRoutesAndRefusals(t *testing.T) {
	s := newServer(t)
	s.serve(object{
		"a":     s.model(script{Name: "a"}, object{"aliases": []string{"a:latest", "Org/b:7b", "gpt-*"}}),
		"voice": s.model(script{}, object{"kind": "speech"}),
	}, nil)
	c := s.ollama()
	s.must(c.Heartbeat(t.Context()))
	version, err := c.Version(t.Context())
	s.must(err)
	s.equal("parts of the version", strings.Count(version, "."), 2)
	list, err := c.List(t.Context())
	s.must(err)
	s.equal("models", fmt.Sprint(len(list.Models), list.Models[0].Name, list.Models[1].Name, len(list.Models[0].Digest)), "2Org/b:7ba:latest64")
	for _, name := range []string{"A", "registry.ollama.ai/library/a:latest", "org/B:7B@batch", "a@batch:latest", "gpt-4:latest"} {
		_, err := c.Show(t.Context(), &ollama.ShowRequest{Model: name})
		s.must(err)
	}
	_, err = c.Show(t.Context(), &ollama.ShowRequest{Model: "a:7b"})
	s.ollamaRefused(err, http.StatusNotFound, "model 'a:7b' not found")
	s.ollamaRefused(c.Create(t.Context(), &ollama.CreateRequest{Model: "x"}, nil), http.StatusNotImplemented, "drayman.yaml")

	for fields, want := range map[string]string{
		`"options":{"seed":"x"}`: `"seed" must be a number`, `"stream":"no"`: `"stream" cannot be a JSON string`, `"format":"yaml"`: `"format"`,
		`"think":3`: `"think"`, `"keep_alive":"soon"`: `"keep_alive"`, `"top_logprobs":21`: "0 to 20", `"images":["./cat.png"]`: "base64",
		`"context":[1]`: "/api/chat", `"raw":true,"context":[1]`: `"raw"`, `"template":"{{ .System }}"`: `"raw"`, `"raw":true,"system":"x"`: `"system"`, `,`: "not valid JSON",
		`"_debug_render_only":true`: "/apply-template",
	} {
		r := s.postOllama("generate", `{"model":"a","prompt":"Hi",`+fields+`}`, nil)
		s.equal(fields, r.status, http.StatusBadRequest)
		s.contains(gjson.Get(r.body, "error").Str, want)
	}
	const hi = `{"model":"a","prompt":"Hi"}`
	s.contains(s.postOllama("generate", hi, header{"Prefer": "respond-async"}).body, "/v1/chat/completions")
	s.contains(s.postOllama("generate", hi, header{"X-Drayman-Class": "bach"}).body, "there is no class")
	s.contains(s.get("/api/tag", nil).body, "did you mean")
	s.equal("lives", s.lives(), "nothing")
	r := s.postOllama("generate", hi, nil)
	s.equal("type", r.header.Get("Content-Type"), "application/x-ndjson")
	s.contains(r.header.Get("Server-Timing"), "load;dur=")
	s.equal("ignored", r.header.Get("X-Drayman-Ignored"), "")
	r = s.postOllama("generate", `{"model":"a","prompt":"Hi","shift":true,"runner":null,"options":{"num_ctx":9,"seed":1},"new\nfield":1}`, nil)
	s.equal("ignored", r.header.Get("X-Drayman-Ignored"), "shift, new_field, options.num_ctx")
	s.equal("a deadline", s.postOllama("generate", hi, header{"X-Drayman-Deadline": "soon"}).status, http.StatusBadRequest)

	page, err := http.NewRequestWithContext(t.Context(), http.MethodGet, s.url, nil)
	s.must(err)
	page.Header.Set("Accept", "text/html,*/*")
	moved, err := httpClient.Transport.RoundTrip(page)
	s.must(err)
	defer moved.Body.Close()
	to, err := moved.Location()
	s.must(err)
	s.equal("a browser goes to", to.Path, "/ui/")
}

func TestOllamaStoreIsServed(t *testing.T) {
	s := newServer(t)
	weights, err := os.ReadFile(gguftest.Chat(t))
	s.must(err)
	store := storetest.Store{T: t, Dir: s.path("home/.ollama/models")}
	store.Add("library/tiny/latest", "model", string(weights), "params", `{"num_predict":3,"num_ctx":256}`)
	store.Add("me/Brief/v1", "model", string(weights), "system", strings.Repeat("s", 100), "params", `{"num_predict":5,"num_ctx":256}`)
	status, output := s.run("import", "ollama", s.path("home/.ollama"))
	s.equal(output, status, 0)
	text := strings.ReplaceAll(s.read("drayman.yaml"), ":11434", ":0")
	s.write("drayman.yaml", strings.Replace(text, "    source:", "    args: --threads 1\n    engine_path: "+testkit.LlamaServer(s)+"\n    source:", 1))
	s.start()

	plain, brief := s.ollamaSays(hello("tiny", nil)), s.ollamaSays(hello("me/brief:v1", nil))
	s.equal("tokens", fmt.Sprint(plain.EvalCount, brief.EvalCount, s.ollamaSays(hello("tiny", greedily(7))).EvalCount), "3 5 7")
	s.equal("the system prompt was read", brief.PromptEvalCount > plain.PromptEvalCount+100, true)
	s.generate("tiny:latest")
	s.equal("loads", s.status("models.#.loads").Raw, "[1]")
	shown, err := s.ollama().Show(t.Context(), &ollama.ShowRequest{Model: "me/Brief:v1"})
	s.must(err)
	s.equal("shown", fmt.Sprint(strings.Fields(shown.Parameters), len(shown.System)), "[num_ctx 256 num_predict 5] 100")
}
