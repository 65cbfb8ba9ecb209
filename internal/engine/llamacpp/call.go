package llamacpp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

var (
	streamed = []rawjson.Edit{{Key: "stream", Value: "true"}, {Key: "return_progress", Value: "true"}}
	// tokenCountEdits makes the last chunk of each token carry the number of tokens so far.
	tokenCountEdits = []rawjson.Edit{{Key: "timings_per_token", Value: "true"}, {Key: "stream_options", Value: `{"include_usage":true}`}}
	// named makes that chunk also carry the token's id. Probabilities after sampling cost almost nothing.
	named = []rawjson.Edit{{Key: "n_probs", Value: "1"}, {Key: "post_sampling_probs", Value: "true"}}

	errUnfinished = errors.New("the worker ended its reply without a finish_reason")
	errStopString = errors.New("the reply has come to a stop string")
	errSecondCall = errors.New("the reply has begun a second tool call, and may have only one")
)

// call is one request to the worker for the text of a choice.
type call struct {
	*run
	reader   chat.Reader
	logprobs logprobs
	meter    draftMeter

	began, firstToken, now time.Duration // by the sink's clock
	before                 time.Duration // the choice's decode time before the call
	fed                    int           // tokens of the prompt that the call processed
	tokens                 int           // of the call
	gathered               []chat.Event  // since the last step
	finish                 chat.Event
	timings                []byte // the worker's latest
}

// unreported is a sink that drops progress reports, because one call sees only a part of the request's progress.
type unreported struct{ engine.Sink }

func (unreported) Report(ticket.Progress) {}

// generate starts or continues the current choice. With errSegmentEnded, another call has to follow.
func (r *run) generate(ctx context.Context, next nextCall) (*call, error) {
	t := &r.Text
	// After slices, do not allow an interruption yet: the rest of the prompt is short, and the worker would finish it
	// before freeing the slot anyway.
	if t.begun() || r.reading == nil {
		if err := r.gate.Allow(engine.Always); err != nil {
			return nil, err
		}
	}
	t.open(next.prompt, r.plain())
	c := &call{run: r, before: t.Decode, logprobs: logprobsOf(r.workerRequest.Body, r.isChat())}
	c.reader.Continue(len(t.Said.Calls))
	c.began, _ = r.gate.Clock()
	r.busy, r.decoding = true, false

	answer, err := c.post(ctx, next, next.edits)
	if _, refused := errors.AsType[*engine.Refusal](err); refused && next.edits != nil {
		answer, err = c.post(ctx, next, nil)
	}
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	defer func() {
		c.meter.addTo(&r.drafts)
		r.slowSteps = c.meter.slowsSteps()
		if r.decoding {
			r.worker.decoding.Add(-1)
		}
	}()
	end, err := answer.Events(func(_ client.Event, chunk rawjson.Object) error { return c.read(ctx, chunk) })
	switch {
	case errors.Is(err, errStopString), errors.Is(err, errSecondCall):
		return c, c.conclude(0)
	case err != nil:
		return nil, err
	case c.finish.Reason == "":
		return nil, errUnfinished
	}
	if t.First == 0 && end.Result.Prefill > 0 { // the worker's own times are more exact than the clock's
		t.Prefill = r.sliced + end.Result.Prefill
	}
	t.hold(c.gathered, t.First+max(c.reader.Usage.Output, c.tokens), c.before+end.Result.Decode)
	if err := c.pauseIfFull(ctx); err != nil {
		return nil, err
	}
	return c, c.conclude(c.reader.Usage.Prompt)
}

func (c *call) post(ctx context.Context, next nextCall, more []rawjson.Edit) (*engine.Call, error) {
	edits := slices.Concat(more, c.edits(), c.seedEdits(), streamed, tokenCountEdits, c.logprobs.edits(c.Tracked))
	return engine.Post(ctx, c.req.As(next.route, next.body, true), c.turn, unreported{c.gate.Sink}, edits...)
}

