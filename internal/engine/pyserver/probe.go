package pyserver

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// Whether a worker can continue a reply depends on its version, its flags, its template and its parsers. So each is
// tried once, with a few tokens, before the first request that may need it.

const (
	probeTokens = 8
	// probeWord is what the model is made to say next. Its space shows a parser that trims the start of a reply.
	probeWord = " the"
)

// sample is a short reply to a question of drayman's own.
type sample struct {
	chat.Choice
	prompt, tokens []int
}

// probe finds out by which methods the worker continues a reply.
func (r *run) probe(ctx context.Context) (m methods, err error) {
	question, err := chat.Draft{Messages: []chat.Message{{Role: chat.User, Content: chat.TextContent("Count to twenty.")}}}.Request()
	if err != nil {
		return m, err
	}
	word, err := r.tokenize(ctx, probeWord)
	if err != nil || len(word) == 0 {
		return m, unlessRefused(err)
	}
	sayWord := []rawjson.Edit{
		{Key: "logit_bias", Value: `{"` + strconv.Itoa(word[len(word)-1]) + `":100}`}, {Key: "max_tokens", Value: "2"},
	}
	const want = probeWord + probeWord

	next, err := r.sample(ctx, r.server.prefilled(question.WithTemplateDefault("enable_thinking", "false"), "One, two and").Edited(sayWord...))
	if err := unlessRefused(err); err != nil {
		return m, err
	}
	m.prefill = string(next.Text) == want
	if r.server.WithTokens == nil {
		return m, nil
	}

	withIDs := question.Body.Edited(rawjson.Edit{Key: "return_token_ids", Value: "true"})
	first, err := r.sample(ctx, withIDs.Edited(rawjson.Edit{Key: "max_tokens", Value: strconv.Itoa(probeTokens)}, rawjson.Edit{Key: "ignore_eos", Value: "true"}))
	if err != nil || len(first.tokens) == 0 {
		return m, unlessRefused(err)
	}
	prompt := slices.Concat(first.prompt, first.tokens)
	next, err = r.sample(ctx, withIDs.Edited(sayWord...).Edited(r.server.WithTokens(prompt)))
	said := next.Text
	if len(first.Text) == 0 { // it was still reasoning, and has to go on with that
		said = next.Reasoning
	}
	m.tokens = slices.Equal(next.prompt, prompt) && string(said) == want
	return m, unlessRefused(err)
}

// unlessRefused drops the error of a worker that is well, but will not do what it was asked.
func unlessRefused(err error) error {
	refusal, refused := errors.AsType[*engine.Refusal](err)
	if engine.Declined(err) || refused && refusal.Status != http.StatusServiceUnavailable {
		return nil
	}
	return err
}

// sample streams a reply, since a worker has other parsers for one that is not streamed.
func (r *run) sample(ctx context.Context, body rawjson.Object) (s sample, err error) {
	body = body.Edited(rawjson.Edit{Key: "stream", Value: "true"}, rawjson.Edit{Key: "temperature", Value: "0"})
	call, err := engine.Post(ctx, r.req.As(engine.Chat, body, true), r.turn, unreported{r.gate.Sink})
	if err != nil {
		return s, err
	}
	defer call.Close()
	var reader chat.Reader
	_, err = call.Events(func(_ client.Event, chunk rawjson.Object) error {
		s.prompt = append(s.prompt, ids(chunk.Get("prompt_token_ids"))...)
		s.tokens = append(s.tokens, ids(chunk.Get("choices").Get("0.token_ids"))...)
		for _, e := range reader.Read(chunk) {
			s.Add(e)
		}
		return nil
	})
	return s, err
}

// unreported keeps a probe's tokens from counting as the request's progress.
type unreported struct{ engine.Sink }

func (unreported) Report(ticket.Progress) {}
