package llamacpp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"drayman/internal/engine"
	"drayman/internal/engine/rawjson"
	"drayman/internal/ticket"
)

// parts is an embeddings or rerank request that is sent one input at a time. The worker would take them
// in turn anyway, but could then not be asked for the slot in between.
type parts struct {
	rest            engine.Request // without its inputs
	inKey, outKey   string
	inputs, answers [][]byte
	reply           rawjson.Object // the latest
	tokens          int
}

// split returns nil for a request that has to be sent whole.
func split(req *engine.Request) *parts {
	p := &parts{rest: *req, inKey: "input", outKey: "data"}
	switch {
	case req.Route == engine.Rerank && req.JSON.Raw("texts") == nil: // which is answered in another form
		p.inKey, p.outKey = "documents", "results"
	case req.Route != engine.Embeddings:
		return nil
	}
	req.JSON.Elements(p.inKey, func(input []byte) { p.inputs = append(p.inputs, input) })
	// A list with token ids in it is one input.
	if len(p.inputs) < 2 || slices.ContainsFunc(p.inputs, func(input []byte) bool { return input[0] != '"' && input[0] != '[' }) {
		return nil
	}
	edits := []rawjson.Edit{{Key: p.inKey, Value: "[]"}}
	if req.Route == engine.Rerank {
		edits = append(edits, rawjson.Edit{Key: "top_n", Value: "1"})
	}
	p.rest.JSON, _ = rawjson.Parse(req.JSON.With(edits...)) // it was an object before
	return p
}

// maxShortened is how many inputs with `dimensions` are sent together. A reply has to be held whole to be
// shortened, and one to many more may be too large for that.
const maxShortened = 128

// compute takes a turn at a request that generates no stream of text.
func (r *run) compute(ctx context.Context) (end engine.Ending, err error) {
	req, dimensions, err := adaptComputation(r.req)
	if err != nil {
		return end, err
	}
	inParts := r.turn.Preemptible || (dimensions > 0 && len(rawjson.Items(req.JSON.Raw("input"))) > maxShortened)
	if r.parts == nil && inParts {
		r.parts = split(req)
	}
	if r.parts == nil {
		stop := vouch(ctx, r.turn, r.gate)
		end, err = r.computeOnce(ctx, req, dimensions)
		stop()
		if tooLong(err) { // Sending the inputs one at a time shows which it is.
			r.parts = split(req)
		}
	}
	var progress ticket.Progress
	if r.parts != nil {
		end, err = r.computeParts(ctx, dimensions)
		progress = r.parts.progress()
	}
	if cut, _ := r.gate.Cut(err); cut {
		err = &engine.YieldError{Progress: progress}
	}
	return end, err
}

// computeOnce makes one call of the worker.
func (r *run) computeOnce(ctx context.Context, req *engine.Request, dimensions int, edits ...rawjson.Edit) (engine.Ending, error) {
	end, err := pass(ctx, req, r.turn, r.gate, edits...)
	if err == nil && dimensions > 0 {
		end.Body, err = shorten(end.Body, dimensions)
	}
	return end, err
}

func (r *run) computeParts(ctx context.Context, dimensions int) (engine.Ending, error) {
	p := r.parts
	for len(p.answers) < len(p.inputs) {
		if err := r.gate.Between(); err != nil {
			return engine.Ending{}, err
		}
		input := rawjson.Edit{Key: p.inKey, Value: "[" + string(p.inputs[len(p.answers)]) + "]"}
		end, err := r.computeOnce(ctx, &p.rest, dimensions, input)
		if err == nil {
			err = p.add(end)
		}
		if refusal, refused := errors.AsType[*engine.Refusal](err); refused && tooLong(err) {
			refusal.Reason.Message = fmt.Sprintf("`%s[%d]` is too long: %s", p.inKey, len(p.answers), refusal)
		}
		if err != nil {
			return engine.Ending{}, err
		}
		r.gate.Report(p.progress())
	}
	return wholeReply(ticket.Result{Outcome: ticket.Answered, PromptTokens: p.tokens}, p.join(r.req)), nil
}

func (p *parts) progress() ticket.Progress {
	return ticket.Progress{Prompt: float64(len(p.answers)) / float64(len(p.inputs)), Resumable: len(p.answers) > 0}
}

func (p *parts) add(end engine.Ending) error {
	var answer rawjson.Object
	reply, err := rawjson.Parse(end.Body)
	if err == nil {
		reply.Elements(p.outKey, func(element []byte) { answer, err = rawjson.Parse(element) })
	}
	if err != nil || answer.Bytes() == nil {
		return errors.New("the worker's reply lacks its " + p.outKey)
	}
	p.answers = append(p.answers, answer.With(rawjson.Edit{Key: "index", Value: strconv.Itoa(len(p.answers))}))
	p.reply, p.tokens = reply, p.tokens+end.Result.PromptTokens
	return nil
}

// join returns the reply that the worker gives to the whole request.
func (p *parts) join(req *engine.Request) []byte {
	answers := p.answers
	if req.Route == engine.Rerank {
		score := func(answer []byte) float64 { return gjson.GetBytes(answer, "relevance_score").Num }
		slices.SortStableFunc(answers, func(a, b []byte) int { return cmp.Compare(score(b), score(a)) })
		if top := req.JSON.Get("top_n"); top.Type == gjson.Number && top.Int() >= 0 {
			answers = answers[:min(top.Int(), int64(len(answers)))]
		}
	}
	return p.reply.With(
		rawjson.Edit{Key: p.outKey, Value: jsonList(answers)},
		rawjson.Edit{Key: "usage", Value: fmt.Sprintf(`{"prompt_tokens":%d,"total_tokens":%[1]d}`, p.tokens)},
	)
}
