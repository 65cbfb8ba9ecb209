package cli

import "github.com/spf13/cobra"

func (e *env) storeCommand() *cobra.Command { return group(&cobra.Command{Use: "store", Hidden: true}) }
