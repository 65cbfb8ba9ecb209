package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"drayman/internal/admin"
	"drayman/internal/api"
	"drayman/internal/app"
	"drayman/internal/config"
	"drayman/internal/core/models"
	"drayman/internal/serve/resolve"
	"drayman/internal/text/phrase"
	"drayman/internal/text/progress"
)

func (e *env) pull() *cobra.Command {
	cmd := e.withJSON(&cobra.Command{
		Use:        "pull [SOURCE|MODEL...]",
		SuggestFor: []string{"download", "get"},
		Short:      "Download models, or move them to their newest revision",
		Long: "Download models, converting safetensors where a repository has no GGUF. An interrupted download resumes.\n" +
			"Each is served at once, under the name that is shown. A local file is served where it lies.\n" +
			"Without arguments, pull every model of the configuration file.",
		Example: "  drayman pull hf:ORG/REPO:Q4_K_M\n  drayman pull modelscope:ORG/REPO@REVISION",
		RunE: func(cmd *cobra.Command, names []string) error {
			if e.server != "" {
				return e.pullOnServer(cmd.Context(), names)
			}
			cfg, err := e.configForPull(names)
			if err != nil {
				return err
			}
			reporter, stop := progress.New(e.stderr)
			pulled, err := app.Models(cfg).PullAll(cmd.Context(), names, resolve.EstimateNow(admin.LocalStatus), reporter)
			stop()
			if len(pulled) == 0 {
				return err
			}
			return errors.Join(err, e.show(pulled, func() {
				var rows [][]string
				for _, p := range pulled {
					rows = append(rows, []string{p.Source, p.Revision[:min(len(p.Revision), 8)], string(p.Kind), memory(p.Memory), p.Name, p.Path})
					if p.Problem != "" {
						e.warn([]string{phrase.Plain(p.Name + ": " + p.Problem)})
					}
				}
				e.table("SOURCE REVISION KIND MEMORY NAME PATH", rows)
			}))
		},
	})
	cmd.Flags().StringVar(&e.server, "server", "", "`URL` of a server that is to pull, with its key in $"+api.KeyVar+" (default: pull on this machine)")
	return cmd
}

func (e *env) pullOnServer(ctx context.Context, names []string) error {
	if len(names) == 0 {
		return wrongUse{errors.New("with --server, name the sources or models to pull")}
	}
	server, err := e.connect()
	if err != nil {
		return err
	}
	reporter, stop := progress.New(e.stderr)
	var pulled []models.Model
	var failures []error
	for _, name := range names {
		if m, err := server.Pull(ctx, models.PullRequest{Model: name, Update: true}, models.Replay(reporter)); err != nil {
			failures = append(failures, err)
		} else {
			pulled = append(pulled, m)
		}
	}
	stop()
	if len(pulled) > 0 {
		failures = append(failures, e.show(pulled, func() { e.showList(pulled) }))
	}
	return errors.Join(failures...)
}

// configForPull lets named sources be pulled although the file is wrong.
func (e *env) configForPull(names []string) (*config.Config, error) {
	cfg, err := e.config()
	if err == nil || len(names) == 0 {
		return cfg, err
	}
	stateDir, dataDir, err := e.dirs()
	if err != nil {
		return nil, err
	}
	e.warn([]string{"the configuration has errors, so its models' names are not known; see `drayman check`"})
	return &config.Config{StateDir: stateDir, DataDir: dataDir}, nil
}
