package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"drayman/internal/model/gguf/gguftest"
)

func TestAShortRequestPassesABatchOfItsClass(t *testing.T) {
	s := newServer(t)
	s.serve(object{"embedding": s.llama(gguftest.Embedder(t), nil), "rerank": s.llama(gguftest.Reranker(t), nil)}, nil)
	var passages []string
	for i := range 128 {
		passages = append(passages, strings.Repeat(string(rune('a'+i%26))+" ", 100+i)+fmt.Sprint(i))
	}
	for _, c := range []struct {
		model, path string
		batch, tiny object
	}{
		{"embedding", "/v1/embeddings", object{"input": passages}, object{"input": "a"}},
		{"rerank", "/v1/rerank", object{"query": "a", "documents": passages}, object{"query": "a", "documents": []string{"b", "c"}}},
	} {
		send := func(fields object) call { return s.send(ask{model: c.model, path: c.path, fields: fields}) }
		tinyAlone, batchAlone := send(c.tiny).wait(), send(c.batch).wait()
		s.equal("the status", batchAlone.status, http.StatusOK)

		// The batch may end before the short request has come, so it gets a few tries.
		for try := 0; s.about(c.model, "interruptions").Int() == 0; try++ {
			if try == 10 {
				t.Fatalf("%s: no batch was passed", c.path)
			}
			batch := send(c.batch)
			for range 5 {
				s.equal("the short reply", send(c.tiny).wait().body, tinyAlone.body)
			}
			s.equal("the batch's reply is the same", batch.wait().body == batchAlone.body, true)
		}
	}
}
