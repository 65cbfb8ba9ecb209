package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/sys/atomicfile"
	"drayman/internal/test/testkit/scripted"
	"drayman/internal/tools/bench"
)

const (
	defaultContext = 4096
	// templateTokens is what the generated models' chat template adds to one message.
	templateTokens = 20
	// messageTokens is the part of those that each message adds, apart from its role.
	messageTokens = 4
	shortPrompt   = 40
	chatTokens    = 16
)

// model is one model that a case serves.
type model struct {
	aliases        []string
	name           string
	spec           gguftest.Spec // what to generate, if there is neither a path nor a url
	path, url      string
	slots, context int
	hot            bool
	real           bool             // it is a trained model
	tuning         []string         // llama-server's flags for the tuned peer and the bare engine, where the others have their defaults
	ollamaTemplate string           // if its chat template is not ChatML
	script         *scripted.Script // if set, a scripted worker stands in for the model

	command []string // drayman's command line for it
	memory  int64    // drayman's estimate
}

// setup is what a case asks of a server.
type setup struct {
	models  []model
	oneFits bool
	// defaults gives each server only the models' files, and what it needs to take the workload at all.
	// Otherwise all get the same slots and context, and those that start llama-server get drayman's flags.
	defaults bool
	// emptyHome has drayman find or install its own engine, as on a newcomer's first day.
	emptyHome bool
	wrapper   []string // a command that runs each server, to confine it
	// unprivileged runs drayman as a user with no rights, where the benchmarks run as root.
	unprivileged bool
	// promptCache lets the peers' workers keep displaced conversations in memory, as they do by default.
	promptCache bool
	noHeartbeat bool // each stream keeps its timer, but none is due within the case
	// adjust, if set, changes drayman's configuration before it starts.
	adjust func(config object, planned setup)
}

var (
	chatModel    = model{name: "chat", spec: gguftest.Small, hot: true}
	summaryModel = model{name: "summary", spec: gguftest.Large}
)

// encoder has the shape of MiniLM-L6.
func encoder(name string, kind launch.Kind) model {
	return model{name: name, context: 512, spec: gguftest.Spec{
		Kind: kind, Layers: 6, Width: 384, FeedForward: 1536, Heads: 12, KVHeads: 12, Type: gguf.Q8,
	}}
}

// generate writes the model's weights, unless an earlier run has.
func (h *harness) generate(m *model) error {
	m.slots, m.context = cmp.Or(m.slots, 1), cmp.Or(m.context, defaultContext)
	if m.path != "" || m.url != "" || m.script != nil {
		return nil
	}
	const generation = 2 // raise it when gguftest changes what it writes for a spec
	id := sha256.Sum256(fmt.Append(nil, generation, m.spec))
	m.path = h.path(fmt.Sprintf("random-%x.gguf", id[:4]))
	if _, err := os.Stat(m.path); err == nil {
		return nil
	}
	h.say("generating the %s model", m.name)
	if err := gguftest.Write(m.path+".part", m.spec); err != nil {
		return err
	}
	return atomicfile.Commit(m.path+".part", m.path)
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

func user(text string) message { return message{"user", text} }

// letters is text that takes n tokens on a generated model.
func letters(r *rand.Rand, n int) string {
	text := make([]byte, n)
	for i := range text {
		text[i] = byte('a' + r.IntN(26))
	}
	return string(text)
}

// prompt is a message that makes a prompt of n tokens on a generated model.
func prompt(r *rand.Rand, n int) message { return user(letters(r, n-templateTokens)) }

// The streams of random numbers that one seed gives. Stream 0 is that of bench.Poisson.
const (
	baselineStream = 1 + iota
	chatStream
	workStream
	referenceStream
	costStream
)

// random gives the i-th request of a stream its own numbers, whatever order requests are made in.
func random(seed uint64, stream, i int) *rand.Rand {
	return rand.New(rand.NewPCG(seed, uint64(stream)<<32|uint64(i)))
}

// completion is a greedy chat completion.
type completion struct {
	model    string
	messages []message
	tokens   int           // 0 sets no limit
	penalty  float64       // for repeating a token
	cache    bool          // it may reuse a cached prefix
	endless  bool          // a trained model must not stop before the limit, on the servers that can be told so
	whole    bool          // it is not streamed
	deadline time.Duration // zero is none
}

func ask(model string, m message, tokens int) completion {
	return completion{model: model, messages: []message{m}, tokens: tokens}
}

func (c completion) request() bench.Request {
	body := map[string]any{
		"model": c.model, "messages": slices.Clone(c.messages), "temperature": 0, "cache_prompt": c.cache,
		"stream": true, "stream_options": map[string]bool{"include_usage": true},
	}
	if c.penalty > 0 {
		body["frequency_penalty"] = c.penalty
	}
	if c.endless {
		body["ignore_eos"] = true
	}
	if c.tokens > 0 {
		body["max_tokens"] = c.tokens
	}
	if c.whole {
		delete(body, "stream")
		delete(body, "stream_options")
	}
	r := bench.Request{Path: "/v1/chat/completions", Body: body}
	if c.deadline > 0 {
		r.Header = http.Header{"X-Drayman-Deadline": {c.deadline.String()}}
	}
	return r
}

// counted runs c, and fails it unless the server counted that many prompt tokens and wrote all that was asked for.
// So no server can come out ahead by doing less work than another.
func (s *server) counted(ctx context.Context, c completion, promptTokens int) bench.Sample {
	got := s.call(ctx, c.request())
	if got.Error == "" && (got.Prompt != promptTokens || got.Output != c.tokens) {
		got.Error = fmt.Sprintf("the case needs %d tokens in and %d out, but the server counted %d and %d", promptTokens, c.tokens, got.Prompt, got.Output)
	}
	return got
}

// generated runs c on a generated model, which has a token for each letter and never stops early.
func (s *server) generated(ctx context.Context, c completion) bench.Sample {
	promptTokens := templateTokens - len("user") - messageTokens
	for _, m := range c.messages {
		promptTokens += messageTokens + len(m.Role) + len(m.Content)
	}
	got := s.counted(ctx, c, promptTokens)
	if got.Error == "" && len(got.Text) != c.tokens {
		got.Error = fmt.Sprintf("asked for %d tokens, but got %d", c.tokens, len(got.Text))
	}
	return got
}

func (s *server) chat(ctx context.Context, r *rand.Rand) bench.Sample {
	return s.generated(ctx, ask(chatModel.name, prompt(r, shortPrompt), chatTokens))
}
