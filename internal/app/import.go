package app

import (
	"context"

	"drayman/internal/tools/importer"
	"drayman/internal/tools/importer/llamaswap"
)

// ImportLlamaSwap converts llama-swap's file for this machine.
func ImportLlamaSwap(ctx context.Context, path string, o llamaswap.Options) (importer.Result, error) {
	machine, err := readMachine(ctx)
	if err != nil {
		return importer.Result{}, err
	}
	o.Cards = len(machine.gpus)
	return llamaswap.Convert(path, o)
}
