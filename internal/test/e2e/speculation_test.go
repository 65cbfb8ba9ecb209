package e2e

import (
	"net/http"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/model/gguf/gguftest"
)

func TestLogprobsAreWholeOnAModelThatSpeculates(t *testing.T) {
	const tokens = 200
	s, weights := newServer(t), gguftest.Chat(t)
	s.serve(object{
		"usual": s.llama(weights, nil), "off": s.llama(weights, object{"speculation": false}),
		"own": s.llama(weights, object{"args": "--threads 1 --spec-type ngram-simple"}),
	}, nil)
	request := func(model string, logprobs bool) ask {
		return ask{model: model, fields: object{"max_tokens": tokens, "temperature": 0, "logprobs": logprobs}}
	}
	reply := func(model string, logprobs bool) gjson.Result {
		return gjson.Parse(s.do(request(model, logprobs)).body)
	}
	s.refused(s.do(request("own", true)), http.StatusBadRequest, reason.BadRequest, "speculation: false")
	s.equal("drafts when it is off", reply("off", false).Get("timings.draft_n").Int(), int64(0))

	// A greedy reply of this model soon repeats itself.
	drafted, first := reply("usual", false).Get("timings.draft_n").Int() > 0, s.pid("usual")
	negative := ask{model: "usual", fields: object{"logprobs": true, "top_logprobs": -3}}
	s.refused(s.do(negative), http.StatusBadRequest, reason.BadRequest, "`top_logprobs` must not be negative")
	s.equal("the worker after a refusal", s.pid("usual"), first)
	_, checked := s.run("check", "--json")
	s.equal("drafts by default", drafted, gjson.Get(checked, `models.#(name=="usual").command.#(=="--spec-type")`).Exists())
	s.equal("logprobs", reply("usual", true).Get("choices.0.logprobs.content.#").Int(), int64(tokens))
	s.equal("reloaded", s.pid("usual") != first, drafted)
}
