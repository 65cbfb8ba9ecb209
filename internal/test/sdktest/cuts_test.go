package sdktest

import (
	stdcmp "cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image/color"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/tidwall/gjson"

	"drayman/internal/api"
	"drayman/internal/core/ticket"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/model/library/librarytest"
)

const (
	noteSchema = `{"type":"object","properties":{"path":{"type":"string","maxLength":12},"mode":{"enum":[600,644]},"text":{"type":"string","maxLength":40}},` +
		`"required":["path","mode","text"],"additionalProperties":false}`
	noteTool   = `"name":"note","parameters":` + noteSchema
	noteFormat = `,"response_format":{"type":"json_schema","json_schema":{"name":"note","schema":` + noteSchema + `}}`
	chatTools  = `,"tools":[{"type":"function","function":{` + noteTool + `}}]`
	question   = "Write a note about a horse."
)

// kind is one sort of stream.
type kind struct{ name, path, body string }

// kindsOfStream are the six that callers send. With forced, they make the model call its tool.
func kindsOfStream(forced bool) []kind {
	var choice [2]string
	if forced {
		choice = [2]string{`,"tool_choice":"required","parallel_tool_calls":false`, `,"tool_choice":{"type":"any","disable_parallel_tool_use":true}`}
	}
	const limit = `,"max_tokens":120`
	return []kind{
		{"text", chatPath, greedy(says(question) + `,"max_tokens":24` + streamed)},
		{"schema", chatPath, greedy(says(question) + limit + noteFormat + streamed)},
		{"tools", chatPath, greedy(says(question) + limit + chatTools + choice[0] + streamed)},
		{"messages", "/v1/messages", greedy(says(question) + limit + `,"stream":true,"tools":[{"name":"note","input_schema":` + noteSchema + `}]` + choice[1])},
		{"responses", "/v1/responses", greedy(`"input":"` + question + `","max_output_tokens":120,"stream":true,"tools":[{"type":"function",` + noteTool + `}]` + choice[0])},
		{"ollama", "/api/chat", `{"model":"m","options":{"temperature":0,"num_predict":120},` + says(question) + chatTools + `}`},
	}
}

var noteScript = gguftest.Script{
	Call:  gguftest.Thought("A note, then.") + "One moment." + gguftest.ToolCall("note", `{"path": "A.txt", "mode": 644, "text": "The \"Horse\"\nRan"}`),
	Plain: `{"path": "B.md", "mode": 600, "text": "Two Ponies"}`,
}

// everyCut sends a request once whole, and then cuts it at each of its tokens in the given ways. It returns
// the whole reply and the others.
func (s *stage) everyCut(k kind, evictions ...bool) (whole said, cut []said) {
	s.t.Helper()
	whole = saidOn(s.t, k.path, s.plain(k.path, k.body))
	yields := 0
	for _, evict := range evictions {
		for n := 1; n < int(whole.Output); n += max(s.stride, 1) {
			cut = append(cut, saidOn(s.t, k.path, s.cutting(k.path, k.body, atToken(n, evict))))
			yields += len(s.yields)
			if s.holds > 0 {
				s.t.Fatalf("%s would not give way at token %d", k.name, n)
			}
		}
	}
	if 2*yields < len(cut) { // the last tokens of a call send nothing, so no cut falls among them
		s.t.Errorf("%s gave way in only %d of %d tries", k.name, yields, len(cut))
	}
	return whole, cut
}

// allSame checks that no cut changes the reply, and returns that.
func (s *stage) allSame(k kind, evictions ...bool) said {
	s.t.Helper()
	whole, cut := s.everyCut(k, evictions...)
	for i, got := range cut {
		if diff := cmp.Diff(whole, got); diff != "" {
			s.t.Fatalf("%s, cut number %d (-whole +cut):\n%s", k.name, i+1, diff)
		}
	}
	return whole
}

