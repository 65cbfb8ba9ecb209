package recipe

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/goccy/go-yaml"

	"drayman/internal/config"
)

const (
	// shortContext is less than a conversation or an agent needs.
	shortContext = 16 * kilo
	maxConfig    = 64 << 10
)

// options is what drayman needs to know of an engine's config file. The rest passes through untouched.
type options struct {
	limit, batchTokens int
	trust, chunked     bool
	name               string
	parallel           map[string]int // by the names of parallelKinds
	dpAttention        bool
}

// The ways to spread a model over cards, as dialect.canonical names them.
const (
	tensorParallel   = "tensor-parallel-size"
	pipelineParallel = "pipeline-parallel-size"
	contextParallel  = "context-parallel-size"
	dataParallel     = "data-parallel-size"
	expertParallel   = "moe-expert-parallel-size"
)

var parallelKinds = []string{tensorParallel, pipelineParallel, contextParallel, dataParallel, expertParallel}

// parseOptions reads the text of a config file. Its error is config.Errors.
func (r Recipe) parseOptions(name string) (options, error) {
	o := options{parallel: map[string]int{}}
	root, err := config.ParseDocument(name, []byte(r.Config))
	if err != nil {
		return o, err
	}
	if !root.IsMapping() {
		root.Fail("this is not a config file of %s, which has `option: value` lines", r.Engine)
	}
	with := func(key string, read func(config.Value)) {
		for _, spelling := range []string{key, strings.ReplaceAll(key, "_", "-")} {
			if v, ok := root.Get(spelling); ok && !v.IsNull() {
				read(v)
			}
		}
	}
	if root.IsMapping() {
		for _, v := range root.Entries() {
			if kind := dialects[r.Engine].canonical(v.Name()); slices.Contains(parallelKinds, kind) && !v.IsEmpty() {
				o.parallel[kind] = engineCount(v.Text())
			}
		}
	}
	with("enable_dp_attention", func(v config.Value) { o.dpAttention = v.Bool() })
	with("trust_remote_code", func(v config.Value) { o.trust = v.Bool() })
	with("max_model_len", func(v config.Value) { o.limit = engineCount(v.Text()) })
	with("context_length", func(v config.Value) { o.limit = engineCount(v.Text()) })
	with("enable_chunked_prefill", func(v config.Value) { o.chunked = v.Bool() })
	with("served_model_name", func(v config.Value) {
		if names := v.Items(); len(names) > 0 {
			o.name = names[0].Block()
		}
	})
	with("max_num_tokens", func(v config.Value) { o.batchTokens = v.Number(1, maxTokens) })
	with("max_seq_len", func(v config.Value) {
		o.limit = v.Number(1, maxTokens)
		if o.limit <= r.ISL && root.Err() == nil {
			v.Fail("max_seq_len %d cannot hold this recipe's prompts of %d tokens: was the file truncated?", o.limit, r.ISL)
		}
	})
	checkEnd(root, []byte(r.Config))
	return o, root.Err()
}

// engineCount reads a length as vLLM does, where k is 1000 and K is 1024. It is zero for words such as auto.
func engineCount(text string) int {
	if number, ok := strings.CutSuffix(text, "k"); ok {
		n, _ := strconv.ParseFloat(number, 64)
		return int(max(0, min(n*1000, maxTokens)))
	}
	n, _ := ParseCount(text)
	return n
}

func (r Recipe) options() options {
	if r.Config == "" {
		return options{}
	}
	o, _ := r.parseOptions("") // it was checked when it was read
	return o
}

// Limit returns the most tokens that one request may have in all, or zero if the recipe does not say.
func (r Recipe) Limit() int {
	typed, _ := r.flag(dialects[r.Engine].context)
	return cmp.Or(engineCount(typed), r.Context, r.options().limit)
}

// LacksConfig reports whether the recipe names a config file that is not at hand.
func (r Recipe) LacksConfig() bool { return r.Config == "" && r.ConfigPath != "" }

