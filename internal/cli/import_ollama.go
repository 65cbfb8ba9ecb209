package cli

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"drayman/internal/tools/importer"
	"drayman/internal/tools/importer/ollama"
)

func (e *env) importOllama() *cobra.Command {
	return e.imports(&cobra.Command{
		Use:   "ollama [DIR]",
		Short: "Serve the models of an Ollama store, without copying them",
		Long: `Write a drayman.yaml that serves the models of an Ollama store where they lie, under the same
names and at Ollama's address, and list what could not be carried over. The store is only read.

DIR holds Ollama's manifests and blobs. The default is $OLLAMA_MODELS, then ~/.ollama/models, then
the folder of Ollama's system service. OLLAMA_HOST, OLLAMA_CONTEXT_LENGTH, OLLAMA_NUM_PARALLEL and
OLLAMA_KEEP_ALIVE are carried over, so run it with the variables that Ollama has.`,
		Example: `  drayman import ollama
  drayman import ollama /srv/ollama/models -o ollama.yaml
  drayman import ollama -o -`,
		Args: cobra.MaximumNArgs(1),
	}, func(_ *cobra.Command, args []string, _ string) (importer.Result, error) {
		return ollama.Import(ollama.Places(strings.Join(args, "")), os.Environ())
	})
}
