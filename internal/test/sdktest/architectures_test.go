package sdktest

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image/color"
	"net/http"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/core/ticket"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/test/testkit"
)

// architecture is a family of models, perhaps with its projector.
type architecture struct {
	family gguftest.Family
	vision bool
}

// meter is a stage that adds up the engine's own counts of the tokens that it has read, over all of its processes.
type meter struct {
	*stage
	earlier  int    // the count of the processes that have ended, less what has been reported
	question string // a user's message of many windows
	// reuses says that the build is expected to reuse a restored slot of this architecture.
	reuses bool
}

// savesEverything reports whether the build is recent enough to save context checkpoints and images with a slot.
func savesEverything(t *testing.T) bool {
	help := must(exec.CommandContext(t.Context(), testkit.LlamaServer(t), "--help").Output())(t)
	return bytes.Contains(help, []byte("--load-mode"))
}

func eachArchitecture(t *testing.T, spec gguftest.Spec, test func(*testing.T, *meter), more ...string) {
	all := []architecture{{gguftest.Gemma3, true}, {gguftest.Qwen35, true}}
	for _, family := range gguftest.Families {
		all = append(all, architecture{family, false})
	}
	current := savesEverything(t)
	for _, a := range all {
		name, args := string(a.family), append([]string{"--metrics", "--ctx-checkpoints", "4"}, more...)
		parts := `{"type":"text","text":"` + strings.Repeat("a long story ", 90) + `"}`
		if a.vision {
			name, args = name+" with an image", append(args, "--mmproj", gguftest.ProjectorFile(t, gguftest.ProjectorSpec{Family: a.family, ImageSize: 64}))
			parts += `,{"type":"image_url","image_url":{"url":"data:image/png;base64,` + base64.StdEncoding.EncodeToString(gguftest.PNG(t, color.White)) + `"}}`
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec := spec
			spec.Family = a.family
			m := &meter{stage: newStage(t, gguftest.File(t, spec), roomy, args...), question: `{"role":"user","content":[` + parts + `]}`}
			m.reuses = current || (!a.vision && a.family != gguftest.Mamba && a.family != gguftest.Qwen35)
			m.stopping = func() { m.earlier += m.count() }
			test(t, m)
		})
	}
}

func (m *meter) count() int {
	_, text := call(m.t, m.node.Turn.Endpoint, http.MethodGet, "/metrics", "")
	return int(must(strconv.ParseFloat(regexp.MustCompile(`(?m)^llamacpp:prompt_tokens_total (.*)$`).FindStringSubmatch(text)[1], 64))(m.t))
}

// read returns how many tokens the engine has read since the last call.
func (m *meter) read() int {
	now := m.count()
	read := m.earlier + now
	m.earlier = -now
	return read
}

func (m *meter) readAtMost(most int, what string) {
	m.t.Helper()
	read := m.read()
	if m.t.Logf("%s: the engine read %d tokens", what, read); m.reuses && read > most {
		m.t.Errorf("%s: that is more than %d; it was cut at %v", what, most, m.yields)
	}
}

func TestEveryArchitectureResumesWithoutReadingItsPromptAgain(t *testing.T) {
	eachArchitecture(t, gguftest.Spec{}, func(t *testing.T, m *meter) {
		const replyTokens = 200
		body := greedy(fmt.Sprintf(`"messages":[%s],"max_tokens":%d`, m.question, replyTokens) + streamed)
		want := gistOf(m.plain(chatPath, body))
		prompt := m.read()
		m.launch += "2" // so that the rate is unknown, and the first slice short
		m.swap()
		m.paused = func() {
			if len(m.yields) == 0 { // the rest of the prompt is read by another process
				m.swap()
			}
		}
		got := gistOf(m.cutting(chatPath, body, cut{at: ticket.Progress{Prompt: 0.01}}, atToken(20, false), atToken(90, true)))
		if m.yielded(3); got != want {
			t.Errorf("cut at %v, the reply is\n%+v, and not\n%+v", m.yields, got, want)
		}
		m.readAtMost(prompt+replyTokens, fmt.Sprintf("for a prompt of %d tokens", prompt))
	})
}

func TestSeededReplyOfAHybridModelIsTheSameInEveryClass(t *testing.T) {
	s := newStage(t, gguftest.File(t, gguftest.Spec{Family: gguftest.Qwen35}), roomy)
	body := `{"seed":3,"cache_prompt":false,"max_tokens":150,` + says("hi") + streamed + `}`
	if got := s.same(chatPath, body); len(got.Content) != 150 {
		t.Errorf("got %+v", got)
	}
}

// The worker reads again what it wrote before a cut. A chat must not have to wait for all of that.
func TestLongReplyOfAHybridModelIsReadAgainInSlices(t *testing.T) {
	const cutAt = 400
	m := &meter{stage: newStage(t, gguftest.File(t, gguftest.Spec{Family: gguftest.Qwen35}), roomy, "--metrics"), reuses: savesEverything(t)}
	m.paused = func() { m.readAtMost(cutAt/4, "up to a pause") }
	m.cutting(chatPath, greedy(says("hi")+`,"max_tokens":900`), atToken(cutAt, false), atToken(cutAt/2, false))
	m.yielded(2)
	m.readAtMost(m.yields[0].Output, "after the second pause, which kept the first slice")
}

// forgetfulTemplate opens the reply's reasoning, and leaves the reasoning of earlier replies out, as Qwen3.5's does.
const forgetfulTemplate = `{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}` +
	`{% if loop.last and m.reasoning_content %}{{ '<think>\n' + m.reasoning_content + '\n</think>\n\n' }}{% endif %}` +
	`{{ (m.content or '') + '<|im_end|>\n' }}{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n<think>\n' }}{% endif %}`

func TestEveryArchitectureKeepsAConversationOverASwap(t *testing.T) {
	const thoughts = 150
	reply := []string{"<think>\n"}
	for i := range thoughts {
		reply = append(reply, fmt.Sprintf("T%d;", i))
	}
	spec := gguftest.Spec{
		Script: gguftest.Script{Chains: [][]string{append(reply, "\n</think>\n\n", "Yes.")}},
		Meta:   gguf.Metadata{"tokenizer.chat_template": forgetfulTemplate},
	}
	eachArchitecture(t, spec, func(t *testing.T, m *meter) {
		history := m.question
		// talk takes a turn.
		talk := func(fields string, cuts ...cut) {
			t.Helper()
			body := `{"messages":[` + history + `]` + fields + `}`
			var answer gjson.Result
			if cuts == nil {
				answer = gjson.Parse(m.plain(chatPath, body))
			} else {
				answer = gjson.Parse(m.cutting(chatPath, body, cuts...))
			}
			message := answer.Get("choices.0.message")
			if message.Get("content").Str != "Yes." || strings.Count(message.Get("reasoning_content").Str, ";") != thoughts {
				t.Fatalf("got %s", answer)
			}
			history += "," + message.Raw + `,{"role":"user","content":"go on"}`
		}
		const turnTokens = 50 // the answer and the next question
		for _, turn := range []struct {
			name, fields string
			cuts         []cut
		}{
			{"a whole reply", "", nil},
			{"a reply that was cut", "", []cut{atToken(5, false), atToken(40, true), atToken(80, false)}},
			{"a seeded reply", `,"seed":1`, nil},
		} {
			talk(turn.fields, turn.cuts...)
			m.swap()
			m.read()
			talk("")
			m.readAtMost(turnTokens, "after "+turn.name)
		}
	})
}
