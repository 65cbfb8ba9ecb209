package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/client"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/test/testkit"
)

const noteLetters = 120

// serveLlamaSleeper serves "job", a real llama-server with 64 MiB of mapped weights, "chat", which fits beside it
// only while it sleeps, and "whole", which takes all the memory.
func (s *server) serveLlamaSleeper() {
	spec := gguftest.Spec{Layers: 4, Width: 512, FeedForward: 2048, Context: 1024, Meta: gguf.Metadata{"tokenizer.chat_template": gguftest.ToolTemplate}}
	weights := gguftest.File(s, spec)
	testkit.NeedPageCache(s, weights)
	s.serve(object{
		"job":   s.llama(weights, object{"memory": "1GiB"}),
		"chat":  s.model(script{Name: "chat", Delay: 20 * time.Millisecond}, object{"memory": fmt.Sprint(9<<10+56, "MiB"), "sleep": "never", "unload_after": "1ms"}),
		"whole": s.model(script{Name: "whole"}, object{"memory": "10GiB", "sleep": "never", "unload_after": "1ms"}),
	}, nil)
}

// takeNote returns the arguments of a sampled tool call of "job". It calls midway once they have the given length.
func (s *server) takeNote(seed, length int, midway func()) (arguments string) {
	s.Helper()
	schema := fmt.Sprintf(`{"type":"object","properties":{"text":{"type":"string","pattern":"^[a-z]{%d}$"}},"required":["text"]}`, noteLetters)
	body := fmt.Sprintf(`{"model":"job@batch","stream":true,"seed":%d,"temperature":1,"cache_prompt":false,"max_tokens":400,"logit_bias":%s,`+
		`"messages":[{"role":"user","content":"Go"}],"tool_choice":"required","parallel_tool_calls":false,`+
		`"tools":[{"type":"function","function":{"name":"note","parameters":%s}}]}`, seed, gguftest.ToolBias, schema)
	resp, err := http.Post(s.url+chatPath, "application/json", strings.NewReader(body))
	s.must(err)
	defer resp.Body.Close()
	for events := client.NewEvents(resp.Body); ; {
		e, err := events.Next()
		s.must(err)
		if string(e.Data) == "[DONE]" {
			break
		}
		arguments += gjson.GetBytes(e.Data, "choices.0.delta.tool_calls.0.function.arguments").Str
		if len(arguments) >= length && midway != nil {
			midway()
			midway = nil
		}
	}
	if !json.Valid([]byte(arguments)) || len(gjson.Get(arguments, "text").Str) != noteLetters {
		s.Fatalf("the call has the arguments %q", arguments)
	}
	return arguments
}

// chatWhileJobSleeps reports whether the job's worker was frozen in the middle of its reply while the chat was answered.
func (s *server) chatWhileJobSleeps() bool {
	chat := s.send(ask{model: "chat"})
	slept := false
	answered := make(chan reply, 1)
	go func() { answered <- chat.wait() }()
	for len(answered) == 0 && !slept {
		job := s.status(`{"job":models.#(name=="job"),"requests":requests.#(model=="job")#}`)
		slept = job.Get("job.state").Str == "sleeping" && job.Get("requests.#").Int() == 1 && readProcess(int(job.Get("job.workers.0.pid").Int())).state == "T"
	}
	s.answered(<-answered, "chat")
	return slept
}

// TestSoakOfRepliesAcrossASleep tries 2 sleeps, or 100 with DRAYMAN_SOAK_ROUNDS.
func TestSoakOfRepliesAcrossASleep(t *testing.T) {
	const sleepsPerSeed = 4
	wanted := 2
	if os.Getenv("DRAYMAN_SOAK_ROUNDS") != "" {
		wanted = 100
	}
	s := newServer(t)
	s.serveLlamaSleeper()
	var want string
	seen, sleeps := map[string]bool{}, 0
	for try := 0; sleeps < wanted; try++ {
		if try > 2*wanted+5 {
			t.Fatalf("only %d of %d replies were put to sleep", sleeps, try)
		}
		seed := try / sleepsPerSeed
		if try%sleepsPerSeed == 0 {
			want = s.takeNote(seed, 0, nil)
			s.equal("another seed gave the same reply", seen[want], false)
			seen[want] = true
		}
		got := s.takeNote(seed, 1+try*37%(noteLetters/2), func() {
			if s.chatWhileJobSleeps() {
				sleeps++
			}
		})
		s.equal(fmt.Sprint("the reply of seed ", seed), got, want)
	}
	s.equal("interruptions", s.about("job", "interruptions").Int(), int64(0))
	t.Logf("%d replies of %d seeds went on across a sleep, as user %d", sleeps, len(seen), os.Geteuid())
}

func TestLlamaSleeperThatMustGoKeepsItsReply(t *testing.T) {
	s := newServer(t)
	s.serveLlamaSleeper()
	var first int
	s.takeNote(1, 1, func() {
		first = s.pid("job")
		chat := s.hold("chat")
		s.awaitState("job", "sleeping")
		whole := s.send(ask{model: "whole"})
		s.awaitRequests(3)
		s.release()
		s.answered(chat.wait(), "chat")
		s.answered(whole.wait(), "whole")
	})
	s.equal("its first worker lives", alive(first), false)
}

func TestLlamaSleeperThatIsKilledKeepsItsReply(t *testing.T) {
	s := newServer(t)
	s.serveLlamaSleeper()
	s.takeNote(1, 1, func() {
		chat := s.hold("chat")
		s.awaitState("job", "sleeping")
		s.must(syscall.Kill(s.pid("job"), syscall.SIGKILL))
		s.awaitState("job", "unloaded")
		s.release()
		s.answered(chat.wait(), "chat")
	})
	s.equal("loads", s.about("job", "loads").Int(), int64(2))
}

func TestLlamaSleeperDiesWithDrayman(t *testing.T) {
	s := newServer(t)
	s.serveLlamaSleeper()
	s.generate("job")
	pid := s.pid("job")
	s.chat("chat")
	s.equal("the state of its process", readProcess(pid).state, "T")
	s.stop(syscall.SIGKILL)
	s.until("llama-server has gone", func() bool { return !alive(pid) })
}
