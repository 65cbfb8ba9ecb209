package llamacpp

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/client"
	"drayman/internal/engine"
	"drayman/internal/engine/rawjson"
	"drayman/internal/ticket"
)

const (
	// firstTextWait is how long after the prompt a slot is kept for the first text. Until then a cut
	// would lose the prompt's last slice.
	firstTextWait = 500 * time.Millisecond
	// tailBytes is how much of the delivered text is looked for in that of the remembered tokens.
	tailBytes = 64
)

// traced has each chunk name its token and count it. Probabilities after sampling cost next to nothing.
var traced = []rawjson.Edit{
	{Key: "n_probs", Value: "1"}, {Key: "post_sampling_probs", Value: "true"}, {Key: "timings_per_token", Value: "true"},
	{Key: "stream_options", Value: `{"include_usage":true}`},
}

// recall returns the tokens of the prompt and of the reply so far, which are the next call's prompt.
func (r *run) recall(ctx context.Context) ([]int32, error) {
	t := r.text
	if r.split = (splitter{}); t.content.Len() == 0 && t.thinking != nil {
		r.split = t.thinking.splitter()
	}
	tokens, ok := t.exact()
	if ok {
		var raw struct{ Content string }
		if err := r.ask(ctx, "/detokenize", map[string]any{"tokens": tokens[max(len(tokens)-2*tailBytes, 0):]}, &raw); err != nil {
			return nil, err
		}
		tail := cmp.Or(t.content.String(), t.reasoning.String())
		tail = tail[max(len(tail)-tailBytes, 0):]
		at := strings.LastIndex(raw.Content, tail)
		if ok = at >= 0; ok {
			r.split.pending = raw.Content[at+len(tail):] // what the chat route was still unsure of
		}
	}
	if !ok {
		var err error
		if tokens, err = r.retokenize(ctx); err != nil {
			return nil, err
		}
	}
	t.base, t.first = tokens, t.count
	clear(t.ids)
	return tokens, nil
}

// retokenize makes tokens of the delivered text. They may differ from those that the model chose.
func (r *run) retokenize(ctx context.Context) ([]int32, error) {
	t := r.text
	said := t.content.String()
	switch prompt := r.req.JSON.Get("prompt"); {
	case t.thinking != nil:
		if said != "" {
			said = t.thinking.closing + said
		}
		return r.tokenize(ctx, t.thinking.opening+t.reasoning.String()+said)
	case r.req.Route == engine.Chat:
		rendered, err := r.render(ctx)
		if err != nil {
			return nil, err
		}
		return r.tokenize(ctx, rendered+said)
	case prompt.Type == gjson.String:
		return r.tokenize(ctx, prompt.Str+said)
	}
	var mixed []any
	for _, id := range r.prompt {
		mixed = append(mixed, id)
	}
	return r.tokenize(ctx, append(mixed, said))
}

// continuation returns the request that carries a begun reply on. It goes to the plain completions route,
// because the chat route takes no token ids.
func (r *run) continuation() (*engine.Request, []rawjson.Edit) {
	t, body := r.text, r.req.JSON
	encode := func(v any) string {
		text, _ := json.Marshal(v) // numbers and strings always encode
		return string(text)
	}
	edits := []rawjson.Edit{{Key: "prompt", Value: encode(t.base)}, {Key: "messages", Value: "null"}}
	for _, key := range [...]string{"n_predict", "max_completion_tokens", "max_tokens"} {
		if limit := body.Get(key); limit.Type == gjson.Number {
			// llama-server keeps 32 bits, and so takes the largest number of many languages for no limit.
			if n := int32(limit.Int()); n >= 0 {
				edits = append(edits, rawjson.Edit{Key: "n_predict", Value: encode(max(int(n)-t.count, 1))})
			}
			break
		}
	}
	if seed := body.Get("seed"); seed.Type == gjson.Number && seed.Int() >= 0 { // or each call would draw the same numbers
		edits = append(edits, rawjson.Edit{Key: "seed", Value: strconv.FormatInt((seed.Int()%math.MaxInt32+int64(t.count))%math.MaxInt32, 10)})
	}
	if stop := body.Get("stop"); stop.Type == gjson.String && r.req.Route == engine.Chat {
		edits = append(edits, rawjson.Edit{Key: "stop", Value: "[" + stop.Raw + "]"})
	}
	if t.thinking != nil {
		edits = append(edits, rawjson.Edit{Key: "preserved_tokens", Value: encode(t.thinking.pieces)})
	}
	req := *r.req
	req.Route = engine.Completions
	return &req, edits
}

// unreported is a sink for a call that knows only its own part of the request's progress.
type unreported struct{ engine.Sink }

func (unreported) Report(ticket.Progress) {}

// reading is the state of one call of a resumable reply.
type reading struct {
	*run
	began, firstToken, now time.Duration // by the sink's clock
	before                 time.Duration // the reply's decode time before the call
	tokens                 int           // of the call
	fed                    int           // tokens of the prompt that the call processed
	gathered               piece
	puzzled                bool // the template does not show how reasoning ends
	why, usage, timings    string
	patience               *time.Timer
}

