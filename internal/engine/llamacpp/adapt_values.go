package llamacpp

import (
	"bytes"
	"math"
	"slices"
	"strconv"

	"drayman/internal/core/chat"
	"drayman/internal/text/rawjson"
)

// This file rewrites the keywords of a schema that restrict one value.

const (
	// maxRepeat is the largest length or number of items that is left in a schema. From about 2,000 on,
	// llama-server's grammar does not compile, and some builds then answer 200 with no text.
	maxRepeat = 1900
	// maxInteger is the largest bound that is left in a schema. The grammar's integers have 16 digits.
	maxInteger = 1<<53 - 1
)

var (
	// unenforcedKeywords are the keywords that llama-server passes over.
	unenforcedKeywords = []string{
		"multipleOf", "uniqueItems", "contains", "not", "if", "minProperties", "maxProperties", "propertyNames",
		"patternProperties", "dependencies", "dependentRequired", "dependentSchemas",
	}
	enforcedFormats = []string{"date", "time", "date-time", "uuid"}
)

// counts validates a pair of length bounds. If the minimum is above the maximum, llama-server allocates memory until
// it is killed.
func (s *schemaRewriter) counts(n *object, least, most string) {
	if n.has(most) && n.get(least).Num > n.get(most).Num {
		s.fail("`%s` is above `%s`, so no value fits; correct one of them", least, most)
	}
	for _, keyword := range []string{least, most} {
		switch count := n.get(keyword).Num; {
		case !n.has(keyword):
		case typeOf(n.raw(keyword)) != aNumber || count < 0 || count != math.Trunc(count):
			s.fail("`%s` must be a whole number that is not negative", keyword)
		case count > maxRepeat:
			n.remove(keyword)
			s.cannotEnforce(keyword)
		default:
			n.setText(keyword, strconv.Itoa(int(count)))
		}
	}
}

// bounds reduces an integer's limits to at most one on each side, as whole numbers that the grammar can express.
func (s *schemaRewriter) bounds(n *object) {
	low := s.bound(n, "minimum", "exclusiveMinimum", 1)
	high := -s.bound(n, "maximum", "exclusiveMaximum", -1)
	if low > high {
		s.fail("no integer lies between `minimum` and `maximum`; correct one of them")
	}
}

// bound rewrites the lower bound and returns the least integer that it allows. With a sign of -1 it does so for
// the upper bound, of the negated number.
func (s *schemaRewriter) bound(n *object, inclusive, exclusive string, sign float64) float64 {
	least := math.Inf(-1)
	if !n.has(inclusive) && !n.has(exclusive) {
		return least
	}
	if !bytes.Contains(n.raw("type"), []byte(`"integer"`)) {
		s.cannotEnforce(inclusive)
		return least
	}
	closed, open := n.get(inclusive), n.get(exclusive)
	if open.Raw == "true" { // as in draft 4
		open = closed
	}
	if typeOf([]byte(closed.Raw)) == aNumber {
		least = math.Ceil(sign * closed.Num)
	}
	if typeOf([]byte(open.Raw)) == aNumber {
		least = max(least, math.Floor(sign*open.Num)+1)
	}
	_, err := strconv.ParseInt(closed.Raw+open.Raw, 10, 64)
	switch {
	case math.Abs(least) > maxInteger:
		n.remove(inclusive, exclusive)
		if least > 0 {
			s.cannotEnforce(inclusive)
		}
	case err != nil || (closed.Exists() && open.Exists()):
		n.remove(exclusive)
		n.setText(inclusive, strconv.FormatInt(int64(sign*least), 10))
	}
	return least
}

func (s *schemaRewriter) pattern(n *object) {
	if typeOf(n.raw("pattern")) != aString {
		return
	}
	given := n.get("pattern").Str
	pattern, exact := rewritePattern(given)
	s.work += 64 * (len(given) + len(pattern)) // A pattern takes far longer to read than as much JSON.
	if !exact {
		s.cannotEnforce("pattern")
	}
	if pattern == "" {
		n.remove("pattern")
		return
	}
	if pattern != given {
		n.set("pattern", chat.Marshal(pattern))
	}
	for _, keyword := range []string{"minLength", "maxLength"} { // The pattern takes their place.
		if n.has(keyword) {
			s.cannotEnforce(keyword)
		}
	}
}

// check looks at the keywords that are not rewritten.
func (s *schemaRewriter) check(n *object) {
	if n.has("enum") && len(rawjson.Items(n.raw("enum"))) == 0 {
		s.fail("`enum` allows no value; give it a list of some")
	}
	if n.has("format") && !n.has("pattern") && !slices.Contains(enforcedFormats, n.get("format").Str) {
		s.cannotEnforce("format")
	}
	for _, f := range n.fields {
		saysNothing := string(f.value) == "false" || (f.key == "propertyNames" && string(f.value) == `{"type":"string"}`)
		if slices.Contains(unenforcedKeywords, f.key) && !saysNothing {
			s.cannotEnforce(f.key)
		}
	}
}
