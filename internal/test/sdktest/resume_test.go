package sdktest

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/openai/openai-go/v3"
	"github.com/tidwall/gjson"

	"drayman/internal/core/ticket"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/model/library/librarytest"
)

const (
	chatPath = "/v1/chat/completions"
	textPath = "/v1/completions"
	streamed = `,"stream":true,"stream_options":{"include_usage":true}`
)

func greedy(fields string) string {
	return `{"model":"m","temperature":0,"cache_prompt":false,` + fields + `}`
}

func says(text string) string {
	return `"messages":[{"role":"user","content":` + strconv.Quote(text) + `}]`
}

// same checks that a request gives with the cuts what it gives when it is not preemptible.
func (s *stage) same(path, body string, cuts ...cut) gist {
	s.t.Helper()
	want := gistOf(s.plain(path, body))
	if path == chatPath {
		want.Roles = 1 // llama-server leaves it out when the first token is half a character
	}
	if diff := cmp.Diff(want, gistOf(s.cutting(path, body, cuts...))); diff != "" || s.holds > 0 {
		s.t.Errorf("%.200s cut at %v, held %d times (-whole +cut):\n%s", body, s.yields, s.holds, diff)
	}
	return want
}

func (s *stage) yielded(times int) {
	s.t.Helper()
	if len(s.yields) != times {
		s.t.Errorf("yielded at %v, want %d times", s.yields, times)
	}
}

func TestResumedReplyIsOneReply(t *testing.T) {
	s := newStage(t, gguftest.Chat(t), roomy)
	for path, fields := range map[string]string{chatPath: says("hi"), textPath: `"prompt":"hi"`} {
		for _, form := range []string{"", streamed, `,"stream":true`} {
			body := greedy(fields + `,"max_tokens":200` + form)
			s.same(path, body)
			s.same(path, body, atToken(1, false), atToken(9, true), atToken(30, false))
			s.yielded(3)
		}
	}
	s.same(textPath, greedy(`"prompt":[1,300,301],"max_tokens":200`), atToken(5, false))
	s.same(chatPath, greedy(says("hi")+`,"max_completion_tokens":200,"repeat_penalty":1.5,"frequency_penalty":1`), atToken(5, false))
	s.yielded(1)
	if reusable, known := s.node.Turn.Session.Restores(); !reusable || !known {
		t.Errorf("reusable %v, known %v", reusable, known)
	}
}

func TestEveryCutHonoursStopsAndLimits(t *testing.T) {
	s := newStage(t, gguftest.Chat(t), roomy)
	const lively = `,"frequency_penalty":2,"repeat_last_n":20`
	text := s.same(chatPath, greedy(says("hi")+lively+`,"max_tokens":40`)).Content
	for n := 1; n <= 14; n++ {
		if got := s.same(chatPath, greedy(says("hi")+lively+`,"stop":"`+text[8:14]+`"`+streamed), atToken(n, false)); got.Content != text[:8] {
			t.Fatalf("got %q of %q", got.Content, text)
		}
		s.same(chatPath, greedy(says("hi")+lively+`,"max_tokens":12,"stop":["`+text[8:12]+`!"]`), atToken(n, false))
	}
}

// The server's own grammar makes the model say characters of several tokens.
func TestCutInsideACharacter(t *testing.T) {
	s := newStage(t, gguftest.Chat(t), roomy, "--grammar", `root ::= ("é" | "語" | "🙂")+`)
	for n := 1; n <= 12; n++ {
		body := greedy(says("hi") + `,"max_tokens":60,"ignore_eos":true` + streamed)
		if got := s.same(chatPath, body, atToken(n, false)); len(got.Content) < 50 || strings.ContainsAny(got.Content, "abc") {
			t.Fatalf("got %q", got.Content)
		}
		s.yielded(1)
	}
}

// A template whose reasoning is open from the start.
const thinkTemplate = `{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}` +
	`{% if m.reasoning_content %}{{ '<think>' + m.reasoning_content + '</think>\n' }}{% endif %}{{ (m.content or '') + '<|im_end|>\n' }}{% endfor %}` +
	`{% if add_generation_prompt %}{{ '<|im_start|>assistant\n<think>' }}{% endif %}`

// thinker is the generated model, whose reply to "hi" starts "orvmplbguz", with a special token that ends reasoning in place of the b.
func thinker(t *testing.T) string {
	tokens := []string{"<unk>", "<s>", "<|im_end|>", "<|im_start|>"}
	kinds := []int32{gguf.TokenUnknown, gguf.TokenControl, gguf.TokenControl, gguf.TokenControl}
	for b := range 256 {
		tokens, kinds = append(tokens, fmt.Sprintf("<0x%02X>", b)), append(kinds, gguf.TokenByte)
	}
	tokens, kinds = append(tokens, "▁"), append(kinds, gguf.TokenNormal)
	for c := '!'; c <= '~'; c++ {
		if c == 'b' {
			tokens, kinds = append(tokens, "</think>"), append(kinds, gguf.TokenControl)
		} else {
			tokens, kinds = append(tokens, string(c)), append(kinds, gguf.TokenNormal)
		}
	}
	return gguftest.File(t, gguftest.Spec{Meta: gguf.Metadata{
		"tokenizer.chat_template": thinkTemplate, "tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": kinds,
	}})
}

