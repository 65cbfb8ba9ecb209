package sdktest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/chat"
	"drayman/internal/core/launch"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/engine/catalog"
	"drayman/internal/engine/pyserver/pyservertest"
	"drayman/internal/serve/relay"
	"drayman/internal/text/rawjson"
)

var (
	plainScript = strings.Split("Sure|,| if| a <|b| then| so| <|tool| is| none|.", "|")
	agentScript = slices.Concat(
		strings.Split("I| should| look| it| up", "|"), []string{pyservertest.EndOfReasoning, "t", "hin"}, plainScript,
		[]string{" <", "tool_call>", `{"at"`, `:"it"}`, pyservertest.EndOfCall},
	)
)

// standIn is the request path before a stand-in for vLLM or SGLang.
type standIn struct {
	*front
	*pyservertest.Server

	interrupt chan ticket.Interruption
	held      chan struct{}
	stalls    time.Duration // how long no token follows an interruption
	yields    []ticket.Progress
}

func newStandIn(t *testing.T, worker *pyservertest.Server) *standIn {
	worker.Context = 100
	server := httptest.NewServer(worker)
	t.Cleanup(server.Close)
	s := &standIn{front: serve(t, worker.Engine, launch.Endpoint{URL: server.URL}), Server: worker, stalls: 20 * time.Millisecond}
	s.config.Models["m"] = config.Model{Name: "m", Engine: worker.Engine}
	s.config.Classes = map[string]config.Class{config.Interactive: {Priority: 96}, config.Batch: {Priority: 55, Preemptible: true}}
	s.attach("weights")
	return s
}

func (s *standIn) attach(weights string) {
	turn := &s.node.Turn
	turn.Session = catalog.For(s.Engine).Attach(context.Background(), engine.Worker{Launch: turn.Launch, Endpoint: turn.Endpoint, WeightsID: weights})
}

// cutAt has the next request interrupted once, when drayman has read the tokens before the given one.
func (s *standIn) cutAt(token int, meanwhile func()) {
	s.interrupt, s.held, s.yields = make(chan ticket.Interruption, 1), make(chan struct{}), nil
	s.node.Turn.Preemptible, s.node.Turn.Interrupt = true, s.interrupt
	s.node.OnHold = func() { close(s.held) }
	s.node.OnYield = func(p ticket.Progress) ticket.Turn {
		s.yields = append(s.yields, p)
		meanwhile()
		return s.node.Turn
	}
	read := make(chan int, 1000)
	s.node.OnReport = func(p ticket.Progress) { read <- p.Output }
	var once sync.Once
	s.Before = func(r *http.Request, at int) bool {
		if at == token {
			once.Do(func() { s.cut(r, token, read) })
		}
		return true
	}
}

func (s *standIn) cut(r *http.Request, token int, read <-chan int) {
	for events := 0; events <= token; { // the first has no token
		select {
		case events = <-read:
		case <-r.Context().Done():
			return
		}
	}
	time.Sleep(2 * time.Millisecond) // the report comes just before the chunk is handed on
	s.interrupt <- ticket.Interruption{}
	select {
	case <-r.Context().Done():
	case <-s.held:
	case <-time.After(s.stalls): // the cut waits for a better place
	}
}

// streamed returns all that a caller gets of a reply, in one line.
func (s *standIn) streamed(t *testing.T, path, fields string) string {
	status, body := s.post(t, path, `{"model":"m","stream":true,"stream_options":{"include_usage":true},`+fields+`}`)
	<-s.node.Results
	var reader chat.Reader
	var got chat.Choice
	for line := range strings.Lines(body) {
		if chunk, err := rawjson.Parse([]byte(strings.TrimPrefix(line, "data: "))); err == nil {
			if failure := chunk.Get("error"); failure.Exists() {
				return fmt.Sprint(status, " ", failure.Get("code"))
			}
			for _, e := range reader.Read(chunk) {
				got.Add(e)
			}
		}
	}
	return fmt.Sprintf("%s|%s|%v|%s|%d+%d", got.Reasoning, got.Text, got.Calls, got.Reason, reader.Usage.Prompt, reader.Usage.Output)
}

