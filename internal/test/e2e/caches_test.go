package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/engine/checkpoint"
	"drayman/internal/model/gguf/gguftest"
)

// agentRules are 2,000 tokens of a generated model.
var agentRules = strings.Repeat("keep the rules well ", 100)

// opening asks for a short reply to the rules and then to the given messages, which begin with a user's.
func opening(model string, messages ...string) ask {
	list := []object{{"role": "system", "content": agentRules}}
	for i, text := range messages {
		list = append(list, object{"role": []string{"user", "assistant"}[i%2], "content": text})
	}
	return ask{model: model, fields: object{"messages": list, "max_tokens": 2}}
}

// tokensRead returns how many tokens of a reply's prompt were not in a cache.
func (s *server) tokensRead(r reply) int {
	s.Helper()
	if r.status != http.StatusOK {
		s.Fatal(r)
	}
	usage := gjson.Get(r.body, "usage")
	return int(usage.Get("prompt_tokens").Int() - usage.Get("prompt_tokens_details.cached_tokens").Int())
}

func (s *server) cacheFiles(pattern string) int {
	files, err := filepath.Glob(filepath.Join(checkpoint.Dir(s.path("state")), pattern))
	s.must(err)
	return len(files)
}

func TestPromptCachesOutliveTheServerUntilTheyAreCleared(t *testing.T) {
	s := newServer(t)
	weights, task := gguftest.File(t, gguftest.Spec{Context: 8192}), strings.Repeat("mend it ", 80)
	serve := func(context int) {
		s.serve(object{"m": s.llama(weights, object{"context": context})}, object{"state_dir": "state"})
	}
	serve(4096)
	first := s.do(opening("m", task))
	s.stop(syscall.SIGTERM)

	serve(8192)
	s.equal("the conversation was kept", s.tokensRead(s.do(opening("m", task, first.text, "go on"))) < 64, true)
	s.stop(syscall.SIGKILL)

	serve(8192)
	s.equal("the prefix was kept", s.tokensRead(s.do(opening("m", "another task"))) < 128, true)
	s.contains(s.succeeds("cache", "clear"), "Removed 2 prompt caches")
	s.stop(syscall.SIGTERM)
	s.equal("files after a stop", s.cacheFiles("*"), 0)

	serve(8192)
	s.equal("all is read again", s.tokensRead(s.do(opening("m", task))) > len(agentRules), true)
	s.stop(syscall.SIGTERM)
	s.equal("caches", gjson.Get(s.succeeds("cache", "clear", "--json"), "caches").Int(), int64(2))
	s.equal("files", s.cacheFiles("*"), 0)
}

func TestNobodyInheritsAPromptCache(t *testing.T) {
	s := newServer(t)
	s.env = append(s.env, "FIRST=first-secret", "SECOND=second-secret")
	models := object{"m": s.llama(gguftest.File(t, gguftest.Spec{Context: 4096}), nil)}
	top := func(name, variable string) object {
		return object{"state_dir": "state", "trusted_networks": "127.0.0.0/8", "keys": object{name: object{"env": variable}}}
	}
	readsAll := func(what, secret string) {
		t.Helper()
		a := opening("m", "mend it")
		a.header = header{"Authorization": "Bearer " + secret}
		s.equal("all is read "+what, s.tokensRead(s.do(a)) > len(agentRules), true)
	}
	s.serve(models, object{"state_dir": "state"})
	readsAll("at first", "none")
	s.stop(syscall.SIGTERM)

	s.serve(models, top("agent", "FIRST"))
	s.equal("files once there are keys", s.cacheFiles("*"), 0)
	readsAll("for a trusted caller", "none")
	readsAll("for a key", "first-secret")
	s.configure(models, top("agent", "SECOND"))
	s.until("the file is read again", func() bool { return strings.Contains(s.log(), "configuration reloaded") })
	readsAll("for a new secret", "second-secret")
	s.stop(syscall.SIGTERM)

	s.serve(models, top("renamed", "SECOND"))
	readsAll("for a new name", "second-secret")
}

func TestABacklogReadsItsCommonStartOnce(t *testing.T) {
	for _, family := range []gguftest.Family{"", gguftest.Qwen35} {
		t.Run(string(family), func(t *testing.T) {
			s := newServer(t)
			s.serve(object{"m": s.llama(gguftest.File(t, gguftest.Spec{Family: family, Context: 4096}), object{"slots": 4})}, nil)
			var calls []call
			for n := range 8 {
				calls = append(calls, s.send(opening("m@batch", fmt.Sprint(n, " is the question"))))
			}
			var read []int
			for _, c := range calls {
				read = append(read, s.tokensRead(c.wait()))
			}
			slices.Sort(read)
			if read[len(read)-2] > 400 {
				t.Errorf("the requests had %v tokens read", read)
			}
		})
	}
}
