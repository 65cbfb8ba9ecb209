package llamacpp

import (
	"bytes"
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/core/reason"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// nextCall is a request for the rest of a choice.
type nextCall struct {
	route  engine.Route
	body   rawjson.Object
	edits  []rawjson.Edit // to be left out if the worker refuses them
	prompt *prompt        // nil if it is not known
}

// plain reports whether the reply's text after any reasoning needs neither a parser nor a grammar.
func (r *run) plain() bool {
	format := r.workerRequest.Body.Get("response_format").Get("type").Str
	return !r.isChat() || (!r.workerRequest.HasTools() && !r.media && !r.workerRequest.Has("json_schema") && (format == "" || format == "text"))
}

// nextCall returns the call that starts the current choice, or that continues it by the most exact method available.
func (r *run) nextCall(ctx context.Context, body rawjson.Object) (next nextCall, err error) {
	t := &r.Text
	switch {
	case !t.begun() && r.isChat():
		return nextCall{route: engine.Chat, body: body, prompt: r.prompt}, nil
	case !t.begun():
		return nextCall{route: engine.Completions, body: body, prompt: r.prompt}, nil
	case r.prompt == nil:
		err = errDeclined
	default:
		next, err = r.continuation(ctx, r.withTokensLeft(body))
	}
	if declined(err) {
		err = engine.Refuse(http.StatusBadGateway, reason.WorkerError, "the worker of model %q cannot take this reply up where it was paused; ask again", r.req.Model)
	}
	return next, err
}

func (r *run) continuation(ctx context.Context, body rawjson.Object) (nextCall, error) {
	t := &r.Text
	inPlainText := r.plain() && len(t.Said.Text) > 0
	if tokens, all := t.exact(); all && inPlainText {
		if len(t.Said.Reasoning) > 0 && t.Base.Text != "" {
			// Prefer the chat route: only it knows the reasoning markers, and can send a partial marker that it had
			// held back.
			next, err := r.byPrefill(ctx, body)
			if err == nil && (slices.Equal(next.prompt.Tokens, tokens) || !strings.HasSuffix(next.prompt.Text, string(t.Said.Text))) {
				return next, nil
			}
		}
		return byTokens(body, &prompt{Tokens: tokens}), nil
	}
	if r.isChat() {
		next, err := r.byPrefill(ctx, body)
		if !declined(err) || !inPlainText || len(t.Said.Reasoning) > 0 {
			return next, err
		}
	}
	// The text is made into tokens again, which may differ from those that the model chose.
	var content any = r.prompt.Text + string(t.Said.Text)
	if own := body.Get("prompt"); own.Type == gjson.String && !r.isChat() {
		content = own.Str + string(t.Said.Text)
	} else if !r.isChat() {
		var mixed []any
		for _, id := range r.prompt.Tokens {
			mixed = append(mixed, id)
		}
		content = append(mixed, string(t.Said.Text))
	}
	p, err := r.tokenize(ctx, content, true)
	if err != nil {
		return nextCall{}, err
	}
	return byTokens(body, p), nil
}

// limitKeys are the names of the limit on tokens, in the order in which llama-server looks for them.
var limitKeys = []string{"n_predict", "max_completion_tokens", "max_tokens"}

// tokenLimit returns the request's limit on the tokens of a reply.
func tokenLimit(body rawjson.Object) (limit int, limited bool) {
	at := slices.IndexFunc(limitKeys, func(key string) bool { return body.Get(key).Type == gjson.Number })
	if at < 0 {
		return 0, false
	}
	// llama-server keeps 32 bits, and so takes the largest number of many languages for no limit.
	limit = int(int32(body.Get(limitKeys[at]).Int()))
	return limit, limit >= 0
}

// withTokensLeft lowers the request's limit on tokens by those that have been written.
func (r *run) withTokensLeft(body rawjson.Object) rawjson.Object {
	limit, limited := tokenLimit(body)
	if !limited {
		return body
	}
	left := rawjson.Edit{Key: "n_predict", Value: strconv.Itoa(max(limit-r.Text.Count, 1))}
	return body.Without(func(key string) bool { return slices.Contains(limitKeys, key) }).Edited(left)
}

// byTokens continues plain text on /completion, the one route that takes token ids from every model.
func byTokens(body rawjson.Object, p *prompt) nextCall {
	edits := []rawjson.Edit{{Key: "prompt", Value: string(chat.Marshal(p.Tokens))}}
	if stop := body.Get("stop"); stop.Type == gjson.String {
		edits = append(edits, rawjson.Edit{Key: "stop", Value: "[" + stop.Raw + "]"})
	}
	return nextCall{route: engine.Completion, body: body.Without(func(key string) bool { return key == "messages" }).Edited(edits...), prompt: p}
}

// byPrefill continues on the chat route, with the reply so far as a last assistant message. llama-server runs
// its parser and its grammar over that, and streams only what is new.
func (r *run) byPrefill(ctx context.Context, body rawjson.Object) (nextCall, error) {
	history, own := splitPrefill(body)
	if r.openings == nil {
		if err := r.findOpenings(ctx, body); err != nil {
			return nextCall{}, err
		}
	}
	p, text, err := r.prefillOf(ctx, body, own)
	if err != nil {
		return nextCall{}, err
	}
	next := nextCall{route: engine.Chat, body: p.in(body, history)}
	if text == "" {
		text, err = r.render(ctx, next.body)
		if err != nil {
			return nextCall{}, err
		}
	}
	if len(r.Text.Said.Calls) > 0 { // or the grammar would wait for the start of a call, which has passed
		next.edits = []rawjson.Edit{{Key: "tool_choice", Value: `"required"`}}
	}
	next.prompt, err = r.promptOf(ctx, text)
	return next, err
}

// prefillOf returns the unfinished assistant message that continues the reply. If it is built from the model's exact
// tokens, the full text of the resulting prompt is returned too.
func (r *run) prefillOf(ctx context.Context, body rawjson.Object, own prefill) (p prefill, text string, err error) {
	t := &r.Text
	if tokens, all := t.callTokens(); all && t.Base.Text != "" {
		spoken, err := r.detokenize(ctx, tokens)
		if err != nil {
			return p, "", err
		}
		text = t.Base.Text + spoken
		for _, o := range r.openings {
			if rest, ok := strings.CutPrefix(text, o.text); ok && rest != "" {
				return o.with(rest), text, nil
			}
		}
	}
	p, err = r.rebuild(ctx, body, own)
	return p, "", err
}

// prefill is an unfinished assistant message.
type prefill struct {
	reasoning, content string
	// inReasoning says that it ends without the template's end of reasoning, and has no content.
	inReasoning bool
}

// in returns body with its messages replaced by history followed by p.
func (p prefill) in(body rawjson.Object, history [][]byte) rawjson.Object {
	mode := "true"
	if p.inReasoning {
		mode = `"reasoning_content"`
	} else if p.reasoning != "" {
		mode = `"content"`
	}
	message := chat.Marshal(chat.Message{Role: chat.Assistant, Reasoning: p.reasoning, Content: chat.TextContent(p.content)})
	return body.Edited(
		rawjson.Edit{Key: "messages", Value: jsonList(append(slices.Clip(history), message))},
		rawjson.Edit{Key: "continue_final_message", Value: mode}, rawjson.Edit{Key: "add_generation_prompt", Value: "false"},
	)
}

// splitPrefill splits a request's messages into the history and, if there is one, the final assistant message that the
// caller wants continued.
func splitPrefill(body rawjson.Object) (history [][]byte, own prefill) {
	body.Elements("messages", func(m []byte) { history = append(history, m) })
	if len(history) == 0 {
		return nil, own
	}
	last := gjson.ParseBytes(history[len(history)-1])
	if last.Get("role").Str != chat.Assistant || len(last.Get("tool_calls").Array()) > 0 {
		return history, own
	}
	var parts [][]byte
	for _, part := range last.Get("content").Array() {
		parts = append(parts, []byte(part.Str+part.Get("text").Str))
	}
	return history[:len(history)-1], prefill{reasoning: last.Get("reasoning_content").Str, content: string(bytes.Join(parts, []byte("\n")))}
}

// An opening is the part of a rendered prompt that comes before a prefill's own text. llama-server appends that text
// verbatim, so it may contain the model's markers for the end of reasoning and for tool calls.
type opening struct {
	text        string
	inReasoning bool
}

func (o opening) with(text string) prefill {
	if o.inReasoning {
		return prefill{reasoning: text, inReasoning: true}
	}
	return prefill{content: text}
}

// opened reports whether the latest call's prompt begins with an opening, so that any text can follow it.
func (r *run) opened() bool {
	base := r.Text.Base
	return base != nil && slices.ContainsFunc(r.openings, func(o opening) bool { return strings.HasPrefix(base.Text, o.text) })
}

// findOpenings finds the openings of a content prefill and of a reasoning prefill. The content's must be tried first,
// because with reasoning switched off the other opening is a prefix of it.
func (r *run) findOpenings(ctx context.Context, body rawjson.Object) error {
	history, _ := splitPrefill(body)
	var found []opening
	for _, o := range []opening{{}, {inReasoning: true}} {
		text, err := r.render(ctx, o.with(endMark).in(body, history))
		if err != nil && !declined(err) {
			return err
		}
		var ok bool
		o.text, ok = strings.CutSuffix(text, endMark)
		if ok {
			found = append(found, o)
		}
	}
	if found == nil {
		return errDeclined
	}
	r.openings = found
	return nil
}
