package pyserver

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/engine"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/text/rawjson"
)

// methods are the ways to continue a reply.
type methods struct {
	// tokens puts the ids that the model has written after those of the prompt. It continues reasoning and text.
	tokens bool
	// prefill puts the text so far in a last message, or after a text completion's prompt. It continues only a
	// reply without reasoning.
	prefill bool
}

func (m methods) any() bool { return m.tokens || m.prefill }

// errLost says that the reply so far cannot be made into a prompt.
var errLost = errors.New("the reply cannot be continued")

// nextBody returns the request for the rest of the reply. If this turn cannot build on the earlier ones, the reply
// starts again, unless the caller has part of it.
func (r *run) nextBody(ctx context.Context) (rawjson.Object, error) {
	if err := r.findMethods(ctx); err != nil {
		return rawjson.Object{}, err
	}
	weights := r.session.worker.WeightsID
	if r.Started {
		body, err := r.continuation(ctx)
		switch {
		case weights == r.Weights && !errors.Is(err, errLost) && !engine.Declined(err):
			return r.withTokensLeft(body), err
		case r.gate.Restart():
		case weights != r.Weights:
			return body, engine.Refuse(http.StatusConflict, reason.WeightsChanged,
				"model %q has other weights than when this reply was paused; ask again", r.req.Model)
		default:
			return body, engine.Refuse(http.StatusBadGateway, reason.WorkerError,
				"the worker of model %q cannot continue this reply from where it was paused; ask again", r.req.Model)
		}
	}
	r.transcript = transcript{Weights: weights}
	return r.asked.Body, nil
}

// findMethods decides how this reply could be continued. It chooses no method for a reply that can neither be
// interrupted nor needs continuing.
func (r *run) findMethods(ctx context.Context) (err error) {
	switch {
	case !continuable(r.asked) || (!r.turn.Preemptible && (!r.Started || r.Final)):
	case r.route() == engine.Completions:
		r.methods.prefill = true
	default:
		r.methods, err = r.session.methods.Get(ctx, r.session.worker.Endpoint, func(ctx context.Context, _ launch.Endpoint) (methods, error) {
			return r.probe(ctx)
		})
		_, own := splitPrefill(r.asked)
		r.methods.tokens = r.methods.tokens && !r.asked.HasMedia() // a worker has to render those itself
		// A worker gives no ids for a prompt that an earlier turn had as text.
		r.methods.tokens = r.methods.tokens && (!r.Started || r.Prompt != nil)
		r.methods.prefill = r.methods.prefill && !own.IsArray() && !isSet(r.asked, "add_generation_prompt")
	}
	return err
}

func (r *run) continuation(ctx context.Context) (rawjson.Object, error) {
	switch {
	case r.Final:
	case r.methods.tokens:
		return r.byTokens(ctx)
	case r.methods.prefill && !r.Reasoned:
		return r.byPrefill(ctx)
	}
	return rawjson.Object{}, errLost
}

// byTokens returns a request that continues from the token ids of the text that the caller has received. If the
// interruption could not wait, the worker's parser may have held back more, such as the start of a tool call. Those
// tokens are dropped and generated again, so that the parser sees the call whole.
func (r *run) byTokens(ctx context.Context) (rawjson.Object, error) {
	kept := r.Tokens
	text, err := r.detokenize(ctx, kept)
	if err != nil {
		return rawjson.Object{}, err
	}
	said, found := textThroughPieces(text, r.Pieces)
	if !found {
		return rawjson.Object{}, errLost
	}
	for !strings.HasPrefix(said, text) {
		kept = kept[:len(kept)-1]
		text, err = r.detokenize(ctx, kept)
		if err != nil {
			return rawjson.Object{}, err
		}
	}
	rest, err := r.tokenize(ctx, said[len(text):])
	if err != nil {
		return rawjson.Object{}, err
	}
	r.Tokens = slices.Concat(kept, rest)
	r.Usage.Output = len(r.Tokens)
	return r.asked.Body.Edited(r.server.WithTokens(slices.Concat(r.Prompt, r.Tokens))), nil
}

// textThroughPieces returns the model's raw text up to the end of the last piece, and whether the pieces were found in it. The
// raw text also has the markers that the parser removed between pieces.
func textThroughPieces(text string, pieces []string) (string, bool) {
	if strings.HasSuffix(text, strings.Join(pieces[max(len(pieces)-1, 0):], "")) {
		return text, true
	}
	end := 0
	for i, piece := range pieces {
		if i == 0 {
			piece = strings.TrimPrefix(piece, " ") // some tokenizers drop a text's first space
		}
		at := strings.Index(text[end:], piece)
		if at < 0 {
			return "", false
		}
		end += at + len(piece)
	}
	return text[:end], true
}

func (r *run) byPrefill(ctx context.Context) (rawjson.Object, error) {
	said := strings.Join(r.Pieces, "")
	tokens, err := r.tokenize(ctx, said)
	if err != nil {
		return rawjson.Object{}, err
	}
	r.Usage.Output = len(tokens)
	if r.route() == engine.Completions {
		return r.asked.Body.Edited(rawjson.Edit{Key: "prompt", Value: rawjson.Quote(r.asked.Body.Get("prompt").Str + said)}), nil
	}
	return r.server.prefilled(r.asked, said), nil
}

// prefilled returns a request whose reply has begun with the text.
func (s *Server) prefilled(req chat.Request, text string) rawjson.Object {
	history, own := splitPrefill(req)
	last := chat.Marshal(chat.Message{Role: chat.Assistant, Content: chat.TextContent(own.Str + text)})
	messages := string(rawjson.Array(append(history, last)...))
	return req.Body.Edited(rawjson.Edit{Key: "messages", Value: messages}).Edited(s.WithPrefill...)
}

// exchange sends a small request of drayman's own.
func (r *run) exchange(ctx context.Context, route engine.Route, body rawjson.Object) (gjson.Result, error) {
	var reply json.RawMessage
	err := checkpoint.Exchange(ctx, r.turn.Endpoint, string(route), json.RawMessage(body.With(r.model())), &reply)
	return gjson.ParseBytes(reply), err
}

func (r *run) tokenize(ctx context.Context, text string) ([]int, error) {
	if text == "" {
		return nil, nil
	}
	body := rawjson.Empty().Edited(rawjson.Edit{Key: "prompt", Value: rawjson.Quote(text)}, rawjson.Edit{Key: "add_special_tokens", Value: "false"})
	reply, err := r.exchange(ctx, engine.Tokenize, body)
	return ids(reply.Get("tokens")), err
}

func (r *run) detokenize(ctx context.Context, tokens []int) (string, error) {
	if len(tokens) == 0 {
		return "", nil
	}
	reply, err := r.exchange(ctx, engine.Detokenize, rawjson.Empty().Edited(rawjson.Edit{Key: "tokens", Value: string(chat.Marshal(tokens))}))
	return reply.Get("prompt").Str, err
}

func ids(list gjson.Result) (all []int) {
	for _, id := range list.Array() {
		all = append(all, int(id.Int()))
	}
	return all
}
