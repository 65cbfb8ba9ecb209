package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/model/gguf/gguftest"
)

func TestEdgeScoresLieBetweenZeroAndOne(t *testing.T) {
	s := newServer(t)
	// This worker scores each document with the number that it consists of.
	worker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct{ Documents []string }
		_ = json.NewDecoder(r.Body).Decode(&request) // a probe has no body
		var results []object
		for i, document := range request.Documents {
			results = append(results, object{"index": i, "relevance_score": json.Number(document)})
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(object{"results": results})
	}))
	defer worker.Close()
	s.serve(object{"reranker-int8": object{"url": worker.URL}}, nil)
	for _, step := range [][3]string{
		{"probabilities stay as they are", "0.2 1.00001 0", "1:1.000 0:0.200 2:0.000"},
		{"logits keep their order", "-11.1 40 0 50 -1", "3:1.000 1:1.000 2:0.500 4:0.269 0:0.000"},
		{"later logits have the same scale", "0 1", "1:0.731 0:0.500"},
	} {
		var got []string
		reply := s.task("kb.query.rerank", object{"query": "q", "documents": strings.Fields(step[1])})
		for _, result := range reply.Get("outputs.results").Array() {
			score := result.Get("relevance_score").Float()
			s.equal("in range", score >= 0 && score <= 1, true)
			got = append(got, fmt.Sprintf("%d:%.3f", result.Get("index").Int(), score))
		}
		s.equal(step[0], strings.Join(got, " "), step[2])
	}
}

func TestEdgeScoresOfABERTAreTheSigmoidOfItsLogits(t *testing.T) {
	s := newServer(t)
	s.serve(object{"reranker-int8": s.llama(gguftest.Reranker(t), nil)}, nil)
	request := object{"model": "reranker-int8", "query": "a horse", "documents": []string{"a cart"}}
	logit := gjson.Get(s.post("/v1/rerank", request, nil).body, "results.0.relevance_score").Float()
	score := s.task("kb.query.rerank", request).Get("outputs.results.0.relevance_score").Float()
	if want := 1 / (1 + math.Exp(-logit)); math.Abs(score-want) > 1e-4 {
		s.Errorf("the logit %v has the score %v, want %v", logit, score, want)
	}
}
