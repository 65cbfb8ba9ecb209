package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drayman/internal/serve/trace"
	"drayman/internal/text/phrase"
	"drayman/internal/text/progress"
	"drayman/internal/tools/sim"
	"drayman/internal/tools/simulate"
)

const simulateHelp = `Replay requests through the real scheduler on a virtual clock, beside two plain queues. Nothing is loaded.

A TRACE is a file of CSV or JSON lines, such as those of Azure, BurstGPT and Mooncake; a state folder; or made-up requests:
  poisson:MODEL[@CLASS],every=4s[,count=100,prompt=500,output=200,start=0s,key=NAME,deadline=10s]
  steady:MODEL[@CLASS],...   the same with even gaps; without every, all at once
Without one, the server's own record is replayed.

--model NAME,...         memory=SIZE, gpu0=SIZE, load=TIME, prefill=TOKENS/S, decode=TOKENS/S,
                         slots=N, crowding=0..1, hot, pinned, resumable=false, token_cache=SIZE,
                         asleep=SIZE, asleep_gpu0=SIZE, sleep=TIME, wake=TIME, sleeps=false
--map MODEL[@CLASS],...  takes rows by file=NAME, from=MODEL, min_prompt=N, max_prompt=N, share=30%;
                         sets key=NAME, deadline=TIME. A row goes by the first rule that takes it`

func (e *env) simulate() *cobra.Command {
	var typed simulateFlags
	var o simulate.Options
	cmd := e.withJSON(&cobra.Command{
		Use:   "simulate [TRACE...]",
		Short: "Replay requests on a virtual clock, to see what another model or more memory would do",
		Long:  simulateHelp,
		Example: "  drayman simulate --memory +16GiB\n" +
			"  drayman simulate --model coder,memory=18GiB,load=8s,decode=40 --map coder,share=20%\n" +
			"  drayman simulate trace.csv --map summary@batch,min_prompt=2000 --map chat --rate 0.1",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if !(o.Rate > 0) || math.IsInf(o.Rate, 0) || o.Span < 0 {
				return wrongUse{errors.New("--rate and --span must be more than zero")}
			}
			if err := typed.parse(&o, args); err != nil {
				return wrongUse{err}
			}
			o.ConfigPath, o.StateDir, err = e.paths()
			if err != nil {
				return err
			}
			var clearLine func()
			o.Progress, clearLine = e.percentLine()
			report, err := simulate.Run(cmd.Context(), o)
			clearLine()
			if err != nil {
				return err
			}
			return e.show(report, func() { e.showSimulation(report) })
		},
	})
	flags := cmd.Flags()
	flags.StringArrayVar(&typed.models, "model", nil, "change or add a model: `NAME,SETTING=VALUE,...`")
	flags.StringArrayVar(&typed.rules, "map", nil, "send rows to a model: `MODEL[@CLASS],SETTING=VALUE,...`")
	flags.StringSliceVar(&typed.budget, "memory", nil, "set or move a budget: `[POOL=][+|-]SIZE`")
	flags.StringSliceVar(&typed.targets, "on-time", nil, "what on time means: `CLASS=LIMIT`, such as 3x, 10s or 3x+10s, x being the time alone")
	flags.Float64Var(&o.Rate, "rate", 1, "let requests arrive so many `TIMES` as fast")
	flags.DurationVar(&o.Span, "span", 0, "replay only the first `TIME` of each trace")
	flags.Func("time-unit", "`UNIT` of times that are plain numbers: s, ms, us or ns (default: as the file's columns tell, or s)", parseTo(&o.TimeUnit, trace.ParseUnit))
	flags.Uint64Var(&o.Seed, "seed", 1, "`NUMBER` that fixes shares and random arrivals")
	return cmd
}

// percentLine shows how far work is once it has lasted a second, on a terminal only.
func (e *env) percentLine() (show func(name string, share float64), clearLine func()) {
	terminal := progress.Terminal(e.stderr)
	next, width := time.Now().Add(time.Second), 0
	show = func(name string, share float64) {
		if terminal && time.Now().After(next) {
			next = time.Now().Add(time.Second / 10)
			width, _ = fmt.Fprintf(e.stderr, "\r%-10s %s %3.0f%%", name, progress.Bar(share), 100*share)
		}
	}
	return show, func() {
		if width > 0 {
			fmt.Fprintf(e.stderr, "\r%*s\r", width, "")
		}
	}
}

