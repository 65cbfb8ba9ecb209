package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"drayman/internal/api"
	"drayman/internal/app"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/text/phrase"
	"drayman/internal/text/size"
)

func (e *env) cache() *cobra.Command {
	cmd := group(&cobra.Command{Use: "cache", Short: "Clear the prompt caches on disk", Example: "  drayman cache clear"})
	cmd.AddCommand(e.cacheClear())
	return cmd
}

func (e *env) cacheClear() *cobra.Command {
	cmd := &cobra.Command{
		Use: "clear", SuggestFor: []string{"rm", "remove", "delete", "purge"}, Args: cobra.NoArgs,
		Short: "Remove every prompt cache from the state folder",
		Long: "Remove every prompt cache from the state folder, whether or not a server is running.\n" +
			"Models and running requests are left alone. To save no more, set `keep_prompt_caches: never`.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			cleared, err := e.clearCaches(cmd.Context())
			if err != nil {
				return err
			}
			return e.show(cleared, func() {
				fmt.Fprintf(e.stdout, "Removed %s (%s).\n", phrase.Count(cleared.Caches, "prompt cache"), size.Format(cleared.Bytes))
			})
		},
	}
	cmd.Flags().StringVar(&e.server, "server", "", "`URL` of the server, with its key in $"+api.KeyVar+" (default: the state folder)")
	return e.withJSON(cmd)
}

func (e *env) clearCaches(ctx context.Context) (checkpoint.Cleared, error) {
	if e.server != "" {
		server, err := e.connect()
		if err != nil {
			return checkpoint.Cleared{}, err
		}
		return server.ClearCaches(ctx)
	}
	stateDir, err := e.stateFolder()
	if err != nil {
		return checkpoint.Cleared{}, err
	}
	return app.ClearCaches(ctx, stateDir)
}
