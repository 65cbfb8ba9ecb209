package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drayman/internal/sys/atomicfile"
	"drayman/internal/text/phrase"
	"drayman/internal/tools/campaign"
	"drayman/internal/tools/campaign/report"
)

// onIntents makes a command that reads one campaign, named by itself or by its file, or else all of them.
func (e *env) onIntents(cmd *cobra.Command, run func(ctx context.Context, store campaign.Store, name string) error) *cobra.Command {
	cmd.Args = cobra.MaximumNArgs(1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		db, err := e.openStore(cmd.Context())
		if err != nil {
			return err
		}
		defer db.Close()
		store := campaign.Store{DB: db}
		name, err := report.Name(cmd.Context(), store, strings.Join(args, ""))
		if err != nil {
			return err
		}
		return run(cmd.Context(), store, name)
	}
	return cmd
}

func (e *env) campaignStatus() *cobra.Command {
	var model string
	cmd := e.onIntents(&cobra.Command{
		Use:     "status [CAMPAIGN]",
		Short:   "Count intents, attempts and waste, or show all that is known of one model",
		Long:    "Count intents by status and hardware, and what was wasted. CAMPAIGN is a name or a file; the default is all.",
		Example: "  drayman campaign status\n  drayman campaign status nightly.yaml --json\n  drayman campaign status --model ORG/REPO",
	}, func(ctx context.Context, store campaign.Store, name string) error {
		if model != "" {
			records, err := store.About(ctx, name, model)
			if err != nil {
				return err
			}
			return e.show(map[string]any{"version": report.Version, "intents": records}, func() { e.printRecords(records) })
		}
		summary, err := report.Summarise(ctx, store, name, time.Now())
		if err != nil {
			return err
		}
		return e.show(summary, func() { e.printSummary(summary) })
	})
	cmd.Flags().StringVar(&model, "model", "", "show the intents of `MODEL`, with verdicts, logs and the target's raw replies")
	return e.withJSON(cmd)
}

const noIntents = "There are no intents yet. `drayman campaign run` makes them, and `drayman campaign import` reads a journal."

func (e *env) printSummary(s *report.Summary) {
	if s.Intents == 0 {
		fmt.Fprintln(e.stdout, noIntents)
		return
	}
	fmt.Fprintf(e.stdout, "%s: %s.\n\n", s.Headline(), phrase.Plain(report.Tally(s.Statuses)))
	var rows [][]string
	for _, c := range s.Columns {
		rows = append(rows, []string{c.Label(), fmt.Sprint(c.Attempts), fmt.Sprint(c.Tasks), report.Tally(c.Statuses)})
	}
	e.table("HARDWARE ATTEMPTS TASKS INTENTS", rows)
	fmt.Fprintf(e.stdout, "\n%s\n", s.Waste)
	for _, t := range s.Waste.MostTried {
		fmt.Fprintf(e.stdout, "%6d attempts: %s\n", t.Attempts, phrase.Plain(t.Model))
	}
	for _, b := range s.Fleet {
		fmt.Fprintf(e.stdout, "%s.\n", phrase.Plain(b.String()))
	}
	for _, w := range s.Waits {
		fmt.Fprintf(e.stdout, "Backing off from %s until %s, after %s in a row.\n",
			phrase.Plain(w.Lane), w.Until.Local().Format(time.DateTime), phrase.Count(w.Refusals, "refusal"))
	}
}

func (e *env) printRecords(records []campaign.Record) {
	say := func(key, value string) {
		if value != "" {
			fmt.Fprintf(e.stdout, "  %-12s %s\n", key, phrase.Plain(value))
		}
	}
	for _, r := range records {
		fmt.Fprintln(e.stdout, phrase.Plain(fmt.Sprintf("%s on %s/%s: %s", r.Model, r.Card, r.Framework, r.Status)))
		say("since", r.Updated.Local().Format(time.DateTime))
		say("reason", r.Reason)
		say("revision", r.Revision)
		say("task", r.Task)
		for _, a := range r.Submissions {
			say("submitted", strings.TrimSpace(fmt.Sprintf("%s  %s  %s", a.Started.Local().Format(time.DateTime), a.Status, a.Reply)))
		}
		v := cmp.Or(r.Verdict, &campaign.Verdict{})
		say("node", v.Node)
		say("hardware", v.Hardware)
		say("fingerprint", v.Fingerprint)
		for _, c := range v.Checks {
			say(map[bool]string{true: "check passed", false: "check FAILED"}[c.Passed], strings.TrimSuffix(c.Name+": "+c.Detail, ": "))
		}
		say("measured", report.Measured(v))
		for line := range strings.Lines(v.Log) {
			say("log", strings.TrimRight(line, "\r\n"))
		}
	}
}

