package cli

import "github.com/spf13/cobra"

func (e *env) bench() *cobra.Command {
	return group(&cobra.Command{Use: "bench", Hidden: true})
}
