package ollama

import (
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"drayman/internal/api"
	"drayman/internal/core/reason"
	"drayman/internal/engine"
	"drayman/internal/serve/relay"
)

type embedRequest struct {
	common
	Input      json.RawMessage `json:"input"`
	Dimensions int             `json:"dimensions"`
}

type embedReply struct {
	Model      string      `json:"model"`
	Embeddings [][]float32 `json:"embeddings"`
	metrics
}

type vector struct {
	Index     int
	Embedding []float32
}

// vectors is a worker's embeddings reply.
type vectors struct {
	Data  []vector
	Usage struct {
		PromptTokens int `json:"prompt_tokens"`
	}
	timing relay.Timing
}

func (r *embedRequest) texts() (texts []string, err error) {
	var one string
	if r.Input == nil || json.Unmarshal(r.Input, &one) == nil {
		return slices.DeleteFunc([]string{one}, func(text string) bool { return text == "" }), nil
	}
	if json.Unmarshal(r.Input, &texts) != nil {
		return nil, badRequest(`"input" must be a text or a list of texts`)
	}
	return texts, nil
}

func (s *Service) embed(x *api.Exchange) error {
	var r embedRequest
	w, err := s.begin(x, &r, &r.common)
	if err != nil {
		return err
	}
	texts, err := r.texts()
	if err != nil {
		return err
	}
	reply := embedReply{Model: w.asked, Embeddings: [][]float32{}}
	if len(texts) == 0 {
		return w.sendIdle(reply)
	}
	got, err := w.vectors(texts, r.truncates(), object{})
	if err != nil {
		return err
	}
	for _, d := range got.Data {
		if r.Dimensions > 0 {
			d.Embedding = d.Embedding[:min(r.Dimensions, len(d.Embedding))]
		}
		reply.Embeddings = append(reply.Embeddings, normalise(d.Embedding))
	}
	reply.metrics = metrics{Total: time.Since(w.began), Load: max(w.loaded, 1), PromptTokens: got.Usage.PromptTokens}
	defer w.applyKeepAlive()
	return w.send(got.timing, reply)
}

// embedOne serves the older route /api/embeddings. Ollama does not normalise
// some models' vectors on it, and existing indexes depend on that.
func (s *Service) embedOne(x *api.Exchange) error {
	var r struct {
		common
		Prompt string `json:"prompt"`
	}
	w, err := s.begin(x, &r, &r.common)
	if err != nil {
		return err
	}
	if r.Prompt == "" {
		return w.sendIdle(object{"embedding": []float32{}})
	}
	facts, err := w.facts()
	if err != nil {
		return err
	}
	body := object{}
	if remote, _ := x.Remote(w.model.Name); w.onLlama() && (remote.RawVectors || w.weightsOf(w.model, facts).rawVectors) {
		body["embd_normalize"] = -1
	}
	got, err := w.vectors([]string{r.Prompt}, r.truncates(), body)
	if err != nil {
		return err
	}
	defer w.applyKeepAlive()
	return w.send(got.timing, object{"embedding": got.Data[0].Embedding})
}

func (w *work) sendIdle(reply any) error {
	if _, err := w.loadOrUnload(); err != nil {
		return err
	}
	return w.x.JSON(http.StatusOK, reply)
}

// ask makes a call and reads its whole reply.
func (w *work) ask(route engine.Route, body object, reply any) (relay.Timing, error) {
	var out whole
	if err := w.carry(route, body.encode(), &out); err != nil {
		return out.timing, cmp.Or(out.overflow, err)
	}
	w.loaded += out.timing.Loaded
	if err := json.Unmarshal(out.body, reply); err != nil {
		return out.timing, reason.New(reason.WorkerError, "the reply of model %q on %s cannot be read: %v", w.model.Name, route, err)
	}
	return out.timing, nil
}

// vectors returns one vector for each text, in order. Texts are truncated only
// after the worker has refused them, so that most requests take one call.
func (w *work) vectors(texts []string, truncate bool, body object) (got vectors, err error) {
	body["input"] = texts
	got.timing, err = w.ask(engine.Embeddings, body, &got)
	// An encoder model can fill its whole context, but a decoder needs one token
	// free, so try both.
	for spare := 0; spare < 2 && truncate && w.onLlama() && tooLong(err); spare++ {
		body["input"], err = w.cut(texts, spare)
		if err == nil {
			got.timing, err = w.ask(engine.Embeddings, body, &got)
		}
	}
	if err == nil && len(got.Data) != len(texts) {
		err = reason.New(reason.WorkerError, "model %q gave %d vectors for %d texts", w.model.Name, len(got.Data), len(texts))
	}
	slices.SortStableFunc(got.Data, func(a, b vector) int { return cmp.Compare(a.Index, b.Index) })
	return got, err
}

func tooLong(err error) bool {
	r, ok := errors.AsType[*engine.Refusal](err)
	return ok && r.Status == http.StatusBadRequest && (strings.Contains(r.Error(), "too large") || strings.Contains(r.Error(), "context size"))
}

// cut replaces each text that is too long by as many of its tokens as fit.
func (w *work) cut(texts []string, spare int) ([]any, error) {
	facts, err := w.facts()
	if err != nil {
		return nil, err
	}
	remote, _ := w.x.Remote(w.model.Name)
	context := cmp.Or(contextOf(w.model, facts), remote.Context)
	if context <= 2 {
		return nil, badRequest("the input is longer than the context of model %q; shorten it, or set the model's `context`", w.model.Name)
	}
	room := context - spare
	frame, err := w.tokens("") // the special tokens that surround any text
	if err != nil {
		return nil, err
	}
	inputs := make([]any, len(texts))
	for i, text := range texts {
		inputs[i] = text
		if 2*len(text)+len(frame) < room {
			continue
		}
		tokens, err := w.tokens(text)
		if err != nil {
			return nil, err
		} else if len(tokens) <= room {
			continue
		}
		if last := tokens[len(tokens)-1]; len(frame) > 0 && last == frame[len(frame)-1] {
			tokens[room-1] = last // a model may pool on its closing token
		}
		inputs[i] = tokens[:room]
	}
	return inputs, nil
}

func (w *work) tokens(text string) ([]int32, error) {
	var reply struct{ Tokens []int32 }
	_, err := w.ask(engine.Tokenize, object{"content": text, "add_special": true}, &reply)
	return reply.Tokens, err
}

func normalise(vector []float32) []float32 {
	var sum float64
	for _, v := range vector {
		sum += float64(v) * float64(v)
	}
	length := max(math.Sqrt(sum), 1e-12)
	for i, v := range vector {
		vector[i] = float32(float64(v) / length)
	}
	return vector
}
