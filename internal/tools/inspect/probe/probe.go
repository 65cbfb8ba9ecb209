// Package probe checks that a server enforces a model's thinking budget, by
// counting the token ids between its reasoning markers. Unlike the rest of an
// inspection, it sends one or two inference requests.
package probe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/tools/bench"
)

// The engines that can be probed.
const (
	LlamaCpp = launch.LlamaCpp
	VLLM     = "vllm"
)

const (
	defaultBudget = 64
	maxBudget     = 1024            // the largest budget that is taken from the server's flags
	answerTokens  = 448             // allowed beyond the budget, so that a second marker would show
	patience      = 5 * time.Minute // for each request
)

// questions should each need more thinking than the budget allows. The second
// is asked only if the model stayed below the budget on the first.
var questions = []string{
	"How many integers from 1 to 2000 are divisible by exactly two of 6, 10 and 15? Work in plain ASCII, and answer with the number.",
	"List every way to pay 67 cents with exactly 13 coins of 1, 5, 10 and 25 cents, and prove that there is no other. Work in plain ASCII.",
}

// Target is a running server.
type Target struct {
	Engine   string
	Endpoint launch.Endpoint
	Model    string // the name that the server knows; empty is the first that it lists
	Markers  Markers
	// Command is the server's command line, if it is known. llama-server's own budget and message are read from it.
	Command []string
}

// Result is the outcome of a probe. Its JSON form is public.
type Result struct {
	Reading
	Budget       int `json:"budget_tokens"`
	Requests     int `json:"inference_requests"`
	PromptTokens int `json:"prompt_tokens"` // ids in the last request and its reply
	OutputTokens int `json:"output_tokens"`
}

// Passed reports whether thinking was seen to stay within the budget.
func (r Result) Passed() bool { return r.Verdict == AtBudget || r.Verdict == Below }

// Run probes the target. An error means that there was no reply to judge; Requests is set even then.
func Run(ctx context.Context, t Target) (Result, error) {
	r := Result{Budget: defaultBudget}
	exchange, ok := map[string]func(context.Context, object, int) (reply, error){LlamaCpp: t.askLlama, VLLM: t.askVLLM}[strings.ToLower(t.Engine)]
	if !ok {
		return r, fmt.Errorf("the probe knows the thinking budgets of llama.cpp and vLLM, and this engine is %s", cmp.Or(t.Engine, "not known"))
	}
	if len(t.Markers.Start) == 0 || len(t.Markers.End) == 0 {
		return r, errors.New("the probe needs the model's reasoning markers, and none are known; is it a reasoning model?")
	}
	if err := t.complete(ctx); err != nil {
		return r, err
	}
	// In some builds of llama-server the flag wins over a request, so the two are made to agree.
	own, err := strconv.Atoi(t.flag("--reasoning-budget"))
	if err == nil && own >= 0 && own <= maxBudget {
		r.Budget = own
	}
	for _, question := range questions {
		r.Requests++
		got, err := exchange(ctx, object{
			"model": t.Model, "messages": []object{{"role": "user", "content": question}},
			"max_tokens": r.Budget + answerTokens, "temperature": 0.6, "top_p": 0.95, "seed": 1,
		}, r.Budget)
		if err != nil {
			return r, err
		}
		r.Reading, r.PromptTokens, r.OutputTokens = got.judge(t.Markers, r.Budget), len(got.prompt), len(got.output)
		if r.Verdict != Below {
			break
		}
	}
	if own > maxBudget && !r.Passed() {
		r.Detail += fmt.Sprintf("; the server's --reasoning-budget %d may have overruled the request", own)
	}
	return r, nil
}

// complete asks the server for what the caller left out.
func (t *Target) complete(ctx context.Context) (err error) {
	if t.Model == "" {
		models, err := t.call(ctx, "/v1/models", nil)
		if err != nil {
			return err
		}
		t.Model = models.Get("data.0.id").Str
	}
	if message := t.flag("--reasoning-budget-message"); message != "" && t.Markers.Notice == nil {
		t.Markers.Notice, err = t.tokenize(ctx, message, false)
	}
	return err
}

