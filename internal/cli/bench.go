package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"drayman/internal/tools/bench/show"
	"drayman/internal/tools/bench/sweep"
)

func (e *env) bench() *cobra.Command {
	cmd := group(&cobra.Command{
		Use:   "bench",
		Short: "Measure how fast a launch is, and whether it has become slower",
		Example: "  drayman bench run chat\n" +
			"  drayman bench compare chat --html changes.html",
	})
	cmd.AddCommand(e.benchRun(), e.benchShow(), e.benchCompare())
	return cmd
}

func (e *env) benchShow() *cobra.Command {
	var html string
	cmd := e.withJSON(&cobra.Command{
		Use:   "show [FILE | MODEL | ID]",
		Short: "Show a result and its gates, or list the stored results",
		Long: "Show a result file, a model's latest stored result, or the stored result of an id. Without one, list them.\n" +
			"Exit status 3 says that a gate or the run failed, whatever the file's status.",
		Example:    "  drayman bench show sweep.json --html sweep.html\n  drayman bench show chat",
		SuggestFor: []string{"list", "ls", "report"},
		Args:       cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return e.listResults(cmd.Context())
			}
			r, err := e.result(cmd.Context(), args[0], 0)
			err = cmp.Or(checkReportPath(html, args...), err)
			if err != nil {
				return err
			}
			if err := e.showResult(r, html); err != nil {
				return err
			}
			if outcome, _ := r.Outcome(); outcome == sweep.Fail {
				return errCheckFailed
			}
			return nil
		},
	})
	htmlFlag(cmd, &html)
	return cmd
}

func htmlFlag(cmd *cobra.Command, to *string) {
	cmd.Flags().StringVar(to, "html", "", "also write a report with charts to `FILE`")
}

// checkReportPath refuses a report that would be written over one of the results.
func checkReportPath(html string, results ...string) error {
	for _, path := range results {
		if sweep.SameFile(html, path) {
			return wrongUse{fmt.Errorf("--html would replace the result %s; give the report a name of its own", path)}
		}
	}
	return nil
}

func (e *env) showResult(r *sweep.Result, html string) error {
	outcome, why := r.Outcome()
	return e.showView(show.Result(r), html, struct {
		Outcome  string          `json:"outcome"`
		Reason   string          `json:"reason"`
		Verdicts []sweep.Verdict `json:"verdicts"`
		*sweep.Result
	}{outcome, why, r.Verdicts(), r})
}

func (e *env) showView(v show.View, html string, asJSON any) error {
	if err := e.show(asJSON, func() { v.Print(e.stdout) }); err != nil || html == "" {
		return err
	}
	if err := v.Page().Write(html); err != nil {
		return err
	}
	fmt.Fprintln(e.stderr, "Report:", html)
	return nil
}

func (e *env) benchCompare() *cobra.Command {
	var html string
	tol := 0.05
	cmd := e.withJSON(&cobra.Command{
		Use:   "compare A B | MODEL",
		Short: "Compare two results, and say what changed between their launches",
		Long: "Hold result B against A. Each is a file, a stored result's id or a model; one model alone names its last two results.\n" +
			"Exit status 3 says that B is slower somewhere, by more than both the tolerance and the runs' own noise,\n" +
			"or that its run failed.",
		Example:    "  drayman bench compare before.json after.json --html changes.html\n  drayman bench compare chat",
		SuggestFor: []string{"diff"},
		Args:       cobra.MatchAll(needs("two results, or a model's name"), cobra.MaximumNArgs(2)),
		RunE: func(cmd *cobra.Command, args []string) error {
			if valid := tol >= 0 && tol <= 1; !valid {
				return wrongUse{fmt.Errorf("--tol must be from 0 to 1, not %v", tol)}
			}
			if err := checkReportPath(html, args...); err != nil {
				return err
			}
			a, errA := e.result(cmd.Context(), args[0], 2-len(args))
			b, errB := e.result(cmd.Context(), args[len(args)-1], 0)
			if err := cmp.Or(errB, errA); err != nil {
				return err
			}
			c := sweep.Compare(a, b, tol)
			if err := e.showView(show.Comparison(a, b, c), html, c); err != nil || len(c.Regressions()) == 0 && !c.BFailed {
				return err
			}
			return errCheckFailed
		},
	})
	htmlFlag(cmd, &html)
	cmd.Flags().Func("tol", "the `SHARE` by which a figure may differ (default 0.05)", parseTo(&tol, parseShare))
	return cmd
}

// result reads a file, or else a stored result, passing over so many later ones.
func (e *env) result(ctx context.Context, name string, skip int) (*sweep.Result, error) {
	info, err := os.Stat(name)
	if isFile := err == nil && !info.IsDir(); isFile && skip > 0 {
		return nil, wrongUse{fmt.Errorf("name a second result to hold against %s", name)}
	} else if isFile || filepath.Ext(name) == ".json" {
		return sweep.Read(name)
	}
	db, err := e.openStore(ctx)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	r, err := (&sweep.Store{DB: db}).Find(ctx, name, skip)
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return r, err
	case skip > 0:
		return nil, fmt.Errorf("%s has no earlier result to compare with; `drayman bench run` makes another", name)
	case info != nil:
		return sweep.Read(name) // which says that it is a folder
	}
	return nil, fmt.Errorf("there is no file or stored result %q; `drayman bench show` lists those that are stored", name)
}

func (e *env) listResults(ctx context.Context) error {
	db, err := e.openStore(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	entries, err := (&sweep.Store{DB: db}).List(ctx)
	if err != nil {
		return err
	}
	return e.show(entries, func() {
		if len(entries) == 0 {
			fmt.Fprintln(e.stdout, "No result is stored. `drayman bench run MODEL` makes one, and `drayman bench show FILE` shows a file.")
			return
		}
		var rows [][]string
		for _, r := range entries {
			rows = append(rows, []string{r.ID, r.Stored.Format(time.DateTime), r.Model, r.Card, r.Config, r.Fingerprint, r.Status})
		}
		e.table("ID STORED MODEL CARD CONFIG FINGERPRINT STATUS", rows)
	})
}
