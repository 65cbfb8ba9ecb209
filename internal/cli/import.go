package cli

import "github.com/spf13/cobra"

func (e *env) importCommand() *cobra.Command {
	cmd := group(&cobra.Command{Use: "import", Short: "Write a drayman.yaml from what another server uses"})
	cmd.AddCommand(e.importOllama())
	return cmd
}
