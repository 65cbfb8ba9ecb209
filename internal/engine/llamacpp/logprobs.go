package llamacpp

import (
	"strconv"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/text/rawjson"
)

// logprobs is what a caller wants to know of each token.
type logprobs struct {
	wanted bool
	top    int64 // alternatives; negative if the request sets llama-server's own fields for them
}

func logprobsOf(body rawjson.Object, isChat bool) logprobs {
	switch field := body.Get("logprobs"); {
	case body.Get("n_probs").Int() > 0:
		return logprobs{wanted: true, top: -1}
	case isChat:
		return logprobs{wanted: field.Bool(), top: max(body.Get("top_logprobs").Int(), 0)}
	default:
		return logprobs{wanted: field.Type == gjson.Number || field.Bool(), top: max(field.Int(), 0)}
	}
}

// edits returns the fields that ask the worker for logprobs, or just for the token ids of a tracked reply. They use
// n_probs, because llama-server refuses to stream `logprobs` together with tools.
func (l logprobs) edits(tracked bool) []rawjson.Edit {
	switch {
	case l.wanted && l.top >= 0:
		return []rawjson.Edit{{Key: "n_probs", Value: strconv.FormatInt(max(l.top, 1), 10)}}
	case tracked && !l.wanted:
		return named
	}
	return nil
}

// trim removes the logprobs that the caller did not ask for.
func (l logprobs) trim(tokens []chat.Logprob) []chat.Logprob {
	if !l.wanted {
		return nil
	}
	for i, raw := range tokens {
		if token, err := rawjson.Parse(raw); err == nil && l.top == 0 {
			tokens[i] = token.With(rawjson.Edit{Key: "top_logprobs", Value: "[]"})
		}
	}
	return tokens
}