// checkNotes requires a reply's arguments, or its text if that is to be JSON, to fit the schema.
func checkNotes(t *testing.T, k kind, got said) {
	t.Helper()
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("note.json", must(jsonschema.UnmarshalJSON(strings.NewReader(noteSchema)))(t)); err != nil {
		t.Fatal(err)
	}
	notes := got.Arguments
	if k.name == "schema" {
		notes = got.Texts
	}
	if len(notes) == 0 && k.name != "text" {
		t.Fatalf("%s made no note: %+v", k.name, got)
	}
	for _, note := range notes {
		var value any
		if err := json.Unmarshal([]byte(note), &value); err != nil {
			t.Fatalf("%s: %v in %s", k.name, err, note)
		}
		if err := compiler.MustCompile("note.json").Validate(value); err != nil {
			t.Fatalf("%s: %v", k.name, err)
		}
	}
}

func TestEveryKindOfStreamIsCutAtEveryToken(t *testing.T) {
	model := gguftest.File(t, gguftest.Spec{Script: noteScript})
	for _, k := range kindsOfStream(false) {
		t.Run(k.name, func(t *testing.T) {
			t.Parallel()
			checkNotes(t, k, newStage(t, model, roomy).allSame(k, false, true))
		})
	}
}

// A server of the user's own saves no slot, so the tokens that gave no text stay unknown.
func TestCallsContinueWithoutTheirTokens(t *testing.T) {
	// The texts have nothing that the parser could keep back from a token, since this model cannot go on from half of one.
	script := gguftest.Script{Call: gguftest.Thought("A note, then.") + "One moment." +
		gguftest.ToolCall("note", `{"path": "A.txt", "mode": 644, "text": "THE-HORSE-RAN-AWAY"}`) +
		gguftest.ToolCall("note", `{"path": "C.go", "mode": 600, "text": "HAY-AND-OATS"}`)}
	s := newStage(t, gguftest.File(t, gguftest.Spec{Script: script}), 0)
	s.store = nil
	s.attach()
	k := kind{"tools", chatPath, greedy(says(question) + chatTools + `,"max_tokens":200,"parallel_tool_calls":true` + streamed)}
	if got := s.allSame(k, false); len(got.Names) != 2 || got.Reasoning == "" {
		t.Errorf("got %+v", got)
	}
}

