package recipe

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"drayman/internal/text/suggest"
)

// The labels, which only rank the recipes of one model, hardware and length by their concurrency.
const (
	MinLatency     = "Min Latency"
	LowLatency     = "Low Latency"
	Balanced       = "Balanced"
	HighThroughput = "High Throughput"
	MaxThroughput  = "Max Throughput"
)

var labels = []string{MinLatency, LowLatency, Balanced, HighThroughput, MaxThroughput}

// profiles are the values of Recipe.Profile, and their labels.
var profiles = map[string]string{"latency": MinLatency, "balanced": Balanced, "throughput": MaxThroughput}

// ParseProfile returns the label for a profile, or for a label as it is typed.
func ParseProfile(text string) (string, error) {
	for _, label := range labels {
		if squash(text) == squash(label) || profiles[squash(text)] == label {
			return label, nil
		}
	}
	return "", unknown("profile", text, strings.Fields("latency balanced throughput min-latency low-latency high-throughput max-throughput"))
}

// Catalog is every recipe at hand.
type Catalog struct {
	all    []Recipe
	labels map[string]string // by id
}

// NewCatalog joins the built-in recipes and the stored ones, which win where an id is the same.
func NewCatalog(stored []Recipe) Catalog {
	all := slices.Concat(stored, BuiltIn())
	slices.SortStableFunc(all, func(a, b Recipe) int { return cmp.Compare(a.ID, b.ID) })
	all = slices.CompactFunc(all, func(a, b Recipe) bool { return a.ID == b.ID })
	slices.SortStableFunc(all, func(a, b Recipe) int {
		return cmp.Or(compareGroups(a, b), a.Concurrency-b.Concurrency, slices.Index(labels, profiles[a.Profile])-slices.Index(labels, profiles[b.Profile]))
	})
	c := Catalog{all: all, labels: map[string]string{}}
	for rest := keep(all, func(r Recipe) bool { return r.Concurrency > 0 }); len(rest) > 0; {
		n := 1
		for n < len(rest) && compareGroups(rest[0], rest[n]) == 0 {
			n++
		}
		for i, r := range rest[:n] {
			c.labels[r.ID] = rankLabel(i, n, r.Concurrency)
		}
		rest = rest[n:]
	}
	return c
}

func compareGroups(a, b Recipe) int {
	return cmp.Or(cmp.Compare(a.Model, b.Model), cmp.Compare(a.Engine, b.Engine), cmp.Compare(a.Hardware, b.Hardware), a.GPUs-b.GPUs, a.ISL-b.ISL, a.OSL-b.OSL)
}

// rankLabel is TensorRT-LLM's label for the recipe at index i of n.
func rankLabel(i, n, concurrency int) string {
	switch {
	case n == 1 && concurrency <= 8:
		return LowLatency
	case n == 1 && concurrency >= 32:
		return HighThroughput
	case n == 1:
		return Balanced
	case i == 0:
		return MinLatency
	case i == n-1:
		return MaxThroughput
	case i == (n-1)/2 || i == n/2:
		return Balanced
	case i < n/2:
		return LowLatency
	}
	return HighThroughput
}

// All returns the recipes by model, engine, hardware and workload.
func (c Catalog) All() []Recipe { return c.all }

// Label returns the recipe's profile label, or "" if it states neither a profile nor a concurrency.
func (c Catalog) Label(r Recipe) string { return cmp.Or(profiles[r.Profile], c.labels[r.ID]) }

// Get returns the recipe with an id.
func (c Catalog) Get(id string) (Recipe, error) {
	if r, ok := c.get(strings.ToLower(strings.TrimSpace(id))); ok {
		return r, nil
	}
	ids := distinct(c.all, func(r Recipe) string { return r.ID })
	return Recipe{}, fmt.Errorf("there is no recipe %.200q%s; see `drayman recipe list`", id, suggest.Hint(id, ids))
}

func (c Catalog) get(id string) (Recipe, bool) {
	if i := slices.IndexFunc(c.all, func(r Recipe) bool { return r.ID == id }); i >= 0 {
		return c.all[i], true
	}
	return Recipe{}, false
}

// Change is what an import does.
type Change struct {
	Added, Updated, Unchanged []Recipe
}

// Compare sorts recipes that were read by what storing them would change. One that comes without its config
// file keeps the one that was imported before.
func (c Catalog) Compare(read []Recipe) Change {
	var change Change
	for _, r := range read {
		old, known := c.get(r.ID)
		if r.Config == "" && r.ConfigPath != "" && r.ConfigPath == old.ConfigPath {
			r.Config = old.Config
		}
		switch {
		case !known:
			change.Added = append(change.Added, r)
		case r.content() != old.content():
			change.Updated = append(change.Updated, r)
		default:
			change.Unchanged = append(change.Unchanged, r)
		}
	}
	return change
}

// content encodes the recipe without its origin and save time, for comparison.
func (r Recipe) content() string {
	r.Origin, r.Saved = "", Recipe{}.Saved
	text, _ := json.Marshal(r) // its evidence has been read as JSON
	return string(text)
}