func (c *call) read(ctx context.Context, chunk rawjson.Object) error {
	if c.notePrompt(chunk) {
		return c.promptProgress(chunk)
	}
	c.now, _ = c.gate.Clock()
	if !c.decoding {
		c.start(chunk)
	}
	id, isNamed := int32(0), false
	for _, e := range append(c.reader.Read(chunk), nativeEvents(chunk)...) {
		if e.Kind == chat.ToolCall && e.Index > 0 && c.workerRequest.Body.Get("parallel_tool_calls").Type == gjson.False {
			return c.endAfterFirstCall()
		}
		if n := len(e.Logprobs); n > 0 {
			token := gjson.GetBytes(e.Logprobs[n-1], "id")
			id, isNamed = int32(token.Int()), token.Exists()
			e.Logprobs = c.logprobs.trim(e.Logprobs)
		}
		if e.Kind == chat.Finish {
			c.finish = e
		} else if e.Kind != chat.Text || e.Text != "" || e.Logprobs != nil {
			c.gathered = append(c.gathered, e)
		}
	}
	figures := chunk.Raw("timings")
	if figures != nil {
		c.timings = append(c.timings[:0], figures...)
	}
	if figures != nil && c.turn.Launch.Speculation == launch.OptionalDrafts {
		c.meter.note(figures, c.now, int(c.worker.decoding.Load()), len(c.worker.slicing) > 0)
	}
	switch {
	case c.finish.Reason != "":
		return c.gate.Allow(engine.NotNow)
	case figures == nil && c.Tracked: // more of this token is to come
		return nil
	}
	if n := c.reader.Usage.Output; isNamed && c.Tracked {
		c.Text.IDs[c.Text.First+n-1] = id
	}
	return c.token(ctx, c.reader.Usage.Output)
}

// endAfterFirstCall ends the choice where a second call begins. For most templates, llama-server's grammar
// allows several calls whatever parallel_tool_calls says.
func (c *call) endAfterFirstCall() error {
	c.Text.hold(c.gathered, c.Text.First+max(c.reader.Usage.Output, c.tokens+1), c.before+c.now-c.firstToken)
	c.finish = chat.Event{Reason: chat.Called}
	return cmp.Or(c.gate.Allow(engine.NotNow), errSecondCall)
}

func (c *call) promptProgress(chunk rawjson.Object) error {
	t, progress := &c.Text, chunk.Get("prompt_progress")
	if c.outgrows(c.promptSize) {
		return engine.TooLong(c.promptSize, c.turn.Launch.Context, c.turn.Launch.ContextBound)
	}
	c.fed = c.promptSize - int(progress.Get("cache").Int())
	if t.Base != nil && !t.Base.Media && len(t.Base.Tokens) != c.promptSize { // those are not the ids that the worker has
		t.Base = &prompt{Text: t.Base.Text}
	}
	if !t.begun() {
		t.Prompt = c.promptSize
	}
	_ = c.occupy(c.promptSize) // if it must give up its room, it does so at its first token
	c.gate.Report(ticket.Progress{Prompt: min(progress.Get("processed").Float()/float64(max(t.Prompt, 1)), 1), Output: c.Usage.Output + t.Count})
	if !c.req.Stream || t.begun() || !c.workerRequest.Body.Get("return_progress").Bool() {
		return nil
	}
	if !c.Tracked {
		if err := c.gate.HoldSlot(); err != nil {
			return err
		}
	}
	return c.gate.Sink.Chat(chat.Event{Kind: chat.Note, Choice: c.Choice, Extra: []rawjson.Edit{{Key: "prompt_progress", Value: progress.Raw}}})
}

// start handles the first chunk of generated output, which ends the call's prefill.
func (c *call) start(chunk rawjson.Object) {
	t := &c.Text
	c.firstToken, c.decoding = c.now, true
	c.worker.decoding.Add(1)
	if c.slicing {
		c.worker.sliceDue.Store(nil)
		c.endSlice()
	}
	c.use.Prefilled(c.fed, c.now-c.began)
	if t.begun() {
		c.before += t.pace() // estimated, since this token's time includes resuming the reply
	} else {
		t.Prefill = c.sliced + c.now - c.began
	}
	if value := chunk.Raw("system_fingerprint"); value != nil {
		c.extra = []rawjson.Edit{{Key: "system_fingerprint", Value: string(value)}}
	}
}

// token handles the call's nth token and the events gathered since the previous one.
func (c *call) token(ctx context.Context, n int) error {
	t := &c.Text
	if c.Tracked && n > c.tokens { // the worker has gone on after the steps that are held
		if err := c.passOn(); err != nil {
			return err
		}
	}
	c.tokens = n
	if err := c.checkTracking(ctx); err != nil {
		return err
	}
	hasText := func(e chat.Event) bool { return e.Kind != chat.Text || e.Text != "" }
	if slices.ContainsFunc(c.gathered, hasText) {
		if c.timings != nil && c.workerRequest.Body.Get("timings_per_token").Bool() {
			c.gathered[len(c.gathered)-1].Extra = []rawjson.Edit{{Key: "timings", Value: string(c.timings)}}
		}
		t.hold(c.gathered, t.First+n, c.before+c.now-c.firstToken)
		c.gathered = nil
	}
	if !c.Tracked {
		if err := c.send(t.release(c.sendsImmediately)); err != nil {
			return err
		}
	}
	if t.Stop.Matched != "" {
		return cmp.Or(c.gate.Allow(engine.NotNow), errStopString)
	}
	c.gate.Report(ticket.Progress{Prompt: 1, Output: c.Usage.Output + t.First + n})
	return cmp.Or(c.gate.Allow(engine.Always), c.occupy(c.promptSize+n))
}

