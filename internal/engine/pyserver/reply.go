package pyserver

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// transcript is the reply so far. It is the part of a job that outlives the process if the job is suspended.
type transcript struct {
	Weights string // identifies the weights that produced it
	Started bool   // chat.Start has been sent
	Final   bool   // it cannot be continued from where it is now

	Pieces   []string // of reasoning and of text, as the worker sent them
	Reasoned bool
	Stop     chat.StopFilter // has the end of the last piece, while that may be the start of a stop string
	Prompt   []int           // token ids, if the worker gives them
	Tokens   []int           // those that the model has written, which may be ahead of Pieces

	Usage chat.Usage
}

func (t *transcript) progress() ticket.Progress {
	if !t.Started {
		return ticket.Progress{}
	}
	return ticket.Progress{Prompt: 1, Output: t.Usage.Output, Resumable: true}
}

// limitKeys are the names of the limit on tokens. The first one wins.
var limitKeys = []string{"max_completion_tokens", "max_tokens"}

// textLimit is the limit of a text completion that names none.
const textLimit = 16

// reply writes what is left of the reply.
func (r *run) reply(ctx context.Context) (engine.Ending, error) {
	body, err := r.nextBody(ctx)
	if err != nil {
		return engine.Ending{}, err
	}
	for {
		c := &call{run: r, before: r.Usage}
		err := c.stream(ctx, body)
		refusal, _ := errors.AsType[*engine.Refusal](err)
		overflow := refusal != nil && refusal.Reason.Code == reason.ContextExceeded
		switch {
		case err == nil:
			return engine.ChatEnding(chat.Event{Usage: r.Usage}), nil
		case c.chunks > 0:
			return engine.Ending{}, err
		case r.learn(err):
		case hasLimit(body) && (overflow || refusal != nil && strings.Contains(refusal.Error(), r.server.LimitTooLarge)):
			// These servers refuse a limit that the context has no room for, and agents always send a large one.
			body = withLimit(body, "null")
		case overflow && r.Started:
			return engine.ChatEnding(chat.Event{Usage: r.Usage}), c.send(chat.Event{Kind: chat.Finish, Reason: chat.Length, Full: true})
		default:
			return engine.Ending{}, err
		}
	}
}

func hasLimit(body rawjson.Object) bool { return isSet(chat.Request{Body: body}, limitKeys...) }

func withLimit(body rawjson.Object, limit string) rawjson.Object {
	return body.Without(func(key string) bool { return slices.Contains(limitKeys, key) }).Edited(rawjson.Edit{Key: "max_tokens", Value: limit})
}

// withTokensLeft lowers the request's limit on tokens by those that have been written.
func (r *run) withTokensLeft(body rawjson.Object) rawjson.Object {
	var limit int
	if r.route() == engine.Completions && body.Raw("max_tokens") == nil {
		limit = textLimit
	}
	if at := slices.IndexFunc(limitKeys, r.asked.Has); at >= 0 {
		limit = int(body.Get(limitKeys[at]).Int())
	}
	if limit == 0 {
		return body
	}
	return withLimit(body, strconv.Itoa(max(limit-r.Usage.Output, 1)))
}

func (r *run) route() engine.Route {
	if r.req.Route == engine.Completions {
		return engine.Completions
	}
	return engine.Chat
}

// maxHeldBackTokens is how many tokens the worker's parser may hold back before the reply becomes uninterruptible. It holds
// back more only while it collects a tool call.
const maxHeldBackTokens = 32

// call is one streamed request to the worker.
type call struct {
	*run
	before chat.Usage // of the earlier calls
	reader chat.Reader
	began  time.Duration // the turn's clock when it was sent

	mu       sync.Mutex // held while a chunk is handed on, or a cut is considered
	chunks   int
	recent   []step
	seen     int // the call's tokens at its latest piece
	finished bool
}

func (c *call) stream(ctx context.Context, body rawjson.Object) error {
	body = body.Edited(rawjson.Edit{Key: "stream", Value: "true"},
		rawjson.Edit{Key: "stream_options", Value: `{"include_usage":true,"continuous_usage_stats":true}`})
	if c.methods.tokens {
		body = body.Edited(rawjson.Edit{Key: "return_token_ids", Value: "true"})
	}
	if c.methods.any() {
		// Stop strings are matched here instead. To match them the worker would hold back some characters, so an
		// interruption could fall inside a token, from where a model continues badly.
		body = body.Without(func(key string) bool { return key == "stop" })
	}
	c.began, _ = c.gate.Clock()
	worker, err := c.post(ctx, c.req.As(c.route(), body, true))
	if err != nil {
		return err
	}
	defer worker.Close()
	stop := c.watchForCut(ctx)
	end, err := worker.Events(func(_ client.Event, chunk rawjson.Object) error { return c.read(ctx, chunk) })
	stop()
	c.Usage.Decode += end.Result.Decode
	if errors.Is(err, errStopped) {
		return nil
	}
	if err == nil && !c.finished {
		return engine.Refuse(http.StatusBadGateway, reason.WorkerError,
			"the worker of model %q answered without a finish_reason; see `drayman logs`", c.req.Model)
	}
	return err
}