// TrustsRemoteCode reports whether the recipe is known to let the model's repository run code.
func (r Recipe) TrustsRemoteCode() bool {
	if slices.Contains(r.Args, "--no-trust-remote-code") {
		return false
	}
	_, set := r.flag("--trust-remote-code")
	return set || r.options().trust
}

// BenchmarkSized reports whether the recipe's limit on a request is short, and cut to fit its workload.
func (r Recipe) BenchmarkSized() bool {
	limit := r.Limit()
	return r.Engine != LlamaCpp && limit > 0 && limit < shortContext && (r.Context == 0 || limit < 2*(r.ISL+r.OSL))
}

// Warnings are what to know before running the recipe.
func (r Recipe) Warnings() []string {
	warnings := []string{}
	if r.LacksConfig() {
		warnings = append(warnings, r.lack(), "TensorRT-LLM's config files usually set trust_remote_code, which lets the model's repository run code here, "+
			"and a max_seq_len that only just fits a benchmark: read this one before you run it")
	}
	if r.TrustsRemoteCode() {
		warnings = append(warnings, fmt.Sprintf("trust_remote_code is on, so the repository %s can run its own code on this machine", r.Model))
	}
	if r.BenchmarkSized() {
		warnings = append(warnings, fmt.Sprintf("%s is %d, a benchmark's size: a request that is longer, prompt and reply together, fails; a model's `context` raises it",
			strings.TrimLeft(dialects[r.Engine].context, "-"), r.Limit()))
	}
	if o := r.options(); o.batchTokens > 0 && !o.chunked && !r.hasFlag("--enable_chunked_prefill") && r.Context > o.batchTokens+r.OSL {
		warnings = append(warnings, fmt.Sprintf("max_num_tokens is %d and enable_chunked_prefill is off, so a longer prompt fails whatever the context", o.batchTokens))
	}
	return warnings
}

func (r Recipe) lack() string {
	return fmt.Sprintf("the config file %s is not at hand: set %s to a checkout of TensorRT-LLM, or run `drayman recipe import` on one", r.ConfigPath, RootVar)
}

// configText is the config file as the engine gets it. Before release 1.2, trtllm-serve lets the file win
// over its flags, so a context has to be written into it.
func (r Recipe) configText() (string, error) {
	if r.Engine != TRTLLM || r.Context == 0 || r.Context == r.options().limit {
		return r.Config, nil
	}
	var all yaml.MapSlice
	if err := yaml.UnmarshalWithOptions([]byte(r.Config), &all, yaml.UseOrderedMap()); err != nil {
		return "", fmt.Errorf("set the context in the config of %s: %w", r.ID, err)
	}
	all = slices.DeleteFunc(all, func(item yaml.MapItem) bool { return item.Key == "max_seq_len" })
	text, err := yaml.Marshal(append(all, yaml.MapItem{Key: "max_seq_len", Value: r.Context}))
	return string(text), err
}

// Summary is Warnings for many recipes at once.
func Summary(all []Recipe) (warnings []string) {
	if len(all) == 1 {
		return all[0].Warnings()
	}
	if lacking := keep(all, Recipe.LacksConfig); len(lacking) > 0 {
		warnings = append(warnings, fmt.Sprintf("for %d of %d the config file is not at hand (the first is %s): import from a checkout of TensorRT-LLM, or name one with --root",
			len(lacking), len(all), lacking[0].ConfigPath))
	}
	if n := len(keep(all, Recipe.TrustsRemoteCode)); n > 0 {
		warnings = append(warnings, fmt.Sprintf("%d set trust_remote_code, so the model's repository can run its own code on this machine", n))
	}
	if n := len(keep(all, Recipe.BenchmarkSized)); n > 0 {
		warnings = append(warnings, fmt.Sprintf("%d have a max_seq_len of a benchmark's size, past which a request fails; a model's `context` raises it", n))
	}
	return warnings
}
