package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"drayman/internal/serve/recipe"
	"drayman/internal/text/phrase"
)

func (e *env) recipe() *cobra.Command {
	cmd := group(&cobra.Command{
		Use: "recipe", SuggestFor: []string{"recipes"},
		Short: "Look up, import and show ways to launch a model",
		Long: "A recipe is one way to launch a model for a workload: built in, imported, or measured by `drayman tune`.\n" +
			"A model's `recipe:` key serves one.",
		Example: "  drayman recipe find --model gpt-oss-120b --gpu h200 --isl 8k --osl 1k --concurrency 32",
	})
	cmd.AddCommand(e.recipeList(), e.recipeFind(), e.recipeShow(), e.recipeImport(), e.recipeRemove())
	return cmd
}

func (e *env) recipes(ctx context.Context) (recipe.Library, error) {
	where, err := e.storage()
	if err != nil {
		return recipe.Library{}, err
	}
	return recipe.Open(ctx, where)
}

func queryFlags(cmd *cobra.Command, q *recipe.Query) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&q.Model, "model", "", "the model's `NAME`, or a part of it")
	flags.StringVar(&q.GPU, "gpu", "", "the card's `NAME`, such as h200, or cpu")
	flags.Func("gpus", "`N` cards", parseTo(&q.GPUs, recipe.ParseCount))
	flags.Func("isl", "the longest prompt is `N` tokens, such as 8k", parseTo(&q.ISL, recipe.ParseCount))
	flags.Func("osl", "the longest reply is `N` tokens", parseTo(&q.OSL, recipe.ParseCount))
	flags.Func("concurrency", "`N` requests at once", parseTo(&q.Concurrency, recipe.ParseCount))
	flags.Func("profile", "`P` is latency, balanced or throughput, or a label such as low-latency", parseTo(&q.Label, recipe.ParseProfile))
	flags.Func("engine", "only for `ENGINE`: llama.cpp, vllm, sglang or trtllm-serve", parseTo(&q.Engine, recipe.ParseEngine))
	flags.Func("origin", "only those of `ORIGIN`: builtin, imported, tuned or validated", parseTo(&q.Origin, recipe.ParseOrigin))
}

// modelArg takes the model as an argument too.
func modelArg(q *recipe.Query, required bool) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > 1 || len(args) == 1 && q.Model != "" {
			return fmt.Errorf("`%s` takes one model, and %q is one too many", cmd.CommandPath(), args[len(args)-1])
		} else if len(args) == 1 {
			q.Model = args[0]
		}
		if required && strings.TrimSpace(q.Model) == "" {
			return fmt.Errorf("`%s` needs --model", cmd.CommandPath())
		}
		return nil
	}
}

func (e *env) recipeList() *cobra.Command {
	var q recipe.Query
	cmd := &cobra.Command{
		Use: "list [MODEL]", Aliases: []string{"ls"}, Args: modelArg(&q, false),
		Short:   "List the recipes, or those that have what the flags say",
		Example: "  drayman recipe list gpt-oss-120b --gpu h200 --gpus 1\n  drayman recipe list --origin tuned",
		RunE: func(cmd *cobra.Command, _ []string) error {
			rs, err := e.recipes(cmd.Context())
			if err != nil {
				return err
			}
			views := e.briefs(rs, rs.List(q))
			return e.show(views, func() {
				if len(views) == 0 {
					fmt.Fprintln(e.stdout, "No recipe has all of that. `drayman recipe find` says what is nearest.")
					return
				}
				e.recipeTable(views)
			})
		},
	}
	queryFlags(cmd, &q)
	return e.withJSON(cmd)
}

func (e *env) briefs(rs recipe.Library, all []recipe.Recipe) []recipe.View {
	views := []recipe.View{}
	for _, r := range all {
		v, err := rs.Brief(rs.Files, r)
		if err != nil {
			e.warn([]string{phrase.Plain(err.Error())})
		}
		views = append(views, v)
	}
	return views
}

// foundRecipe is the JSON of `recipe find`.
type foundRecipe struct {
	Found       bool          `json:"found"`
	Exact       bool          `json:"exact"`
	Differences []string      `json:"differences,omitzero"`
	Profile     string        `json:"profile,omitempty"`
	Command     string        `json:"command,omitempty"`
	Warnings    []string      `json:"warnings,omitzero"`
	Recipe      *recipe.View  `json:"recipe,omitempty"`
	Reason      string        `json:"reason,omitempty"`
	Nearest     []recipe.View `json:"nearest,omitzero"`
}

