package ollama

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	"drayman/internal/api"
	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/core/reason"
	"drayman/internal/engine"
	"drayman/internal/serve/relay"
	"drayman/internal/text/rawjson"
	"drayman/internal/text/size"
)

// line is a reply of /api/chat or /api/generate, or one line of a streamed
// reply.
type line struct {
	Model      string    `json:"model"`
	CreatedAt  time.Time `json:"created_at"`
	Message    *message  `json:"message,omitempty"`
	Response   *string   `json:"response,omitempty"`
	Thinking   string    `json:"thinking,omitempty"`
	Done       bool      `json:"done"`
	DoneReason string    `json:"done_reason,omitempty"`
	Logprobs   []logprob `json:"logprobs,omitempty"`
	Context    []int     `json:"context,omitempty"`
	metrics
}

type metrics struct {
	Total        time.Duration `json:"total_duration,omitempty"`
	Load         time.Duration `json:"load_duration,omitempty"`
	PromptTokens int           `json:"prompt_eval_count,omitempty"`
	CachedTokens int           `json:"prompt_eval_cached_count,omitempty"`
	Prefill      time.Duration `json:"prompt_eval_duration,omitempty"`
	OutputTokens int           `json:"eval_count,omitempty"`
	Decode       time.Duration `json:"eval_duration,omitempty"`
}

type logprob struct {
	Token   string    `json:"token"`
	Logprob float64   `json:"logprob"`
	Bytes   []int     `json:"bytes,omitempty"`
	Top     []logprob `json:"top_logprobs,omitempty"`
}

// whole is the relay.Writer that buffers a non-streamed reply.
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

// output is the relay.Writer that turns the events of a chat into Ollama's lines.
type output struct {
	*work
	whole
	request *writing
	isChat  bool
	// history is what the reply continues, and said is the reply's text so far. Together they make the `context`
	// of /api/generate. Without a history, the reply has none.
	history []chat.Message
	said    strings.Builder

	begun     bool // the stream's HTTP header has been sent
	gotOutput bool // the worker has sent some of its reply
	wrote     time.Time
	first     time.Time // of the first piece of the reply

	reader chat.Reader
	// unsent accumulates the reply. Each line sent removes the text and log
	// probabilities from it. Tool calls stay until the end, because Ollama sends
	// them complete.
	unsent chat.Reply
}

// Begin only records the timing, because it is called again if the conversation
// has to be shortened and resent.
func (o *output) Begin(_ *engine.Head, t relay.Timing) { o.timing = t }

func (o *output) Heartbeat() error { return o.write(o.take()) } // Ollama's client refuses an empty line

func (o *output) Event(e client.Event) error {
	o.read(e.Data)
	c := o.choice()
	// The relay sends no heartbeats while a tool call is being buffered, because
	// the worker is not silent. Send a line here instead.
	quiet := o.x.Config.Heartbeat > 0 && time.Since(cmp.Or(o.wrote, o.began)) >= o.x.Config.Heartbeat
	if o.request.streams() && (len(c.Text) > 0 || len(c.Reasoning) > 0 || len(c.Logprobs) > 0 || quiet) {
		return o.write(o.take())
	}
	return nil
}

// read parses a chunk or a complete reply of any text generation route.
func (o *output) read(data []byte) {
	chunk, err := rawjson.Parse(data)
	if err != nil { // such as [DONE]
		return
	}
	for _, e := range append(o.reader.Read(chunk), plainEvents(chunk)...) {
		if !o.gotOutput {
			o.gotOutput, o.first = true, time.Now()
		}
		o.unsent.Add(e)
	}
}

// choice returns the unsent part of the reply's only choice.
func (o *output) choice() *chat.Choice {
	if len(o.unsent.Choices) == 0 {
		o.unsent.Choices = make([]chat.Choice, 1)
	}
	return &o.unsent.Choices[0]
}

// take returns a line with the text that has not been sent.
func (o *output) take() line {
	c := o.choice()
	l := line{Model: o.asked, CreatedAt: time.Now().UTC()}
	if o.isChat {
		l.Message = &message{Role: chat.Assistant, Content: string(c.Text), Thinking: string(c.Reasoning)}
	} else {
		l.Response, l.Thinking = new(string(c.Text)), string(c.Reasoning)
		o.said.Write(c.Text)
	}
	for _, raw := range c.Logprobs {
		var token logprob
		if o.request.Logprobs && json.Unmarshal(raw, &token) == nil {
			token.Top = token.Top[:min(len(token.Top), o.request.TopLogprobs)]
			l.Logprobs = append(l.Logprobs, token)
		}
	}
	c.Text, c.Reasoning, c.Logprobs = nil, nil, nil
	return l
}

