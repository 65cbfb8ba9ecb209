package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"

	"drayman/internal/core/launch"
	"drayman/internal/core/receipt"
	"drayman/internal/serve/recipe"
	"drayman/internal/store"
	"drayman/internal/tools/bench/show"
	"drayman/internal/tools/bench/sweep"
	"drayman/internal/tools/inspect/capture"
	"drayman/internal/tools/rig"
)

// protocolURL is where the protocol's command lines, which always have a card, expect their server.
const protocolURL = "http://127.0.0.1:30100"

// firstRunTime is about how long a run takes whose sizes are left to drayman.
const firstRunTime = 2 * time.Minute

func (e *env) benchRun() *cobra.Command {
	var f benchFlags
	cmd := e.withJSON(&cobra.Command{
		Use:   "run [MODEL | --url URL]",
		Short: "Measure prefill and decode, or an open-loop load, and hold them to a baseline",
		Long: "Time prompts of several sizes and answers at several concurrencies, on a configured model or on any vLLM, SGLang,\n" +
			"llama.cpp or OpenAI server. A configured model has the machine to itself for each step, and serves between them.\n" +
			"With --rate or --trace, requests arrive on a schedule instead. The result file is whole after every step.\n\n" +
			"Sizes that no flag gives are fitted to the machine, so that a run takes about two minutes. Where no baseline was set,\n" +
			"the figures are held to the last passing result of that model on that hardware.\n" +
			"Exit status 3 says that a gate failed and stopped the run.",
		Example: "  drayman bench run chat\n" +
			"  drayman bench run chat --accept\n" +
			"  drayman bench run --url http://127.0.0.1:8000 --card rtx3090 --config fp8-kv --prefill 8k 32k --conc 1 4 --out sweep.json\n" +
			"  drayman bench run chat --rate 0.5 1 2 --max-ttft 2s --max-tpot 100ms --html load.html\n" +
			"  drayman bench run --resume --out sweep.json",
		DisableFlagParsing: true, // lists have spaces in them
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cmd.Flags().Parse(joinLists(args)); err != nil {
				return wrongUse{err}
			}
			if help, _ := cmd.Flags().GetBool("help"); help {
				return cmd.Help()
			}
			if err := f.check(cmd.Flags().Args(), e.server); err != nil {
				return wrongUse{err}
			}
			return e.runSweep(cmd.Context(), &f)
		},
	})
	f.register(cmd)
	cmd.Flags().StringVar(&e.server, "server", "", "`URL` of the drayman that serves the model (default: the one using the state folder)")
	return cmd
}

func (f *benchFlags) check(args []string, server string) error {
	if len(args) > 1 {
		return fmt.Errorf("one model is measured at a time, so %q is a word too many", args[1])
	} else if len(args) == 1 {
		f.Served = args[0]
	}
	if f.Served == "" && f.URL == "" && f.Card != "" && !f.resume {
		f.URL = protocolURL
	}
	switch {
	case f.resume && f.out == "":
		return errors.New("--resume needs the run's file in --out")
	case f.Served == "" && f.URL == "" && !f.resume:
		return errors.New("name a configured model, or a server with --url")
	case f.Served != "" && (f.receipt != "" || f.pid != 0):
		return errors.New("--receipt and --pid go with --url: a configured model is inspected without them")
	case f.URL != "" && server != "":
		return errors.New("--server goes with a configured model's name; --url measures a server without its scheduler")
	case sweep.SameFile(f.out, f.receipt) || sweep.SameFile(f.html, f.receipt):
		return errors.New("the receipt would be replaced; give --out and --html files of their own")
	case f.pid < 0:
		return errors.New("--pid takes a process's id, which is above zero")
	case f.receipt != "" && f.pid != 0:
		return errors.New("give --receipt or --pid, not both")
	}
	f.out = cmp.Or(f.out, time.Now().Format("bench-20060102-150405.json"))
	return cmp.Or(checkReportPath(f.html, f.out), f.Check())
}

