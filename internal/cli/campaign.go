package cli

import "github.com/spf13/cobra"

func (e *env) campaign() *cobra.Command {
	return group(&cobra.Command{Use: "campaign", Hidden: true})
}
