package ollama

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/api"
	"drayman/internal/client"
	"drayman/internal/engine"
	"drayman/internal/reason"
	"drayman/internal/relay"
	"drayman/internal/size"
)

// line is a reply of /api/chat or /api/generate, or one piece of it.
type line struct {
	Model      string    `json:"model"`
	CreatedAt  time.Time `json:"created_at"`
	Message    *message  `json:"message,omitempty"`
	Response   *string   `json:"response,omitempty"`
	Thinking   string    `json:"thinking,omitempty"`
	Done       bool      `json:"done"`
	DoneReason string    `json:"done_reason,omitempty"`
	Logprobs   []logprob `json:"logprobs,omitempty"`
	metrics
}

type metrics struct {
	Total        time.Duration `json:"total_duration,omitempty"`
	Load         time.Duration `json:"load_duration,omitempty"`
	PromptTokens int64         `json:"prompt_eval_count,omitempty"`
	CachedTokens int64         `json:"prompt_eval_cached_count,omitempty"`
	Prefill      time.Duration `json:"prompt_eval_duration,omitempty"`
	OutputTokens int64         `json:"eval_count,omitempty"`
	Decode       time.Duration `json:"eval_duration,omitempty"`
}

type logprob struct {
	Token   string    `json:"token"`
	Logprob float64   `json:"logprob"`
	Bytes   []int     `json:"bytes,omitempty"`
	Top     []logprob `json:"top_logprobs,omitempty"`
}

// whole is the relay.Writer of a reply that comes in one piece.
type whole struct {
	timing   relay.Timing
	body     []byte
	overflow error
}

func (w *whole) Begin(_ *engine.Head, t relay.Timing) { w.timing = t }
func (w *whole) Event(client.Event) error             { return nil }
func (w *whole) Heartbeat() error                     { return nil }

func (w *whole) Write(p []byte) error {
	if len(w.body)+len(p) > api.MaxReply {
		w.overflow = reason.New(reason.BodyTooLarge, "the reply is larger than %s; ask for less at a time", size.Format(api.MaxReply))
		return w.overflow
	}
	w.body = append(w.body, p...)
	return nil
}

// output is the relay.Writer that turns a worker's text into Ollama's lines.
type output struct {
	*work
	whole
	request *writing
	chat    bool

	begun bool // the caller has the head of a stream
	heard bool // the worker has sent some of its reply
	wrote time.Time
	first time.Time // of the first text

	// What has not been sent yet.
	content, thinking string
	logprobs          []logprob
	calls             []*toolCall // whose arguments may still grow

	finish string
	metrics
}

// Begin comes once for each call, and a conversation that had to be shortened takes several.
func (o *output) Begin(_ *engine.Head, t relay.Timing) { o.timing = t }

func (o *output) Heartbeat() error { return o.write(o.take()) } // Ollama's client refuses an empty line

func (o *output) Event(e client.Event) error {
	o.read(gjson.ParseBytes(e.Data))
	// While a tool call is gathered the worker is not silent, so no heartbeat comes.
	quiet := o.x.Config.Heartbeat > 0 && time.Since(cmp.Or(o.wrote, o.began)) >= o.x.Config.Heartbeat
	if o.request.streams() && (o.content != "" || o.thinking != "" || len(o.logprobs) > 0 || quiet) {
		return o.write(o.take())
	}
	return nil
}

// read takes a chunk or a whole reply of any route that writes text.
func (o *output) read(data gjson.Result) {
	if !data.IsObject() {
		return
	}
	choice := data.Get("choices.0")
	said := choice.Get("delta")
	if !said.Exists() {
		said = choice.Get("message")
	}
	o.heard = true
	o.content += cmp.Or(said.Get("content").Str, choice.Get("text").Str, data.Get("content").Str)
	o.thinking += cmp.Or(said.Get("reasoning_content").Str, said.Get("reasoning").Str)
	for i, call := range said.Get("tool_calls").Array() {
		o.readCall(i, call)
	}
	if o.first.IsZero() && (o.content != "" || o.thinking != "" || len(o.calls) > 0) {
		o.first = time.Now()
	}
	if o.request.Logprobs {
		o.readLogprobs(cmp.Or(choice.Get("logprobs.content").Raw, data.Get("completion_probabilities").Raw))
	}
	o.finish = cmp.Or(choice.Get("finish_reason").Str, data.Get("stop_type").Str, o.finish)
	if t := data.Get("timings"); t.IsObject() {
		o.CachedTokens = max(t.Get("cache_n").Int(), 0)
		o.PromptTokens, o.OutputTokens = t.Get("prompt_n").Int()+o.CachedTokens, t.Get("predicted_n").Int()
		o.Prefill, o.Decode = time.Duration(t.Get("prompt_ms").Num*1e6), time.Duration(t.Get("predicted_ms").Num*1e6)
	}
	if u := data.Get("usage"); u.IsObject() {
		o.PromptTokens, o.OutputTokens = u.Get("prompt_tokens").Int(), u.Get("completion_tokens").Int()
	}
}

