package recipe

// View is a recipe with what follows from it. Its JSON form is public, and can be imported.
type View struct {
	Recipe
	Label        string   `json:"label,omitempty"`
	GPUsNeeded   int      `json:"gpus_needed,omitempty"`    // by its config and arguments too
	ConfigAtHand *bool    `json:"config_at_hand,omitempty"` // nil if it has no config file
	Command      string   `json:"command,omitempty"`
	Warnings     []string `json:"warnings,omitzero"`
}

// Brief returns the recipe's view for a list, without its command and warnings.
func (c Catalog) Brief(f Files, r Recipe) (View, error) {
	r, err := f.Complete(r)
	v := View{Recipe: r, Label: c.Label(r), GPUsNeeded: r.NeededGPUs()}
	if r.Config != "" || r.ConfigPath != "" {
		v.ConfigAtHand = new(!r.LacksConfig())
	}
	return v, err
}

// View returns all of the recipe's view, and writes the config file that its command reads.
func (c Catalog) View(f Files, r Recipe) (View, error) {
	v, err := c.Brief(f, r)
	if err != nil {
		return v, err
	}
	configFile, err := f.writeConfig(v.Recipe)
	v.Command, v.Warnings = v.shell(configFile), v.Recipe.Warnings()
	return v, err
}

// WithFiles returns the catalog with the config files that Files has for a model, so that Find knows their limits.
func (c Catalog) WithFiles(f Files, model string) Catalog {
	wanted := map[string]bool{}
	for _, r := range ofModel(c.all, model) {
		wanted[r.ID] = true
	}
	all := make([]Recipe, len(c.all))
	for i, r := range c.all {
		all[i] = r
		if wanted[r.ID] {
			if whole, err := f.Complete(r); err == nil { // a bad file is reported if its recipe is chosen
				all[i] = whole
			}
		}
	}
	return Catalog{all, c.labels}
}
