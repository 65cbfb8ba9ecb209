package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"drayman/internal/api"
	"drayman/internal/core/models"
	"drayman/internal/text/phrase"
	"drayman/internal/text/size"
)

// onModels makes a command that works on the running server's models, or without a server on the data folder.
func (e *env) onModels(cmd *cobra.Command, run func(context.Context, models.Manager, []string) error) *cobra.Command {
	cmd.Flags().StringVar(&e.server, "server", "", "`URL` of the server, with its key in $"+api.KeyVar+" (default: this machine, with or without a server)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		manager, err := e.models(cmd.Context())
		if err != nil {
			return err
		}
		return run(cmd.Context(), manager, args)
	}
	return e.withJSON(cmd)
}

func (e *env) list() *cobra.Command {
	return e.onModels(&cobra.Command{
		Use: "list", Aliases: []string{"ls"}, SuggestFor: []string{"models"}, Args: cobra.NoArgs,
		Short: "List the models, with their size on disk, their fit on this machine and their last use",
	}, func(ctx context.Context, manager models.Manager, _ []string) error {
		all, err := manager.List(ctx)
		if err != nil {
			return err
		}
		return e.show(all, func() { e.showList(all) })
	})
}

func (e *env) showList(all []models.Model) {
	var rows [][]string
	for _, m := range all {
		rows = append(rows, []string{m.Name, string(m.Kind), sizeOnDisk(m), memory(m.Memory), fitText(m), lastUsed(m), m.Source})
	}
	e.table("NAME KIND SIZE MEMORY FITS LAST-USED SOURCE", rows)
	if len(all) == 0 {
		fmt.Fprintln(e.stderr, "There is no model yet. Get one with `drayman pull hf:ORG/REPO`, or try `drayman run hf:HuggingFaceTB/SmolLM2-135M-Instruct`.")
	}
	if slices.ContainsFunc(all, func(m models.Model) bool { return m.Problem != "" }) {
		fmt.Fprintln(e.stderr, "`drayman show NAME` says why a model does not fit, or what its problem is.")
	}
}

func sizeOnDisk(m models.Model) string {
	switch {
	case m.Source == "":
		return ""
	case !m.OnDisk:
		return "not pulled"
	}
	return size.Format(m.Size)
}

func fitText(m models.Model) string {
	if m.Fit == "" && m.Problem != "" {
		return "problem"
	}
	return map[models.Fit]string{models.OnGPU: "yes, GPU", models.Split: "yes, GPU+CPU", models.OnCPU: "yes, CPU", models.NoFit: "no"}[m.Fit]
}

func lastUsed(m models.Model) string {
	const day = 24 * time.Hour
	switch age := time.Since(m.LastUsed); {
	case m.LastUsed.IsZero():
		return "never"
	case age < time.Minute:
		return "just now"
	case age < time.Hour:
		return phrase.Count(int(age/time.Minute), "minute") + " ago"
	case age < 2*day:
		return phrase.Count(int(age/time.Hour), "hour") + " ago"
	default:
		return phrase.Count(int(age/day), "day") + " ago"
	}
}

func (e *env) showCommand() *cobra.Command {
	return e.onModels(&cobra.Command{
		Use: "show MODEL", SuggestFor: []string{"info", "describe"}, Args: cobra.MatchAll(needs("a model's name"), cobra.MaximumNArgs(1)),
		Short: "Show a model's source, files, context, fit on this machine and last use",
	}, func(ctx context.Context, manager models.Manager, names []string) error {
		m, err := manager.Show(ctx, names[0])
		if err != nil {
			return err
		}
		return e.show(m, func() { e.showModel(m) })
	})
}

func (e *env) showModel(m models.Model) {
	out := tabwriter.NewWriter(e.stdout, 0, 0, 2, ' ', 0)
	defer out.Flush()
	line := func(label, value string) {
		if value != "" {
			fmt.Fprintf(out, "%s\t%s\n", label, phrase.Plain(value))
		}
	}
	line("Name", m.Name)
	line("Also named", strings.Join(m.Aliases, ", "))
	line("Source", m.Source)
	line("Revision", m.Revision)
	line("Kind", string(m.Kind))
	line("Architecture", m.Architecture)
	line("Quantization", m.Quantization)
	line("Engine", m.Engine)
	if m.MaxContext > m.Context {
		line("Context", fmt.Sprintf("%d, and up to %d for a longer prompt", m.Context, m.MaxContext))
	} else {
		line("Context", number(m.Context))
	}
	line("Size on disk", sizeOnDisk(m))
	line("Memory", memory(m.Memory))
	line("Fits", fitText(m))
	line("Placement", m.Placement)
	line("Problem", m.Problem)
	line("State", m.State)
	line("Last used", lastUsed(m))
	if !m.Listed && !m.Configured {
		line("Listed", "no; `pulled_models: listed` in the file would show it to clients")
	}
	for _, path := range m.Files {
		line("File", path)
	}
}

func (e *env) rm() *cobra.Command {
	return e.onModels(&cobra.Command{
		Use: "rm MODEL...", SuggestFor: []string{"remove", "delete"}, Args: needs("a model's name"),
		Short: "Remove pulled models",
		Long: "Remove pulled models. An idle one is unloaded first. One that a configuration, a request or a queued job needs\n" +
			"is refused. Only files that drayman downloaded into its data folder are deleted, and those that another model uses stay.",
	}, func(ctx context.Context, manager models.Manager, names []string) error {
		all := []models.Removed{}
		var failures []error
		for _, name := range names {
			removed, err := manager.Remove(ctx, name)
			if err != nil {
				failures = append(failures, err)
				continue
			}
			all = append(all, removed)
		}
		return errors.Join(append(failures, e.show(all, func() {
			for _, r := range all {
				text := fmt.Sprintf("Removed %s, which freed %s", r.Name, size.Format(r.Freed))
				if r.Note != "" {
					text += "; " + r.Note
				}
				fmt.Fprintln(e.stdout, phrase.Plain(text))
			}
		}))...)
	})
}
