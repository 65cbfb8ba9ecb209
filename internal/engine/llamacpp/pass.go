package llamacpp

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// pass sends a request whose reply comes whole, and needs no change but the model's name.
func pass(ctx context.Context, req *engine.Request, turn ticket.Turn, sink engine.Sink, edits ...rawjson.Edit) (engine.Ending, error) {
	call, err := engine.Post(ctx, req, turn, sink, edits...)
	if err != nil {
		return engine.Ending{}, err
	}
	defer call.Close()
	end, err := call.Pass()
	if reply, notJSON := rawjson.Parse(end.Body); notJSON == nil {
		end.Body = rename(reply, rawjson.Quote(req.Model))
	}
	return end, err
}

func wholeReply(result ticket.Result, body []byte) engine.Ending {
	return engine.Ending{Result: result, Head: engine.JSONHead(), Body: body}
}

// rename replaces the file name that llama-server reports as `model` with name, which must be a JSON string.
func rename(data rawjson.Object, name string) []byte {
	if data.Raw("model") == nil {
		return data.Bytes()
	}
	return data.With(rawjson.Edit{Key: "model", Value: name})
}

// llama-server answers 500 for any exception while it reads a request, so only the message tells whether the server or
// the request was at fault.
var (
	serverFaultWords = []string{"context size has been exceeded", "compute error", "invalid input batch", "alloc", "parse input at pos"}
	badInputWords    = []string{
		"json.exception", "parse", "too large", "invalid", "must ", "expected", "support", "missing", "require",
		"jinja", "template", "grammar", "schema", "cannot ", "only ", "failed to load image", "failed to tokenize",
	}
)

// ownAdvice replaces llama-server's advice where that names flags which drayman sets itself.
var ownAdvice = strings.NewReplacer(
	"please increase -np", "so raise the model's `slots`",
	"increase the physical batch size (current batch size:", "Split it, or raise the model's `context` if the model allows (now",
	" - hint: if this is unexpected, you may need to provide the mmproj", " by this model; leave it out, or use a model whose `projector` reads it",
)

// classifyRefusal turns a server error that a bad request caused into a client error, and rewrites llama-server's advice in
// terms of drayman's settings.
func classifyRefusal(r *engine.Refusal, req *engine.Request, bound launch.Bound) {
	text := strings.ToLower(r.Error())
	says := func(words string) bool { return strings.Contains(text, words) }
	switch {
	case r.Status == http.StatusNotImplemented:
		*r = *engine.Refuse(http.StatusBadRequest, reason.WrongKind,
			"model %q cannot serve %s; pick another model, or set this one's `kind` (llama-server: %s)", req.Model, req.Route, r)
	case r.Status == http.StatusInternalServerError && slices.ContainsFunc(badInputWords, says) && !slices.ContainsFunc(serverFaultWords, says):
		*r = *engine.Refuse(http.StatusBadRequest, reason.BadRequest, "%s", r)
	}
	if (req.Route == engine.Embeddings || req.Route == engine.Rerank) && r.Status == http.StatusBadRequest && tooLong(r) {
		r.Reason.Code = reason.ContextExceeded
	}
	if r.Reason.Code == reason.ContextExceeded {
		r.ContextBound = &bound
	}
	r.Reason.Message = strings.Replace(ownAdvice.Replace(r.Reason.Message), "try increasing it", "so "+bound.Advice(), 1)
}
