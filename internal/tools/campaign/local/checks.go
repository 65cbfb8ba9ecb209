package local

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
	"drayman/internal/tools/bench"
	"drayman/internal/tools/rig"
)

type object = map[string]any

// check is one short test of a running model. It returns what it saw.
type check struct {
	name string
	run  func(context.Context, turns) (string, error)
	// An advisory check tests whether the output makes sense. It cannot fail the
	// model, since a good model for another language or purpose may not pass it.
	advisory bool
}

func checksFor(kind launch.Kind) []check {
	chat := []check{{"answers", answers, false}, {"reads its prompt", readsPrompt, false}, {"continues a pattern", continuesPattern, true}}
	switch kind {
	case launch.Embedding:
		return []check{{"embeds", embeds, false}, {"finds the answer", findsAnswer, true}}
	case launch.Rerank:
		return []check{{"scores", scores, false}, {"ranks the answer first", ranksAnswer, true}}
	case launch.Vision:
		return append(chat, check{"sees", sees, false})
	}
	return chat
}

// turns runs work once the scheduler grants the worker, and again if it is
// preempted. Each call of a check takes its own turn, to keep turns short.
type turns func(ctx context.Context, work func(context.Context, rig.Worker) error) error

// ask makes one call in a turn of its own.
func ask(ctx context.Context, take turns, path string, body object) (reply gjson.Result, err error) {
	err = take(ctx, func(ctx context.Context, w rig.Worker) (err error) {
		reply, err = call(ctx, w, path, body)
		if tokens, writes := body["n_predict"].(int); writes {
			body["n_predict"] = shorter(tokens)
		}
		return err
	})
	return reply, err
}

// shorter halves the reply's length for the next attempt, so that it is more
// likely to fit between chats. The minimum is two tokens, since one may be half
// a character.
func shorter(tokens int) int { return max(tokens/2, 2) }

// call sends a request to the worker: a POST, or a GET if body is nil.
func call(ctx context.Context, w rig.Worker, path string, body object) (gjson.Result, error) {
	if body != nil {
		body["model"] = w.Name
	}
	status, reply, err := bench.Ask(ctx, w.Endpoint, path, body)
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("%s answered %d: %s", path, status, bench.Complaint(reply))
	}
	return gjson.ParseBytes(reply), err
}

// numbers returns a list's values. The engine writes null for what is not a number.
func numbers(list gjson.Result, what string) ([]float64, error) {
	var values []float64
	for _, v := range list.Array() {
		if v.Type != gjson.Number {
			return nil, fmt.Errorf("its %s are not numbers (NaN or infinity)", what)
		}
		values = append(values, v.Num)
	}
	if len(values) == 0 {
		return nil, fmt.Errorf("it gave no %s", what)
	}
	return values, nil
}

// apart reports whether two lists differ by more than rounding.
func apart(a, b []float64) bool {
	return !slices.EqualFunc(a, b, func(x, y float64) bool { return math.Abs(x-y) < 1e-5 })
}

// answers checks that the model streams a reply through its chat template.
func answers(ctx context.Context, take turns) (string, error) {
	tokens := 16
	var s bench.Sample
	err := take(ctx, func(ctx context.Context, w rig.Worker) error {
		tokens = shorter(tokens)
		s = bench.Call(ctx, w.Endpoint, bench.Request{Path: "/v1/chat/completions", Body: object{
			"model": w.Name, "messages": []object{{"role": "user", "content": "Name three fruits."}},
			"max_tokens": tokens, "temperature": 0, "stream": true, "stream_options": object{"include_usage": true},
			"ignore_eos": true, // a base model may have nothing to say to a question
		}})
		return nil
	})
	switch {
	case err != nil:
		return "", err
	case s.Error != "":
		return "", errors.New(s.Error)
	case s.Pieces == 0:
		return "", fmt.Errorf("its %d tokens hold no text", s.Output)
	case 2*strings.Count(s.Text, "\uFFFD") > tokens:
		return "", errors.New("its tokens are not text")
	}
	return fmt.Sprintf("%d tokens, streamed", s.Output), nil
}

// likeliest returns the log-probabilities of a reply's likeliest first tokens.
func likeliest(list gjson.Result) ([]float64, error) {
	values, err := numbers(list.Get("0.top_logprobs.#.logprob"), "probabilities")
	if err == nil && slices.Max(values)-slices.Min(values) < 1e-6 {
		err = errors.New("it finds every token as likely as any other")
	}
	return values, err
}

// readsPrompt catches weights that load but compute nothing.
func readsPrompt(ctx context.Context, take turns) (string, error) {
	var seen [2][]float64
	// The prompts end with the same word, so only working attention can tell them
	// apart.
	for i, prompt := range []string{"The kitchen smelled of the", "def main(): # return the"} {
		reply, err := ask(ctx, take, "/completion", object{"prompt": prompt, "n_predict": 4, "n_probs": 5, "temperature": 0, "ignore_eos": true, "cache_prompt": false})
		if err != nil {
			return "", err
		}
		seen[i], err = likeliest(reply.Get("completion_probabilities"))
		if err != nil {
			return "", err
		}
	}
	if !apart(seen[0], seen[1]) {
		return "", errors.New("two different prompts give the same probabilities")
	}
	return "two prompts give different, finite probabilities", nil
}

