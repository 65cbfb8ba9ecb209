package plan_test

import (
	"regexp"
	"strings"
	"testing"

	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/engine/llamacpp/plan/plantest"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
)

func TestChatOnTheEngine(t *testing.T) {
	s := plantest.Start(t, plan.Input{Weights: gguftest.File(t, gguftest.Spec{Shards: 2, Type: gguf.Q8}), Name: "mine", Context: 512, Slots: 2})
	request := map[string]any{"messages": []any{map[string]string{"role": "user", "content": "é"}}, "max_tokens": 1000}
	reply := s.Post(t, "/v1/chat/completions", request)
	if reply.Get("model").Str != "mine" || reply.Get("usage.total_tokens").Int() != 512 ||
		!regexp.MustCompile(`^[a-z]{400,}$`).MatchString(reply.Get("choices.0.message.content").Str) {
		t.Errorf("want letters up to one slot's context, got %s", reply)
	}
	request["tools"] = []any{map[string]any{"type": "function", "function": map[string]any{"name": "weather", "parameters": map[string]any{}}}}
	if prompt := s.Post(t, "/apply-template", request).Get("prompt").Str; !strings.Contains(prompt, "weather") {
		t.Errorf("the prompt does not show the tool: %s", prompt)
	}
}

func TestFullContextInputs(t *testing.T) {
	embedder := plantest.Start(t, plan.Input{Weights: gguftest.File(t, gguftest.Spec{Kind: launch.Embedding, Context: 2560})})
	reranker := plantest.Start(t, plan.Input{Weights: gguftest.File(t, gguftest.Spec{Kind: launch.Rerank, Context: 1024})})
	decoder := plantest.Start(t, plan.Input{Weights: gguftest.Chat(t), Kind: launch.Embedding, Context: 1024})
	for want, got := range map[int64]int64{
		2560: embedder.Post(t, "/v1/embeddings", map[string]any{"input": strings.Repeat("a ", 2558)}).Get("usage.prompt_tokens").Int(),
		1001: decoder.Post(t, "/v1/embeddings", map[string]any{"input": strings.Repeat("a", 1000)}).Get("usage.prompt_tokens").Int(),
	} {
		if got != want {
			t.Errorf("embedded %d tokens, want %d", got, want)
		}
	}
	reply := reranker.Post(t, "/v1/rerank", map[string]any{"query": "q", "documents": []string{strings.Repeat("a ", 1020)}})
	if reply.Get("usage.prompt_tokens").Int() != 1024 {
		t.Errorf("got %s", reply)
	}
}

// llama.cpp's own converter may state no pooling for a cross-encoder, and leaves only its head to go by.
func TestCrossEncoderThatStatesNoPooling(t *testing.T) {
	spec := gguftest.Spec{Kind: launch.Rerank, Meta: gguf.Metadata{"bert.pooling_type": nil}}
	request := map[string]any{"query": "q", "documents": []string{"some text"}}
	const score = "results.0.relevance_score"
	got := plantest.Start(t, plan.Input{Weights: gguftest.File(t, spec)}).Post(t, "/v1/rerank", request).Get(score).Num
	want := plantest.Start(t, plan.Input{Weights: gguftest.Reranker(t)}).Post(t, "/v1/rerank", request).Get(score).Num
	if got != want || got == 0 {
		t.Errorf("it scores %g, and %g when it states rank pooling", got, want)
	}
}
