package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"drayman/internal/serve/recipe"
	"drayman/internal/text/phrase"
	"drayman/internal/tools/importer"
)

func (e *env) importCommand() *cobra.Command {
	cmd := group(&cobra.Command{Use: "import", Short: "Write a drayman.yaml from what another server uses"})
	cmd.AddCommand(e.importLlamaSwap(), e.importOllama())
	return cmd
}

// imports makes a command that writes what convert returns for a file at the given path.
func (e *env) imports(cmd *cobra.Command, convert func(cmd *cobra.Command, args []string, path string) (importer.Result, error)) *cobra.Command {
	output := cmd.Flags().StringP("output", "o", "", "`FILE` to write, or - to print it (default: that of -f, then ./drayman.yaml)")
	force := cmd.Flags().Bool("force", false, "replace the file if it exists")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path := cmp.Or(*output, e.file, "drayman.yaml")
		if path == "-" && e.json {
			return wrongUse{errors.New("`-o -` and --json both print; choose one")}
		}
		result, err := convert(cmd, args, path)
		if err != nil {
			return err
		}
		if path == "-" {
			_, err = e.stdout.Write(result.Text())
			return err
		}
		cfg, err := result.Check(path)
		if err == nil {
			err = result.Write(path, *force)
		}
		if err != nil {
			return err
		}
		return e.showImport(path, slices.Sorted(maps.Keys(cfg.Models)), result)
	}
	return e.withJSON(cmd)
}

func (e *env) showImport(path string, models []string, result importer.Result) error {
	notes := []importer.Note{}
	for _, s := range result.Sections() {
		notes = append(notes, s.Notes...)
	}
	return e.show(map[string]any{"file": path, "models": append([]string{}, models...), "notes": notes}, func() {
		fmt.Fprintf(e.stdout, "Wrote %s, with %s.\n", path, phrase.Count(len(models), "model"))
		for _, s := range result.Sections() {
			fmt.Fprintf(e.stdout, "\n%s:\n", s.Title)
			for _, n := range s.Notes {
				fmt.Fprintln(e.stdout, " ", phrase.Plain(n.String()))
			}
		}
		flag := ""
		if path != "drayman.yaml" {
			flag = " -f " + recipe.Quote(path)
		}
		fmt.Fprintf(e.stdout, "\nNext: drayman check%s && drayman serve%[1]s\n", flag)
	})
}
