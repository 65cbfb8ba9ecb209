package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"drayman/internal/admin/check"
	"drayman/internal/config"
	"drayman/internal/text/phrase"
)

func (e *env) check() *cobra.Command {
	var schema bool
	cmd := e.withJSON(&cobra.Command{
		Use:        "check",
		SuggestFor: []string{"validate"},
		Short:      "Check the configuration, its files and its memory, without loading anything",
		Long:       "Check the configuration file, each model's files and engine, that each model can fit, and that none has drifted from the receipt that its `expect` names. Exit status 3 means that it cannot be served as it is.",
		Example:    "  drayman check -f other.yaml\n  drayman check --schema > drayman.schema.json",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("name the file with a flag: `drayman check -f %s`", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if schema {
				_, err := io.WriteString(e.stdout, config.Schema)
				return err
			}
			path, stateDir, err := e.paths()
			if err != nil {
				return err
			}
			if path == "" {
				return errors.New("there is no drayman.yaml here or in the user's config folder; name a file with -f")
			}
			report, err := check.Run(cmd.Context(), path, stateDir, e.stderr)
			if err == nil {
				err = e.show(report, func() { e.showCheck(report) })
			}
			if err == nil && !report.OK {
				return errCheckFailed
			}
			return err
		},
	})
	cmd.Flags().BoolVar(&schema, "schema", false, "check nothing, and print the JSON Schema of drayman.yaml, for editors")
	return cmd
}

func (e *env) showCheck(report check.Report) {
	if len(report.Models) > 0 {
		var rows [][]string
		for _, m := range report.Models {
			rows = append(rows, []string{m.Name, string(m.Kind), number(m.Context), number(m.Slots), memory(m.Memory), strings.ReplaceAll(m.Status, "_", " ")})
		}
		e.table("MODEL KIND CONTEXT SLOTS MEMORY STATUS", rows)
		fmt.Fprintf(e.stdout, "\nBudget: %s\n", report.Budget)
	}
	for _, m := range report.Models {
		e.showPlacement(m.Name, m.Placement)
		if m.MaxContext > m.Context {
			fmt.Fprintf(e.stdout, "%s is reloaded for longer prompts, with a context of up to %d\n", phrase.Plain(m.Name), m.MaxContext)
		}
		if m.Recipe != "" {
			fmt.Fprintf(e.stdout, "%s has the recipe %s\n", phrase.Plain(m.Name), m.Recipe)
		}
	}
	if report.Store != "" {
		fmt.Fprintln(e.stdout, "Store:", phrase.Plain(report.Store))
	}
	e.warn(report.Warnings)
	if report.OK {
		fmt.Fprintf(e.stdout, "%s is OK\n", report.Config)
	} else {
		fmt.Fprintln(e.stderr, report.Problems.Error())
	}
}
