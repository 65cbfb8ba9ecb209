package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"

	"drayman/internal/model/library"
	"drayman/internal/sys/atomicfile"
)

const (
	realName   = "SmolLM2-135M"
	realSource = "hf:HuggingFaceTB/" + realName + "-Instruct"
)

// realModel pulls a trained model. Its small context bounds a reply that has no limit of its own.
func (h *harness) realModel(ctx context.Context) (model, error) {
	m, err := library.New(h.dataDir, nil).Get(ctx, realSource)
	return model{name: "real", path: m.Path, context: 256, real: true}, err
}

// edition is a size of SmolLM2, such as 135M, and a type of weights.
type edition struct{ size, weights string }

// workhorse is the trained model of the cases that are about throughput.
var workhorse = edition{"360M", "Q4_0"}

func (e edition) String() string { return e.size + "-" + e.weights }

// smolLM pulls an edition's model and quantises it, unless an earlier run has.
func (h *harness) smolLM(ctx context.Context, e edition) (model, error) {
	pulled, err := library.New(h.dataDir, nil).Get(ctx, "hf:HuggingFaceTB/SmolLM2-"+e.size+"-Instruct")
	m := model{name: strings.ToLower(e.String()), path: pulled.Path, real: true}
	if err != nil || e.weights == "F16" {
		return m, err
	}
	m.path = h.path("SmolLM2-" + e.String() + ".gguf")
	if _, err := os.Stat(m.path); err == nil {
		return m, nil
	}
	h.say("quantising SmolLM2-%s", e)
	out, err := exec.CommandContext(ctx, h.llamaQuantize, pulled.Path, m.path+".part", e.weights).CombinedOutput()
	if err != nil {
		return m, fmt.Errorf("%s failed, so name another with --llama-quantize: %w: %s", h.llamaQuantize, err, out[max(len(out)-300, 0):])
	}
	return m, atomicfile.Commit(m.path+".part", m.path)
}

// SmolLM2 has one token for each of these words.
var (
	adjectives = strings.Fields("old young quiet brave tired clever poor rich gentle proud careful strange happy lonely wise kind")
	people     = strings.Fields("farmer teacher doctor king queen soldier driver painter hunter captain student writer singer merchant nurse judge")
	verbs      = strings.Fields("found lost carried painted opened bought sold repaired watched wanted hid cleaned moved built broke followed")
	things     = strings.Fields("boat letter garden horse bridge clock door map ring wagon lamp house book key tower wall")
)

// storyTokens is the length of a story's prompt without any notes: the template, the system message and the request.
const storyTokens = 34

// story asks SmolLM2 for prose that outlasts the limit, with a prompt of exactly that many tokens.
func story(model string, r *rand.Rand, promptTokens, tokens int) completion {
	pick := func(words []string) string { return words[r.IntN(len(words))] }
	var notes []string
	for len(notes) < promptTokens {
		notes = append(notes, "The", pick(adjectives), pick(people), pick(verbs), "the", pick(things), ".")
	}
	notes = append(notes[:promptTokens-storyTokens-1], ".")
	text := strings.ReplaceAll(strings.Join(notes, " "), " .", ".")
	text += fmt.Sprintf(" Write a long story in ten chapters about the %s %s.", pick(adjectives), pick(people))
	return uncached(model, r, text, tokens)
}

// uncached is a request as clients send it, which allows caching. Its system message begins with a random number,
// so that no server can find more than the template's first few tokens in a cache.
func uncached(model string, r *rand.Rand, text string, tokens int) completion {
	system := message{"system", fmt.Sprintf("%04d: be helpful.", r.IntN(10_000))}
	return completion{model: model, messages: []message{system, user(text)}, tokens: tokens, cache: true, endless: true}
}