// transcribe starts or continues a resumable reply.
func (r *run) transcribe(ctx context.Context) (engine.Ending, error) {
	t, req, edits := r.text, r.req, []rawjson.Edit(nil)
	if t.held = nil; t.begun() {
		req, edits = r.continuation()
	} else {
		t.base = r.prompt
	}
	if t.begun() || !r.use.Reusable() { // otherwise the rest of the prompt is short, and worth waiting for
		if err := r.gate.Allow(engine.Always); err != nil {
			return engine.Ending{}, err
		}
	}
	c := &reading{run: r, before: t.decode}
	c.began, _ = r.gate.Clock()
	defer func() {
		if c.patience != nil {
			c.patience.Stop()
		}
	}()
	call, err := engine.Post(ctx, req, r.turn, unreported{r.gate.Sink}, slices.Concat(edits, r.edits(), streamed, traced)...)
	if err != nil {
		return engine.Ending{}, err
	}
	defer call.Close()
	end, err := call.Events(func(_ client.Event, chunk rawjson.Object) error { return c.read(ctx, chunk) })
	if err != nil {
		return end, err
	}
	return c.conclude(end)
}

func (c *reading) read(ctx context.Context, chunk rawjson.Object) error {
	t := c.text
	if progress := chunk.Get("prompt_progress"); progress.Exists() {
		total, cached := int(progress.Get("total").Int()), int(progress.Get("cache").Int())
		c.saw(cached)
		c.fed = total - cached
		c.gate.Report(ticket.Progress{Prompt: min(progress.Get("processed").Float()/float64(len(c.prompt)), 1), Output: t.count})
		if total != len(t.base) { // the ids are not those of the prompt
			return c.gate.Drain()
		}
		return nil
	}
	if c.now, _ = c.gate.Clock(); c.patience == nil {
		c.start(chunk)
	}
	choice, timings := chunk.Get("choices").Get("0"), chunk.Get("timings")
	p := pieceOf(choice.Get("delta"))
	if text := choice.Get("text"); text.Exists() {
		p = c.split.add(text.Str)
	}
	c.gathered = piece{c.gathered.reasoning + p.reasoning, c.gathered.content + p.content}
	if p.reasoning != "" && t.thinking == nil && !c.puzzled {
		if t.thinking = c.learnThinking(ctx); t.thinking == nil {
			c.puzzled = true
			if err := c.gate.Drain(); err != nil {
				return err
			}
		}
	}
	c.why = cmp.Or(c.why, choice.Get("finish_reason").Str)
	c.usage, c.timings = cmp.Or(chunk.Get("usage").Raw, c.usage), cmp.Or(timings.Raw, c.timings)
	switch {
	case c.why != "":
		return c.gate.Allow(engine.Never)
	case !timings.Exists(): // a token's last chunk has them
		return nil
	}
	return c.token(int(timings.Get("predicted_n").Int()), choice.Get("logprobs.content.0.id"))
}

// start takes the call's first chunk after its prompt.
func (c *reading) start(chunk rawjson.Object) {
	t := c.text
	c.firstToken = c.now
	c.use.Prefilled(c.fed, c.now-c.began)
	if !t.begun() {
		t.open(chunk)
		t.prefill = c.sliced + c.now - c.began
	} else {
		c.before += t.pace() // this token's own time is mixed with that of taking the reply up
	}
	c.patience = time.AfterFunc(firstTextWait, func() { _ = c.gate.Allow(engine.Always) })
}

// token takes the call's nth token, and the text gathered since the one before.
func (c *reading) token(n int, id gjson.Result) error {
	t := c.text
	if id.Exists() {
		t.ids[t.first+n-1] = int32(id.Int())
	}
	if n > c.tokens {
		if err := t.commit(c.gate.Sink); err != nil {
			return err
		}
	}
	c.tokens = n
	if c.gathered != (piece{}) {
		c.hold(n)
		c.decoding = true
	}
	c.gate.Report(ticket.Progress{Prompt: 1, Output: t.first + n})
	if !c.decoding {
		return nil
	}
	return c.gate.Allow(engine.Always)
}

// hold adds the gathered text to what is held back.
func (c *reading) hold(n int) {
	t := c.text
	if t.held == nil {
		t.held = &step{}
	}
	t.held.reasoning += c.gathered.reasoning
	t.held.content += c.gathered.content
	t.held.count, t.held.decode, c.gathered = t.first+n, c.before+c.now-c.firstToken, piece{}
}

func (c *reading) conclude(end engine.Ending) (engine.Ending, error) {
	t := c.text
	if c.why == "" {
		return engine.Ending{}, errUnfinished
	}
	c.hold(max(end.Result.OutputTokens, c.tokens, 1))
	if t.first > 0 {
		end.Result.PromptTokens = len(c.prompt)
	}
	end.Result.CachedTokens, end.Result.OutputTokens = max(c.cached, 0), t.held.count
	end.Result.Prefill, end.Result.Decode = t.prefill, t.held.decode
	if err := t.finish(c.gate.Sink, c.why, c.usage, c.timings, end.Result); err != nil || t.whole == nil {
		return end, err
	}
	return wholeReply(end.Result, t.whole.reply(gjson.Result{})), nil
}