const hi = `"messages":[{"role":"user","content":"hi"}]`

func TestACutReplyOfVLLMOrSGLangIsWhole(t *testing.T) {
	const text = "Sure, if a <b then so <tool is none."
	for name, c := range map[string]struct {
		worker       *pyservertest.Server
		path, fields string
		want         string
		continued    int // at least so many of the cuts
	}{
		"reasoning, text and a call": {
			&pyservertest.Server{Engine: launch.VLLM, Script: agentScript}, chatPath, hi,
			"I should look it up|thin" + text + ` |[{call_1 look {"at":"it"}}]|tool_calls|3+25`, 15,
		},
		"a limit": {&pyservertest.Server{Engine: launch.VLLM, Script: plainScript}, chatPath, hi + `,"max_tokens":7`, "|Sure, if a <b then so|[]|length|3+7", 4},
		"a stop string": {
			&pyservertest.Server{Engine: launch.VLLM, Script: plainScript}, chatPath, hi + `,"stop":"b then so"`, "|Sure, if a <|[]|stop|3+7", 4,
		},
		"vLLM that takes no ids": {&pyservertest.Server{Engine: launch.VLLM, Script: plainScript[:3], IgnoresTokens: true}, chatPath, hi, "|Sure, if|[]|stop|3+3", 2},
		"SGLang":                 {&pyservertest.Server{Engine: launch.SGLang, Script: plainScript[4:]}, chatPath, hi, "|" + text[12:] + "|[]|stop|3+8", 7},
		"a text completion": {
			&pyservertest.Server{Engine: launch.SGLang, Script: plainScript}, "/v1/completions", `"prompt":"\u0001"`, "|" + text + "|[]|stop|1+12", 11,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			continued := 0
			for token := range c.worker.Script {
				s := newStandIn(t, &pyservertest.Server{Engine: c.worker.Engine, Script: c.worker.Script, IgnoresTokens: c.worker.IgnoresTokens})
				s.cutAt(token, func() {})
				if got := s.streamed(t, c.path, c.fields); got != c.want {
					t.Errorf("cut before token %d:\ngot  %s\nwant %s", token, got, c.want)
				}
				if len(s.yields) == 1 && s.yields[0].Resumable {
					continued++
				}
			}
			if continued < c.continued/2 { // on a busy machine, a cut may come too late
				t.Errorf("only %d cuts were continued, of about %d", continued, c.continued)
			}
		})
	}
}

// As when the worker is asleep, no better place comes.
func TestACutThatCannotWaitLosesNoText(t *testing.T) {
	for _, token := range []int{6, 7, 12, 21} { // after the end of reasoning, a piece that is also in that mark, and two halves of tokens
		t.Run(fmt.Sprint(token), func(t *testing.T) {
			t.Parallel()
			s := newStandIn(t, &pyservertest.Server{Engine: launch.VLLM, Script: agentScript})
			s.stalls = time.Minute
			s.cutAt(token, func() {})
			const want = `I should look it up|thinSure, if a <b then so <tool is none. |[{call_1 look {"at":"it"}}]|tool_calls|`
			if got := s.streamed(t, chatPath, hi); !strings.HasPrefix(got, want) || len(s.yields) != 1 {
				t.Errorf("after %d cuts: %s", len(s.yields), got)
			}
		})
	}
}

