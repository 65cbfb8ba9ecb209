package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"drayman/internal/admin"
	"drayman/internal/config"
	"drayman/internal/text/phrase"
)

func (e *env) logs() *cobra.Command {
	var tail int
	var follow bool
	cmd := e.onServer(&cobra.Command{
		Use:   "logs [MODEL]",
		Short: "Show the output of a model's workers, or of all",
		Args: func(cmd *cobra.Command, args []string) error {
			if _, err := config.Find(e.file); err != nil && filepath.Ext(e.file) == "" {
				return fmt.Errorf("-f names the configuration file; to follow, use `drayman logs --follow %s`", e.file)
			}
			return cobra.MaximumNArgs(1)(cmd, args)
		},
	}, func(ctx context.Context, server admin.Client, args []string) error {
		model := ""
		if len(args) > 0 {
			model = args[0]
		}
		return server.Logs(ctx, model, tail, follow, func(line admin.LogLine) (err error) {
			switch {
			case e.json:
				err = json.NewEncoder(e.stdout).Encode(line)
			case model == "":
				_, err = fmt.Fprintf(e.stdout, "%s %s | %s\n", line.Time.Local().Format(time.TimeOnly), line.Model, phrase.Plain(line.Text))
			default:
				_, err = fmt.Fprintf(e.stdout, "%s %s\n", line.Time.Local().Format(time.TimeOnly), phrase.Plain(line.Text))
			}
			return err
		})
	})
	cmd.Flags().IntVarP(&tail, "tail", "n", admin.DefaultTail, "show the last `N` lines of each model; -1 is all that are kept")
	cmd.Flags().BoolVar(&follow, "follow", false, "go on showing new lines")
	return cmd
}
