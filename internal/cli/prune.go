package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"drayman/internal/app"
	"drayman/internal/serve/datadir"
	"drayman/internal/text/phrase"
	"drayman/internal/text/size"
)

// pruned is the JSON of `drayman prune`.
type pruned struct {
	Unused  []datadir.Unused `json:"unused"`
	Removed []datadir.Unused `json:"removed"`
	Freed   int64            `json:"freed_bytes"`
}

func (e *env) prune() *cobra.Command {
	var yes, dryRun bool
	cmd := e.withJSON(&cobra.Command{
		Use: "prune", SuggestFor: []string{"clean", "gc"}, Args: cobra.NoArgs,
		Short: "List old revisions, engines and caches in the data folder, and remove them if you agree",
		Long: "List old revisions of models, old builds of engines and download caches, and remove them if you agree.\n" +
			"Pinned revisions, the current and the previous engine, and whatever a server or a model uses are kept.\n" +
			"With --json nothing is asked, and only --yes removes. For prompt caches, see `drayman cache clear`.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := e.config()
			if err != nil {
				return err
			}
			folder, result := app.Models(cfg), pruned{Removed: []datadir.Unused{}}
			result.Unused, err = folder.Unused(cmd.Context())
			if err != nil {
				return err
			}
			if !e.json {
				e.showUnused(result.Unused)
			}
			agreed := len(result.Unused) > 0 && !dryRun && (yes || !e.json && e.confirm(cmd.Context(), cmd.InOrStdin(), "Remove them?"))
			if agreed {
				result.Removed, err = folder.Prune(cmd.Context(), result.Unused)
				result.Freed = totalSize(result.Removed)
			}
			return errors.Join(err, e.show(result, func() {
				if agreed {
					fmt.Fprintf(e.stdout, "Removed %s, which freed %s.\n", phrase.Count(len(result.Removed), "folder"), size.Format(result.Freed))
				} else if len(result.Unused) > 0 {
					fmt.Fprintln(e.stdout, "Nothing was removed. `drayman prune --yes` does not ask.")
				}
			}))
		},
	})
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "remove without asking")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only list")
	cmd.MarkFlagsMutuallyExclusive("yes", "dry-run")
	return cmd
}

func (e *env) showUnused(unused []datadir.Unused) {
	if len(unused) == 0 {
		fmt.Fprintln(e.stdout, "There is nothing to prune. `drayman rm` removes a model.")
		return
	}
	var rows [][]string
	for _, u := range unused {
		rows = append(rows, []string{string(u.Kind), u.What, size.Format(u.Size), u.Path})
	}
	e.table("KIND WHAT SIZE FOLDER", rows)
	fmt.Fprintf(e.stdout, "Together: %s\n", size.Format(totalSize(unused)))
}

func totalSize(folders []datadir.Unused) (bytes int64) {
	for _, u := range folders {
		bytes += u.Size
	}
	return bytes
}

// confirm asks a question. The end of the input and an interrupt both mean no.
func (e *env) confirm(ctx context.Context, in io.Reader, question string) bool {
	fmt.Fprintf(e.stderr, "%s [y/N] ", question)
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(in).ReadString('\n')
		answers <- line
	}()
	var answer string
	select {
	case answer = <-answers:
	case <-ctx.Done():
	}
	if !strings.HasSuffix(answer, "\n") {
		fmt.Fprintln(e.stderr)
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}
