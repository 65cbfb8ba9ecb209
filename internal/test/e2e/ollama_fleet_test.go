package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	ollama "github.com/ollama/ollama/api"
	"github.com/tidwall/gjson"

	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
)

// Behind a balancer, a caller cannot choose the node that it reaches.
func TestFleetGivesOllamasAnswersOnAnyNode(t *testing.T) {
	nodes := newNodes(t, "front", "back")
	front, back := nodes[0], nodes[1]
	raw := gguftest.File(t, gguftest.Spec{Kind: "embedding", Context: 64, Meta: gguf.Metadata{"bert.normalize_embeddings": false}})
	front.join(front.models(script{}, nil, "near"), nil)
	back.join(object{"embed": back.llama(raw, object{"hot": true}), "hidden": back.model(script{}, object{"unlisted": true})}, nil)
	awaitLoaded("embed", back)
	front.until("it knows that the model is ready", func() bool { return front.sees(back, `models.#(name=="embed").state`).Str == "ready" })

	var old [][]float64
	for _, n := range nodes {
		got, err := n.ollama().Embeddings(t.Context(), &ollama.EmbeddingRequest{Model: "embed", Prompt: "two"})
		n.must(err)
		old = append(old, got.Embedding)
		cut, err := n.ollama().Embed(t.Context(), &ollama.EmbedRequest{Model: "embed", Input: strings.Repeat("a ", 200)})
		n.must(err)
		n.equal("tokens of a long input", cut.PromptEvalCount, 64)
		shown := n.request(http.MethodPost, n.url+"/api/show", []byte(`{"model": "embed"}`), nil).wait()
		n.contains(shown.body, `.context_length":64`)
	}
	if !slices.Equal(old[0], old[1]) {
		t.Errorf("one text has two vectors: %v and %v", old[0], old[1])
	}

	tags := func() string { return fmt.Sprint(gjson.Get(front.get("/api/tags", nil).body, "models.#.name").Array()) }
	front.equal("tags", tags(), "[embed:latest near:latest]")
	front.fleet(0, "drain", "back")
	front.equal("tags during a drain", tags(), "[near:latest]")
}
