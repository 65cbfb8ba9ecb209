package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/tidwall/gjson"

	"drayman/internal/core/client"
	"drayman/internal/core/reason"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/test/testkit"
	"drayman/internal/test/testkit/scripted"
)

func TestFrozenWorkerIsNotStalled(t *testing.T) {
	const stall = 2 * time.Second
	s := newServer(t)
	s.serve(object{
		"chat":    s.model(script{Name: "chat"}, object{"memory": "1GiB", "hot": true}),
		"summary": s.model(script{Name: "summary"}, object{"memory": "1GiB", "class": "batch", "stall_timeout": stall.String()}),
	}, nil)
	s.awaitState("chat", "ready")
	summary, chat := s.hold("summary"), s.hold("chat")
	pid := s.pid("summary")
	s.until("the kernel has stopped the worker", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return strings.Contains(string(stat), ") T ")
	})
	s.equal("requests", s.status("requests.#.state").Raw, `["running","frozen"]`)
	s.equal("reason", s.status("requests.1.reason.code").Str, string(reason.Outranked))
	time.Sleep(stall + stall/4)
	s.release()
	s.answered(chat.wait(), "chat")
	s.answered(summary.wait(), "summary")
	s.equal("pid", s.pid("summary"), pid)
}

func TestBegunReplyThatCannotResumeDrains(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), nil)
	batch := s.hold("a@batch")
	chat := s.send(ask{model: "a"})
	s.until("ps says why", func() bool { return strings.Contains(s.status("requests.1.reason.message").Str, "cannot be resumed") })
	s.release()
	s.answered(batch.wait(), "a")
	s.answered(chat.wait(), "a")
	s.equal("interruptions", s.about("a", "interruptions").Int(), int64(0))
}

func TestUndeliveredReplyStartsAgain(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), nil)
	batch := s.send(ask{model: "a@batch", user: scripted.Held})
	s.await(scripted.Begin, "a", 1)
	s.chat("a")
	s.release()
	s.answered(batch.wait(), "a")
	s.equal("interruptions", s.about("a", "interruptions").Int(), int64(1))
}

func TestLlamaResumesAfterAChat(t *testing.T) {
	const tokens = 2500
	for way, chatModel := range map[string]string{"slot": "job", "eviction": "chat"} {
		t.Run(way, func(t *testing.T) {
			s := newServer(t)
			big := object{"memory": "6GiB", "slots": 1} // which makes the text repeatable
			s.serve(object{"job": s.llama(gguftest.File(t, gguftest.Spec{Context: 4096}), big), "chat": s.llama(gguftest.Chat(t), big)}, nil)
			job := ask{model: "job@batch", stream: true, fields: object{
				"max_tokens": tokens, "temperature": 0, "cache_prompt": false, "stream_options": object{"include_usage": true},
			}}
			cut := s.send(job)
			<-cut.speaking
			pid := s.pid("job")
			s.generate(chatModel)
			got := cut.wait()
			s.equal("interruptions", s.about("job", "interruptions").Int(), int64(1))
			s.equal("a new worker", s.pid("job") != pid, way == "eviction")

			job.model = "job"
			if want := s.do(job); got.status != http.StatusOK || !got.done || len(got.text) != tokens || got.text != want.text {
				t.Errorf("the interrupted reply has %d letters, the other %d, and they differ: %v", len(got.text), len(want.text), got)
			}
			ids := map[string]bool{}
			for line := range strings.Lines(got.body) {
				if id := gjson.Get(strings.TrimPrefix(line, "data: "), "id"); id.Exists() {
					ids[id.Str] = true
				}
			}
			s.equal("ids", len(ids), 1)
			s.contains(got.body, fmt.Sprintf(`"completion_tokens":%d`, tokens))
			left, _ := filepath.Glob(filepath.Join(checkpoint.Dir(s.path("state")), "request-*"))
			s.equal("checkpoints left", len(left), 0)
		})
	}
}

// The user's own llama-server saves nothing for drayman, and has a copy of the Messages API that cannot give way.
func TestOwnLlamaServerGivesWayInAToolCall(t *testing.T) {
	var words []string
	for i := range 1500 {
		words = append(words, fmt.Sprintf("W%04d", i))
	}
	arguments := `{"text": "` + strings.Join(words, " ") + `"}`
	model := gguftest.File(t, gguftest.Spec{Script: gguftest.Script{Call: gguftest.ToolCall("note", arguments)}, Context: 16384})
	for way, chatModel := range map[string]string{"slot": "own", "eviction": "chat"} {
		t.Run(way, func(t *testing.T) {
			s := newServer(t)
			s.serve(object{"chat": s.llama(gguftest.Chat(t), object{"memory": "6GiB"}), "own": object{
				"cmd":    []string{testkit.LlamaServer(t), "-m", model, "--port", "${PORT}", "-t", "1", "--jinja", "-c", "16384"},
				"engine": "llama.cpp", "memory": "6GiB",
			}}, nil)
			body := `{"model":"own@batch","stream":true,"max_tokens":9000,"messages":[{"role":"user","content":"Go"}],` +
				`"tools":[{"name":"note","input_schema":{"type":"object","properties":{"text":{"type":"string"}}}}]}`
			resp, err := http.Post(s.url+"/v1/messages", "application/json", strings.NewReader(body))
			s.must(err)
			defer resp.Body.Close()
			var got string
			for events, chatted := client.NewEvents(resp.Body), false; ; {
				e, err := events.Next()
				if s.must(err); e.Name == "message_stop" {
					break
				}
				got += gjson.GetBytes(e.Data, "delta.partial_json").Str
				if len(got) > 50 && !chatted {
					s.generate(chatModel)
					chatted = true
				}
			}
			s.equal("arguments", got, arguments)
			s.equal("interruptions", s.about("own", "interruptions").Int(), int64(1))
		})
	}
}

func TestLlamaBlamesTheCallerForBadJSONInABatch(t *testing.T) {
	s := newServer(t)
	s.serve(object{"a": s.llama(gguftest.Chat(t), nil)}, nil)
	body := []byte(`{"model": "a@batch", "messages": [{"role": "user", "content": "two` + "\n" + `lines"}]}`)
	s.refused(s.request(http.MethodPost, s.url+"/v1/chat/completions", body, nil).wait(), http.StatusBadRequest, reason.BadRequest)
}

func TestLlamaKeepsAPromptCacheAcrossASwap(t *testing.T) {
	const length = 3000
	s := newServer(t)
	big := object{"memory": "6GiB"}
	s.serve(object{"a": s.llama(gguftest.File(t, gguftest.Spec{Context: 4096}), big), "b": s.llama(gguftest.Chat(t), big)}, nil)
	talk := sdkChat("a", strings.Repeat("x", length), 4)
	first, err := s.sdk().Chat.Completions.New(t.Context(), talk)
	s.must(err)
	s.generate("b")
	s.equal("a after b", s.about("a", "state").Str, "unloaded")
	talk.Messages = append(talk.Messages, first.Choices[0].Message.ToParam(), openai.UserMessage("Go on"))
	second, err := s.sdk().Chat.Completions.New(t.Context(), talk)
	s.must(err)
	s.equal("the history was cached", second.Usage.PromptTokensDetails.CachedTokens >= length, true)
}
