package web

import (
	"context"
	"maps"
	"os"
	"slices"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/core/receipt"
	"drayman/internal/serve/recipe"
	"drayman/internal/text/suggest"
	"drayman/internal/tools/campaign"
	matrix "drayman/internal/tools/campaign/report"
	"drayman/internal/tools/report"
)

// choice is a page about one of several things.
type choice struct {
	Choices []string        `json:"choices"`
	Chosen  string          `json:"chosen"`
	Report  *report.Element `json:"report,omitempty"`
}

// choose picks wanted out of all, or the first if wanted is empty.
func choose(all []string, wanted, noun string) (choice, error) {
	c := choice{Choices: append([]string{}, all...), Chosen: wanted}
	if wanted == "" && len(all) > 0 {
		c.Chosen = all[0]
	} else if wanted != "" && !slices.Contains(all, wanted) {
		return c, reason.New(reason.NotFound, "there is no %s %.200q%s", noun, wanted, suggest.Hint(wanted, all))
	}
	return c, nil
}

func (o Options) campaign(ctx context.Context, name string) (choice, error) {
	store := campaign.Store{DB: o.DB}
	names, err := store.Names(ctx)
	if err != nil {
		return choice{}, err
	}
	c, err := choose(names, name, "campaign")
	if err != nil || len(names) == 0 {
		return c, err
	}
	summary, err := matrix.Summarise(ctx, store, c.Chosen, time.Now())
	if err != nil {
		return c, err
	}
	page, err := matrix.Matrix{Summary: summary, Store: store}.Page(ctx)
	if err != nil {
		return c, err
	}
	c.Report = page.Body()
	return c, nil
}

type inspection struct {
	choice
	Findings []receipt.Finding `json:"findings"`
	Receipt  *receipt.Receipt  `json:"receipt,omitempty"`
	Error    string            `json:"error,omitempty"` // why this model has no receipt; the others may
}

func (o Options) inspection(ctx context.Context, cfg *config.Config, model string) (in inspection, err error) {
	in.choice, err = choose(slices.Sorted(maps.Keys(cfg.Models)), model, "model")
	if err != nil || in.Chosen == "" {
		return in, err
	}
	in.Receipt, err = o.Receipt(ctx, in.Chosen, false)
	if err != nil {
		in.Error = err.Error()
	} else {
		in.Findings = receipt.Findings(in.Receipt)
	}
	return in, nil
}

func (o Options) catalog(ctx context.Context, cfg *config.Config) (recipe.Catalog, recipe.Files, error) {
	stored, err := recipe.Store{DB: o.DB}.Stored(ctx)
	return recipe.NewCatalog(stored), recipe.Files{StateDir: cfg.StateDir, Root: os.Getenv(recipe.RootVar)}, err
}

type recipeList struct {
	Recipes []recipe.View `json:"recipes"`
}

func (o Options) recipes(ctx context.Context, cfg *config.Config) (recipeList, error) {
	catalog, _, err := o.catalog(ctx, cfg)
	list := recipeList{Recipes: []recipe.View{}}
	for _, r := range catalog.All() {
		r.Config, r.Evidence, r.Env = "", nil, nil // a list shows none of these
		list.Recipes = append(list.Recipes, recipe.View{Recipe: r, Label: catalog.Label(r)})
	}
	return list, err
}

func (o Options) recipe(ctx context.Context, cfg *config.Config, id string) (recipe.View, error) {
	catalog, files, err := o.catalog(ctx, cfg)
	if err != nil {
		return recipe.View{}, err
	}
	r, err := catalog.Get(id)
	if err != nil {
		return recipe.View{}, reason.Of(err, reason.NotFound)
	}
	return catalog.View(files, r)
}
