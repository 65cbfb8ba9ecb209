package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/model/library/librarytest"
	"drayman/internal/test/testkit"
)

// llama configures weights on the real llama-server, on one thread so that tests can share the cores.
func (s *server) llama(source string, more object) object {
	m := object{"source": source, "engine_path": testkit.LlamaServer(s), "gpus": []int{}, "args": "--threads 1"}
	maps.Copy(m, more)
	return m
}

// generate requires an answer of a generated model, which has one letter for each token.
func (s *server) generate(model string) {
	s.Helper()
	if r := s.do(ask{model: model, fields: object{"max_tokens": 4}}); r.status != http.StatusOK || len(r.text) != 4 {
		s.Fatalf("want four letters from %s, got %v", model, r)
	}
}

func (s *server) embed(model string, texts ...string) [][]float64 {
	s.Helper()
	r, err := s.sdk().Embeddings.New(s.Context(), openai.EmbeddingNewParams{Model: model, Input: openai.EmbeddingNewParamsInputUnion{OfArrayOfStrings: texts}})
	s.must(err)
	if len(r.Data) != len(texts) {
		s.Fatalf("%d vectors for %d texts", len(r.Data), len(texts))
	}
	var vectors [][]float64
	for _, d := range r.Data {
		vectors = append(vectors, d.Embedding)
	}
	return vectors
}

func TestLlamaWithTheOpenAISDK(t *testing.T) {
	s := newServer(t)
	s.serve(object{"chat": s.llama(gguftest.Chat(t), nil), "embed": s.llama(gguftest.Embedder(t), nil)}, nil)
	whole, err := s.sdk().Chat.Completions.New(t.Context(), sdkChat("chat", "Hello", 8))
	s.must(err)
	s.equal("tokens", whole.Usage.CompletionTokens, int64(8))
	s.equal("letters", len(whole.Choices[0].Message.Content), 8)
	streamed, err := s.sdkStream(sdkChat("chat", "Hello", 8))
	s.must(err)
	s.equal("streamed text", streamed, whole.Choices[0].Message.Content)
	s.equal("dimensions", len(s.embed("embed", "one", "two")[1]), 64)
	s.refused(s.do(ask{model: "embed"}), http.StatusBadRequest, reason.WrongKind)
	long := strings.Repeat("a ", 9000)
	for _, input := range []any{long, []string{"a", long}} {
		s.refused(s.post("/v1/embeddings", object{"model": "embed", "input": input}, nil), http.StatusBadRequest, reason.ContextExceeded)
	}
}

func TestLlamaSwapsUnderABudget(t *testing.T) {
	s := newServer(t)
	big := object{"memory": "6GiB"}
	s.serve(object{"a": s.llama(gguftest.Chat(t), big), "b": s.llama(gguftest.File(t, gguftest.Spec{Seed: 2}), big)}, nil)
	s.generate("a")
	first := s.pid("a")
	s.generate("b")
	s.equal("a lives", alive(first), false)
	s.generate("a")
	s.equal("states", s.status("models.#.state").Raw, `["ready","unloaded"]`)
}

func TestLlamaTruncatedFileEvictsNothing(t *testing.T) {
	s := newServer(t)
	big, path := object{"memory": "6GiB"}, gguftest.Chat(t)
	s.serve(object{"good": s.llama(gguftest.Chat(t), big), "cut": s.llama(path, big)}, nil)
	s.generate("good")
	pid := s.pid("good")
	info, err := os.Stat(path)
	s.must(err)
	s.must(os.Truncate(path, info.Size()-1000)) // after drayman's first look at it
	s.refused(s.do(ask{model: "cut"}), http.StatusServiceUnavailable, reason.ModelUnavailable, path)
	s.generate("good")
	s.equal("pid", s.pid("good"), pid)
}

func TestLlamaBadFlag(t *testing.T) {
	s := newServer(t)
	s.serve(object{"a": s.llama(gguftest.Chat(t), object{"args": "--no-such-flag"})}, nil)
	s.refused(s.do(ask{model: "a"}), http.StatusBadGateway, reason.LoadFailed, "invalid argument: --no-such-flag")
}

