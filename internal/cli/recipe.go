package cli

import "github.com/spf13/cobra"

func (e *env) recipe() *cobra.Command {
	return group(&cobra.Command{Use: "recipe", Hidden: true})
}