func (e *env) recipeFind() *cobra.Command {
	var q recipe.Query
	cmd := &cobra.Command{
		Use: "find --model M --gpu G --isl N --osl N --concurrency N", SuggestFor: []string{"search"}, Args: modelArg(&q, true),
		Short: "Find the best recipe for a workload, and print its command",
		Long: "Find the best recipe for a workload, and say how it differs from what was asked. One for shorter requests, or for more\n" +
			"cards than were named or another kind of device, is never returned: the nearest are listed instead, with exit status 1. A k is 1024.",
		Example: "  drayman recipe find --model gpt-oss-120b --gpu h200 --isl 8k --osl 1k --concurrency 32\n" +
			"  drayman recipe find --model deepseek-r1-0528 --gpu 8xB200 --profile throughput",
		RunE: func(cmd *cobra.Command, _ []string) error {
			rs, err := e.recipes(cmd.Context())
			if err != nil {
				return err
			}
			match, err := rs.WithFiles(rs.Files, q.Model).Find(q)
			if none, ok := errors.AsType[*recipe.NoMatch](err); ok {
				nearest := e.briefs(rs, none.Nearest)
				return errors.Join(err, e.show(foundRecipe{Reason: none.Reason, Nearest: nearest}, func() { e.showNearest(nearest) }))
			}
			v, err := rs.View(rs.Files, match.Recipe)
			if err != nil {
				return err
			}
			found := foundRecipe{
				Found: true, Exact: len(match.Differences) == 0, Differences: match.Differences,
				Profile: v.Label, Command: v.Command, Warnings: v.Warnings, Recipe: &v,
			}
			return e.show(found, func() { e.showFound(found) })
		},
	}
	queryFlags(cmd, &q)
	return e.withJSON(cmd)
}

func (e *env) recipeShow() *cobra.Command {
	var asYAML bool
	cmd := e.withJSON(&cobra.Command{
		Use: "show ID", Args: cobra.MatchAll(needs("a recipe's id, from `drayman recipe list`"), cobra.MaximumNArgs(1)),
		Short:   "Show a recipe, its config and its command",
		Example: "  drayman recipe show gpt-oss-120b-1xh200-sxm-1k-1k-c16\n  drayman recipe show ID --yaml > mine.yaml",
		RunE: func(cmd *cobra.Command, args []string) error {
			rs, err := e.recipes(cmd.Context())
			if err != nil {
				return err
			}
			r, err := rs.Get(args[0])
			if err != nil {
				return err
			}
			v, err := rs.View(rs.Files, r)
			if err != nil {
				return err
			}
			if asYAML {
				text, err := v.YAML()
				fmt.Fprint(e.stdout, text)
				return err
			}
			return e.show(v, func() { e.showRecipe(v) })
		},
	})
	cmd.Flags().BoolVar(&asYAML, "yaml", false, "print it as a file to edit and import")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if asYAML && e.json {
			return wrongUse{errors.New("choose one of --json and --yaml")}
		}
		return nil
	}
	return cmd
}

func (e *env) recipeImport() *cobra.Command {
	var root string
	var dryRun bool
	cmd := &cobra.Command{
		Use: "import FILE...", SuggestFor: []string{"add"}, Args: needs("a lookup.yaml, a checkout of TensorRT-LLM or a recipe file"),
		Short: "Import TensorRT-LLM's lookup.yaml with its config files, or recipes of your own",
		Long: "Import TensorRT-LLM's lookup.yaml (also one pasted without its line breaks) with the config files around it, or recipes\n" +
			"as `drayman recipe show --yaml` prints them. FILE may be a checkout, for all its indexes, or - for standard input.\n" +
			"If any file is wrong, nothing is stored. A recipe is a command to run: import only what you trust.",
		Example: "  drayman recipe import ~/TensorRT-LLM\n  drayman recipe import pasted.txt --root ~/TensorRT-LLM\n  drayman recipe import mine.yaml",
		RunE: func(cmd *cobra.Command, args []string) error {
			rs, err := e.recipes(cmd.Context())
			if err != nil {
				return err
			}
			var sources []recipe.Source
			for _, path := range args {
				sources = append(sources, recipe.Source{Path: path, Stdin: cmd.InOrStdin(), Root: root})
			}
			done, err := rs.Import(cmd.Context(), sources, dryRun)
			if err != nil {
				return err
			}
			return e.show(done, func() { e.showImported(done) })
		},
	}
	cmd.Flags().StringVar(&root, "root", "", "`DIR` at which each config_path starts (default: found from where the file is)")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "check the files and say what would change, but store nothing")
	return e.withJSON(cmd)
}

func (e *env) recipeRemove() *cobra.Command {
	return e.withJSON(&cobra.Command{
		Use: "remove ID...", Aliases: []string{"rm"}, SuggestFor: []string{"delete"}, Args: needs("a recipe's id, from `drayman recipe list`"),
		Short: "Remove imported or measured recipes",
		RunE: func(cmd *cobra.Command, ids []string) error {
			// A configuration with errors must not stand in the way: a damaged recipe may have to go.
			if cfg, err := e.config(); err == nil {
				if err := recipe.CheckUnused(cfg, ids); err != nil {
					return err
				}
			}
			db, err := e.openStore(cmd.Context())
			if err != nil {
				return err
			}
			defer db.Close()
			ids = slices.Compact(slices.Sorted(slices.Values(ids)))
			if err := (recipe.Store{DB: db}).Remove(cmd.Context(), ids); err != nil {
				return err
			}
			return e.show(map[string][]string{"removed": ids}, func() { fmt.Fprintln(e.stdout, "Removed", strings.Join(ids, ", ")) })
		},
	})
}
