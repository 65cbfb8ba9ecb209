package convert_test

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"

	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/engine/llamacpp/plan/plantest"
	"drayman/internal/model/library/librarytest"
	"drayman/internal/test/testkit"
)

// reference is what transformers gives; testdata/reference.py writes it.
type reference struct {
	Texts, Prompts, Answers, Queries, Documents []string

	ChatTokens         [][]int64 `json:"chat_tokens"`
	BERTTokens         [][]int64 `json:"bert_tokens"`
	Embeddings, Scores [][]float64
}

func serve(t *testing.T, source string) (*plantest.Server, reference) {
	testkit.LlamaServer(t) // skip before downloading
	var want reference
	text, err := os.ReadFile("testdata/reference.json")
	if err == nil {
		err = json.Unmarshal(text, &want)
	}
	if err != nil {
		t.Fatal(err)
	}
	return plantest.Start(t, plan.Input{Weights: librarytest.Real(t, source).Path, Context: 512}), want
}

func checkTokens(t *testing.T, s *plantest.Server, texts []string, want [][]int64) {
	for i, text := range texts {
		var got []int64
		for _, id := range s.Post(t, "/tokenize", map[string]any{"content": text, "add_special": true}).Get("tokens").Array() {
			got = append(got, id.Int())
		}
		if !slices.Equal(got, want[i]) {
			t.Errorf("%q:\n got %v\nwant %v", text, got, want[i])
		}
	}
}

func TestRealChat(t *testing.T) {
	s, want := serve(t, "hf:HuggingFaceTB/SmolLM2-135M-Instruct")
	checkTokens(t, s, want.Texts, want.ChatTokens)
	for i, prompt := range want.Prompts {
		reply := s.Post(t, "/v1/chat/completions", map[string]any{
			"messages": []any{map[string]string{"role": "user", "content": prompt}}, "temperature": 0, "max_tokens": 16,
		})
		if got := reply.Get("choices.0.message.content").Str; got != want.Answers[i] {
			t.Errorf("%q: got %q, want %q", prompt, got, want.Answers[i])
		}
	}
}

func TestRealEmbedder(t *testing.T) {
	s, want := serve(t, "hf:sentence-transformers/all-MiniLM-L6-v2")
	checkTokens(t, s, want.Texts, want.BERTTokens)
	for i, vector := range want.Embeddings {
		var cosine float64
		for j, x := range s.Post(t, "/v1/embeddings", map[string]any{"input": want.Texts[i]}).Get("data.0.embedding").Array() {
			cosine += x.Float() * vector[j]
		}
		if t.Logf("%q: cosine %.6f", want.Texts[i], cosine); math.Abs(cosine-1) > 1e-3 {
			t.Fail()
		}
	}
}

func TestRealReranker(t *testing.T) {
	s, want := serve(t, "hf:cross-encoder/ms-marco-MiniLM-L6-v2")
	var worst, sum, count float64
	for i, query := range want.Queries {
		for _, result := range s.Post(t, "/v1/rerank", map[string]any{"query": query, "documents": want.Documents}).Get("results").Array() {
			off := math.Abs(result.Get("relevance_score").Float() - want.Scores[i][result.Get("index").Int()])
			worst, sum, count = max(worst, off), sum+off, count+1
		}
	}
	t.Logf("%v scores differ by %.3f on average, and by %.3f at most", count, sum/count, worst)
	if int(count) != len(want.Queries)*len(want.Documents) || worst > 0.3 || sum/count > 0.05 {
		t.Fail()
	}
}