func TestAReplyThatCannotBeContinuedKeepsItsSlot(t *testing.T) {
	for name, c := range map[string]struct {
		worker    *pyservertest.Server
		fields    string
		resumable bool // as far as the request tells
	}{
		"a schema":                    {&pyservertest.Server{Engine: launch.VLLM}, `,"response_format":{"type":"json_object"}`, false},
		"a forced call":               {&pyservertest.Server{Engine: launch.VLLM}, `,"tool_choice":"required"`, false},
		"a penalty":                   {&pyservertest.Server{Engine: launch.VLLM}, `,"presence_penalty":1.5`, false},
		"reasoning on SGLang":         {&pyservertest.Server{Engine: launch.SGLang}, "", true},
		"reasoning with no ids taken": {&pyservertest.Server{Engine: launch.VLLM, IgnoresTokens: true}, "", true},
	} {
		c.worker.Script = agentScript
		s := newStandIn(t, c.worker)
		s.cutAt(3, func() { t.Errorf("%s: it gave up its slot", name) })
		_, reply := s.post(t, chatPath, `{"model":"m@batch",`+hi+c.fields+`}`)
		if ask := <-s.node.Asks; ask.Resumable != c.resumable || len(s.Bodies()) != 1 || !strings.Contains(reply, "I should look it up") {
			t.Errorf("%s: resumable %v, %d calls, %s", name, ask.Resumable, len(s.Bodies()), reply)
		}
		select {
		case <-s.held:
		default:
			t.Errorf("%s: the node was not told", name)
		}
	}
}

func TestOtherWeightsDoNotContinueAReply(t *testing.T) {
	s := newStandIn(t, &pyservertest.Server{Engine: launch.SGLang, Script: plainScript})
	s.cutAt(3, func() { s.attach("others") })
	if got := s.streamed(t, chatPath, hi); got != "200 weights_changed" && len(s.yields) > 0 {
		t.Errorf("got %s", got)
	}
}

func TestClassesBecomePriorities(t *testing.T) {
	for _, c := range []struct {
		worker *pyservertest.Server
		want   string // for interactive, and for batch
	}{
		{&pyservertest.Server{Engine: launch.VLLM}, "0 41"},
		{&pyservertest.Server{Engine: launch.VLLM, RefusesPriority: true}, "0 "},
		{&pyservertest.Server{Engine: launch.SGLang, Info: map[string]any{"enable_priority_scheduling": true}}, "0 -41"},
		{&pyservertest.Server{Engine: launch.SGLang, Info: map[string]any{"enable_priority_scheduling": true, "schedule_low_priority_values_first": true}}, "0 41"},
		{&pyservertest.Server{Engine: launch.SGLang, Info: map[string]any{}}, "null null"},
	} {
		c.worker.Script = plainScript
		s := newStandIn(t, c.worker)
		var got []string
		for _, model := range []string{"m", "m@batch"} {
			s.post(t, chatPath, `{"priority":-999,"model":"`+model+`",`+hi+`}`)
		}
		for _, body := range s.Bodies() {
			got = append(got, body.Get("priority").Raw)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s with %v got %q, want %s", c.worker.Engine, c.worker.Info, got, c.want)
		}
	}
}

func TestEveryChatAPIOnVLLMAndSGLang(t *testing.T) {
	long := `"messages":[{"role":"user","content":"` + strings.Repeat("x", 500) + `"}]`
	for _, name := range []string{launch.VLLM, launch.SGLang} {
		s := newStandIn(t, &pyservertest.Server{Engine: name, Script: agentScript})
		for _, c := range []struct{ path, fields, query, want string }{
			{chatPath, hi + `,"max_tokens":99`, "choices.0.message.tool_calls.0.function.arguments", `{"at":"it"}`},
			{"/v1/messages", hi + `,"max_tokens":32000`, `content.#(type=="tool_use").input.at`, "it"},
			{"/v1/responses", `"input":"hi"`, `output.#(type=="function_call").name`, "look"},
			{"/api/chat", hi + `,"stream":false`, "message.tool_calls.0.function.arguments.at", "it"},
			{"/v1/messages/count_tokens", long, "input_tokens", "501"},
			{"/v1/messages", long + `,"max_tokens":32000`, "error.message", "501 tokens > 100 maximum"},
			{chatPath, long, "error.code", "context_length_exceeded"},
		} {
			if _, reply := s.post(t, c.path, `{"model":"m",`+c.fields+`}`); !strings.Contains(gjson.Get(reply, c.query).String(), c.want) {
				t.Errorf("%s, %s: want %s in %s of %s", name, c.path, c.want, c.query, reply)
			}
		}
	}
}

