package cli

import "github.com/spf13/cobra"

func (e *env) inspect() *cobra.Command {
	return group(&cobra.Command{Use: "inspect", Hidden: true})
}