func TestFormatBesideToolsGivesACallOrTheFormat(t *testing.T) {
	const note = `{"path": "A.txt", "mode": 644, "text": "The Horse"}`
	k := kind{"both", chatPath, greedy(says(question) + `,"max_tokens":120` + chatTools + noteFormat + streamed)}
	for name, want := range map[string]said{
		"note":              {Texts: []string{""}, Finishes: []string{"tool_calls"}, Names: []string{"note"}, Arguments: []string{note}},
		"final_answer_json": {Texts: []string{note}, Finishes: []string{"stop"}},
	} {
		script := gguftest.Script{Call: gguftest.Thought("Hm.") + gguftest.ToolCall(name, note)}
		got := newStage(t, gguftest.File(t, gguftest.Spec{Script: script}), roomy).allSame(k, false)
		want.Reasoning, want.Prompt, want.Output = "Hm.", got.Prompt, got.Output
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestSuspendedCallGoesOnInAnotherProcess(t *testing.T) {
	s := newStage(t, gguftest.File(t, gguftest.Spec{Script: noteScript}), roomy)
	body := greedy(says(question) + chatTools + `,"max_tokens":120`)
	const gist = "[choices.0.message.{content,reasoning_content},choices.0.message.tool_calls.#.function,usage.total_tokens]"
	want := gjson.Get(s.plain(chatPath, body), gist).Raw

	var state []byte
	call := api.Call{Path: chatPath, Body: []byte(body), Suspend: func(saved []byte) { state = saved }}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	inTheCall := len(noteScript.Pieces(noteScript.Call)) - 5
	interrupt := make(chan ticket.Interruption)
	s.node.Turn.Preemptible, s.node.Turn.Interrupt = true, interrupt
	s.node.OnReport = func(p ticket.Progress) {
		if p.Output >= inTheCall && interrupt != nil {
			interrupt <- ticket.Interruption{}
			interrupt = nil
			time.Sleep(10 * time.Millisecond) // for the cut to take effect
		}
	}
	s.node.OnYield = func(ticket.Progress) ticket.Turn { stop(); return s.node.Turn }
	if _, err := api.Do(ctx, s.config, s.node, call); err == nil || state == nil {
		t.Fatalf("got %v and the state %s", err, state)
	}
	s.swap()
	first := 0
	s.node.OnReport = func(p ticket.Progress) { first = stdcmp.Or(first, p.Output) }
	call.Resume = state
	if got := gjson.GetBytes(must(api.Do(t.Context(), s.config, s.node, call))(t).Body, gist).Raw; got != want || first < inTheCall/2 {
		t.Errorf("went on from token %d to\n%s\nwant\n%s", first, got, want)
	}
}

func TestLogprobsAndChoicesAreCutAtEveryToken(t *testing.T) {
	s := newStage(t, gguftest.Chat(t), roomy)
	got := s.allSame(kind{"logprobs", chatPath, greedy(says("hi") + `,"max_tokens":8,"logprobs":true,"top_logprobs":2` + chatTools + streamed)}, false, true)
	if len(got.Logprobs) != 8 {
		t.Errorf("got %+v", got)
	}
	got = s.allSame(kind{"choices", chatPath, greedy(says("hi") + `,"max_tokens":5,"n":3` + streamed)}, false, true)
	if len(got.Texts) != 3 || len(got.Texts[2]) != 5 || got.Output != 15 {
		t.Errorf("got %+v", got)
	}
}

func TestStopSequenceIsNamedAtEveryCut(t *testing.T) {
	s := newStage(t, gguftest.Chat(t), roomy)
	fields := says("hi") + `,"max_tokens":40,"stream":true,"frequency_penalty":2,"repeat_last_n":20`
	text := saidOn(t, "/v1/messages", s.plain("/v1/messages", greedy(fields))).Texts[0]
	got := s.allSame(kind{"stop", "/v1/messages", greedy(fields + `,"stop_sequences":["` + text[2:4] + `!","` + text[8:12] + `"]`)}, false)
	if got.Texts[0] != text[:8] || got.Finishes[0] != "stop_sequence"+text[8:12] {
		t.Errorf("got %+v of %q", got, text)
	}
}

func TestRepliesOfAModelWithAProjectorContinue(t *testing.T) {
	s := newStage(t, gguftest.Chat(t), roomy, "--mmproj", gguftest.Projector(t))
	image := `{"type":"image_url","image_url":{"url":"data:image/png;base64,` + base64.StdEncoding.EncodeToString(gguftest.PNG(t, color.White)) + `"}}`
	withImage := func(text string) string {
		return greedy(`"messages":[{"role":"user","content":[` + image + `,{"type":"text","text":"` + text + `"}]}],"max_tokens":8` + streamed)
	}
	s.allSame(kind{"text", chatPath, greedy(says("hi") + `,"max_tokens":8` + streamed)}, false, true)
	s.allSame(kind{"image", chatPath, withImage("hi")}, false, true)

	s.launch += "2" // so that the rate is unknown, and the first slice short
	s.swap()
	long := withImage(strings.Repeat("a long story ", 80))
	got := saidOn(t, chatPath, s.cutting(chatPath, long, cut{at: ticket.Progress{Prompt: 0.01}}))
	if len(s.yields) != 1 || s.yields[0].Output != 0 {
		t.Errorf("yielded at %v, want once in the prompt", s.yields)
	}
	if diff := cmp.Diff(saidOn(t, chatPath, s.plain(chatPath, long)), got); diff != "" {
		t.Error(diff)
	}
}

func TestSeededReplyIsTheSameWithAndWithoutCuts(t *testing.T) {
	s := newStage(t, gguftest.Chat(t), roomy)
	seeded := func(seed int, more string) string {
		return fmt.Sprintf(`{"model":"m","temperature":1,"cache_prompt":false,"max_tokens":110,"seed":%d,%s%s}`, seed, says("hi")+streamed, more)
	}
	var texts []string
	for seed, more := range []string{"", "", chatTools, `,"n":2`} {
		body := seeded(seed, more)
		want := saidOn(t, chatPath, s.plain(chatPath, body))
		texts = append(texts, want.Texts...)
		for _, cuts := range [][]cut{nil, {atToken(1, false)}, {atToken(20, true)}, {atToken(33, false), atToken(50, true), atToken(64, false), atToken(100, false)}} {
			if diff := cmp.Diff(want, saidOn(t, chatPath, s.cutting(chatPath, body, cuts...))); diff != "" || s.holds > 0 {
				t.Errorf("%s cut at %v, held %d times:\n%s", more, s.yields, s.holds, diff)
			}
			s.yielded(len(cuts))
		}
	}
	if slices.Sort(texts); len(slices.Compact(texts)) != 5 {
		t.Errorf("other seeds and other choices should differ: %q", texts)
	}
}

func TestPausedReplyIsNotContinuedOnOtherWeights(t *testing.T) {
	s := newStage(t, gguftest.Chat(t), roomy)
	replace := func(seed uint64) func() {
		return func() {
			if err := os.Rename(gguftest.File(t, gguftest.Spec{Seed: seed}), s.model); err != nil {
				t.Error(err)
			}
			s.launch += "2"
		}
	}
	body := greedy(says("hi") + `,"max_tokens":40`)
	s.paused = replace(2)
	if got, want := gistOf(s.cutting(chatPath, body, atToken(9, true))), gistOf(s.plain(chatPath, body)); got != want {
		t.Errorf("a reply that nobody has seen should start again: got %+v, want %+v", got, want)
	}
	stream := greedy(says("hi") + `,"max_tokens":40` + streamed)
	s.paused = replace(3)
	if got := s.cutting(chatPath, stream, atToken(9, true)); !strings.Contains(got, "weights_changed") || strings.Contains(got, "[DONE]") {
		t.Errorf("a stream should fail: %s", got)
	}
	want := gistOf(s.plain(chatPath, stream))
	s.paused = replace(4)
	if got := gistOf(s.cutting(chatPath, stream, atToken(9, false))); got != want {
		t.Errorf("a worker that still has the old weights should go on: got %+v, want %+v", got, want)
	}
}

func TestKeysDoNotShareWhatASlotHolds(t *testing.T) {
	s := newStage(t, gguftest.Chat(t), roomy)
	opening := strings.Repeat("The code of the safe is ", 20)
	cached := func(secret, digits string) int64 {
		s.secret = secret
		status, reply := s.post(t, chatPath, `{"max_tokens":2,`+says(opening+digits)+`}`)
		if <-s.node.Results; status != http.StatusOK {
			t.Fatal(reply)
		}
		return gjson.Get(reply, "usage.prompt_tokens_details.cached_tokens").Int()
	}
	for _, preemptible := range []bool{false, true} {
		s.node.Turn.Preemptible = preemptible
		opening = "And " + opening
		cached("secret", "4719")
		if got := cached("other", "4719"); got > 30 { // the second round shares a few words with this key's own first
			t.Errorf("another key found %d tokens cached", got)
		}
		if got := cached("secret", "4719"); got < 400 {
			t.Errorf("the first key got back only %d tokens", got)
		}
	}
}

// A real model's tokens can be split in several ways, so a continuation may differ. It must still be valid.
func TestSoakCutsOnARealModel(t *testing.T) {
	if os.Getenv("DRAYMAN_SOAK_ROUNDS") == "" {
		t.Skip("takes some minutes; `make soak` runs it")
	}
	template := filepath.Join(t.TempDir(), "tools.jinja")
	if err := os.WriteFile(template, []byte(gguftest.ChatTemplate), 0o600); err != nil {
		t.Fatal(err)
	}
	s := newStage(t, librarytest.Real(t, "hf:HuggingFaceTB/SmolLM2-135M-Instruct").Path, roomy, "--chat-template-file", template)
	s.stride = 3
	for _, k := range kindsOfStream(true)[:3] { // the other APIs give the worker the same request as the third
		whole, cut := s.everyCut(k, false, true)
		same := 0
		for _, got := range cut {
			if checkNotes(t, k, got); cmp.Equal(whole, got) {
				same++
			}
		}
		if t.Logf("%s: %d of %d cut replies are identical", k.name, same, len(cut)); k.name == "text" && same != len(cut) {
			t.Error("greedy text has changed")
		}
	}
}
