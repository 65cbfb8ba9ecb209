package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"drayman/internal/config"
	"drayman/internal/serve/hardware"
	"drayman/internal/tools/importer"
	"drayman/internal/tools/importer/llamaswap"
)

func (e *env) importLlamaSwap() *cobra.Command {
	var o llamaswap.Options
	cmd := &cobra.Command{
		Use:   "llama-swap FILE",
		Short: "Write a drayman.yaml from llama-swap's configuration",
		Long: "Write a drayman.yaml from llama-swap's configuration, and list whatever could not be carried over.\n\n" +
			"A plain llama-server command becomes a model that drayman starts itself, with checkpoints and a\n" +
			"memory estimate. Keys are never written to the file. Run it with the variables that llama-swap has.",
		Example: "  drayman import llama-swap config.yaml\n" +
			"  drayman import llama-swap config.yaml --verbatim -o -",
		SuggestFor: []string{"llamaswap"},
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("`drayman import llama-swap` needs one FILE, llama-swap's config.yaml")
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&o.Verbatim, "verbatim", false, "keep every command as it is, even llama-server's")
	cmd.Flags().StringVar(&o.Listen, "listen", llamaswap.DefaultListen, "`ADDRESS` to serve on, as llama-swap's --listen")
	return e.imports(cmd, func(cmd *cobra.Command, args []string, path string) (_ importer.Result, err error) {
		o.Output = path
		o.Listen, err = config.ParseListen(o.Listen)
		if err != nil {
			return importer.Result{}, wrongUse{err}
		}
		machine, err := hardware.Read(cmd.Context())
		if err != nil {
			return importer.Result{}, err
		}
		o.Cards = len(machine.Cards)
		return llamaswap.Convert(args[0], o)
	})
}
