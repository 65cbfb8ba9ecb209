package sweep

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"net/url"
	"slices"
	"strings"
	"time"

	"drayman/internal/serve/estimate"
	"drayman/internal/text/suggest"
)

// Limits on one run.
const (
	maxTokens   = 10_000_000
	maxStreams  = 4096
	maxReps     = 1000
	maxRequests = 100_000
)

// The kinds of arrivals.
const (
	Poisson = "poisson"
	Even    = "even"
)

// Options are what a run is asked to do. A zero or nil field takes its default,
// and the result stores them filled in, for a resumed run. Each JSON name is
// that of a flag.
type Options struct {
	Served string `json:"served,omitempty"` // a configured model
	URL    string `json:"url,omitempty"`
	Model  string `json:"model,omitempty"` // at the URL
	KeyEnv string `json:"key-env,omitempty"`
	Class  string `json:"class,omitempty"`
	API    string `json:"api,omitempty"`

	Card      string `json:"card,omitempty"`
	Config    string `json:"config,omitempty"`
	BestKnown string `json:"best-known,omitempty"` // without one, there are no baselines

	Prefill      []int         `json:"prefill,omitzero"`
	Conc         []int         `json:"conc,omitzero"`
	High         []int         `json:"high,omitempty"`
	Reps         int           `json:"reps,omitempty"`
	DecReps      int           `json:"dec-reps,omitempty"`
	OutputTokens *int          `json:"output-tokens,omitempty"` // zero lets answers end by themselves
	Template     string        `json:"template,omitempty"`
	VocabMax     int           `json:"vocab-max,omitempty"`
	Seed         *int64        `json:"prompt-seed,omitempty"`
	Timeout      time.Duration `json:"timeout,omitempty"`

	Tol         *float64 `json:"tol,omitempty"`
	MinPrefill  float64  `json:"min-prefill,omitempty"`
	NoEarlyExit bool     `json:"no-early-exit,omitempty"`
	PrefillOnly bool     `json:"prefill-only,omitempty"`
	UpdateBest  bool     `json:"update-best,omitempty"`
	Accept      bool     `json:"accept,omitempty"` // later runs are compared with this one, even if it is slower

	Rates       []float64     `json:"rate,omitempty"`
	Arrivals    string        `json:"arrivals,omitempty"`
	Trace       string        `json:"trace,omitempty"`
	Speed       float64       `json:"speed,omitempty"`
	Requests    int           `json:"requests,omitempty"`
	Duration    time.Duration `json:"duration,omitempty"`
	InputTokens int           `json:"input-tokens,omitempty"`
	Limits      Limits        `json:"limits,omitzero"`
}

func (o *Options) openLoop() bool { return len(o.Rates) > 0 || o.Trace != "" }

