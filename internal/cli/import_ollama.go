package cli

import "github.com/spf13/cobra"

func (e *env) importOllama() *cobra.Command { return &cobra.Command{Use: "ollama"} }