func (o *output) write(l line) error {
	text, err := json.Marshal(l)
	if err != nil {
		return err
	}
	return o.writeLine(text)
}

func streamHeader() http.Header {
	return http.Header{"Content-Type": {"application/x-ndjson"}, "Cache-Control": {"no-cache"}, "X-Accel-Buffering": {"no"}}
}

func (o *output) writeLine(text []byte) error {
	if !o.begun {
		o.x.Writer().Begin(&engine.Head{Status: http.StatusOK, Header: streamHeader(), Length: -1}, o.timing)
	}
	o.begun, o.wrote = true, time.Now()
	if o.x.Writer().Write(append(text, '\n')) != nil {
		return relay.ErrGone
	}
	return nil
}

// Ran records the time spent on the worker, which is not yet known when a
// stream begins.
func (o *output) Ran(d time.Duration) { o.timing.Ran = d }

// idle answers a request without a prompt.
func (o *output) idle() error {
	l := o.take()
	var err error
	l.DoneReason, err = o.loadOrUnload()
	if err != nil {
		return err
	}
	l.Done = true
	return o.x.JSON(http.StatusOK, l)
}

// end finishes the reply. err is the result of the request's calls. Once a
// stream has begun, an error is sent as its last line.
func (o *output) end(err error) error {
	err = cmp.Or(o.overflow, err)
	if err == nil {
		err = o.conclude()
	}
	if err == nil || o.gotOutput { // even a reply that was cut short has used the model
		o.applyKeepAlive()
	}
	if err == nil || !o.begun || errors.Is(err, relay.ErrGone) {
		return err
	}
	return o.writeLine(errorBody(o.x.Failed(err)))
}

func (o *output) conclude() error {
	if o.body != nil {
		o.read(o.body)
	}
	if !o.gotOutput {
		return reason.New(reason.WorkerError, "the worker of model %q sent no JSON reply; see `drayman logs`", o.model.Name)
	}
	why := chat.Stopped
	if o.choice().Reason == chat.Length {
		why = chat.Length
	}
	o.unsent.Add(chat.Event{Kind: chat.Finish, Reason: why}) // completes the calls, even if the worker gave no reason
	calls, err := o.toolCalls()
	if err != nil {
		return err
	}
	l := o.take()
	if o.isChat {
		l.Message.ToolCalls = calls
	}
	if o.request.streams() && (len(calls) > 0 || o.body != nil) { // clients do not look for these in the last line
		if err := o.write(l); err != nil {
			return err
		}
		l = o.take()
	}
	l.Done, l.DoneReason, l.metrics = true, string(why), o.measure()
	if !o.isChat && o.history != nil {
		l.Context = encodeContext(append(o.history, chat.Message{Role: chat.Assistant, Content: chat.TextContent(o.said.String())}))
	}
	if o.request.streams() {
		return o.write(l)
	}
	return o.send(o.timing, l)
}

// toolCalls returns the reply's tool calls, except any that the token limit cut
// short.
func (o *output) toolCalls() (calls []toolCall, err error) {
	cut := o.choice().Reason == chat.Length
	for i, c := range o.choice().Calls {
		arguments := strings.TrimSpace(c.Arguments)
		if arguments == "" && !cut {
			arguments = "{}"
		}
		if strings.HasPrefix(arguments, "{") && json.Valid([]byte(arguments)) {
			call := toolCall{ID: c.ID}
			call.Function.Index, call.Function.Name, call.Function.Arguments = i, c.Name, json.RawMessage(arguments)
			calls = append(calls, call)
		} else if !cut {
			return nil, reason.New(reason.WorkerError, "model %q called %.100q with arguments that are no JSON object; ask again", o.model.Name, c.Name)
		}
	}
	return calls, nil
}

// measure returns the reply's metrics. Durations that the worker did not report
// are taken from the clock, and none is zero, because clients divide by them.
func (o *output) measure() metrics {
	u := o.reader.Usage
	m := metrics{PromptTokens: u.Prompt, CachedTokens: u.Cached, OutputTokens: u.Output, Prefill: u.Prefill, Decode: u.Decode}
	m.Total = time.Since(o.began)
	// If the stream began with a heartbeat, the load time was not known then. Use
	// all the time spent off the worker, as Ollama does.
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
