package llamaswap

import (
	"maps"
	"regexp"
	"strings"

	"drayman/internal/tools/importer"
)

const (
	maxNesting = 64
	maxPairs   = 5_000_000 // that the expressions may name, with their repeats
)

var matrixToken = regexp.MustCompile(`[&|()]|[^&|()\s]+`)

type modelSet map[*model]bool

// matrix finds the pairs of models that some set allows to run together,
// without enumerating the sets' combinations.
type matrix struct {
	*conversion
	vars     map[string]*model
	sets     map[string]item
	members  map[string]modelSet // of the sets that have been read
	together map[[2]*model]bool
	pairs    int
}

// readMatrix returns a function that reports whether two models must never run
// together.
func (c *conversion) readMatrix(block item) func(a, b *model) bool {
	x := &matrix{conversion: c, vars: map[string]*model{}, sets: map[string]item{}, members: map[string]modelSet{}, together: map[[2]*model]bool{}}
	var vars, sets item
	c.read(block, c.dropping(readers{"vars": into(&vars), "sets": into(&sets)},
		map[string]string{"evict_costs": "drayman measures what each model costs to load"}))
	for _, it := range c.entries(vars) {
		x.vars[it.Name()] = c.named(it)
	}
	for _, it := range c.entries(sets) {
		x.sets[it.Name()] = it
	}
	for _, it := range c.entries(sets) {
		x.set(it, 0)
	}
	if len(x.sets) > 1 || len(x.together) > 2 {
		c.note(importer.Changed, block, "leases keep apart the pairs that share no set; three or more models that may run in pairs, but not all at once, are kept apart only by memory")
	}
	return func(a, b *model) bool { return !x.together[[2]*model{a, b}] }
}

func (x *matrix) set(it item, depth int) modelSet {
	if members, read := x.members[it.Name()]; read {
		if members == nil {
			it.Fail("set %.60q refers to itself", it.Name())
		}
		return members
	}
	x.members[it.Name()] = nil
	e := expression{x, it, matrixToken.FindAllString(x.text(x.global, it), -1)}
	members := e.or(depth)
	if len(e.tokens) > 0 {
		e.fail()
	}
	x.members[it.Name()] = members
	return members
}

// expression parses the remaining tokens of a set. Each method returns the
// models that its part names.
type expression struct {
	*matrix
	at     item
	tokens []string
}

func (e *expression) fail() {
	e.at.Fail("a set is models and +sets, joined by & and |, with matching brackets at most %d deep", maxNesting)
	e.tokens = nil
}

func (e *expression) skip(token string) bool {
	found := len(e.tokens) > 0 && e.tokens[0] == token
	if found {
		e.tokens = e.tokens[1:]
	}
	return found
}

func (e *expression) or(depth int) modelSet {
	all := e.and(depth)
	for e.skip("|") {
		maps.Copy(all, e.and(depth))
	}
	return all
}

func (e *expression) and(depth int) modelSet {
	all := modelSet{}
	for more := true; more; more = e.skip("&") {
		next := e.operand(depth)
		e.pairs += (len(all) + 1) * len(next)
		if e.pairs > maxPairs {
			e.at.Fail("the sets name more than %d pairs of models: repeat less", maxPairs)
			e.tokens = nil
			break
		}
		for a := range all {
			for b := range next {
				e.together[[2]*model{a, b}], e.together[[2]*model{b, a}] = true, true
			}
		}
		maps.Copy(all, next)
	}
	return all
}

func (e *expression) operand(depth int) modelSet {
	if depth >= maxNesting || len(e.tokens) == 0 || strings.Contains("&|)", e.tokens[0]) {
		e.fail()
		return nil
	}
	if e.skip("(") {
		inner := e.or(depth + 1)
		if !e.skip(")") {
			e.fail()
		}
		return inner
	}
	name := e.tokens[0]
	e.tokens = e.tokens[1:]
	if other, ok := strings.CutPrefix(name, "+"); ok {
		if it, found := e.sets[other]; found {
			return e.set(it, depth+1)
		}
		e.at.Fail("there is no set %.60q", other)
		return nil
	}
	m, isVar := e.vars[name]
	if !isVar {
		m = e.names[name]
		if m == nil {
			e.note(importer.Dropped, e.at, "there is no model %.200q", name)
		}
	}
	if m == nil {
		return nil
	}
	return modelSet{m: true}
}