func (e *env) showSimulation(s simulate.Report) {
	fmt.Fprintf(e.stdout, "%s over %s, with a budget of %s\n\n", phrase.Count(s.Requests, "request"), milliseconds(s.SpanMs), s.Budget)
	var rows [][]string
	for _, m := range s.Models {
		var asleep string
		if m.Sleep != nil {
			asleep = fmt.Sprintf("%s, wakes in %s %s", cmp.Or(memory(m.Sleep.Memory), "no memory"), latency(m.Sleep.WakeMs), m.Sleep.WakeFrom)
		}
		rows = append(rows, []string{
			m.Name, memory(m.Memory), number(m.Slots), latency(m.LoadMs) + " " + m.LoadFrom,
			fmt.Sprintf("%.0f/s %s", m.Prefill, m.PrefillFrom), fmt.Sprintf("%.1f/s %s", m.Decode, m.DecodeFrom), asleep,
		})
	}
	e.table("MODEL MEMORY SLOTS LOAD PREFILL DECODE ASLEEP", rows)

	rows = nil
	var targets []string
	for i, first := range s.Policies[0].Classes {
		targets = append(targets, phrase.Plain(first.Class)+" "+first.Target)
		for _, p := range s.Policies {
			rows = append(rows, classRow(p.Policy, p.Classes[i]))
		}
	}
	fmt.Fprintln(e.stdout)
	e.table("CLASS POLICY ON-TIME REFUSED UNFINISHED P50 P95 P99 MAKESPAN ETA-ERROR", rows)

	rows = nil
	for _, p := range s.Policies {
		rows = append(rows, []string{
			string(p.Policy), fmt.Sprint(p.Swaps), fmt.Sprint(p.Sleeps), fmt.Sprint(p.Interruptions),
			milliseconds(p.LoadingMs), milliseconds(p.WastedMs), milliseconds(p.ProtectedMs),
		})
	}
	fmt.Fprintln(e.stdout)
	e.table("POLICY SWAPS SLEEPS INTERRUPTIONS LOADING WASTED PROTECTED", rows)
	fmt.Fprintf(e.stdout, "\nOn time is within the caller's deadline, or else: %s (x is the time alone).\n", strings.Join(targets, ", "))
	if p := s.Policies[0]; p.CachedTokens > 0 {
		fmt.Fprintf(e.stdout, "Prompt caches spared drayman %.0f%% of %d prompt tokens.\n", 100*float64(p.CachedTokens)/float64(p.PromptTokens), p.PromptTokens)
	}
	for _, c := range s.Policies[0].Classes {
		if c.Broken > 0 {
			fmt.Fprintf(e.stdout, "drayman admitted and then missed %d of the %s deadlines.\n", c.Broken, phrase.Plain(c.Class))
		}
	}
	e.warn(s.Warnings)
}

func classRow(policy sim.Policy, c sim.ClassResult) []string {
	// Rounding down keeps 100% for a class without a miss.
	onTime := fmt.Sprintf("%s %5.1f%% of %d", progress.Bar(c.OnTimeShare), float64(c.OnTime*1000/c.Requests)/10, c.Requests)
	row := []string{c.Class, string(policy), onTime, fmt.Sprint(c.Refused), fmt.Sprint(c.Unfinished), "", "", "", "", "-"}
	if c.Refused < c.Requests {
		copy(row[5:], []string{latency(c.P50Ms), latency(c.P95Ms), latency(c.P99Ms), latency(c.MakespanMs)})
	}
	if c.ETAError != nil {
		row[9] = fmt.Sprintf("%.0f%%", 100**c.ETAError)
	}
	return row
}

func latency(ms int64) string {
	if ms < 1000 {
		return fmt.Sprintf("%dms", ms)
	}
	return milliseconds(ms)
}
