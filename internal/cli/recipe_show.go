package cli

import (
	"fmt"
	"strings"
	"time"

	"drayman/internal/serve/recipe"
	"drayman/internal/text/phrase"
)

func (e *env) recipeTable(views []recipe.View) {
	var rows [][]string
	for _, v := range views {
		config := ""
		if v.LacksConfig() {
			config = "not at hand"
		} else if v.Config != "" {
			config = "yes"
		}
		rows = append(rows, []string{v.ID, v.Engine, v.Machine(), number(v.ISL), number(v.OSL), number(v.Concurrency), v.Label, config, string(v.Origin)})
	}
	e.table("ID ENGINE HARDWARE ISL OSL CONCURRENCY PROFILE CONFIG ORIGIN", rows)
}

func (e *env) showNearest(nearest []recipe.View) {
	if len(nearest) > 0 {
		fmt.Fprintln(e.stdout, "No match. The nearest, which do not serve this workload:")
		e.recipeTable(nearest)
	}
}

// recipeLine prints a named line, unless the value is empty.
func (e *env) recipeLine(name, value string) {
	if value != "" {
		fmt.Fprintf(e.stdout, "%-12s%s\n", name, phrase.Plain(value))
	}
}

func (e *env) recipeHead(v recipe.View) {
	var workload []string
	for i, n := range []int{v.ISL, v.OSL, v.Concurrency} {
		if n > 0 {
			workload = append(workload, fmt.Sprint(n, []string{" tokens in", " tokens out", " at once"}[i]))
		}
	}
	e.recipeLine("Recipe", fmt.Sprintf("%s (%s)", v.ID, v.Origin))
	e.recipeLine("Model", v.Model+" on "+v.Engine)
	e.recipeLine("Hardware", v.Machine())
	e.recipeLine("Workload", strings.Join(workload, ", "))
	e.recipeLine("Profile", v.Label)
}

func (e *env) showFound(found foundRecipe) {
	e.recipeHead(*found.Recipe)
	if found.Exact {
		e.recipeLine("Match", "exact")
	} else {
		e.recipeLine("Match", "not exact")
	}
	for _, difference := range found.Differences {
		e.recipeLine("", difference)
	}
	e.recipeCommand(*found.Recipe)
}

func (e *env) showRecipe(v recipe.View) {
	e.recipeHead(v)
	e.recipeLine("Context", number(v.Limit()))
	e.recipeLine("Slots", number(v.Slots))
	e.recipeLine("Class", v.Arch)
	e.recipeLine("Checked on", strings.TrimSpace(v.EngineVersion+" "+v.EngineCommit))
	e.recipeLine("Notes", v.Notes)
	e.recipeLine("Launch", v.Fingerprint)
	if !v.Saved.IsZero() {
		e.recipeLine("Saved", v.Saved.Local().Format(time.DateTime))
	}
	if len(v.Evidence) > 0 {
		e.recipeLine("Evidence", "drayman recipe show "+v.ID+" --json")
	}
	e.recipeLine("Config", v.ConfigPath)
	if v.Config != "" {
		fmt.Fprintln(e.stdout)
	}
	for line := range strings.Lines(v.Config) {
		fmt.Fprintln(e.stdout, "  "+phrase.Plain(strings.TrimRight(line, "\n")))
	}
	e.recipeCommand(v)
}

func (e *env) recipeCommand(v recipe.View) {
	fmt.Fprintf(e.stdout, "\n%s\n\n", phrase.Plain(v.Command))
	if v.NeedsWeights() {
		fmt.Fprintf(e.stdout, "Set %s to the model's file.\n", recipe.WeightsVar)
	}
	if v.Measured() {
		fmt.Fprintln(e.stdout, "It was measured with the model's own settings and drayman's too, such as the context, which this command lacks.")
	}
	fmt.Fprintf(e.stdout, "To serve it with drayman, give a model `recipe: %s`.\n", v.ID)
	e.warn(v.Warnings)
}

func (e *env) showImported(done recipe.ImportResult) {
	const most = 10
	fmt.Fprintf(e.stdout, "Read %d: %d new, %d updated, %d unchanged", done.Read, len(done.Added), len(done.Updated), done.Unchanged)
	if done.WithConfig+len(done.WithoutConfig) > 0 {
		fmt.Fprintf(e.stdout, "; %d with a config file", done.WithConfig)
	}
	fmt.Fprintln(e.stdout)
	list := func(what string, ids []string) {
		for _, id := range ids[:min(len(ids), most)] {
			e.recipeLine("  "+what, id)
		}
		if len(ids) > most {
			e.recipeLine("", fmt.Sprintf("and %d more", len(ids)-most))
		}
	}
	if len(done.Files) > 1 {
		list("from", done.Files)
	}
	list("new", done.Added)
	list("updated", done.Updated)
	if done.DryRun {
		fmt.Fprintln(e.stdout, "Nothing was stored, since this was a dry run.")
	}
	e.warn(done.Warnings)
}
