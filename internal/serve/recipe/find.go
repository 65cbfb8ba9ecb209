package recipe

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"drayman/internal/text/phrase"
	"drayman/internal/text/suggest"
)

// Query is a workload on some hardware. Model and GPU are as people type them, and what is zero is left open.
type Query struct {
	Model, GPU string
	GPUs       int
	Workload
	Label  string
	Engine string
	Origin Origin
}

// Match is the best recipe for a query, and how it differs from what was asked.
type Match struct {
	Recipe      Recipe
	Differences []string
}

// NoMatch says why no recipe serves a query. None of the Nearest does.
type NoMatch struct {
	Reason  string
	Nearest []Recipe
}

func (e *NoMatch) Error() string { return e.Reason }

// split takes the number of cards out of the name of the GPU. If the query has two numbers, the lower one counts.
func (q Query) split() Query {
	if card, count := splitCount(q.GPU); count > 0 {
		q.GPU, q.GPUs = card, min(count, cmp.Or(q.GPUs, count))
	}
	return q
}

// List returns the recipes that have all that the query states.
func (c Catalog) List(q Query) []Recipe {
	q = q.split()
	all := c.all
	if q.Model != "" {
		all = ofModel(all, q.Model)
	}
	return keep(all, func(r Recipe) bool {
		return (q.GPU == "" || r.RunsOn(q.GPU)) && open(q.Engine, r.Engine) && open(q.Origin, r.Origin) && open(q.Label, c.Label(r)) &&
			(q.GPUs == 0 || q.GPUs == r.NeededGPUs()) && open(q.ISL, r.ISL) && open(q.OSL, r.OSL) && open(q.Concurrency, r.Concurrency)
	})
}

func open[T comparable](asked, has T) bool {
	var unstated T
	return asked == unstated || asked == has
}

// Find returns the best recipe for the query, or a *NoMatch. It is never one for another model or card, for
// more cards than were given, or for shorter requests.
func (c Catalog) Find(q Query) (Match, error) {
	q = q.split()
	all, err := c.candidates(q)
	if err != nil {
		return Match{}, err
	}
	c.rank(q, all)
	for _, r := range all {
		if r.shortfall(q) == 0 {
			return Match{r, c.differences(q, r)}, nil
		}
	}
	slices.SortStableFunc(all, func(a, b Recipe) int { return a.shortfall(q) - b.shortfall(q) })
	return Match{}, &NoMatch{
		Reason:  fmt.Sprintf("no recipe for %s covers %s: a longer request than a recipe was made for may fail", all[0].Model, lengths(q.Workload)),
		Nearest: firstOfEach(all, func(r Recipe) string { return fmt.Sprint(r.ISL, r.OSL) }),
	}
}

// candidates returns the recipes of the query's model that its hardware can run.
func (c Catalog) candidates(q Query) ([]Recipe, error) {
	model, hardware := func(r Recipe) string { return r.Model }, func(r Recipe) string { return r.Hardware }
	all := ofModel(c.all, q.Model)
	if len(all) == 0 {
		hint := suggest.Hint(path.Base(q.Model), distinct(c.all, func(r Recipe) string { return path.Base(r.Model) }))
		return nil, &NoMatch{Reason: fmt.Sprintf("there is no recipe for the model %.200q%s; there are some for %s", q.Model, hint, some(distinct(c.all, model)))}
	}
	for _, step := range []struct {
		lack string
		fits func(Recipe) bool
		has  func(Recipe) string
	}{
		{"on " + q.Engine, func(r Recipe) bool { return open(q.Engine, r.Engine) }, func(r Recipe) string { return r.Engine }},
		{"that is " + string(q.Origin), func(r Recipe) bool { return open(q.Origin, r.Origin) }, func(r Recipe) string { return string(r.Origin) }},
		{fmt.Sprintf("on %.80q", q.GPU), func(r Recipe) bool { return q.GPU == "" || r.RunsOn(q.GPU) }, Recipe.device},
		{"with at most " + phrase.Count(q.GPUs, "GPU"), func(r Recipe) bool { return q.GPUs == 0 || r.fitsOn(q.GPUs) }, Recipe.cardsNeeded},
	} {
		left := keep(all, step.fits)
		if len(left) == 0 {
			c.rank(q, all)
			slices.SortStableFunc(all, func(a, b Recipe) int { return a.shortfall(q) - b.shortfall(q) })
			return nil, &NoMatch{
				Reason:  fmt.Sprintf("there is no recipe for %s %s, only: %s", some(distinct(all, model)), step.lack, some(distinct(all, step.has))),
				Nearest: firstOfEach(all, step.has),
			}
		}
		all = left
	}
	if models := distinct(all, model); len(models) > 1 {
		return nil, &NoMatch{Reason: fmt.Sprintf("%q fits several models; name one of %s", q.Model, some(models))}
	}
	if cards := distinct(keep(all, func(r Recipe) bool { return r.Hardware != "" }), hardware); q.GPU == "" && len(cards) > 1 {
		return nil, &NoMatch{Reason: fmt.Sprintf("%s has recipes for %s; name one with --gpu", all[0].Model, some(cards))}
	}
	return all, nil
}

