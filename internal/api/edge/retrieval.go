package edge

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/api"
	"drayman/internal/core/launch"
	"drayman/internal/engine"
	"drayman/internal/serve/estimate"
)

var (
	embedOp  = &operation{"retrieval", "Gives a vector for each input", launch.Embedding, engine.Embeddings, nil, prepareEmbed}
	rerankOp = &operation{"retrieval", "Scores each document against a query", launch.Rerank, engine.Rerank, nil, prepareRerank}
)

func prepareEmbed(r *request) (work, error) {
	texts := make([]string, 1)
	if json.Unmarshal(r.Input, &texts[0]) != nil && json.Unmarshal(r.Input, &texts) != nil || len(texts) == 0 || string(r.Input) == "null" {
		return work{}, invalid(`%s needs "input", a list of texts`, r.task.name)
	}
	return work{size: estimate.Rough(len(r.Input)), run: func(run *runner) (any, error) {
		reply, err := run.post(engine.Embeddings, object{"input": texts})
		if err != nil {
			return nil, err
		}
		type vector struct {
			Index     int             `json:"index"`
			Embedding json.RawMessage `json:"embedding"`
		}
		var got struct {
			Data []vector `json:"data"`
		}
		if json.Unmarshal(reply.Body, &got) != nil || len(got.Data) != len(texts) {
			return nil, run.badReply("has %d vectors for %d inputs", len(got.Data), len(texts))
		}
		if slices.ContainsFunc(got.Data, func(v vector) bool { return !gjson.GetBytes(v.Embedding, "0").Exists() }) {
			return nil, run.badReply(`lacks an "embedding"`)
		}
		// The client ignores "index" and relies on the order.
		slices.SortStableFunc(got.Data, func(a, b vector) int { return cmp.Compare(a.Index, b.Index) })
		return got, nil
	}}, nil
}

func prepareRerank(r *request) (work, error) {
	if r.Query == "" || len(r.Documents) == 0 {
		return work{}, invalid(`%s needs a "query", and "documents", a list of texts`, r.task.name)
	}
	return work{size: estimate.Rough(len(r.body)), run: (*runner).rerank}, nil
}

// rerank scores the documents. If they are too long for the model, it truncates
// them and tries again, because the client does not handle that error.
func (r *runner) rerank() (any, error) {
	documents := slices.Clone(r.Documents)
	reply, err := r.post(engine.Rerank, object{"query": r.Query, "documents": documents})
	for err != nil && oversize(api.Explain(err)) {
		room := len(slices.MaxFunc(documents, func(a, b string) int { return len(a) - len(b) })) * 2 / 3
		if room < minTextBytes {
			break
		}
		for i := range documents {
			documents[i] = cut(documents[i], room)
		}
		r.cut = "context"
		reply, err = r.post(engine.Rerank, object{"query": r.Query, "documents": documents})
	}
	if err != nil {
		return nil, err
	}
	type score struct {
		Index int    `json:"index"`
		Score *float `json:"relevance_score"`
	}
	var got struct {
		Results []score `json:"results"`
	}
	scored := map[int]bool{}
	err = json.Unmarshal(reply.Body, &got)
	for _, s := range got.Results {
		if s.Score != nil && s.Index >= 0 && s.Index < len(documents) {
			scored[s.Index] = true
		}
	}
	if err != nil || len(scored) != len(documents) || len(got.Results) != len(documents) {
		return nil, r.badReply("does not score each of the %d documents once", len(documents))
	}
	slices.SortStableFunc(got.Results, func(a, b score) int { return cmp.Compare(*b.Score, *a.Score) })
	highest, lowest := *got.Results[0].Score, *got.Results[len(documents)-1].Score
	logits := r.givesLogits(lowest, highest)
	for _, s := range got.Results {
		*s.Score = probability(*s.Score, logits)
	}
	return got, nil
}

// roundingSlack is how far a probability may fall outside 0 to 1 through
// rounding.
const roundingSlack = 1e-4

// givesLogits reports whether the model's scores are logits rather than
// probabilities. llama-server returns logits for the BERT family. Any other
// model counts as returning logits from its first score outside 0 to 1 onwards,
// so that its later replies all use the same scale.
func (r *runner) givesLogits(lowest, highest float) bool {
	if r.facts.Launch != nil && strings.Contains(r.facts.Launch.About.Architecture, "bert") {
		return true
	}
	if lowest < -roundingSlack || highest > 1+roundingSlack {
		r.service.logitModels.Store(r.ask.Model, r.cfg)
	}
	seenUnder, _ := r.service.logitModels.Load(r.ask.Model)
	return seenUnder == r.cfg
}

// probability maps a score to the range 0 to 1, because the contract's client
// multiplies it by penalty factors.
func probability(score float, logit bool) float {
	if logit {
		return float(1 / (1 + math.Exp(-float64(score))))
	}
	return min(max(score, 0), 1)
}
