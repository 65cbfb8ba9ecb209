package recipe

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// dialect is how an engine is started.
type dialect struct {
	start                    []string // before the model
	context, slots, parallel string
	// synonyms has on each line the names of one flag, as canonical leaves them.
	synonyms string
}

var dialects = map[string]dialect{
	LlamaCpp: {start: []string{"llama-server", "--model"}, context: "--ctx-size", slots: "--parallel", synonyms: `
		model m
		ctx-size c
		parallel np
		threads t
		threads-batch tb
		batch-size b
		ubatch-size ub
		cache-type-k ctk
		cache-type-v ctv
		gpu-layers n-gpu-layers ngl
		flash-attn fa
		cache-ram cram
		n-cpu-moe ncmoe
		tensor-split ts
		split-mode sm
		kv-offload kvo nkvo
		cont-batching cb nocb`},
	VLLM: {start: []string{"vllm", "serve"}, context: "--max-model-len", slots: "--max-num-seqs", parallel: "--tensor-parallel-size", synonyms: `
		tensor-parallel-size tp
		pipeline-parallel-size pp
		data-parallel-size dp
		quantization q`},
	SGLang: {start: []string{"sglang", "serve", "--model-path"}, context: "--context-length", slots: "--max-running-requests", parallel: "--tp-size", synonyms: `
		model model-path
		tensor-parallel-size tp-size tp
		pipeline-parallel-size pp-size pp
		data-parallel-size dp-size dp`},
	TRTLLM: {start: []string{"trtllm-serve"}, context: "--max_seq_len", slots: "--max_batch_size", parallel: "--tp_size", synonyms: `
		config extra-llm-api-options
		tensor-parallel-size tp-size
		pipeline-parallel-size pp-size
		context-parallel-size cp-size
		moe-expert-parallel-size ep-size`},
}

var (
	flagForm  = regexp.MustCompile(`^--?[A-Za-z]`)
	plainWord = regexp.MustCompile(`^[\w@%+:,./-][\w@%+=:,./-]*$`)
)

// canonical is one name for all the spellings of a flag, and for its negation.
func (d dialect) canonical(flag string) string {
	name, _, _ := strings.Cut(flag, "=")
	name = strings.TrimPrefix(strings.ReplaceAll(strings.TrimLeft(name, "-"), "_", "-"), "no-")
	for line := range strings.Lines(d.synonyms) {
		if names := strings.Fields(line); slices.Contains(names, name) {
			return names[0]
		}
	}
	return name
}

// flags splits arguments into flags, each with its values.
func flags(args []string) (all [][]string) {
	for _, arg := range args {
		if len(all) == 0 || flagForm.MatchString(arg) {
			all = append(all, nil)
		}
		all[len(all)-1] = append(all[len(all)-1], arg)
	}
	return all
}

// flag returns the first value of the last use of a flag.
func (r Recipe) flag(name string) (value string, set bool) {
	d := dialects[r.Engine]
	for _, f := range flags(r.Args) {
		if d.canonical(f[0]) == d.canonical(name) {
			_, value, _ = strings.Cut(f[0], "=")
			if len(f) > 1 {
				value = f[1]
			}
			set = true
		}
	}
	return value, set
}

func (r Recipe) hasFlag(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { _, set := r.flag(name); return set })
}

// checkArgs refuses the flags that drayman has to set itself.
func (r Recipe) checkArgs() error {
	for _, own := range []struct {
		flag, instead string
		applies       bool
	}{
		{"--host", "drayman makes the engine listen on loopback", true},
		{"--port", "drayman picks a free port", true},
		{"--uds", "drayman picks a free port", true},
		{"--model", "name it in a recipe's `model`, or a model's `source`", true},
		{"--config", "the recipe has a config of its own", r.Config != "" || r.ConfigPath != ""},
		{"--ctx-size", "set `context`, which is per request", r.Engine == LlamaCpp},
		{"--parallel", "set `slots`", r.Engine == LlamaCpp},
	} {
		if own.applies && r.hasFlag(own.flag) {
			return fmt.Errorf("`args` cannot have %s: %s", own.flag, own.instead)
		}
	}
	return nil
}

// command starts the engine on loopback, and on its own default port. configFile is empty if there is none.
func (r Recipe) command(configFile string) []string {
	d := dialects[r.Engine]
	words := append(slices.Clone(d.start), r.Model)
	if repo := hubPrefix.ReplaceAllString(r.Model, ""); repo != r.Model {
		words[len(words)-1] = repo
		if r.Engine == LlamaCpp {
			words[1] = "--hf-repo"
		}
	}
	if configFile != "" {
		words = append(words, "--config", configFile)
	}
	set := func(flag string, n int) {
		if flag != "" && n > 0 && !r.hasFlag(flag) {
			words = append(words, flag, strconv.Itoa(n))
		}
	}
	switch {
	case r.Engine == LlamaCpp:
		set(d.context, r.Context*max(r.Slots, 1))
		set(d.slots, max(r.Slots, 1))
	case r.Engine != TRTLLM || r.Config == "": // otherwise the file has these
		set(d.context, r.Context)
		set(d.slots, r.Slots)
	}
	if r.GPUs > 1 && configFile == "" && !r.hasFlag("--pipeline-parallel-size", "--data-parallel-size") {
		set(d.parallel, r.GPUs)
	}
	return slices.Concat(words, r.Args, []string{"--host", "127.0.0.1"})
}

// WeightsVar stands in a printed command for a GGUF file whose path the recipe does not have.
const WeightsVar = "GGUF"

// NeedsWeights reports whether the recipe's printed command has WeightsVar in it.
func (r Recipe) NeedsWeights() bool {
	return r.Engine == LlamaCpp && !strings.HasSuffix(strings.ToLower(r.Model), ".gguf") && !hubPrefix.MatchString(r.Model)
}

// shell returns the command for a POSIX shell.
func (r Recipe) shell(configFile string) string {
	var line []string
	for _, name := range slices.Sorted(maps.Keys(r.Env)) {
		line = append(line, name+"="+Quote(r.Env[name]))
	}
	if r.LacksConfig() {
		configFile = r.ConfigPath
	}
	model := len(dialects[r.Engine].start)
	for i, word := range r.command(configFile) {
		word = Quote(word)
		switch {
		case i == model && r.NeedsWeights():
			word = `"${` + WeightsVar + `}"`
		case i == model+2 && r.LacksConfig() && word == configFile:
			word = `"${` + RootVar + `}/` + word + `"`
		case i == model+2 && r.LacksConfig():
			word = `"${` + RootVar + `}"/` + word
		}
		line = append(line, word)
	}
	return strings.Join(line, " ")
}

// Quote makes text one word of a POSIX shell.
func Quote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// servedName is what the engine calls the model in requests.
func (r Recipe) servedName() string {
	name, _ := r.flag("--served-model-name")
	return cmp.Or(name, r.options().name, hubPrefix.ReplaceAllString(r.Model, ""))
}