func (e *env) campaignReport() *cobra.Command {
	var csv, html string
	cmd := e.onIntents(&cobra.Command{
		Use:     "report [CAMPAIGN]",
		Short:   "Show the matrix of models by hardware",
		Long:    "Show the matrix of models by hardware, with counts and waste. CAMPAIGN is a name or a file; the default is all.",
		Example: "  drayman campaign report\n  drayman campaign report nightly --html matrix.html --csv matrix.csv\n  drayman campaign report --csv -",
	}, func(ctx context.Context, store campaign.Store, name string) error {
		if csv == "-" && html == "-" || e.json && (csv == "-" || html == "-") {
			return wrongUse{errors.New("only one form can go to standard output: name a file for the other")}
		}
		summary, err := report.Summarise(ctx, store, name, time.Now())
		if err != nil {
			return err
		}
		m := report.Matrix{Summary: summary, Store: store}
		switch err := errors.Join(e.writeForm(ctx, csv, m.CSV), e.writeForm(ctx, html, m.HTML)); {
		case err == nil && e.json:
			return m.JSON(ctx, e.stdout)
		case err != nil, csv != "", html != "":
			return err
		}
		return e.printMatrix(ctx, m)
	})
	cmd.Flags().StringVar(&csv, "csv", "", "write the matrix for a spreadsheet to `FILE`, or - for standard output")
	cmd.Flags().StringVar(&html, "html", "", "write a page with charts to `FILE`, or - for standard output")
	return e.withJSON(cmd)
}

func (e *env) writeForm(ctx context.Context, path string, form func(context.Context, io.Writer) error) error {
	switch {
	case path == "":
		return nil
	case path == "-":
		return form(ctx, e.stdout)
	case strings.HasPrefix(path, "--"):
		return wrongUse{fmt.Errorf("a file's name, or -, must come before %s", path)}
	}
	var out bytes.Buffer
	if err := form(ctx, &out); err != nil {
		return err
	}
	if err := atomicfile.Write(path, out.Bytes(), 0o644); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	fmt.Fprintln(e.stderr, "wrote", path)
	return nil
}

func (e *env) printMatrix(ctx context.Context, m report.Matrix) error {
	header := m.Header()
	for n, label := range header {
		header[n] = strings.ReplaceAll(phrase.Plain(label), " ", "_")
	}
	header[0] = "MODEL"
	add, flush := e.longTable(strings.Join(header, " "))
	err := m.Rows(ctx, func(r report.Row) error {
		row := r.Texts()
		// One column leaves room for the reason.
		if last := len(row) - 1; last == 1 && r.Cells[0] != nil && r.Cells[0].Explain() != "" {
			row[last] += ": " + r.Cells[0].Explain()
		} else {
			row[last] = cmp.Or(row[last], "-")
		}
		add(row)
		return nil
	})
	flush()
	if err == nil {
		e.printSummary(m.Summary)
	}
	return err
}

func (e *env) campaignImport() *cobra.Command {
	var name string
	var skipBad bool
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Read an agent's journal of intents",
		Long: "Read a journal with one JSON intent on each line, or standard input for -. Text around the intents and a torn\n" +
			"last line are passed over. An intent that is already stored is not stored again.",
		Example: "  drayman campaign import recovery_intents.jsonl\n  drayman campaign status imported",
		Args:    cobra.MatchAll(needs("a journal's file"), cobra.MaximumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			name = strings.TrimSpace(name)
			if name == "" {
				return wrongUse{errors.New("--name cannot be empty")}
			}
			in := os.Stdin
			if args[0] != "-" {
				in, err = os.Open(args[0])
				if err != nil {
					return err
				}
				defer in.Close()
			}
			db, err := e.openStore(cmd.Context())
			if err != nil {
				return err
			}
			defer db.Close()
			result, err := campaign.Store{DB: db}.Import(cmd.Context(), name, args[0], in, skipBad)
			if err != nil {
				return err
			}
			return e.show(result, func() {
				e.warn(result.Warnings)
				fmt.Fprintf(e.stdout, "Read %s: %d new, %d updated, %d already known. See `drayman campaign status`.\n",
					phrase.Count(result.Intents, "intent"), result.Added, result.Updated, result.Intents-result.Added-result.Updated)
			})
		},
	}
	cmd.Flags().StringVar(&name, "name", "imported", "the campaign `NAME` to file them under")
	cmd.Flags().BoolVar(&skipBad, "skip-bad", false, "pass over any line that is not an intent, rather than import nothing")
	return e.withJSON(cmd)
}

func (e *env) campaignExport() *cobra.Command {
	var output string
	cmd := e.onIntents(&cobra.Command{
		Use:     "export [CAMPAIGN]",
		Short:   "Write intents as a journal, one JSON object on each line",
		Long:    "Write intents in the format that `import` reads. CAMPAIGN is a name or a file; the default is all.",
		Example: "  drayman campaign export > intents.jsonl\n  drayman campaign export nightly -o intents.jsonl",
	}, func(ctx context.Context, store campaign.Store, name string) error {
		return e.writeForm(ctx, cmp.Or(output, "-"), func(ctx context.Context, w io.Writer) error {
			return store.Export(ctx, name, currentVersion().Version, w)
		})
	})
	cmd.Flags().StringVarP(&output, "output", "o", "", "write to `FILE` (default: standard output)")
	return e.withJSON(cmd)
}
