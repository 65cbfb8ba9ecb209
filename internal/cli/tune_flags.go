package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"drayman/internal/bench"
	"drayman/internal/recipe"
	"drayman/internal/report"
	"drayman/internal/tune"
)

// tuneFlags are as they were typed.
type tuneFlags struct {
	isl, osl, concurrency, rounds, context string
	ttft, tpot, latency, budget            string
	knobs                                  map[string]*[]string
	html                                   string
	noSave                                 bool
}

func (f *tuneFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.isl, "isl", "512", "`TOKENS` in a prompt")
	flags.StringVar(&f.osl, "osl", "128", "`TOKENS` in a reply")
	flags.StringVar(&f.concurrency, "concurrency", "", "`N` requests at once (default: the model's slots)")
	flags.StringVar(&f.rounds, "rounds", "1", "`N` rounds of those requests in each run")
	flags.StringVar(&f.context, "context", "", "`TOKENS` of context for each request, in every launch (default: the model's)")
	flags.StringVar(&f.ttft, "max-ttft", "", "longest `TIME` to the first token, at the 95th percentile")
	flags.StringVar(&f.tpot, "max-tpot", "", "longest `TIME` for each later token")
	flags.StringVar(&f.latency, "max-latency", "", "longest `TIME` for a whole request")
	flags.StringVar(&f.budget, "budget", "10m", "`TIME` for the whole search")
	flags.StringVar(&f.html, "html", "", "write the report to `FILE` (default: in the state folder)")
	flags.BoolVar(&f.noSave, "no-save", false, "store no recipe")
	f.knobs = map[string]*[]string{}
	for _, k := range tune.Knobs {
		f.knobs[k.Name] = flags.StringSlice(k.Name, nil, k.Usage+" (a `LIST`)")
	}
}

func (f *tuneFlags) options(model string) (o tune.Options, err error) {
	o = tune.Options{Model: model, NoSave: f.noSave, Values: map[string][]string{}}
	count := func(to *int, most int) func(string) error {
		return func(text string) (err error) {
			if *to, err = recipe.ParseCount(text); err != nil || *to > most {
				return fmt.Errorf("%.40q is not a whole number from 1 to %s", text, report.Number(float64(most)))
			}
			return nil
		}
	}
	var ttft, tpot, latency time.Duration
	for _, flag := range []struct {
		name, text string
		set        func(string) error
		optional   bool
	}{
		{"isl", f.isl, count(&o.Workload.ISL, 10_000_000), false}, {"osl", f.osl, count(&o.Workload.OSL, 10_000_000), false},
		{"concurrency", f.concurrency, count(&o.Workload.Concurrency, 1024), true}, {"rounds", f.rounds, count(&o.Workload.Rounds, 1024), false},
		{"context", f.context, count(&o.Context, 10_000_000), true}, {"budget", f.budget, setDuration(&o.Budget, time.Second), false},
		{"max-ttft", f.ttft, setDuration(&ttft, time.Microsecond), true}, {"max-tpot", f.tpot, setDuration(&tpot, time.Microsecond), true},
		{"max-latency", f.latency, setDuration(&latency, time.Microsecond), true},
	} {
		if flag.text == "" && flag.optional {
			continue
		}
		if err := flag.set(flag.text); err != nil {
			return o, fmt.Errorf("--%s: %w", flag.name, err)
		}
	}
	o.Limit = tune.Latency{TTFT: bench.Ms(ttft), TPOT: bench.Ms(tpot), Total: bench.Ms(latency)}
	if tpot > 0 && o.Workload.OSL < 2 {
		return o, errors.New("--max-tpot needs an --osl of at least 2")
	}
	for _, k := range tune.Knobs {
		if typed := *f.knobs[k.Name]; len(typed) > 0 {
			if o.Values[k.Name], err = k.Parse(typed); err != nil {
				return o, err
			}
		}
	}
	return o, nil
}
