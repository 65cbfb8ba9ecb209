package llamacpp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// parts is an embeddings or rerank request whose inputs are sent in groups, so that it can give up its slot between
// two groups.
type parts struct {
	rest            engine.Request // without its inputs
	inKey, outKey   string
	inputs, answers [][]byte
	reply           rawjson.Object // the latest
	tokens          int
	singly          bool // one of its inputs is too long, and sending them one at a time shows which
}

// Divides implements engine.Divider.
func (Engine) Divides(req *engine.Request) bool { return split(req) != nil }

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
	if req.Route == engine.Rerank { // every document of a group is wanted; join applies the caller's own top_n
		edits = append(edits, rawjson.Edit{Key: "top_n", Value: strconv.Itoa(maxGroup)})
	}
	p.rest.JSON, _ = rawjson.Parse(req.JSON.With(edits...)) // it was an object before
	return p
}

// compute runs one turn of a request that generates no text, such as embeddings.
func (r *run) compute(ctx context.Context) (end engine.Ending, err error) {
	req, dimensions, err := adaptComputation(r.req)
	if err != nil {
		return end, err
	}
	if r.parts == nil {
		r.parts = split(req)
	}
	defer watchProgress(ctx, r.turn, r.gate)()
	var progress ticket.Progress
	if r.parts == nil {
		end, err = r.computeOnce(ctx, req, dimensions)
	} else {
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
		if err := r.gate.YieldPoint(); err != nil {
			return engine.Ending{}, err
		}
		if err := r.computeGroup(ctx, dimensions); err != nil {
			return engine.Ending{}, err
		}
		r.gate.Report(p.progress())
	}
	return wholeReply(ticket.Result{Outcome: ticket.Answered, PromptTokens: p.tokens}, p.join(r.req)), nil
}

// computeGroup sends the next group of inputs, and keeps their answers.
func (r *run) computeGroup(ctx context.Context, dimensions int) error {
	p := r.parts
	rest := p.inputs[len(p.answers):]
	if p.singly {
		rest = rest[:1]
	}
	count, size := r.worker.groups.next(rest, len(p.rest.JSON.Raw("query")))
	began, _ := r.gate.Clock()
	end, err := r.computeOnce(ctx, &p.rest, dimensions, rawjson.Edit{Key: p.inKey, Value: jsonList(rest[:count])})
	refusal, _ := errors.AsType[*engine.Refusal](err)
	switch {
	case tooLong(err) && count > 1:
		p.singly = true
		return nil
	case tooLong(err):
		refusal.Reason.Message = fmt.Sprintf("`%s[%d]` is too long: %s", p.inKey, len(p.answers), refusal)
		return err
	case err != nil:
		return err
	}
	ended, _ := r.gate.Clock()
	r.worker.groups.learn(size, ended-began)
	return p.add(end, count)
}

func (p *parts) progress() ticket.Progress {
	return ticket.Progress{Prompt: float64(len(p.answers)) / float64(len(p.inputs)), Resumable: len(p.answers) > 0}
}

// add stores the answers to the next count inputs, in input order. A reranker returns them sorted by score.
func (p *parts) add(end engine.Ending, count int) error {
	incomplete := errors.New("the worker's reply lacks some of its " + p.outKey)
	reply, err := rawjson.Parse(end.Body)
	if err != nil {
		return incomplete
	}
	answers := make([][]byte, count)
	reply.Elements(p.outKey, func(element []byte) {
		answer, _ := rawjson.Parse(element) // anything but an object has no index
		index, err := strconv.Atoi(string(answer.Raw("index")))
		if err == nil && index >= 0 && index < count {
			answers[index] = answer.With(rawjson.Edit{Key: "index", Value: strconv.Itoa(len(p.answers) + index)})
		}
	})
	if slices.ContainsFunc(answers, func(answer []byte) bool { return answer == nil }) {
		return incomplete
	}
	p.answers, p.reply, p.tokens = append(p.answers, answers...), reply, p.tokens+end.Result.PromptTokens
	return nil
}

// join merges the answers into the reply that the worker would have given to the whole request.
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
