package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/gguf/gguftest"
	"drayman/internal/testkit"
)

func TestKeysShareNoPromptOnALlamaServerOfYourOwn(t *testing.T) {
	s := newServer(t)
	own := func(engine string, flags ...string) object {
		cmd := []string{testkit.LlamaServer(s), "-m", gguftest.Chat(t), "-t", "1", "-c", "2048", "--no-warmup", "--port", "${PORT}"}
		return object{"cmd": append(cmd, flags...), "engine": engine, "memory": "100MiB"}
	}
	s.serve(object{"plain": own("openai"), "named": own("llama.cpp"), "ram": own("openai", "--cache-ram", "64")}, s.withKeys(object{}))
	for _, model := range []string{"plain", "named", "ram"} {
		for path, field := range map[string]string{
			"/v1/chat/completions": "usage.prompt_tokens_details.cached_tokens",
			"/v1/messages":         "usage.cache_read_input_tokens",
			"/v1/responses":        "usage.input_tokens_details.cached_tokens",
			"/completion":          "timings.cache_n",
		} {
			cached := func(key, text string) int64 {
				fields := object{"messages": []object{{"role": "user", "content": text}}, "max_tokens": 1}
				switch path {
				case "/v1/responses":
					fields = object{"input": text, "max_output_tokens": 16}
				case "/completion":
					fields = object{"prompt": text, "n_predict": 1}
				}
				r := s.do(ask{model: model, path: path, fields: fields, header: bearer(key)})
				count := gjson.Get(r.body, field)
				if r.status != http.StatusOK || !count.Exists() {
					t.Fatalf("%s %s: %v", model, path, r)
				}
				return count.Int()
			}
			secret := path + strings.Repeat(" The code is 4719.", 10)
			cached("one", secret)
			if got := cached("one", secret); got < 100 && model != "ram" {
				t.Errorf("%s %s: a key got back only %d tokens of its own prompt", model, path, got)
			}
			if got := cached("two", "Something else"); got > 0 {
				t.Errorf("%s %s: another key found %d tokens in the slot", model, path, got)
			}
			if got := cached("two", secret); got > 30 { // the template's opening is in its own first prompt too
				t.Errorf("%s %s: another key found %d tokens in the server's RAM", model, path, got)
			}
		}
	}
}

func TestBareCompletionKeepsToOneSlot(t *testing.T) {
	s := newServer(t)
	s.serve(object{"a": s.llama(gguftest.Chat(t), object{"slots": 2})}, nil)
	r := s.do(ask{model: "a", path: "/completion", fields: object{"prompt": []string{"one", "two"}, "n_cmpl": 2, "n_predict": 3}})
	s.equal("indexes", gjson.Get(r.body, "#.index").Raw, "[0,1,2,3]")
	s.equal("slots", gjson.Get(r.body, "#.id_slot").Raw, "[0,0,0,0]")
	s.equal("tokens", gjson.Get(r.body, "#.tokens_predicted").Raw, "[3,3,3,3]")
	s.contains(gjson.Get(r.body, "1.prompt").Str, "one")
	s.contains(gjson.Get(r.body, "2.prompt").Str, "two")
}