// continuesPattern checks that the model continues a repeated sequence, which
// any trained language model can do, even without instruction tuning.
func continuesPattern(ctx context.Context, take turns) (string, error) {
	prompt := strings.Repeat("cat sun red box ", 4) + "cat sun"
	reply, err := ask(ctx, take, "/completion", object{"prompt": prompt, "n_predict": 4, "temperature": 0})
	if text := reply.Get("content").Str; err == nil && !strings.HasPrefix(strings.TrimSpace(text), "red") {
		err = fmt.Errorf("it continues four repeated words with %.40q", text)
	}
	return "it goes on with the next word", err
}

// strip returns an image of one colour as a data URL. Its shape makes vision
// models cut it into few tiles.
func strip(c color.Color) string {
	var data bytes.Buffer
	_ = png.Encode(&data, image.NewPaletted(image.Rect(0, 0, 256, 64), color.Palette{c})) // a buffer takes it all
	return "data:image/png;base64," + base64.StdEncoding.EncodeToString(data.Bytes())
}

func sees(ctx context.Context, take turns) (string, error) {
	props, err := ask(ctx, take, "/props", nil)
	if err != nil {
		return "", err
	} else if !props.Get("modalities.vision").Bool() && props.Get("modalities.audio").Bool() {
		return "not tried: its projector is for sound", nil
	}
	var seen [2][]float64
	for i, c := range []color.RGBA{{R: 255, A: 255}, {B: 255, A: 255}} {
		content := []object{{"type": "image_url", "image_url": object{"url": strip(c)}}, {"type": "text", "text": "What colour is this?"}}
		reply, err := ask(ctx, take, "/v1/chat/completions", object{
			"messages": []object{{"role": "user", "content": content}}, "max_tokens": 2, "temperature": 0, "logprobs": true, "top_logprobs": 5, "cache_prompt": false,
		})
		if err != nil {
			return "", err
		}
		seen[i], err = likeliest(reply.Get("choices.0.logprobs.content"))
		if err != nil {
			return "", err
		}
	}
	if !apart(seen[0], seen[1]) {
		return "", errors.New("a red and a blue image give the same probabilities")
	}
	return "a red and a blue image give different probabilities", nil
}

// A question, an unrelated text, and the answer.
const (
	question  = "What is the capital of France?"
	unrelated = "Knead the dough for ten minutes."
	answer    = "Paris is the capital city of France."
)

func vectors(ctx context.Context, take turns, texts ...string) ([][]float64, error) {
	reply, err := ask(ctx, take, "/v1/embeddings", object{"input": texts})
	if err != nil {
		return nil, err
	}
	all := make([][]float64, len(texts))
	for i := range all {
		all[i], err = numbers(reply.Get(fmt.Sprintf("data.#(index==%d).embedding", i)), "vectors")
		if err != nil {
			return nil, err
		} else if len(all[i]) != len(all[0]) || dot(all[i], all[i]) == 0 {
			return nil, errors.New("its vectors are zero, or of unequal length")
		}
	}
	return all, nil
}

func dot(a, b []float64) (sum float64) {
	for i := range min(len(a), len(b)) {
		sum += a[i] * b[i]
	}
	return sum
}

func cosine(a, b []float64) float64 { return dot(a, b) / math.Sqrt(dot(a, a)*dot(b, b)) }

func embeds(ctx context.Context, take turns) (string, error) {
	batch, err := vectors(ctx, take, unrelated, question)
	if err != nil {
		return "", err
	}
	alone, err := vectors(ctx, take, question)
	switch {
	case err != nil:
		return "", err
	case !apart(batch[0], batch[1]):
		return "", errors.New("different texts get the same vector")
	case cosine(alone[0], batch[1]) < 0.98:
		return "", fmt.Errorf("one text gets different vectors alone and in a batch (cosine %.3f)", cosine(alone[0], batch[1]))
	}
	return fmt.Sprintf("%d dimensions, the same alone and in a batch", len(alone[0])), nil
}

func findsAnswer(ctx context.Context, take turns) (string, error) {
	v, err := vectors(ctx, take, question, unrelated, answer)
	if err != nil {
		return "", err
	}
	return preferring(cosine(v[0], v[2]), cosine(v[0], v[1]))
}

func preferring(related, other float64) (string, error) {
	text := fmt.Sprintf("a question's answer scores %.3g, and an unrelated text %.3g", related, other)
	if related <= other {
		return "", errors.New(text)
	}
	return text, nil
}

// relevance returns the documents' scores, in the order of the documents.
func relevance(ctx context.Context, take turns, documents ...string) ([]float64, error) {
	reply, err := ask(ctx, take, "/v1/rerank", object{"query": question, "documents": documents})
	if err != nil {
		return nil, err
	}
	all := make([]float64, len(documents))
	for i := range all {
		score, err := numbers(reply.Get(fmt.Sprintf("results.#(index==%d)#.relevance_score", i)), "scores")
		if err != nil {
			return nil, err
		}
		all[i] = score[0]
	}
	return all, nil
}

func scores(ctx context.Context, take turns) (string, error) {
	first, err := relevance(ctx, take, unrelated, answer)
	if err != nil {
		return "", err
	}
	turned, err := relevance(ctx, take, answer, unrelated)
	switch gap := first[1] - first[0]; {
	case err != nil:
		return "", err
	case math.Abs(gap) < 1e-9:
		return "", errors.New("different documents get the same score")
	case gap*(turned[0]-turned[1]) <= 0:
		return "", errors.New("its ranking depends on the order of the documents")
	}
	return "two documents get different scores, in either order", nil
}

func ranksAnswer(ctx context.Context, take turns) (string, error) {
	s, err := relevance(ctx, take, unrelated, answer)
	if err != nil {
		return "", err
	}
	return preferring(s[1], s[0])
}
