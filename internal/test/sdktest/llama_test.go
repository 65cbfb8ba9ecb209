package sdktest

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/openai/openai-go/v3"

	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/test/testkit"
)

func startLlama(t *testing.T, model string, args ...string) launch.Endpoint {
	worker, _ := startKillable(t, model, args...)
	return worker
}

func startKillable(t *testing.T, model string, args ...string) (worker launch.Endpoint, kill func()) {
	binary := testkit.LlamaServer(t)
	dir := must(os.MkdirTemp("", "llama"))(t) // short enough for a socket's path
	t.Cleanup(func() { os.RemoveAll(dir) })
	worker = launch.Endpoint{Socket: filepath.Join(dir, "w.sock")}
	cmd := exec.CommandContext(t.Context(), binary, append(args, "-m", model, "--host", worker.Socket, "-np", "2", "-t", "1")...)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	t.Cleanup(kill)
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(5 * time.Millisecond) {
		if status, _ := call(t, worker, http.MethodGet, "/health", ""); status == http.StatusOK {
			return worker, kill
		}
	}
	t.Fatal("llama-server did not start")
	return worker, kill
}

// call returns a status of zero if nothing listens.
func call(t *testing.T, to launch.Endpoint, method, path, body string) (int, string) {
	c := client.For(to)
	resp, err := c.Do(must(c.NewRequest(t.Context(), method, path, strings.NewReader(body)))(t))
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	return resp.StatusCode, string(must(io.ReadAll(resp.Body))(t))
}

func (f *front) post(t *testing.T, path, body string) (int, string) {
	return call(t, launch.Endpoint{URL: f.url, Token: f.secret}, http.MethodPost, path, body)
}

// steady blanks what differs from one call to the next, and keeps the keys.
func steady(v any) any {
	switch v := v.(type) {
	case []any:
		for _, element := range v {
			steady(element)
		}
	case map[string]any:
		for key, value := range v {
			if key == "id" || key == "call_id" || key == "model" || strings.HasPrefix(key, "created") || key == "completed_at" ||
				strings.HasSuffix(key, "_ms") || strings.HasSuffix(key, "_per_second") {
				v[key] = value != nil
			}
			steady(value)
			if key == "completion_tokens_details" || (key == "logprobs" && value == nil) { // which llama-server leaves out
				delete(v, key)
			}
		}
	}
	return v
}

// compare asks the worker directly and through drayman, and returns drayman's reply.
func (f *front) compare(t *testing.T, path, fields string) string {
	t.Helper()
	body := `{"model":"m","temperature":0,"cache_prompt":false,` + fields + `}`
	status, direct := call(t, f.node.Turn.Endpoint, http.MethodPost, path, body)
	_, carried := f.post(t, path, body)
	var want, got any
	if status != http.StatusOK || json.Unmarshal([]byte(direct), &want) != nil || json.Unmarshal([]byte(carried), &got) != nil {
		t.Fatalf("%s %s:\n%s\n%s", path, fields, direct, carried)
	}
	if diff := cmp.Diff(steady(want), steady(got), cmpopts.EquateApprox(0, 0.01)); diff != "" || !strings.Contains(carried, `"model":"m"`) {
		t.Errorf("%s %s (-direct +carried):\n%s", path, fields, diff)
	}
	if result := <-f.node.Results; result.PromptTokens == 0 || result.OutputTokens == 0 {
		t.Errorf("%s %s taught %+v", path, fields, result)
	}
	return carried
}

func TestToolCallsOnLlamaServer(t *testing.T) {
	model := gguftest.File(t, gguftest.Spec{Script: gguftest.Script{Call: gguftest.ToolCall("f", `{"a": "x"}`)}})
	f := serve(t, launch.LlamaCpp, startLlama(t, model))
	const (
		schema = `{"type":"object","properties":{"a":{"enum":["x"]}},"required":["a"]}`
		hi     = `"messages":[{"role":"user","content":"hi"}],"max_tokens":99,`
	)
	reply := f.compare(t, chatPath, hi+`"tools":[{"type":"function","function":{"name":"f","parameters":`+schema+`}}]`)
	if !strings.Contains(reply, `"finish_reason":"tool_calls"`) {
		t.Errorf("no tool was called: %s", reply)
	}
}