func TestVLLMAndSGLangAreGivenNoPathToOpen(t *testing.T) {
	s := newStandIn(t, &pyservertest.Server{Engine: launch.SGLang, Script: plainScript})
	const part = `{"type":"image_url","image_url":{"url":"MEDIA"}}`
	for _, c := range []struct{ path, fields string }{
		{chatPath, `"messages":[{"role":"user","content":[` + part + `]}]`},
		{chatPath, `"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:,","url":"MEDIA"}}]}]`},
		{"/v1/embeddings", `"input":[{"text":"a"},{"image":"MEDIA"}]`},
		{"/v1/embeddings", `"messages":[{"role":"user","content":[` + part + `]}]`},
		{"/v1/rerank", `"query":[` + part + `],"documents":["a"]`},
		{"/v1/rerank", `"query":"a","documents":[[` + part + `]]`},
		{"/v1/rerank", `"query":"a","documents":[{"content":[` + part + `]}]`},
	} {
		for media, want := range map[string]bool{"/home/me/photo.png": true, "data:image/png;base64,AA==": false} {
			fields := strings.Replace(c.fields, "MEDIA", media, 1)
			_, reply := s.post(t, c.path, `{"model":"m",`+fields+`}`)
			<-s.node.Results
			if strings.Contains(reply, "never opened") != want {
				t.Errorf("%s with %s: %s", c.path, fields, reply)
			}
		}
	}
}

func TestADeadEngineIsACrashAndNoRefusal(t *testing.T) {
	s := newStandIn(t, &pyservertest.Server{Engine: launch.VLLM, Script: plainScript})
	s.node.Retries = 1
	s.Before = func(_ *http.Request, token int) bool { return token < 3 || len(s.Bodies()) > 1 }
	_, reply := s.post(t, chatPath, `{"model":"m",`+hi+`}`)
	if got := gjson.Get(reply, "choices.0.message.content").Str; got != strings.Join(plainScript, "") || len(s.Bodies()) != 2 {
		t.Errorf("after %d calls: %s", len(s.Bodies()), reply)
	}
}

func TestASuspendedReplyGoesOnInAnotherJob(t *testing.T) {
	s := newStandIn(t, &pyservertest.Server{Engine: launch.VLLM, Script: agentScript})
	var state []byte
	body := []byte(`{"model":"m@batch",` + hi + `}`)
	carry := func(ctx context.Context, resume []byte) string {
		req, err := api.Call{Path: chatPath, Body: body, Header: http.Header{}, Resume: resume, Suspend: func(saved []byte) { state = saved }}.Request(s.config)
		if err != nil {
			t.Fatal(err)
		}
		var reply gathered
		_ = relay.Carry(ctx, s.node, req, &reply)
		return reply.String()
	}
	ctx, shutDown := context.WithCancel(t.Context())
	s.stalls = time.Minute
	s.cutAt(10, shutDown)
	carry(ctx, nil)
	reply := gjson.Parse(carry(t.Context(), state))
	last := s.Bodies()[len(s.Bodies())-1]
	if reply.Get("choices.0.message.reasoning_content").Str != "I should look it up" || reply.Get("usage.completion_tokens").Int() != 25 || !last.Get("kv_transfer_params").Exists() {
		t.Errorf("asked %s\ngot %s", last, reply)
	}
}

// gathered is a relay.Writer for a reply that is not streamed.
type gathered struct {
	relay.Writer
	strings.Builder
}

func (*gathered) Begin(*engine.Head, relay.Timing) {}

func (g *gathered) Write(p []byte) error {
	_, err := g.Builder.Write(p)
	return err
}