// errAborted is a reply that the worker itself has ended, as it does when it stops or someone else puts it to sleep.
var errAborted = errors.New("the worker aborted the request")

// errStopped ends a call whose text has reached a stop string.
var errStopped = errors.New("the reply has reached a stop string")

// read hands on one chunk. A cut falls only between chunks, so that the transcript has just what the caller has.
func (c *call) read(ctx context.Context, chunk rawjson.Object) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.gate.Allow(engine.NotNow); err != nil {
		return err
	}
	choice := chunk.Get("choices").Get("0")
	if choice.Get("finish_reason").Str == "abort" {
		return errAborted
	}
	if c.chunks == 0 {
		now, _ := c.gate.Clock()
		c.Usage.Prefill += now - c.began
	}
	c.chunks++
	events := c.reader.Read(chunk)
	c.count()
	added := step{tokens: ids(choice.Get("token_ids"))}
	if c.methods.tokens && c.Prompt == nil {
		c.Prompt = ids(chunk.Get("prompt_token_ids"))
	}
	c.Tokens = append(c.Tokens, added.tokens...)
	for _, e := range events {
		added.text += e.Text
		if err := c.send(e); err != nil {
			return err
		}
	}
	switch {
	case c.Stop.Matched != "" && !c.finished:
		return cmp.Or(c.send(chat.Event{Kind: chat.Finish}), errStopped)
	case c.finished:
		return nil
	case c.reader.Usage.Output-c.seen > maxHeldBackTokens:
		return c.keepSlot()
	}
	c.recent = append(c.recent[max(len(c.recent)+1-recentChunks, 0):], added)
	return c.offerCut(ctx)
}

// count adds the call's tokens to the reply's. A continued call has the earlier ones in its prompt.
func (c *call) count() {
	now := c.reader.Usage
	if !c.Started || c.before.Prompt == 0 {
		c.Usage.Prompt, c.Usage.Cached = now.Prompt, now.Cached
	}
	c.Usage.Output = c.before.Output + now.Output
	c.Usage.Reasoning = min(c.before.Reasoning+now.Reasoning, c.Usage.Output)
}

// keepSlot marks the reply as impossible to continue from here on, so that it runs to its end.
func (c *call) keepSlot() error {
	c.Final = true
	return c.gate.HoldSlot()
}

func (c *call) send(e chat.Event) error {
	var err error
	switch {
	case e.Kind == chat.Finish && c.methods.any():
		c.Final = true
		err = c.gate.Allow(engine.Never)
	case e.Kind == chat.Text && c.methods.any(), e.Kind == chat.Reasoning && c.methods.tokens:
		c.note(e)
	default: // no parser can start in the middle of a tool call
		err = c.keepSlot()
	}
	if err != nil {
		return err
	}
	c.finished = c.finished || e.Kind == chat.Finish
	if !c.Started {
		c.Started = true
		c.gate.Translating(c.ignored())
		if err := c.gate.Sink.Chat(chat.Event{Kind: chat.Start, Usage: chat.Usage{Prompt: c.Usage.Prompt, Cached: c.Usage.Cached}}); err != nil {
			return err
		}
	}
	events := []chat.Event{e}
	if c.methods.any() {
		events = c.Stop.Filter(events, c.asked.Body.Get("stop").Array())
	}
	for _, e := range events {
		if err := c.gate.Sink.Chat(e); err != nil {
			return err
		}
	}
	return nil
}

// note adds a piece to the transcript.
func (c *call) note(e chat.Event) {
	c.seen = c.reader.Usage.Output
	c.Pieces = append(c.Pieces, e.Text)
	c.Reasoned = c.Reasoned || e.Kind == chat.Reasoning
}

// ignored names the caller's fields that have no effect on this worker.
func (r *run) ignored() []string {
	names := r.asked.Ignored
	for name, own := range r.server.Renamed {
		if _, lacks := r.session.lacks.Load(own); lacks && r.req.Chat.Has(name) {
			names = chat.Ignore(names, name)
		}
	}
	return names
}
