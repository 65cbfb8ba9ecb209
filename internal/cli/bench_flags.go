package cli

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"drayman/internal/serve/recipe"
	"drayman/internal/tools/bench/sweep"
)

// benchFlags leave an option unset unless it was typed, since most defaults depend on the server.
type benchFlags struct {
	sweep.Options
	out, html, receipt string
	pid                int
	resume             bool
}

func (f *benchFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		also := map[string]string{"isl": "input-tokens", "osl": "output-tokens", "max-tokens": "output-tokens", "concurrency": "conc", "seed": "prompt-seed"}
		return pflag.NormalizedName(cmp.Or(also[name], name))
	})
	flags.StringVar(&f.URL, "url", "", "`URL` of a server to measure, in place of a configured model")
	flags.StringVar(&f.Model, "model", "", "the model's `NAME` at the URL (default: the first that it lists)")
	flags.StringVar(&f.KeyEnv, "key-env", "", "the `VARIABLE` that holds the URL's API key")
	flags.StringVar(&f.API, "api", "", "`FLAVOUR`: sglang, vllm, llama.cpp or openai (default: detected)")
	flags.StringVar(&f.Class, "class", "", "`CLASS` of a configured model's steps; a preemptible one gives way to other work (default interactive)")
	flags.StringVar(&f.out, "out", "", "the result `FILE` (default: bench-TIME.json)")
	htmlFlag(cmd, &f.html)
	flags.BoolVar(&f.resume, "resume", false, "go on with the unfinished run in --out")
	flags.StringVar(&f.Card, "card", "", "`LABEL` of the hardware, and its key in the best-known file (default: the model's hardware, or the URL's host)")
	flags.StringVar(&f.Config, "config", "", "a free `LABEL` for this launch")
	flags.StringVar(&f.receipt, "receipt", "", "keep this receipt `FILE` of the server at the URL with the result")
	flags.IntVar(&f.pid, "pid", 0, "inspect this `PID`, the server at the URL, and keep its receipt with the result")

	flags.Func("prefill", "prompt `SIZES` in tokens (default: fitted to the machine; with --card at a URL 8192 16384 32768 65536)", appendTo(&f.Prefill, recipe.ParseCount))
	flags.Func("conc", "`COUNTS` of streams at once (default 1 2 3 4; for a configured model 1 2 4 ... up to its slots)", appendTo(&f.Conc, recipe.ParseCount))
	flags.Func("high", "further `COUNTS` of streams", appendTo(&f.High, recipe.ParseCount))
	flags.Func("reps", "`N` prompts of each size (default 3)", parseTo(&f.Reps, recipe.ParseCount))
	flags.Func("dec-reps", "`N` rounds at each concurrency (default 2)", parseTo(&f.DecReps, recipe.ParseCount))
	flags.Func("output-tokens", "answers of exactly `N` tokens; 0 lets them end (default: fitted to the machine; with --card at a URL 0; with --rate 128)", optional(&f.OutputTokens, countOrZero))
	flags.StringVar(&f.Template, "template", "", "chat `FORMAT` of the questions: qwen, glm, deepseek or server (default: qwen for vLLM and SGLang)")
	flags.Func("vocab-max", "random token ids stay below `N` (default 150000, or the model's vocabulary)", parseTo(&f.VocabMax, recipe.ParseCount))
	flags.Func("prompt-seed", "`N` that gives the same prompts again (default: the time)", optional(&f.Seed, parseWhole))
	flags.DurationVar(&f.Timeout, "timeout", 0, "the longest `TIME` for one request (default 2h)")
	flags.BoolVar(&f.PrefillOnly, "prefill-only", false, "leave out decode")
	flags.Float64Var(&f.MinPrefill, "min-prefill", 0, "skip the larger sizes once prefill is below this `RATE`")

	flags.StringVar(&f.BestKnown, "best-known", "", "`FILE` of baselines (default: with --card, best_known.json here or in bench/; else the state folder's)")
	flags.Func("tol", "the `SHARE` by which a figure may fall short of its baseline (default 0.05; of the last passing result 0.1)", optional(&f.Tol, parseShare))
	flags.BoolVar(&f.NoEarlyExit, "no-early-exit", false, "go on after a failed gate, and exit 0")
	flags.BoolVar(&f.UpdateBest, "update-best", false, "add missing baselines, and raise those that this run beats")
	flags.BoolVar(&f.Accept, "accept", false, "accept a slowdown: hold later runs to this one, and lower the baselines that it misses")

	flags.Func("rate", "open loop: `RATES` in requests a second, each run in turn", appendTo(&f.Rates, parseNumber))
	flags.StringVar(&f.Arrivals, "arrivals", "", "`KIND` of arrivals at a rate: poisson or even (default poisson)")
	flags.Func("input-tokens", "prompts of `N` tokens at a rate (default 512)", parseTo(&f.InputTokens, recipe.ParseCount))
	flags.StringVar(&f.Trace, "trace", "", "open loop: play the times and sizes in this `FILE`, as simulate reads it")
	flags.Float64Var(&f.Speed, "speed", 0, "play the trace this many `TIMES` as fast")
	flags.Func("requests", "send `N` requests in each load", parseTo(&f.Requests, recipe.ParseCount))
	flags.DurationVar(&f.Duration, "duration", 0, "send for about this `TIME` (default 30s, or the whole trace)")
	flags.Func("max-ttft", "goodput: the longest `TIME` to the first token", parseTo(&f.Limits.TTFT, parseMs))
	flags.Func("max-tpot", "goodput: the longest mean `TIME` for each further token", parseTo(&f.Limits.PerToken, parseMs))
	flags.Func("max-latency", "goodput: the longest `TIME` for a whole request", parseTo(&f.Limits.EndToEnd, parseMs))
}

var startsAsNumber = regexp.MustCompile(`^-?[\d.][\d.,]*[kKmM]?(,\S*)?$`)

// joinLists turns `--prefill 8192 16384` into `--prefill=8192,16384`. A list may be empty.
func joinLists(args []string) (joined []string) {
	for i := 0; i < len(args); i++ {
		if args[i] == "--" {
			return append(joined, args[i:]...)
		}
		if !slices.Contains([]string{"--prefill", "--conc", "--concurrency", "--high", "--rate"}, args[i]) {
			joined = append(joined, args[i])
			continue
		}
		end := i + 1
		for end < len(args) && startsAsNumber.MatchString(args[end]) {
			end++
		}
		if end == i+1 && end < len(args) && !strings.HasPrefix(args[end], "-") {
			end++ // a word here is a mistake, and not the model
		}
		joined, i = append(joined, args[i]+"="+strings.Join(args[i+1:end], ",")), end-1
	}
	return joined
}
