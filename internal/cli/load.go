package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"drayman/internal/api/admin"
	"drayman/internal/node"
)

func (e *env) load() *cobra.Command {
	return e.remote(&cobra.Command{
		Use:   "load MODEL...",
		Short: "Load models now, ending any back-off, and wait until they are ready",
		Args:  needs("the name of a model; `drayman ps` lists them"),
	}, func(ctx context.Context, server admin.Client, names []string) error {
		return e.change(ctx, names, "loading", server.Load)
	})
}

// change does one thing to each model in turn, and shows the outcome.
func (e *env) change(ctx context.Context, names []string, doing string, do func(context.Context, string) (node.ModelStatus, error)) error {
	models := []node.ModelStatus{}
	for _, name := range names {
		if !e.json {
			fmt.Fprintf(e.stderr, "%s %s\n", doing, name)
		}
		m, err := do(ctx, name)
		if err != nil {
			return err
		}
		models = append(models, m)
	}
	return e.show(models, func() { e.showModels(models...) })
}