func TestLlamaTakesFlagsThatCurrentBuildsDropped(t *testing.T) {
	s := newServer(t)
	s.serve(object{"a": s.llama(gguftest.Chat(t), object{"args": "--threads 1 --no-mmap --mlock"})}, nil)
	s.equal("status", s.do(ask{model: "a", fields: object{"max_tokens": 1}}).status, http.StatusOK)
}

func TestLlamaKilledMidStream(t *testing.T) {
	s := newServer(t)
	s.serve(object{"a": s.llama(gguftest.File(t, gguftest.Spec{Context: 32768}), nil)}, nil)
	c := s.send(ask{model: "a", stream: true, fields: object{"max_tokens": 30000}})
	<-c.speaking
	pid := s.pid("a")
	if pid <= 0 {
		t.Fatalf("no worker: %v", c.wait())
	}
	s.must(syscall.Kill(pid, syscall.SIGKILL))
	s.brokeOff(c.wait(), "SIGKILL")
	s.generate("a")
}

func TestLlamaDiesWithDrayman(t *testing.T) {
	s := newServer(t)
	s.serve(object{"a": s.llama(gguftest.Chat(t), nil)}, nil)
	s.generate("a")
	pid := s.pid("a")
	s.equal("llama-server lives", alive(pid), true)
	s.stop(syscall.SIGKILL)
	s.until("llama-server has gone", func() bool { return !alive(pid) })
	s.start()
	s.generate("a")
}

func TestLlamaConversationReturnsToItsSlot(t *testing.T) {
	s := newServer(t)
	// Without its second cache in RAM, llama-server has a prompt only in the slot that read it.
	s.serve(object{"a": s.llama(gguftest.Chat(t), object{"slots": 2, "args": "--threads 1 --cache-ram 0"})}, nil)
	const length = 300
	talks := []openai.ChatCompletionNewParams{sdkChat("a", strings.Repeat("x", length), 4), sdkChat("a", strings.Repeat("y", length), 4)}
	for turn, i := range []int{0, 1, 1, 0, 1, 0} {
		r, err := s.sdk().Chat.Completions.New(t.Context(), talks[i])
		s.must(err)
		s.equal(fmt.Sprint("turn ", turn, " is cached"), r.Usage.PromptTokensDetails.CachedTokens >= length, turn >= 2)
		talks[i].Messages = append(talks[i].Messages, r.Choices[0].Message.ToParam(), openai.UserMessage("Go on"))
	}
}

func TestRealModels(t *testing.T) {
	if testing.Short() {
		t.Skip("loads real models")
	}
	s := newServer(t)
	models := object{}
	for name, source := range map[string]string{
		"chat": "hf:HuggingFaceTB/SmolLM2-135M-Instruct", "embed": "hf:sentence-transformers/all-MiniLM-L6-v2", "rank": "hf:cross-encoder/ms-marco-MiniLM-L6-v2",
	} {
		models[name] = s.llama(librarytest.Real(t, source).Path, nil)
	}
	// By drayman's own estimates, the chat model leaves no room for another.
	s.configure(models, nil)
	_, report := s.run("check", "--json")
	s.serve(models, object{"memory": fmt.Sprint(gjson.Get(report, `models.#(name=="chat").memory_bytes.ram`).Int()>>20+1, "MiB")})

	v := s.embed("embed", "A horse pulls the cart.", "The wagon is drawn by a pony.", "Interest rates rose.")
	s.equal("dimensions", len(v[0]), 384)
	s.equal("like is nearer to like", dot(v[0], v[1]) > dot(v[0], v[2])+0.2, true)
	r := s.do(ask{model: "rank", path: "/v1/rerank", fields: object{
		"query": "What is the capital of France?", "documents": []string{"Horses eat hay.", "Paris is the capital of France."},
	}})
	s.equal("best document", gjson.Get(r.body, "results.0.index").Raw, "1")
	text, err := s.sdkStream(sdkChat("chat", "What is the capital of France?", 12))
	s.must(err)
	s.contains(text, "Paris")
	s.equal("the embedder gave way", s.about("embed", "reason.code").Str, string(reason.Evicted))
	s.equal("the same after a swap", dot(s.embed("embed", "A horse pulls the cart.")[0], v[0]) > 0.999, true)
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}