// Check normalizes the names in the options, and refuses values and
// combinations that are invalid for any server.
func (o *Options) Check() error {
	o.API, o.Template, o.Arrivals = strings.ToLower(o.API), strings.ToLower(o.Template), strings.ToLower(o.Arrivals)
	o.API = strings.NewReplacer("llamacpp", LlamaCpp, "llama-cpp", LlamaCpp, "llama-server", LlamaCpp, "auto", "").Replace(o.API)
	levels := slices.Concat(o.Conc, o.High)
	err := cmp.Or(
		among("api", o.API, SGLang, VLLM, LlamaCpp, OpenAI),
		among("template", o.Template, "qwen", "glm", "deepseek", ServerTemplate),
		among("arrivals", o.Arrivals, Poisson, Even),
		between("prefill", 1, maxTokens, o.Prefill...), between("conc", 1, maxStreams, o.Conc...), between("high", 1, maxStreams, o.High...),
		between("reps", 0, maxReps, o.Reps), between("dec-reps", 0, maxReps, o.DecReps), between("requests", 0, maxRequests, o.Requests),
		between("input-tokens", 0, maxTokens, o.InputTokens), between("output-tokens", 0, maxTokens, value(o.OutputTokens)),
		between("vocab-max", 16, maxTokens, cmp.Or(o.VocabMax, defaultVocab)), between("prompt-seed", -1<<53, 1<<53, value(o.Seed)),
		between("tol", 0, 1, value(o.Tol)), between("min-prefill", 0, 1e12, o.MinPrefill),
		between("rate", 0.001, 10_000, o.Rates...), between("speed", 0.001, 1e6, cmp.Or(o.Speed, 1)),
	)
	switch {
	case err != nil:
		return err
	case min(o.Timeout, o.Duration) < 0 || min(o.Limits.TTFT, o.Limits.PerToken, o.Limits.EndToEnd) < 0:
		return errors.New("a time cannot be negative")
	case o.Served != "" && (o.URL != "" || o.Model != "" || o.KeyEnv != ""):
		return errors.New("name a configured model or a --url, not both; --model and --key-env go with --url")
	case o.URL != "" && o.Class != "":
		return errors.New("--class is for a configured model: a server at a --url is not scheduled")
	case o.PrefillOnly && o.UpdateBest:
		return errors.New("--prefill-only cannot update the best-known file: leave out one of it and --update-best")
	case o.PrefillOnly && o.openLoop():
		return errors.New("--prefill-only leaves out the load that --rate and --trace ask for")
	case len(o.Rates) > 0 && o.Trace != "":
		return errors.New("give --rate or --trace, not both; --speed plays a trace faster")
	case len(o.Rates) == 0 && (o.Arrivals != "" || o.InputTokens > 0):
		return errors.New("--arrivals and --input-tokens go with --rate; --prefill gives the prompt sizes of a sweep")
	case !o.openLoop() && (o.Requests > 0 || o.Duration > 0 || o.Limits != Limits{}):
		return errors.New("--requests, --duration and limits such as --max-ttft go with --rate or --trace")
	case o.Trace == "" && o.Speed > 0:
		return errors.New("--speed goes with --trace")
	case value(o.OutputTokens) == 1 && !o.PrefillOnly && (!o.openLoop() || len(levels) > 0):
		return errors.New("--output-tokens 1 leaves no time between tokens to measure; ask for more")
	}
	return o.checkURL()
}

func (o *Options) checkURL() error {
	if o.URL == "" {
		return nil
	}
	if !strings.Contains(o.URL, "://") {
		o.URL = "http://" + o.URL
	}
	if u, err := url.Parse(o.URL); err != nil || u.Host == "" || u.RawQuery != "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("--url takes an address such as http://127.0.0.1:8000")
	}
	for _, route := range []string{"/", "/completions", "/chat", "/v1"} {
		o.URL = strings.TrimSuffix(o.URL, route)
	}
	return nil
}

// withoutPassword is a URL as it may be stored.
func withoutPassword(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	u.User = nil
	return u.String()
}

func among(flag, given string, choices ...string) error {
	if given == "" || slices.Contains(choices, given) {
		return nil
	}
	return fmt.Errorf("--%s takes one of %s, not %q%s", flag, strings.Join(choices, ", "), given, suggest.Hint(given, choices))
}

func between[T int | int64 | float64](flag string, low, high T, values ...T) error {
	for _, v := range values {
		if inside := v >= low && v <= high; !inside {
			return fmt.Errorf("--%s must be from %v to %v, not %v", flag, low, high, v)
		}
	}
	return nil
}

func value[T any](p *T) (v T) {
	if p != nil {
		return *p
	}
	return v
}

// Continue returns the options for resuming an unfinished run. An option that
// affects the figures must not differ from the stored one.
func (o Options) Continue(old *Result) (Options, error) {
	if old.Drayman == nil {
		return o, errors.New("drayman did not write this result, so it does not say how it was run; start anew without --resume")
	}
	given, stored := fields(o), fields(old.Drayman.Options)
	for _, flag := range slices.Sorted(maps.Keys(given)) {
		free := slices.Contains([]string{"url", "key-env", "class", "timeout", "no-early-exit", "update-best", "accept"}, flag)
		if !free && string(given[flag]) != string(stored[flag]) {
			return o, fmt.Errorf("the run began with %s %s, not %s; leave that out, or start anew without --resume",
				flag, cmp.Or(string(stored[flag]), "unset"), given[flag])
		}
		stored[flag] = given[flag]
	}
	var merged Options
	data, _ := json.Marshal(stored) // it was JSON a moment ago
	if err := json.Unmarshal(data, &merged); err != nil {
		return o, err
	}
	return merged, merged.Check()
}

