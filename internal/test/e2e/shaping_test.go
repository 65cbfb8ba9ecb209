package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/tidwall/gjson"

	"drayman/internal/test/testkit/scripted"
)

func TestBatchLinesGetTheirModelsDefaults(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, object{"defaults": object{"max_tokens": 2}, "variants": object{"short": object{"overrides": object{"max_tokens": 1}}}}, "a"), nil)
	lines := batchLine(1, "") + batchLine(2, `,"max_tokens":3`) + `{"custom_id":"3","body":{"model":"short","messages":[],"max_tokens":3}}`
	results := s.results(s.awaitBatch(s.batch(lines), is(openai.BatchStatusCompleted)).OutputFileID)
	s.equal("results", len(results), 3)
	for i, r := range results {
		s.equal("text", r.Get("response.body.choices.0.message.content").Str, scripted.Text("a", []int{2, 3, 1}[i]))
	}
}

func TestUnlistedModelStillAnswers(t *testing.T) {
	s := newServer(t)
	s.serve(object{"a": s.model(script{Name: "a"}, object{"unlisted": true, "aliases": "other"}), "b": s.model(script{Name: "b"}, nil)}, nil)
	s.equal("OpenAI's list", gjson.Get(s.get("/v1/models", nil).body, "data.#.id").Raw, `["b"]`)
	s.equal("Ollama's list", gjson.Get(s.get("/api/tags", nil).body, "models.#.name").Raw, `["b:latest"]`)
	s.equal("by name", s.get("/v1/models/a", nil).status, http.StatusOK)
	s.answered(s.do(ask{model: "other"}), "a")
}

func TestPassThroughTeachesNoTimings(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), nil)
	timed := func() bool { return gjson.Get(s.get("/models/a", nil).body, "last_latency_ms").Exists() }
	s.equal("status", s.get("/upstream/a/health", nil).status, http.StatusOK)
	s.awaitRequests(0)
	s.equal("timed after the pass-through", timed(), false)
	s.chat("a")
	s.until("a chat is timed", timed)
}

func TestAVariantNamesTheModelForTheWorker(t *testing.T) {
	s := newServer(t)
	more := object{"aliases": "plain", "variants": object{"small": object{"upstream_name": "org/small"}}, "address": "http://localhost:${PORT}"}
	s.serve(s.models(script{}, more, "a"), nil)
	s.answered(s.do(ask{model: "small"}), "a")
	s.answered(s.do(ask{model: "plain"}), "a")
	s.awaitBatch(s.batch(`{"custom_id":"1","body":{"model":"small","messages":[]}}`), is(openai.BatchStatusCompleted))
	var got []string
	for _, event := range s.events().Of(scripted.Begin, "a") {
		got = append(got, event.Model)
	}
	s.equal("the names that the worker got", strings.Join(got, " "), "org/small a org/small")
}
