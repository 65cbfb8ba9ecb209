package cli

import "github.com/spf13/cobra"

func (e *env) fleetCommand() *cobra.Command { return group(&cobra.Command{Use: "fleet", Hidden: true}) }