func (t *Target) flag(name string) (value string) {
	for i, word := range t.Command {
		if word == name && i+1 < len(t.Command) {
			value = t.Command[i+1]
		} else if rest, ok := strings.CutPrefix(word, name+"="); ok {
			value = rest
		}
	}
	return value
}

type object = map[string]any

// reply is the ids of one exchange, and the server's own count of them.
type reply struct {
	prompt, output []int
	usage          gjson.Result
	lossy          bool // the server leaves out the id of a token that ends within a character
}

func (r reply) judge(m Markers, budget int) Reading {
	if len(r.prompt) == 0 || len(r.output) == 0 {
		return Reading{Unknown, 0, "the server's reply has no token ids"}
	}
	reading := Classify(r.prompt, r.output, m, budget)
	if reading.Verdict != Below && reading.Verdict != AtBudget {
		return reading
	}
	for _, c := range []struct {
		field string
		ids   int
	}{{"prompt_tokens", len(r.prompt)}, {"completion_tokens", len(r.output)}, {"total_tokens", len(r.prompt) + len(r.output)}} {
		switch said := r.usage.Get(c.field); {
		case said.Type == gjson.Null || (said.Type == gjson.Number && said.Num == float64(c.ids)):
		case r.lossy && c.field == "completion_tokens" && said.Num > float64(c.ids):
			return Reading{Unknown, reading.Thinking, fmt.Sprintf("the server gave the ids of only %d of its %d tokens, so the count is not exact", c.ids, said.Int())}
		default:
			return Reading{Miscounted, reading.Thinking, fmt.Sprintf("the reply's usage has %s %.20q, but there are %d ids", c.field, said.String(), c.ids)}
		}
	}
	return reading
}

const chatPath = "/v1/chat/completions"

func (t *Target) askVLLM(ctx context.Context, request object, budget int) (reply, error) {
	request["thinking_token_budget"], request["return_token_ids"], request["include_reasoning"] = budget, true, true
	body, err := t.call(ctx, chatPath, request)
	return reply{prompt: ids(body.Get("prompt_token_ids")), output: ids(body.Get("choices.0.token_ids")), usage: body.Get("usage")}, err
}

// askLlama uses the chat route, since that is where the server must recognise a
// template's markers. That route returns token ids only with logprobs, and
// never the prompt's, so the prompt is tokenized separately.
func (t *Target) askLlama(ctx context.Context, request object, budget int) (reply, error) {
	request["thinking_budget_tokens"], request["logprobs"], request["top_logprobs"] = budget, true, 1
	rendered, err := t.call(ctx, "/apply-template", request)
	if err != nil {
		return reply{}, err
	}
	prompt, err := t.tokenize(ctx, rendered.Get("prompt").Str, true)
	if err != nil {
		return reply{}, err
	}
	body, err := t.call(ctx, chatPath, request)
	return reply{prompt: prompt, output: ids(body.Get("choices.0.logprobs.content.#.id")), usage: body.Get("usage"), lossy: true}, err
}

func (t *Target) tokenize(ctx context.Context, text string, whole bool) ([]int, error) {
	body, err := t.call(ctx, "/tokenize", object{"model": t.Model, "content": text, "add_special": whole})
	return ids(body.Get("tokens")), err
}

// ids parses a list of integers, and returns nil for anything else.
func ids(list gjson.Result) (all []int) {
	if json.Unmarshal([]byte(list.Raw), &all) != nil {
		return nil
	}
	return all
}

// call sends a POST, or a GET if request is nil.
func (t *Target) call(ctx context.Context, path string, request object) (gjson.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	status, text, err := bench.Ask(ctx, t.Endpoint, path, request)
	switch {
	case status == 0:
		return gjson.Result{}, fmt.Errorf("%s got no answer: %w", path, err)
	case err != nil:
		return gjson.Result{}, fmt.Errorf("the answer to %s broke off: %w", path, err)
	case status != http.StatusOK:
		return gjson.Result{}, fmt.Errorf("%s answered %d: %q", path, status, bench.Complaint(text))
	case !json.Valid(text):
		return gjson.Result{}, fmt.Errorf("the answer to %s is not JSON of at most %d MiB", path, client.MaxEvent>>20)
	}
	return gjson.ParseBytes(text), nil
}
