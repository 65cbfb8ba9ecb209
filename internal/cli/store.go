package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"drayman/internal/text/phrase"
	"drayman/internal/text/progress"
	"drayman/internal/text/size"
	"drayman/internal/tools/move"
	"drayman/internal/tools/salvage"
)

func (e *env) storeCommand() *cobra.Command {
	cmd := group(&cobra.Command{
		Use:     "store",
		Short:   "Move a node's work into a fleet's PostgreSQL, or salvage a damaged database",
		Example: "  drayman store move\n  drayman store salvage",
	})
	cmd.AddCommand(e.storeMove(), e.storeSalvage())
	return cmd
}

func (e *env) storeMove() *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use: "move", SuggestFor: []string{"migrate", "import", "copy"}, Args: cobra.NoArgs,
		Short: "Move the state folder's jobs, batches, files, results, recipes and campaigns into PostgreSQL",
		Long: "Move the state folder's work into the database that `store` names, all of it or nothing.\n" +
			"Stop this node first; the rest of the fleet may go on. The folder is left as it is, and a second run brings nothing twice.",
		Example: "  drayman store move --dry-run\n  drayman store move -f /etc/drayman/drayman.yaml",
		RunE: func(cmd *cobra.Command, _ []string) error {
			where, err := e.storage()
			if err != nil {
				return err
			}
			reporter, stop := progress.New(e.stderr)
			report, err := move.RunOffline(cmd.Context(), where, dryRun, reporter)
			stop()
			if err != nil {
				return err
			}
			return e.show(report, func() { e.printMove(report) })
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "move and verify everything, and then undo it")
	return e.withJSON(cmd)
}

func (e *env) printMove(r move.Report) {
	var rows [][]string
	var moved int64
	for _, c := range r.Counts {
		moved += c.Moved
		if c.Found > 0 {
			rows = append(rows, []string{c.What, fmt.Sprint(c.Found), fmt.Sprint(c.Moved), fmt.Sprint(c.There), fmt.Sprint(c.Kept)})
		}
	}
	if len(rows) == 0 {
		fmt.Fprintf(e.stdout, "%s holds nothing to move.\n", r.From)
		return
	}
	e.table("WHAT FOUND MOVED ALREADY-THERE OTHER-KEPT", rows)
	e.warn(r.Notes)
	switch {
	case r.DryRun:
		fmt.Fprintln(e.stdout, "This was a dry run: nothing was moved.")
	case moved == 0:
		fmt.Fprintf(e.stdout, "Nothing was left to move to %s.\n", r.To)
	default:
		fmt.Fprintf(e.stdout, "Moved to %s and verified, with %s of payloads and files. Start the node with `drayman serve`.\n", r.To, size.Format(r.Bytes))
	}
}

func (e *env) storeSalvage() *cobra.Command {
	return e.withJSON(&cobra.Command{
		Use: "salvage", SuggestFor: []string{"repair", "recover", "fix"}, Args: cobra.NoArgs,
		Short: "Replace a damaged drayman.db with one that has all that can still be read",
		Long: "Copy every row that can still be read from the state folder's damaged database into a new one.\n" +
			"Stop the server and any tool that uses the folder first. The damaged file is kept, unchanged, in a folder beside the new one.",
		Example: "  drayman store salvage\n  drayman store salvage --state-dir /var/lib/drayman",
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := e.stateFolder()
			if err != nil {
				return err
			}
			report, err := salvage.RunOffline(cmd.Context(), dir)
			if err != nil {
				return err
			}
			return e.show(report, func() { e.printSalvage(dir, report) })
		},
	})
}

func (e *env) printSalvage(dir string, r salvage.Report) {
	if !r.Damaged {
		fmt.Fprintf(e.stdout, "The database in %s is sound, so nothing was changed.\n", dir)
		return
	}
	var rows [][]string
	for _, t := range r.Tables {
		if !t.Whole {
			rows = append(rows, []string{t.Name, fmt.Sprint(t.Rows), "damaged: rows may be missing"})
		} else if t.Rows > 0 {
			rows = append(rows, []string{t.Name, fmt.Sprint(t.Rows), "whole"})
		}
	}
	e.table("TABLE SAVED STATE", rows)
	if n := len(r.FailedJobs); n > 0 {
		fmt.Fprintf(e.stdout, "%s lost the request or the result, and ended with an error that says so; `drayman jobs` shows them.\n", phrase.Count(n, "job"))
	}
	if len(r.RereadBatches) > 0 {
		fmt.Fprintf(e.stdout, "Lines that were lost will run again in %s.\n", strings.Join(r.RereadBatches, ", "))
	}
	fmt.Fprintf(e.stdout, "The damaged file is in %s, unchanged. Start the server with `drayman serve`.\n", r.KeptIn)
}