func fields(o Options) (byFlag map[string]json.RawMessage) {
	data, _ := json.Marshal(o) // Check has refused what is not a number
	_ = json.Unmarshal(data, &byFlag)
	return byFlag
}

// The default prompt sizes: the protocol's, and shorter ones for a model that
// drayman serves or whose context is too small.
var (
	protocolSizes = []int{8192, 16384, 32768, 65536}
	shortSizes    = []int{512, 2048, 8192}
)

const (
	shortAnswer                 = 256
	defaultReps, defaultDecReps = 3, 2
)

// settle fills in the defaults for a server.
func (o *Options) settle(s *Server) error {
	fits := func(n int) bool { return n+headroom <= s.window() }
	brief := o.URL == "" || !fits(protocolSizes[0])
	if o.openLoop() {
		// With an open-loop load, the sweep measures only the sizes that were asked
		// for.
		o.Prefill, o.Conc = append([]int{}, o.Prefill...), append([]int{}, o.Conc...)
	}
	if o.Prefill == nil {
		if brief {
			o.Prefill = slices.DeleteFunc(slices.Clone(shortSizes), func(n int) bool { return !fits(n) })
			if len(o.Prefill) == 0 {
				o.Prefill = []int{1 << bits.Len(uint(s.window())) >> 2}
			}
		}
		if o.URL != "" {
			o.Prefill = append(o.Prefill, protocolSizes...)
		}
	}
	if o.Conc == nil {
		o.Conc = []int{1, 2, 3, 4}
		if o.URL == "" && s.Slots > 0 {
			most := min(s.Slots, maxStreams)
			if s.shared != nil { // the user did not choose these slots, and filling all of them may take an hour on a CPU
				most = min(most, estimate.FewCallers)
			}
			o.Conc = append(slices.DeleteFunc([]int{1, 2, 4, 8, 16}, func(n int) bool { return n >= most }), most)
		}
	}
	if o.OutputTokens == nil {
		o.OutputTokens = new(0)
		if brief && !o.openLoop() {
			o.OutputTokens = new(min(shortAnswer, s.window()/2))
		}
	}
	if o.Template == "" {
		o.Template = ServerTemplate
		if s.API == SGLang || s.API == VLLM && o.URL != "" {
			o.Template = "qwen"
		}
	}
	o.API, o.Reps, o.DecReps, o.Timeout = s.API, cmp.Or(o.Reps, defaultReps), cmp.Or(o.DecReps, defaultDecReps), cmp.Or(o.Timeout, defaultTimeout)
	o.Tol, o.Seed = cmp.Or(o.Tol, new(0.05)), cmp.Or(o.Seed, new(time.Now().Unix()))
	switch {
	case s.API == SGLang && o.Template == ServerTemplate:
		return errors.New("SGLang's /generate applies no chat template; give --template qwen, glm or deepseek, or --api openai")
	case s.API != OpenAI && s.Vocab > 0 && o.VocabMax > s.Vocab:
		return fmt.Errorf("--vocab-max %d is beyond the model's %d tokens; leave it out", o.VocabMax, s.Vocab)
	case len(o.levels()) == 0 && !o.openLoop() && len(o.Prefill) == 0:
		return errors.New("there is nothing to measure; give --prefill or --conc some numbers")
	}
	s.vocabMax, s.timeout = cmp.Or(o.VocabMax, s.vocabMax), o.Timeout
	return nil
}

// levels are the concurrencies of decode.
func (o *Options) levels() []int {
	if o.PrefillOnly {
		return nil
	}
	return slices.Concat(o.Conc, o.High)
}