func (e *env) runSweep(ctx context.Context, f *benchFlags) error {
	job := sweep.Job{Options: f.Options, Out: f.out, HoldToLast: true}
	// A server that is held to a shared file of figures is measured at the protocol's sizes, as those were.
	if f.URL == "" || f.Card == "" && f.BestKnown == "" {
		job.FitTo = firstRunTime
	}
	if f.resume {
		old, err := sweep.Read(f.out)
		switch {
		case errors.Is(err, fs.ErrNotExist) && f.Served+f.URL != "": // so that a script can always say --resume
		case err != nil:
			return err
		case old.Complete():
			fmt.Fprintln(e.stderr, "The run has finished already.")
			return e.showResult(old, f.html)
		default:
			job.Options, err = f.Continue(old)
			if err != nil {
				return fmt.Errorf("%s: %w", f.out, err)
			}
			job.Resume = old
		}
	}
	r, err := e.sweep(ctx, job, f)
	if r == nil {
		return err
	}
	if r.Status != sweep.Running {
		err = cmp.Or(err, e.showResult(r, f.html))
	}
	fmt.Fprintln(e.stderr, "Result:", f.out)
	if r.Status == sweep.Running || r.Status == sweep.Failed {
		fmt.Fprintf(e.stderr, "To go on from here: %s\n", e.resumeLine(f.out))
	}
	if err == nil && r.StoppedAtGate() {
		fmt.Fprintln(e.stderr, "If the slowdown is intended, run the same command with --accept.")
		return errCheckFailed
	}
	return err
}

// resumeLine has the flags that the result file does not keep.
func (e *env) resumeLine(out string) string {
	line := "drayman bench run --resume"
	for _, flag := range [][2]string{{"--out", out}, {"-f", e.file}, {"--state-dir", e.stateDir}, {"--server", e.server}} {
		if flag[1] != "" {
			line += " " + flag[0] + " " + recipe.Quote(flag[1])
		}
	}
	return line
}

func (e *env) sweep(ctx context.Context, job sweep.Job, f *benchFlags) (*sweep.Result, error) {
	o := &job.Options
	db, err := e.openStore(ctx)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	if o.BestKnown == "" && o.Card == "" && store.Postgres(db) {
		job.Baselines = &sweep.Store{DB: db}
	} else if o.BestKnown == "" {
		stateDir, _ := e.stateFolder() // the store has found it
		o.BestKnown, err = sweep.FindBest(o.Card, job.Out, stateDir)
		if err != nil {
			return nil, err
		}
	}
	if _, err := os.Stat(f.BestKnown); f.BestKnown != "" && !o.UpdateBest && errors.Is(err, fs.ErrNotExist) {
		fmt.Fprintf(e.stderr, "There is no file %s, so it sets no baseline.\n", f.BestKnown)
	}
	if err := o.CheckOutput("--html", f.html); err != nil {
		return nil, wrongUse{err}
	}
	if o.Served == "" {
		job.Target, err = e.remoteTarget(ctx, o, f)
		if err != nil {
			return nil, err
		}
	} else {
		lender, err := e.lend()
		if err != nil {
			return nil, err
		}
		defer lender.Close()
		lent, err := lender.Open(ctx, rig.Spec{Model: o.Served, Class: o.Class})
		if err != nil {
			return nil, err
		}
		defer lent.Close()
		job.Target = lent
	}
	progress := show.NewProgress(e.stderr)
	defer progress.Stop()
	job.Store, job.Progress = &sweep.Store{DB: db}, progress
	return sweep.Run(ctx, job)
}

func (e *env) remoteTarget(ctx context.Context, o *sweep.Options, f *benchFlags) (sweep.Target, error) {
	if o.URL == "" {
		return nil, wrongUse{fmt.Errorf("%s does not say where its server was; give --url", f.out)}
	}
	remote := sweep.Remote{Endpoint: launch.Endpoint{URL: o.URL, Token: os.Getenv(o.KeyEnv)}, Model: o.Model}
	if o.KeyEnv != "" && remote.Endpoint.Token == "" {
		return nil, wrongUse{errors.New("the variable that --key-env names is not set; it takes a variable's name, not the key")}
	}
	var taken *receipt.Receipt
	var err error
	switch {
	case f.receipt != "":
		taken, err = receipt.Read(f.receipt)
	case f.pid != 0:
		var done capture.Result
		done, err = e.capture(ctx, capture.Options{PID: f.pid})
		taken = done.Receipt
	default:
		return remote, nil
	}
	if err == nil {
		remote.Inspection, err = json.Marshal(taken)
	}
	return remote, err
}