func TestReasoningStaysInItsField(t *testing.T) {
	special := thinker(t)
	body := greedy(says("hi") + `,"frequency_penalty":2,"repeat_last_n":20,"max_tokens":100` + streamed)
	for _, s := range []*stage{newStage(t, special, roomy), newStage(t, special, 0)} {
		for n := 1; n <= 11; n++ {
			if got := s.same(chatPath, body, atToken(n, false)); got.Reasoning != "orvmpl" || len(got.Content) < 80 {
				t.Fatalf("got %+v", got)
			}
			s.yielded(1)
		}
	}
}

func TestPrefillKeepsItsProgress(t *testing.T) {
	s := newStage(t, gguftest.Chat(t), roomy)
	long := says(strings.Repeat("a long story ", 80))
	story := strconv.Quote(strings.Repeat("a long story ", 80))
	for _, c := range []struct{ path, fields string }{
		{chatPath, long}, {chatPath, long + streamed}, {chatPath, long + `,"grammar":"root ::= [a-z]+"`},
		{"/v1/messages", long}, {"/v1/responses", `"max_output_tokens":20,"input":` + story}, {"/completion", `"prompt":` + story},
	} {
		s.launch += "2" // so that the rate is unknown, and the first slice short
		s.swap()
		body := greedy(c.fields + `,"max_tokens":20`)
		// text has the text and the prompt's counts of a whole reply on any route.
		text := func(reply string) string {
			return fmt.Sprint(gistOf(reply).Content, gistOf(reply).Usage, gjson.Get(reply, "[content,output.0.content,usage,timings.cache_n,timings.prompt_n]").Raw)
		}
		got := text(s.cutting(c.path, body, cut{at: ticket.Progress{Prompt: 0.01}}))
		if len(s.yields) != 1 || !s.yields[0].Resumable || s.yields[0].Prompt <= 0 || s.yields[0].Prompt >= 1 {
			t.Errorf("yielded at %v", s.yields)
		}
		if reusable, _ := s.node.Turn.Session.Restores(); !reusable {
			t.Error("the checkpoint was not used")
		}
		if diff := cmp.Diff(text(s.plain(c.path, body)), got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestResumeWithoutCheckpoints(t *testing.T) {
	s := newStage(t, gguftest.Chat(t), 0)
	s.same(chatPath, greedy(says("hi")+`,"max_tokens":200`+streamed), atToken(9, true), atToken(20, false))
	s.yielded(2)
	s.store = nil
	s.attach()
	if got := gistOf(s.cutting(chatPath, `{"seed":7,"max_tokens":200,`+says("hi")+`}`, atToken(9, false))); len(got.Content) != 200 {
		t.Errorf("got %+v", got)
	}
	s.yielded(1)
}

func TestWhatCannotResumeRestartsOrDrains(t *testing.T) {
	s := newStage(t, gguftest.Chat(t), roomy)
	for path, fields := range map[string]string{
		chatPath:      says("hi") + `,"max_tokens":300,"grammar":"root ::= [a-z]{400}"`,
		"/completion": `"prompt":"hi","n_predict":300`,
	} {
		reply := s.cutting(path, greedy(fields), atToken(9, false))
		text := gjson.Get(reply, "[choices.0.message.content,content].0").Str
		if len(text) != 300 || s.holds != 0 || len(s.yields) != 1 || s.yields[0].Output != 0 {
			t.Errorf("%s: %d holds, yields %v, %.300s", path, s.holds, s.yields, reply)
		}
		if s.cutting(path, greedy(fields+streamed), atToken(9, true)); s.holds != 1 || len(s.yields) != 0 {
			t.Errorf("%s streamed: %d holds, yields %v", path, s.holds, s.yields)
		}
	}
}

func TestConversationsKeepTheirPromptCaches(t *testing.T) {
	s := newStage(t, gguftest.Chat(t), roomy)
	history := map[string]string{}
	talk := func(who string, send func(path, body string) string) (cached, prompt int64) {
		if history[who] == "" {
			history[who] = `{"role":"system","content":"be brief"},{"role":"user","content":"` + strings.Repeat(who, 400) + `"}`
		}
		reply := gjson.Parse(send(chatPath, `{"max_tokens":8,"messages":[`+history[who]+`]}`))
		history[who] += `,` + reply.Get("choices.0.message").Raw + `,{"role":"user","content":"go on"}`
		return reply.Get("usage.prompt_tokens_details.cached_tokens").Int(), reply.Get("usage.prompt_tokens").Int()
	}
	batch := func(path, body string) string { return s.cutting(path, body) }
	talk("a", batch)
	talk("b", s.plain)
	for round := range 3 {
		for who, send := range map[string]func(string, string) string{"a": batch, "b": s.plain} {
			if s.plain(chatPath, greedy(says("hi")+`,"max_tokens":1`)); round == 1 {
				s.swap()
			}
			if cached, prompt := talk(who, send); prompt-cached > 50 {
				t.Errorf("round %d: %s had %d of %d tokens cached", round, who, cached, prompt)
			}
			if round == 2 {
				s.swap()
			}
		}
	}
	if cached, prompt := talk("a", s.plain); prompt-cached > 50 {
		t.Errorf("%d of %d tokens were cached after a swap", cached, prompt)
	}
	if files := s.files("prompt"); len(files) != 2 {
		t.Errorf("two conversations have %v", files)
	}
}

func TestLeavingRemovesTheCheckpoint(t *testing.T) {
	s := newStage(t, gguftest.Chat(t), roomy)
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	interrupt := make(chan ticket.Interruption, 1)
	s.node.Turn.Preemptible, s.node.Turn.Interrupt = true, interrupt
	s.node.OnReport = func(p ticket.Progress) {
		if p.Output == 5 {
			interrupt <- ticket.Interruption{}
		}
	}
	s.node.OnYield = func(ticket.Progress) ticket.Turn {
		files := s.files("request")
		if len(files) != 1 || must(os.Stat(files[0]))(t).Mode().Perm() != 0o600 {
			t.Errorf("want one private checkpoint, got %v", files)
		}
		leave()
		return s.node.Turn
	}
	params := chatParams
	params.Tools, params.MaxTokens = nil, openai.Int(1900)
	if _, err := s.openai.Chat.Completions.New(ctx, params); err == nil {
		t.Error("the request was answered")
	}
	<-s.node.Results
	s.eventually("checkpoints are left", func() bool { return len(s.files("request")) == 0 })
}

func TestInputsAreSentInParts(t *testing.T) {
	var inputs []string
	for i := range 400 { // several of the largest groups
		inputs = append(inputs, fmt.Sprintf(`"%c %c"`, 'a'+i%26, 'a'+i/26))
	}
	texts := "[" + strings.Join(inputs, ",") + "]"
	for _, c := range []struct{ model, flag, path, body string }{
		{gguftest.Embedder(t), "--embeddings", "/v1/embeddings", `{"input":` + texts + `}`},
		{gguftest.Reranker(t), "--reranking", "/v1/rerank", `{"query":"a","top_n":3,"documents":` + texts + `}`},
	} {
		s := newStage(t, c.model, roomy, c.flag)
		var want json.RawMessage // the engine's own reply to the whole request
		if err := checkpoint.Exchange(t.Context(), s.node.Turn.Endpoint, c.path, json.RawMessage(c.body), &want); err != nil {
			t.Fatal(err)
		}
		got := s.cutting(c.path, c.body, cut{at: ticket.Progress{Prompt: 0.2}}, cut{at: ticket.Progress{Prompt: 0.6}, evict: true})
		exceptModel := cmpopts.IgnoreMapEntries(func(key string, _ any) bool { return key == "model" })
		if diff := cmp.Diff(gjson.ParseBytes(want).Value(), gjson.Parse(got).Value(), exceptModel, cmpopts.EquateApprox(0, 0.001)); diff != "" {
			t.Errorf("%s (-whole +parts):\n%s", c.path, diff)
		}
		if len(s.yields) != 2 || !s.yields[0].Resumable || s.yields[1].Prompt < 0.6 {
			t.Errorf("%s yielded at %v", c.path, s.yields)
		}
	}
}

// DRAYMAN_TEST_CUTS sets the number of requests.
func TestRandomCutsOnARealModel(t *testing.T) {
	model := librarytest.Real(t, "hf:HuggingFaceTB/SmolLM2-135M-Instruct")
	s := newStage(t, model.Path, roomy)
	rounds, _ := strconv.Atoi(os.Getenv("DRAYMAN_TEST_CUTS"))
	topics := []string{"Say good morning in Japanese and Russian.", "Write a Python function that adds.", "List three emojis.", "Tell a story."}
	for i := range max(rounds, 1) {
		random := rand.New(rand.NewPCG(1, uint64(i)))
		prompt := strings.Repeat(fmt.Sprintf("Note %d is of no interest. ", i), random.IntN(2)*random.IntN(30)) + topics[i%len(topics)]
		var cuts []cut
		for range 3 {
			cuts = append(cuts, cut{at: ticket.Progress{Output: random.IntN(3) * random.IntN(8)}, evict: random.IntN(2) == 0, after: time.Duration(random.IntN(60)) * time.Millisecond})
		}
		s.same(chatPath, greedy(says(prompt)+`,"max_tokens":24`+streamed), cuts...)
		t.Log(s.yields)
	}
}
