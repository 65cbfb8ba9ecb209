package cli

import "github.com/spf13/cobra"

func (e *env) tune() *cobra.Command {
	return group(&cobra.Command{Use: "tune", Hidden: true})
}
