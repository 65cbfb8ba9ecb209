package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"drayman/internal/admin"
	"drayman/internal/admin/daemon"
)

func (e *env) stop() *cobra.Command {
	return e.withJSON(&cobra.Command{
		Use:        "stop [MODEL...]",
		SuggestFor: []string{"quit", "shutdown"},
		Short:      "Stop the server, or only unload the models named",
		Long: "Stop the server of the state folder, and wait until it has exited. Running requests may end first, and\n" +
			"unfinished jobs go on at the next start. With names, unload those models and leave the server running.",
		RunE: func(cmd *cobra.Command, names []string) error {
			if len(names) > 0 {
				server, err := e.connect()
				if err != nil {
					return err
				}
				return e.changeModels(cmd.Context(), server, names, "unloading", server.Unload)
			}
			stateDir, err := e.stateFolder()
			if err != nil {
				return err
			}
			stopped, err := daemon.Folder{Dir: stateDir, Notes: e.stderr}.Stop(cmd.Context())
			if err != nil {
				return err
			}
			return e.show(map[string]*admin.Server{"stopped": stopped}, func() {
				if stopped == nil {
					fmt.Fprintf(e.stdout, "No server is running from %s.\n", stateDir)
				} else {
					fmt.Fprintf(e.stdout, "Stopped the server at %s.\n", stopped.URL)
				}
			})
		},
	})
}
