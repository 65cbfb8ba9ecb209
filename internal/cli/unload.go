package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"drayman/internal/admin"
)

func (e *env) unload() *cobra.Command {
	var all bool
	cmd := e.onServer(&cobra.Command{
		Use:   "unload MODEL... | --all",
		Short: "Unload models once their running requests have ended",
		Long:  "Unload models once their running requests have ended. A hot or pinned model stays away until it is asked for.",
		Args: func(_ *cobra.Command, names []string) error {
			if all == (len(names) > 0) {
				return errors.New("name the models to unload, or give --all")
			}
			return nil
		},
	}, func(ctx context.Context, server admin.Client, names []string) error {
		if all {
			status, err := server.Status(ctx)
			if err != nil {
				return err
			}
			// A hot model that is displaced now would otherwise come back into the freed room.
			for _, m := range status.Models {
				if len(m.Workers) == 0 && (m.Hot || m.Pinned) {
					names = append([]string{m.Name}, names...)
				} else if len(m.Workers) > 0 {
					names = append(names, m.Name)
				}
			}
		}
		return e.changeModels(ctx, server, names, "unloading", server.Unload)
	})
	cmd.Flags().BoolVarP(&all, "all", "a", false, "unload every model")
	return cmd
}
