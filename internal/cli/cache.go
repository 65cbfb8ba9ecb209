package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"

	"github.com/spf13/cobra"

	"drayman/internal/admin"
	"drayman/internal/api"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/serve/statedir"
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
	return clearLocalCaches(ctx, stateDir)
}

// clearLocalCaches removes a state folder's prompt caches, through its server if one is running.
func clearLocalCaches(ctx context.Context, stateDir string) (checkpoint.Cleared, error) {
	if _, err := os.Stat(stateDir); errors.Is(err, fs.ErrNotExist) {
		return checkpoint.Cleared{}, nil
	}
	lock, err := statedir.Lock(stateDir)
	if errors.Is(err, statedir.ErrLocked) {
		if server, failed := admin.ConnectLocal(stateDir); failed == nil && statedir.Reachable(stateDir) {
			return server.ClearCaches(ctx)
		}
		err = fmt.Errorf("a server is starting or stopping in %s, or a tool is measuring there; try again when it has finished", stateDir)
	}
	if err != nil {
		return checkpoint.Cleared{}, err
	}
	defer lock.Close()
	store, err := checkpoint.Open(stateDir, math.MaxInt64)
	if err != nil {
		return checkpoint.Cleared{}, err
	}
	cleared := store.Clear()
	return cleared, store.Close()
}
