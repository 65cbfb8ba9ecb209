package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"drayman/internal/admin"
	"drayman/internal/serve/node"
)

func (e *env) load() *cobra.Command {
	return e.onServer(&cobra.Command{
		Use:   "load MODEL...",
		Short: "Load models now, ending any back-off, and wait until they are ready",
		Args:  needs("the name of a model; `drayman ps` lists them"),
	}, func(ctx context.Context, server admin.Client, names []string) error {
		return e.changeModels(ctx, server, names, "loading", server.Load)
	})
}

// changeModels does one thing to each model in turn, and shows how they all stand at the end: a later load may
// have displaced an earlier one.
func (e *env) changeModels(ctx context.Context, server admin.Client, names []string, doing string,
	do func(context.Context, string) (node.ModelStatus, error),
) error {
	var changed []string
	for _, name := range names {
		if !e.json {
			fmt.Fprintf(e.stderr, "%s %s\n", doing, name)
		}
		m, err := do(ctx, name)
		if err != nil {
			return err
		}
		changed = append(changed, m.Name)
	}
	status, err := server.Status(ctx)
	if err != nil {
		return err
	}
	models := slices.DeleteFunc(status.Models, func(m node.ModelStatus) bool { return !slices.Contains(changed, m.Name) })
	return e.show(models, func() { e.showModels(models...) })
}
