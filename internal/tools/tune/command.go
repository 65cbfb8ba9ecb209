package tune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"drayman/internal/config"
)

// TuneAndReport tunes a configured model or a source, and writes the report to html, or else into the state folder.
// It returns the result even if it could not be stored or written.
func (t Tuner) TuneAndReport(ctx context.Context, cfg *config.Config, o Options, html string) (*Result, error) {
	m, _, ok := cfg.Resolve(o.Model)
	if ok {
		o.Model, o.Own = m.Name, Own{Args: m.Args, Slots: m.SlotsSet, Context: m.Context, NoSpeculation: m.NoSpeculation}
	} else if _, err := os.Stat(o.Model); err == nil && strings.Contains(o.Model, ".") ||
		strings.ContainsAny(o.Model, ":/") || strings.EqualFold(filepath.Ext(o.Model), ".gguf") {
		alone, err := config.FromSources([]string{o.Model})
		if err != nil {
			return nil, err
		}
		for _, m := range alone.Models {
			o.Model, o.Source = m.Name, m.Source
		}
	}
	if html == "" {
		html = filepath.Join(cfg.StateDir, "reports", time.Now().UTC().Format("tune-20060102-150405.html"))
		if err := os.MkdirAll(filepath.Dir(html), 0o700); err != nil {
			return nil, err
		}
	}
	// A bad path is reported now, and not after the long search.
	if info, err := os.Stat(html); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a folder; give --html the name of a file", html)
	} else if info, err := os.Stat(filepath.Dir(html)); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("there is no folder %s for the report; make it, or give --html another path", filepath.Dir(html))
	}
	r, err := t.Tune(ctx, o)
	if r == nil {
		return nil, err
	}
	r.Next = howToServe(m, r.Recipe)
	if written := r.Page().Write(html); written != nil {
		return r, errors.Join(err, written)
	}
	r.Report = html
	return r, err
}

// howToServe says what is left to do for a new recipe to be served. The model is zero if it is not configured.
func howToServe(m config.Model, id string) string {
	switch m.Recipe {
	case "":
		return fmt.Sprintf("To serve it, give %s `recipe: auto`.", cmp.Or(m.Name, "a model with these weights"))
	case config.AutoRecipe, id:
		return fmt.Sprintf("%s has `recipe: %s`, and so launches from it; a running server takes it up within seconds.", m.Name, m.Recipe)
	}
	return fmt.Sprintf("To serve it, change the `recipe: %s` of %s to `recipe: auto`.", m.Recipe, m.Name)
}