func (o *output) readCall(index int, piece gjson.Result) {
	if given := piece.Get("index"); given.Exists() {
		index = int(given.Int())
	}
	at := slices.IndexFunc(o.calls, func(c *toolCall) bool { return c.Function.Index == index })
	if at < 0 {
		at, o.calls = len(o.calls), append(o.calls, &toolCall{})
	}
	c := o.calls[at]
	c.ID, c.Function.Index = cmp.Or(c.ID, piece.Get("id").Str), index
	c.Function.Name = cmp.Or(piece.Get("function.name").Str, c.Function.Name)
	c.Function.Arguments = append(c.Function.Arguments, piece.Get("function.arguments").String()...)
}

func (o *output) readLogprobs(list string) {
	var tokens []logprob
	_ = json.Unmarshal([]byte(list), &tokens) // most servers' last chunks have none
	for _, t := range tokens {
		t.Top = t.Top[:min(len(t.Top), o.request.TopLogprobs)]
		o.logprobs = append(o.logprobs, t)
	}
}

// take returns a line with the text that has not been sent.
func (o *output) take() line {
	l := line{Model: o.asked, CreatedAt: time.Now().UTC(), Logprobs: o.logprobs}
	if o.chat {
		l.Message = &message{Role: "assistant", Content: o.content, Thinking: o.thinking}
	} else {
		l.Response, l.Thinking = new(o.content), o.thinking
	}
	o.content, o.thinking, o.logprobs = "", "", nil
	return l
}

func (o *output) write(l line) error {
	text, err := json.Marshal(l)
	if err != nil {
		return err
	}
	return o.writeLine(text)
}

func (o *output) writeLine(text []byte) error {
	if !o.begun {
		header := http.Header{"Content-Type": {"application/x-ndjson"}, "Cache-Control": {"no-cache"}, "X-Accel-Buffering": {"no"}}
		o.x.Writer().Begin(&engine.Head{Status: http.StatusOK, Header: header, Length: -1}, o.timing)
	}
	o.begun, o.wrote = true, time.Now()
	if o.x.Writer().Write(append(text, '\n')) != nil {
		return relay.ErrGone
	}
	return nil
}

// Ran is the time on the worker, which the head of a stream cannot know.
func (o *output) Ran(d time.Duration) { o.timing.Ran = d }

// idle answers a request without a prompt.
func (o *output) idle() error {
	l := o.take()
	var err error
	if l.DoneReason, err = o.loadOrUnload(); err != nil {
		return err
	}
	l.Done = true
	return o.x.JSON(http.StatusOK, l)
}

// end finishes the reply of calls that returned err.
func (o *output) end(err error) error {
	if err = cmp.Or(o.overflow, err); err == nil {
		err = o.conclude()
	}
	if err == nil {
		o.work.end()
	}
	if err == nil || !o.begun || errors.Is(err, relay.ErrGone) {
		return err
	}
	return o.writeLine(errorBody(o.x.Failed(err)))
}

func (o *output) conclude() error {
	if o.body != nil {
		o.read(gjson.ParseBytes(o.body))
	}
	if !o.heard {
		return reason.New(reason.WorkerError, "the worker of model %q sent no JSON reply; see `drayman logs`", o.model.Name)
	}
	why := "stop"
	if o.finish == "length" || o.finish == "limit" {
		why = "length"
	}
	calls, err := o.toolCalls(why == "length")
	if err != nil {
		return err
	}
	l := o.take()
	if o.chat {
		l.Message.ToolCalls = calls
	}
	if o.request.streams() && (len(calls) > 0 || o.body != nil) { // clients do not look for these in the last line
		if err := o.write(l); err != nil {
			return err
		}
		l = o.take()
	}
	l.Done, l.DoneReason, l.metrics = true, why, o.measure()
	if o.request.streams() {
		return o.write(l)
	}
	return o.send(o.timing, l)
}

// toolCalls leaves out a call that the limit on tokens cut short.
func (o *output) toolCalls(cut bool) (calls []toolCall, err error) {
	for _, c := range o.calls {
		arguments := strings.TrimSpace(string(c.Function.Arguments))
		if arguments == "" && !cut {
			arguments = "{}"
		}
		if c.Function.Arguments = []byte(arguments); strings.HasPrefix(arguments, "{") && json.Valid(c.Function.Arguments) {
			calls = append(calls, *c)
		} else if !cut {
			return nil, reason.New(reason.WorkerError, "model %q called %.100q with arguments that are no JSON object; ask again", o.model.Name, c.Function.Name)
		}
	}
	return calls, nil
}

// measure times by the clock what the worker did not, because clients divide by these figures.
func (o *output) measure() metrics {
	m := o.metrics
	m.Total = time.Since(o.began)
	// A stream that began with a heartbeat was never told its load. Ollama counts all of the wait, too.
	m.Load = max(cmp.Or(o.timing.Loaded, m.Total-o.timing.Ran), 1)
	if m.Decode == 0 {
		m.Decode = o.timing.Ran
		if o.body == nil && !o.first.IsZero() {
			m.Decode = min(time.Since(o.first), o.timing.Ran)
		}
		m.Prefill = o.timing.Ran - m.Decode
	}
	m.Prefill, m.Decode = max(m.Prefill, 1), max(m.Decode, 1)
	return m
}
