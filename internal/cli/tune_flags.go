package cli

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"drayman/internal/serve/recipe"
	"drayman/internal/text/textfile"
	"drayman/internal/tools/report"
	"drayman/internal/tools/tune"
)

const longestPrompt = 16 << 20 // bytes

type tuneFlags struct {
	tune.Options
	knobs   map[string]*[]string // as they were typed
	prompts []string             // files
	html    string
}

func (f *tuneFlags) register(cmd *cobra.Command) {
	const mostTokens, mostAtOnce = 10_000_000, 1024
	w := &f.Workload
	w.ISL, w.OSL, w.Rounds, f.Budget = 512, 128, 1, 10*time.Minute
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Func("isl", "`TOKENS` in a prompt (default 512)", setCount(&w.ISL, mostTokens))
	flags.Func("osl", "`TOKENS` in a reply (default 128)", setCount(&w.OSL, mostTokens))
	flags.StringArrayVar(&f.prompts, "prompt", nil, "`FILE` with a message of your own, sent in place of random tokens; speculation is then tuned too (repeatable)")
	flags.Func("concurrency", "`N` requests at once (default: the model's slots, or up to 4)", unlessEmpty(setCount(&w.Concurrency, mostAtOnce)))
	flags.Func("rounds", "`N` rounds of those requests in each run (default 1)", setCount(&w.Rounds, 1024))
	flags.Func("context", "`TOKENS` of context for each request, in every launch (default: the model's)", unlessEmpty(setCount(&f.Context, mostTokens)))
	flags.Func("max-ttft", "longest `TIME` to the first token, at the 95th percentile", unlessEmpty(parseTo(&f.Limit.TTFT, parseMs)))
	flags.Func("max-tpot", "longest `TIME` for each later token", unlessEmpty(parseTo(&f.Limit.TPOT, parseMs)))
	flags.Func("max-latency", "longest `TIME` for a whole request", unlessEmpty(parseTo(&f.Limit.Total, parseMs)))
	flags.Func("budget", "`TIME` for the whole search (default 10m)", setDuration(&f.Budget, time.Second))
	flags.StringVar(&f.html, "html", "", "write the report to `FILE` (default: in the state folder)")
	flags.BoolVar(&f.NoSave, "no-save", false, "store no recipe")
	f.knobs = map[string]*[]string{}
	for _, k := range tune.Knobs {
		f.knobs[k.Name] = flags.StringSlice(k.Name, nil, k.Usage+" (a `LIST`)")
	}
}

func setCount(to *int, most int) func(string) error {
	return func(text string) (err error) {
		*to, err = recipe.ParseCount(text)
		if err != nil || *to > most {
			return fmt.Errorf("it takes a whole number from 1 to %s", report.Number(float64(most)))
		}
		return nil
	}
}

// unlessEmpty lets a script pass a variable that it may have left unset.
func unlessEmpty(set func(string) error) func(string) error {
	return func(text string) error {
		if text == "" {
			return nil
		}
		return set(text)
	}
}

func (f *tuneFlags) options(model string) (o tune.Options, err error) {
	o = f.Options
	o.Model, o.Values = model, map[string][]string{}
	if o.Limit.TPOT > 0 && o.Workload.OSL < 2 {
		return o, errors.New("--max-tpot needs an --osl of at least 2")
	}
	for _, path := range f.prompts {
		text, err := textfile.Read(path, longestPrompt)
		if err != nil {
			return o, fmt.Errorf("--prompt: %w", err)
		}
		if len(bytes.TrimSpace(text)) == 0 {
			return o, fmt.Errorf("--prompt: %s is empty; put in it a message such as your users send", path)
		}
		o.Prompts = append(o.Prompts, string(text))
	}
	for _, k := range tune.Knobs {
		if typed := *f.knobs[k.Name]; len(typed) > 0 {
			o.Values[k.Name], err = k.Parse(typed)
			if err != nil {
				return o, err
			}
		}
	}
	return o, nil
}
