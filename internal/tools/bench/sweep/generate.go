package sweep

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"sort"
	"time"

	"drayman/internal/tools/bench"
)

type object = map[string]any

// reply says how long an answer is to be.
type reply struct {
	limit int
	exact bool // it may not end sooner
	// temperature, if it is not zero, has llama-server draw the tokens, with seed.
	temperature float64
	seed        int64
}

// Sampling temperatures. A greedy reply to random tokens soon repeats itself,
// and speculative decoding generates that much faster than any real text. A
// reply at the wild temperature does not repeat.
const (
	natural = 0.8 // llama-server's default
	wild    = 5
)

// firstToken asks for one token. Its reply is read to the end instead of
// hanging up, because the end reports cache hits.
var firstToken = reply{limit: 1}

// headroom is the context that a prompt must leave free.
const headroom = 64

const errNoCount = "the server did not report token counts in `usage`, and chunks are not tokens"

// generate makes one timed call, with the server's prompt cache off where that
// is possible. Waiting for room in a shared cache counts towards the time, like
// waiting for a slot.
func (s *Server) generate(ctx context.Context, p prompt, want reply) bench.Sample {
	r := s.request(p, want)
	if s.shared == nil {
		return s.call(ctx, r, p, want)
	}
	arrived := time.Now()
	slot := s.shared.enter(footprint(p, want))
	defer s.shared.leave(slot)
	defer s.erase(ctx, slot)
	if body, ok := r.Body.(object); ok {
		body["id_slot"] = slot
	}
	waited := bench.Ms(time.Since(arrived))
	got := s.call(ctx, r, p, want)
	got.Began, got.First, got.Last, got.Total = arrived, got.First+waited, got.Last+waited, got.Total+waited
	return got
}

func (s *Server) call(ctx context.Context, r bench.Request, p prompt, want reply) bench.Sample {
	ctx, cancel := context.WithTimeoutCause(ctx, s.timeout, fmt.Errorf("no end of the reply within %s; --timeout allows more", s.timeout))
	defer cancel()
	if want == firstToken && p.ids != nil {
		r.HangUp = headroom // for a server that ignores the limit; text needs the count at the end
	}
	if s.onToken != nil {
		r.OnText = func(int) { s.onToken() }
	}
	got := bench.Call(ctx, s.Endpoint, r)
	if got.Error != "" {
		return got
	}
	if p.ids != nil {
		got.Prompt = len(p.ids)
	}
	if got.Pieces == 0 && got.Finish != "" && got.Output <= 1 {
		got.First, got.Last = got.Total, got.Total // a random prompt may end at once
	}
	switch {
	case got.First == 0:
		got.Error = "the reply was not streamed, so its tokens cannot be timed"
	case s.API == VLLM && got.Delivered == 0 && got.Pieces > 0:
		got.Error = "the stream has no token_ids; --api openai measures a vLLM that lacks return_token_ids"
	case want == firstToken:
	case got.Output == 0 && got.Pieces > 0:
		got.Error = errNoCount
	case s.API == VLLM && got.Delivered != got.Output:
		got.Error = fmt.Sprintf("%d token ids were delivered, but usage counts %d", got.Delivered, got.Output)
	}
	return got
}

func (s *Server) request(p prompt, want reply) bench.Request {
	switch s.API {
	case SGLang:
		return bench.Request{Path: "/generate", Dialect: bench.SGLang, Body: object{
			"input_ids": p.ids, "stream": true,
			"sampling_params": object{"temperature": 0, "max_new_tokens": want.limit, "ignore_eos": want.exact},
		}}
	case LlamaCpp:
		// Reports of progress let the server notice, during a long prompt, that its caller has left.
		body := object{
			"model": s.Model, "prompt": p.ids, "stream": true, "temperature": want.temperature, "n_predict": want.limit, "ignore_eos": want.exact,
			"cache_prompt": false, "return_progress": true,
		}
		if want.temperature > 0 {
			body["seed"] = want.seed
		}
		if want.temperature == wild {
			body["top_p"], body["min_p"] = 1, 0 // these come before the temperature, and would leave only the likeliest token
		}
		return bench.Request{Path: "/completion", Dialect: bench.LlamaCpp, Body: body}
	}
	body := object{"model": s.Model, "stream": true, "stream_options": object{"include_usage": true}, "temperature": 0, "max_tokens": want.limit}
	if want.exact && !s.strict {
		body["ignore_eos"] = true
	}
	if s.API == VLLM {
		body["prompt"], body["return_token_ids"], body["add_special_tokens"], body["cache_salt"] = p.ids, true, false, rand.Text()
		return bench.Request{Path: "/v1/completions", Body: body}
	}
	body["messages"] = []object{{"role": "user", "content": p.text}}
	if !s.strict {
		body["chat_template_kwargs"] = noThinking
	}
	return bench.Request{Path: "/v1/chat/completions", Body: body}
}

func failure(got bench.Sample) error {
	if got.Error == "" {
		return nil
	}
	return errors.New(got.Error)
}

// hit reports whether more of a prompt came from the cache than its template
// and chance would explain.
func (s *Server) hit(got bench.Sample) bool {
	return value(got.Cached) > s.words.template+4+got.Prompt/100
}

// WarmUp makes one unrecorded request of the given size, and learns what is needed to make prompts.
func (s *Server) WarmUp(ctx context.Context, tokens int, seed int64) error {
	tokens = max(min(tokens, s.window()-headroom), 1)
	var err error
	if s.API == OpenAI && s.words.perWord == 0 {
		err = s.calibrate(ctx, tokens, seed)
	} else {
		err = failure(s.generate(ctx, s.random(tokens, seed), firstToken))
	}
	if err != nil && s.API == VLLM && s.Vocab == 0 && outOfVocabulary(err.Error()) {
		// vLLM does not report the size of its vocabulary, but it refuses ids
		// beyond it, so search for the limit.
		s.Vocab = sort.Search(s.vocabMax, func(id int) bool {
			return outOfVocabulary(s.generate(ctx, prompt{ids: []int{id}}, firstToken).Error)
		})
		if s.Vocab > headroom {
			s.vocabMax = s.Vocab
			return s.WarmUp(ctx, tokens, seed)
		}
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil && outOfVocabulary(err.Error()):
		return fmt.Errorf("the warm-up failed: %w; give the size of the vocabulary with --vocab-max", err)
	case err != nil:
		return fmt.Errorf("the warm-up failed: %w", err)
	}
	return nil
}

// unknownID matches the refusal of a token id. vLLM sends that inside the
// stream.
var unknownID = regexp.MustCompile(`^(status 400|error in a 200).*(vocab|invalid tokens)`)

func outOfVocabulary(complaint string) bool { return unknownID.MatchString(complaint) }

// lacksRoom matches the refusal of a prompt that is too long. SGLang sends that
// inside the stream, where only the wording tells it from a crash.
var lacksRoom = regexp.MustCompile(`^status (400|413|422).*(context|too long)|context length|maximum allowed length`)

func tooLong(complaint string) bool { return lacksRoom.MatchString(complaint) }
