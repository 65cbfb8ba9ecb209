package sdktest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/core/ticket"
	"drayman/internal/model/gguf/gguftest"
)

// instructions are 3,000 tokens of a generated model.
var instructions = strings.Repeat("keep to the rules ", 3000/18)

// session is the first request of an agent, whose system prompt ends with its surroundings.
func session(surroundings, task string) string {
	return fmt.Sprintf(`"messages":[{"role":"system","content":%q},{"role":"user","content":%q}],"max_tokens":4`, instructions+surroundings, task)
}

// agentContext gives each of a stage's two slots room for a session.
var agentContext = []string{"-c", "8192"}

func newAgentStage(t *testing.T) *stage {
	return newStage(t, gguftest.Chat(t), roomy, append([]string{"--metrics"}, agentContext...)...)
}

// cached is greedy, with the prompt cache left on.
func cached(fields string) string { return `{"model":"m","temperature":0,` + fields + `}` }

func firstLogprob(reply string) float64 {
	return gjson.Get(reply, "choices.0.logprobs.content.0.logprob").Float()
}

func TestEveryArchitectureStartsANewSessionFromItsPrefix(t *testing.T) {
	eachArchitecture(t, gguftest.Spec{}, func(t *testing.T, m *meter) {
		m.reuses = savesEverything(t) || !strings.Contains(m.question, "image_url")
		const own, step = 146, 64 // tokens of a session's surroundings, task and template; the rounding of a prefix
		// With this length the last batch has over 64 tokens with and without a cache, and so rounds alike.
		day := func(n int) string {
			return cached(session(fmt.Sprintf("%d is the day, ", n)+strings.Repeat("and a file ", 4), strings.Repeat("mend it ", 9)) + `,"logprobs":true`)
		}
		long := func(n int) string { return strings.Replace(day(n), "is the day", strings.Repeat("is the day ", 10), 1) }
		m.plain(chatPath, long(1))
		m.swap()
		m.read()
		m.cutting(chatPath, day(2))
		m.readAtMost(len(instructions)/8+step+own, "in the second session, after a swap")
		m.node.Turn.Slot = 0
		got := firstLogprob(m.plain(chatPath, day(3)))
		m.readAtMost(256+own, "in the third, in another slot")
		want := firstLogprob(m.plain(chatPath, strings.Replace(day(3), `"logprobs"`, `"cache_prompt":false,"logprobs"`, 1)))
		if got == 0 || got < want-0.001 || got > want+0.001 {
			t.Errorf("the first token has a logprob of %v, and %v without a cache", got, want)
		}
	}, agentContext...)
}

func TestEveryChatAPIFindsThePrefixOfItsKey(t *testing.T) {
	m := &meter{stage: newAgentStage(t), reuses: true}
	m.plain(chatPath, cached(session("", "first")))
	m.swap()
	m.read()
	for path, body := range map[string]string{
		chatPath:        session("", "second"),
		"/v1/messages":  fmt.Sprintf(`"system":%q,"messages":[{"role":"user","content":"third"}],"max_tokens":4`, instructions),
		"/v1/responses": fmt.Sprintf(`"instructions":%q,"input":"fourth","max_output_tokens":16,"store":false`, instructions),
		"/api/chat":     session("", "fifth") + `,"options":{"num_predict":4}`,
	} {
		m.plain(chatPath, cached(says("something else")+`,"max_tokens":1`))
		m.read()
		m.plain(path, `{"model":"m",`+body+`}`)
		m.readAtMost(128, path)
	}
	m.secret = "other"
	m.plain(chatPath, cached(session("", "sixth")))
	if read := m.read(); read < len(instructions) {
		t.Errorf("another key had only %d tokens read", read)
	}
}

func TestAPromptStartsFromAnotherIdleSlot(t *testing.T) {
	m := &meter{stage: newAgentStage(t), reuses: true}
	m.plain(chatPath, cached(says(instructions+"who?")+`,"max_tokens":4`))
	m.read()
	m.node.Turn.Slot = 0
	m.plain(chatPath, cached(says(instructions+"why?")+`,"max_tokens":4`))
	m.readAtMost(128, "for a second question")
}

func TestARequestThatRefusesTheCacheLeavesNoFile(t *testing.T) {
	s := newAgentStage(t)
	s.plain(chatPath, cached(session("", "one")+`,"cache_prompt":false`))
	s.cutting(chatPath, cached(session("", "two")+`,"cache_prompt":false`))
	s.plain("/v1/messages", fmt.Sprintf(`{"model":"m","system":%q,"messages":[{"role":"user","content":"three"}],"max_tokens":4,"cache_prompt":false}`, instructions))
	s.swap()
	if files := s.files("*"); len(files) > 0 {
		t.Errorf("there are %v", files)
	}
}

// llama.cpp 9222 keeps a slot's context checkpoints through a restore, and would wind back to another prompt's state.
func TestARestoredSlotIsNotWoundBackToAnotherPrompt(t *testing.T) {
	s := newStage(t, gguftest.File(t, gguftest.Spec{Family: gguftest.Qwen35}), roomy)
	talk := func(story, last, fields string) float64 {
		return firstLogprob(s.plain(chatPath, fmt.Sprintf(`{"model":"m","messages":[{"role":"user","content":%q},{"role":"assistant","content":"yes"},`+
			`{"role":"user","content":%q}],"temperature":0,"max_tokens":1,"logprobs":true%s}`, strings.Repeat(story, 100), last, fields)))
	}
	talk("a long story ", strings.Repeat("go on ", 20), "")
	talk("a sad report ", strings.Repeat("go on ", 20), "")
	got, want := talk("a long story ", "stop", ""), talk("a long story ", "stop", `,"cache_prompt":false`)
	if got == 0 || got < want-0.0003 || got > want+0.0003 {
		t.Errorf("the first token has a logprob of %v, and %v without a cache", got, want)
	}
}

func TestAGrowingTextLeavesNoPrefixes(t *testing.T) {
	s := newAgentStage(t)
	for turn := range 3 {
		s.plain(textPath, cached(fmt.Sprintf(`"prompt":%q,"max_tokens":1`, instructions+strings.Repeat("and so on ", 30*turn))))
	}
	if files := s.files("prefix"); len(files) > 0 {
		t.Errorf("there are %v", files)
	}
}

func TestARequestThatIsCutStillSavesItsPrefix(t *testing.T) {
	s := newAgentStage(t)
	s.cutting(chatPath, cached(session("", "mend it")), cut{at: ticket.Progress{Prompt: 0.01}})
	s.yielded(1)
	if len(s.files("prefix")) != 1 {
		t.Errorf("there are %v", s.files("*"))
	}
}