func TestAssembledReplyEqualsLlamaServers(t *testing.T) {
	f := serve(t, launch.LlamaCpp, startLlama(t, gguftest.Chat(t)))
	const (
		hi    = `"messages":[{"role":"user","content":"hi"}],"max_tokens":6`
		tools = `,"tools":[{"type":"function","function":{"name":"f","parameters":{"type":"object","properties":{}}}}]`
	)
	for _, c := range []struct{ path, fields string }{
		{"/v1/chat/completions", hi},
		{"/v1/chat/completions", hi + `,"logprobs":true,"top_logprobs":2`},
		{"/v1/chat/completions", hi + `,"stop":["r"]`},
		{"/v1/chat/completions", hi + tools},
		{"/v1/chat/completions", hi + tools + `,"logprobs":true,"top_logprobs":1`},
		{"/v1/chat/completions", `"messages":[{"role":"user","content":"hi"}],"max_tokens":99,"grammar":"root ::= \"é\\n\\\"\""`},
		{"/v1/completions", `"prompt":"hi","max_tokens":6,"logprobs":2`},
	} {
		f.compare(t, c.path, c.fields)
	}
	for _, c := range []struct{ path, body, says string }{
		{"/v1/messages", `{}`, "has no message"},
		{"/v1/chat/completions", `{"messages":[{"role":"user","content":"\q"}]}`, "parse error"},
		{"/v1/completions", `{"prompt":"` + strings.Repeat("a", 9000) + `"}`, `"n_ctx"`},
		{"/v1/embeddings", `{"input":"a"}`, "wrong_model_kind"},
	} {
		if status, text := f.post(t, c.path, c.body); status != http.StatusBadRequest || !strings.Contains(text, c.says) {
			t.Errorf("%s %.50s: %d %s", c.path, c.body, status, text)
		}
	}
}

func TestSDKsOnLlamaServer(t *testing.T) {
	f, ctx := serve(t, launch.LlamaCpp, startLlama(t, gguftest.Chat(t), "--temp", "0")), t.Context()
	same := func(route, whole, streamed string) {
		if len(whole) != 8 || whole != streamed {
			t.Errorf("%s gave %q whole and %q streamed", route, whole, streamed)
		}
	}
	var chat openai.ChatCompletionAccumulator
	for _, chunk := range must(drain(f.openai.Chat.Completions.NewStreaming(ctx, chatParams)))(t) {
		if raw := chunk.RawJSON(); !chat.AddChunk(chunk) || chunk.Model != "m" || len(chunk.Choices) != 1 || strings.Contains(raw, "prompt_progress") {
			t.Errorf("chunk %s", raw)
		}
	}
	if result := <-f.node.Results; result.OutputTokens != 8 || result.Prefill == 0 {
		t.Errorf("the stream taught %+v", result)
	}
	same("chat", must(f.openai.Chat.Completions.New(ctx, chatParams))(t).Choices[0].Message.Content, chat.Choices[0].Message.Content)

	events := must(drain(f.openai.Responses.NewStreaming(ctx, responseParams)))(t)
	same("responses", must(f.openai.Responses.New(ctx, responseParams))(t).OutputText(), events[len(events)-1].Response.OutputText())

	var message anthropic.Message
	for _, event := range must(drain(f.anthropic.Messages.NewStreaming(ctx, messageParams)))(t) {
		if err := message.Accumulate(event); err != nil {
			t.Fatal(err)
		}
	}
	same("messages", must(f.anthropic.Messages.New(ctx, messageParams))(t).Content[0].Text, message.Content[0].Text)
	if count := must(f.anthropic.Messages.CountTokens(ctx, anthropic.MessageCountTokensParams{Model: "m", Messages: messageParams.Messages}))(t); count.InputTokens == 0 {
		t.Error("counted no tokens")
	}
}

func TestEmbedAndRerankOnLlamaServer(t *testing.T) {
	f := serve(t, launch.LlamaCpp, startLlama(t, gguftest.Embedder(t), "--embeddings", "-ub", "64"))
	input := openai.EmbeddingNewParamsInputUnion{OfArrayOfStrings: []string{"a", "b"}}
	if got := must(f.openai.Embeddings.New(t.Context(), openai.EmbeddingNewParams{Model: "m", Input: input}))(t); len(got.Data) != 2 || len(got.Data[1].Embedding) != 64 {
		t.Errorf("got %s", got.RawJSON())
	}
	if status, text := f.post(t, "/v1/embeddings", `{"input":"`+strings.Repeat("a ", 100)+`"}`); status != http.StatusBadRequest {
		t.Errorf("long input: %d %s", status, text)
	}
	f = serve(t, launch.LlamaCpp, startLlama(t, gguftest.Reranker(t), "--reranking"))
	if status, text := f.post(t, "/v2/rerank", `{"query":"a","documents":["b","c"]}`); status != http.StatusOK || strings.Count(text, "relevance_score") != 2 {
		t.Errorf("rerank: %d %s", status, text)
	}
}