// fitsOn reports whether the recipe is known to need no more than so many cards.
func (r Recipe) fitsOn(cards int) bool { return !r.mayNeedMoreGPUs() && r.NeededGPUs() <= cards }

// cardsNeeded says why a recipe does not fit on some cards.
func (r Recipe) cardsNeeded() string {
	if r.mayNeedMoreGPUs() {
		return "an unknown number of " + r.device() + " (its config file says how many: set " + RootVar + ", or import a checkout)"
	}
	return r.Machine()
}

func some(names []string) string { return phrase.Some(names, 12) }

func firstOfEach(all []Recipe, kind func(Recipe) string) (first []Recipe) {
	seen := map[string]bool{}
	for _, r := range all {
		if !seen[kind(r)] && len(first) < 3 {
			seen[kind(r)], first = true, append(first, r)
		}
	}
	return first
}

// shortfall is the number of tokens by which the recipe is too short for the query.
func (r Recipe) shortfall(q Query) int {
	over := func(asked, limit int) int {
		if limit == 0 {
			return 0
		}
		return max(0, asked-limit)
	}
	return max(over(q.ISL, r.ISL)+over(q.OSL, r.OSL), over(q.ISL+q.OSL, r.Limit()))
}

// rank puts the best recipe for the query first. Each cost is computed only once, since it parses the config file.
func (c Catalog) rank(q Query, all []Recipe) {
	costs := map[string][]int{}
	for _, r := range all {
		costs[r.ID] = c.cost(q, r)
	}
	slices.SortStableFunc(all, func(a, b Recipe) int { return slices.Compare(costs[a.ID], costs[b.ID]) })
}

// cost orders recipes: the first number in which two differ decides, and the lower one is better.
func (c Catalog) cost(q Query, r Recipe) []int {
	var idle, spare int
	cards := r.NeededGPUs()
	if q.GPUs > 0 {
		idle = q.GPUs - cards
	}
	if q.Concurrency > 0 {
		spare = r.Concurrency - q.Concurrency
	}
	label := slices.Index(labels, c.Label(r)) - slices.Index(labels, cmp.Or(q.Label, Balanced))
	return []int{
		count(r.ISL == 0) + count(r.OSL == 0), count(r.Hardware == ""), abs(idle), max(0, -spare), r.ISL + r.OSL, abs(spare), abs(label), cards,
		slices.Index([]Origin{Tuned, Validated, Imported, Builtin}, r.Origin), -int(r.Saved.Unix()),
	}
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}

func abs(n int) int { return max(n, -n) }

func (c Catalog) differences(q Query, r Recipe) []string {
	differences := []string{}
	note := func(format string, args ...any) { differences = append(differences, fmt.Sprintf(format, args...)) }
	if q.GPU != "" && r.Hardware == "" {
		note("gpu: it names no hardware")
	}
	for _, d := range []struct {
		name       string
		asked, has int
		less       string
	}{
		{"gpus", q.GPUs, r.NeededGPUs(), ", so some stay idle"},
		{"isl", q.ISL, r.ISL, ""},
		{"osl", q.OSL, r.OSL, ""},
		{"concurrency", q.Concurrency, r.Concurrency, ", so some requests will wait"},
	} {
		switch {
		case open(d.asked, d.has):
		case d.has == 0:
			note("%s: it states none, and you asked for %d", d.name, d.asked)
		case d.has < d.asked:
			note("%s: made for %d, and you asked for %d%s", d.name, d.has, d.asked, d.less)
		default:
			note("%s: made for %d, and you asked for %d", d.name, d.has, d.asked)
		}
	}
	// Latency is asked for by either of its two labels, and so is throughput.
	side := func(label string) string { return label[strings.LastIndexByte(label, ' ')+1:] }
	if label := c.Label(r); q.Label != "" && side(label) != side(q.Label) {
		note("profile: it is %s, and you asked for %s", cmp.Or(label, "not labelled"), q.Label)
	}
	return differences
}

func lengths(w Workload) string {
	var parts []string
	if w.ISL > 0 {
		parts = append(parts, fmt.Sprintf("%d tokens in", w.ISL))
	}
	if w.OSL > 0 {
		parts = append(parts, fmt.Sprintf("%d tokens out", w.OSL))
	}
	return strings.Join(parts, " and ")
}
