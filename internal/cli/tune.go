package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"drayman/internal/serve/recipe"
	"drayman/internal/text/phrase"
	"drayman/internal/text/progress"
	"drayman/internal/tools/report"
	"drayman/internal/tools/tune"
)

func (e *env) tune() *cobra.Command {
	var f tuneFlags
	cmd := e.withJSON(&cobra.Command{
		Use:        "tune MODEL|SOURCE",
		SuggestFor: []string{"optimize", "optimise", "autotune"},
		Short:      "Find the fastest llama.cpp launch of a model on this machine",
		Long: "Measure llama.cpp launches of a model, and find the one with the most throughput that keeps to the latency limits.\n" +
			"It is chosen only if it beats the default in alternating runs, by more than their noise. The outcome is stored as a\n" +
			"recipe, which `recipe: auto` serves. A running server answers other requests between the runs.\n\n" +
			"The flags from --slots on each list the values to try, in place of drayman's own; `default` leaves that setting alone.\n" +
			"Exit status 3 says that no launch kept to the limits.",
		Example: "  drayman tune chat\n" +
			"  drayman tune chat --isl 2k --osl 256 --concurrency 8 --max-tpot 80ms --budget 30m\n" +
			"  drayman tune ./model.gguf --threads 4,6,8 --cache default --html tune.html",
		Args: cobra.MatchAll(needs("a model's name, or a source"), cobra.MaximumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			o, err := f.options(args[0])
			if err != nil {
				return wrongUse{err}
			}
			r, err := e.runTune(cmd.Context(), o, f.html)
			if r == nil {
				return err
			}
			return errors.Join(e.show(r, func() { e.showTuning(r) }), cmp.Or(err, tuneStatus(r)))
		},
	})
	f.register(cmd)
	return cmd
}

func (e *env) runTune(ctx context.Context, o tune.Options, html string) (*tune.Result, error) {
	cfg, err := e.config()
	if err != nil {
		return nil, err
	}
	db, err := e.openStore(ctx)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	lender, err := e.lend()
	if err != nil {
		return nil, err
	}
	defer lender.Close()
	reporter, stop := progress.New(e.stderr)
	defer stop()
	return tune.Tuner{Lender: lender, Recipes: recipe.Store{DB: db}, Progress: reporter}.TuneAndReport(ctx, cfg, o, html)
}

func tuneStatus(r *tune.Result) error {
	switch {
	case r.Outcome == tune.Interrupted:
		return context.Canceled
	case r.Outcome == tune.OverLimit:
		return errCheckFailed
	case r.Chosen == "":
		return errors.New("no launch was chosen, so no recipe was stored")
	}
	return nil
}

func (e *env) showTuning(r *tune.Result) {
	var rows [][]string
	for _, cells := range r.Table().Rows {
		rows = append(rows, report.Texts(cells))
	}
	fmt.Fprintln(e.stdout)
	e.table(" LAUNCH TOKENS/S TTFT TPOT REQUEST MEMORY RUNS NOTE", rows)
	if plot := r.Plot(); plot != "" {
		fmt.Fprint(e.stdout, "\n", plot)
	}
	fmt.Fprintln(e.stdout)
	say := func(parts ...string) { fmt.Fprintln(e.stdout, phrase.Plain(strings.Join(parts, ""))) }
	for _, line := range append([]string{r.Summary}, r.Notes()...) {
		say(line)
	}
	if r.Settings != "" {
		say("Settings: ", r.Settings)
	}
	if r.Recipe != "" {
		say("Stored as recipe ", r.Recipe, ". ", r.Next)
	}
	if r.Replaces != "" {
		say("It takes the place of ", r.Replaces, ", which `recipe:` can still name.")
	}
	if r.Report != "" {
		say("Report: ", r.Report)
	}
}