// passOn sends the held events from which the reply could be continued after an interruption. For a seeded reply, it
// returns errSegmentEnded at the end of a segment.
func (c *call) passOn() error {
	t := &c.Text
	if !c.seeded() {
		return c.send(t.release(func(s step) bool { return s.safe }))
	}
	n := len(t.held)
	if c.fixedState() {
		n-- // the slot must be past a segment's end: llama.cpp 9222 aborts if a recurrent model is given exactly what its slot has
	}
	if n <= 0 {
		return nil
	}
	last := t.held[n-1]
	ends := last.safe && last.count-t.First >= segment
	// Some templates render the text before a tool call differently from a final answer. The text alone does not say
	// which it is, so such a reply cannot end a segment outside a call.
	ends = ends && (last.inCall || !c.workerRequest.HasTools() || !t.hasReasoningAndText())
	if !ends && c.turn.Preemptible {
		return nil
	}
	if err := c.send(t.release(func(s step) bool { return s.count <= last.count })); err != nil || !ends || t.Stop.Matched != "" {
		return err
	}
	return errSegmentEnded
}

// checkTracking stops tracking the reply if the gathered events are of a kind that this worker cannot continue, such
// as a tool call that its template cannot prefill.
func (c *call) checkTracking(ctx context.Context) error {
	for _, e := range c.gathered {
		if !c.Tracked || (e.Kind == chat.Text && c.plain()) {
			continue
		}
		can, err := c.worker.prefills(ctx)
		if err != nil {
			return err
		}
		if can.text && (can.calls || e.Kind != chat.ToolCall) {
			continue
		}
		if c.req.Stream {
			if err := c.gate.HoldSlot(); err != nil { // a cut that came first still finds the reply tracked
				return err
			}
		}
		c.Tracked = false
	}
	return nil
}

// conclude ends the choice and adds its usage to the reply's. prompt is the size of the prompt as the last call
// reported it, or zero.
func (c *call) conclude(prompt int) error {
	t := &c.Text
	if t.First == 0 && prompt > 0 {
		t.Prompt = prompt
	}
	if c.Cached < 0 {
		c.Cached = c.reader.Usage.Cached
	}
	var events []chat.Event
	if t.Stop.Matched == "" {
		events = t.release(everyStep)
	}
	broken := func(arguments []byte) bool { return len(bytes.TrimSpace(arguments)) > 0 && !json.Valid(arguments) }
	if t.First > 0 && c.finish.Reason == chat.Called && slices.ContainsFunc(t.Said.Partial, broken) {
		return engine.Refuse(http.StatusBadGateway, reason.WorkerError, "model %q did not finish its tool call after a pause; ask again", c.req.Model)
	}
	c.finish.Kind = chat.Finish
	if limit := c.turn.Launch.Context; limit > 0 && c.finish.Reason == chat.Length {
		c.finish.Full = t.Prompt+t.Count >= limit-1 // some builds leave the context's last token unused
	}
	if l := c.turn.Launch; c.finish.Full && !c.req.Stream && l.CutShort(t.Count, c.maxTokens) {
		c.Tracked = false // so that it starts again
		return engine.TooLong(l.Context, l.Context, l.ContextBound)
	}
	if err := c.send(append(events, c.finish)); err != nil {
		return err
	}
	u := &c.Usage
	if c.choices[c.Choice].sample == 0 {
		u.Prompt, u.Cached, u.Prefill = u.Prompt+t.Prompt, u.Cached+min(c.Cached, t.Prompt), u.Prefill+t.Prefill
	}
	u.Output, u.Reasoning, u.Decode = u.Output+t.Count, u.Reasoning+t.Reasoning, u.Decode+t.Decode
	return nil
}

// nativeEvents returns the events of a chunk of /completion, and none for any other.
func nativeEvents(chunk rawjson.Object) []chat.Event {
	if chunk.Raw("content") == nil {
		return nil
	}
	events := []chat.Event{{Kind: chat.Text, Text: chunk.Get("content").Str}}
	if chunk.Get("stop").Bool() {
		why := chat.Stopped
		if chunk.Get("stop_type").Str == "limit" {
			why = chat.Length
		}
		return append(events, chat.Event{Kind: chat.Finish, Reason: why})
	}
	chunk.Elements("completion_probabilities", func(p []byte) { events[0].Logprobs = append(events[0].Logprobs, bytes.Clone(p)) })
	return events
}
