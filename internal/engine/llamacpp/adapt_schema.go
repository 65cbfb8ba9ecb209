package llamacpp

import (
	"bytes"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/text/rawjson"
)

const (
	// maxSchemaDepth and maxSchemaWork, which is in bytes read, bound the rewriting of one request's schemas.
	maxSchemaDepth = 48
	maxSchemaWork  = 32 << 20
)

// anyValue is a schema that allows everything. Some builds take {} for any object, and none takes `true`.
const anyValue = `{"description":"Any value."}`

var (
	annotations = []string{"title", "description", "default", "examples", "$comment", "$schema", "$id", "$defs", "definitions"}
	// plainReference is a `$ref` that every build resolves, and from which it makes a distinct name for a rule.
	plainReference = regexp.MustCompile(`^#/(\$defs|definitions)/[\w.-]+$`)
)

// schema rewrites a JSON schema so that llama-server builds a working grammar from it. An absent or empty schema is
// replaced by empty. Errors call it "the schema of" owner. If strict is set, each keyword that the grammar cannot
// enforce is reported as ignored, under the name field.keyword.
func (a *adapter) schema(field, owner string, text []byte, empty string, strict bool) ([]byte, error) {
	root, err := parseObject(text)
	switch {
	case text == nil || string(text) == "true" || (err == nil && len(root.fields) == 0):
		return []byte(empty), nil
	case err != nil:
		return nil, badRequest("the schema of %s must be an object: %v", owner, err)
	}
	text = a.schemas.rewrite(root)
	if a.schemas.err != nil {
		return nil, badRequest("the schema of %s cannot be used: %v", owner, a.schemas.err)
	}
	if strict {
		for _, keyword := range a.schemas.unenforced {
			a.ignore(field + "." + keyword)
		}
	}
	return text, nil
}

// schemaRewriter rewrites the schemas of one request, which llama-server joins into one grammar. What needs no
// change keeps its bytes, because the model reads the schemas of tools.
type schemaRewriter struct {
	work    int
	copies  int               // of definitions, so far
	defined map[string][]byte // for each plain reference, the definitions of the first schema that has it
	err     error

	// These are about the current schema.
	root       *object
	renamed    map[string]string // references, and what replaces each
	added      []objectField     // the targets of those, for `$defs`
	unenforced []string
}

func (s *schemaRewriter) rewrite(root *object) []byte {
	if s.defined == nil {
		s.defined = map[string][]byte{}
	}
	s.root, s.renamed, s.added, s.unenforced = root, map[string]string{}, nil, nil
	text := s.node(root.text(), 0)
	if len(s.added) == 0 || s.err != nil {
		return text
	}
	result := s.parse(text, 0)
	definitions, _ := parseObject(result.raw("$defs")) // If there are none, this is an empty object.
	definitions.fields = append(definitions.fields, s.added...)
	definitions.changed = true
	result.set("$defs", definitions.text())
	return result.text()
}

func (s *schemaRewriter) fail(format string, args ...any) {
	if s.err == nil {
		s.err = fmt.Errorf(format, args...)
	}
}

func (s *schemaRewriter) cannotEnforce(keyword string) {
	if !slices.Contains(s.unenforced, keyword) {
		s.unenforced = append(s.unenforced, keyword)
	}
}

// parse parses a JSON object and counts it against the limits on work and depth. It returns an empty object if the
// text is not an object, or if the rewriting has failed.
func (s *schemaRewriter) parse(text []byte, depth int) *object {
	s.work += len(text)
	if depth > maxSchemaDepth || s.work > maxSchemaWork {
		s.fail("it is too large or too deep, or includes itself through `allOf`; simplify it")
	}
	if s.err != nil || typeOf(text) != anObject {
		return &object{}
	}
	o, err := parseObject(text)
	if err != nil {
		s.fail("%w", err)
	}
	s.work += len(o.fields) * len(o.fields) // Each field may be looked up among the others.
	return o
}

// node rewrites a schema and those inside it.
func (s *schemaRewriter) node(text []byte, depth int) []byte {
	if string(text) == "true" {
		return []byte(anyValue)
	}
	if typeOf(text) != anObject {
		return text
	}
	n := s.parse(text, depth)
	n.removeNulls("const", "default")
	s.flatten(n, depth)
	s.reference(n, depth)
	s.alternatives(n, depth)
	s.properties(n, depth)
	s.items(n, depth)
	s.members(n, "$defs", depth)
	s.members(n, "definitions", depth)
	s.counts(n, "minLength", "maxLength")
	s.counts(n, "minItems", "maxItems")
	s.bounds(n)
	s.pattern(n)
	s.check(n)
	if len(n.fields) == 0 {
		return []byte(anyValue)
	}
	return n.text()
}

// members rewrites a keyword whose value maps names to schemas.
func (s *schemaRewriter) members(n *object, keyword string, depth int) {
	if typeOf(n.raw(keyword)) != anObject {
		return
	}
	members := s.parse(n.raw(keyword), depth)
	members.removeIf(func(f objectField) bool { return allowsNothing(f.value) })
	for _, f := range members.fields {
		members.set(f.key, s.node(f.value, depth+1))
	}
	n.set(keyword, members.text())
}

// allowsNothing reports whether no value fits a schema. zod writes such a schema for `undefined`.
func allowsNothing(schema []byte) bool {
	return string(schema) == "false" || (len(schema) < 64 && string(bytes.Join(bytes.Fields(schema), nil)) == `{"not":{}}`)
}

// flatten merges the schemas of `allOf` into their parent, because llama-server drops all but their properties.
// A `$ref` at the root is merged too, because some templates look for a tool's properties only there.
func (s *schemaRewriter) flatten(n *object, depth int) {
	all := rawjson.Items(n.raw("allOf"))
	onlyAnnotated := !slices.ContainsFunc(n.fields, func(f objectField) bool { return f.key != "allOf" && !slices.Contains(annotations, f.key) })
	n.remove("allOf")
	if len(all) == 1 && depth > 0 && onlyAnnotated {
		// Generators wrap a reference in `allOf` to give it a description. Keep it as a reference, since it may be
		// recursive.
		if ref := s.parse(all[0], depth).raw("$ref"); ref != nil {
			n.set("$ref", ref)
			return
		}
	}
	if n.has("$ref") && (depth == 0 || len(all) > 0) {
		all = append(all, s.resolve(n.get("$ref").Str))
		n.remove("$ref")
	}
	for _, member := range all {
		s.merge(n, member, depth+1)
	}
}

// merge adds the conditions of another schema to n. Where both have one keyword, that of n stays.
func (s *schemaRewriter) merge(n *object, schema []byte, depth int) {
	other := s.parse(schema, depth)
	other.removeNulls("const")
	for _, f := range other.fields {
		own := n.raw(f.key)
		switch {
		case f.key == "$ref":
			s.merge(n, s.resolve(other.get(f.key).Str), depth+1)
		case f.key == "allOf":
			for _, member := range rawjson.Items(f.value) {
				s.merge(n, member, depth+1)
			}
		case f.key == "$defs" || f.key == "definitions" || bytes.Equal(own, f.value):
		case own == nil:
			n.set(f.key, f.value)
		case f.key == "required":
			s.work += len(own)
			n.set(f.key, rawjson.Array(append(rawjson.Items(own), rawjson.Items(f.value)...)...))
		case f.key == "properties":
			properties := s.parse(own, depth)
			for _, p := range s.parse(f.value, depth).fields {
				if both := properties.raw(p.key); both != nil && !bytes.Equal(both, p.value) {
					p.value = allOf(both, p.value)
				}
				properties.set(p.key, p.value)
			}
			n.set(f.key, properties.text())
		case !slices.Contains(annotations, f.key):
			s.cannotEnforce("allOf")
		}
	}
}

func allOf(schemas ...[]byte) []byte {
	return slices.Concat([]byte(`{"allOf":`), rawjson.Array(schemas...), []byte("}"))
}

// resolve returns the part of the original schema that a reference points to.
func (s *schemaRewriter) resolve(ref string) []byte {
	pointer, err := url.PathUnescape(ref)
	steps := strings.Split(pointer, "/")
	if err != nil || steps[0] != "#" {
		s.fail("`$ref` %.80q does not point into the schema itself, and nothing is fetched; put its target in `$defs`", ref)
		return nil
	}
	target := s.root.text()
	for _, step := range steps[1:] {
		if typeOf(target) == aList {
			s.work += len(target)
			items := rawjson.Items(target)
			target = nil
			if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(items) {
				target = items[i]
			}
			continue
		}
		target = s.parse(target, 0).raw(strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~"))
	}
	if target == nil {
		s.fail("`$ref` %.80q points to nothing; add its target", ref)
	}
	return target
}

// reference gives a `$ref` a copy of its target under a new name, if llama-server would not find that target,
// or would take another tool's definition of the same name for it.
func (s *schemaRewriter) reference(n *object, depth int) {
	if !n.has("$ref") {
		return
	}
	ref := n.get("$ref").Str
	if match := plainReference.FindStringSubmatch(ref); match != nil && typeOf(s.root.raw(match[1])) == anObject {
		definitions := s.root.raw(match[1])
		if s.defined[ref] == nil {
			s.defined[ref] = definitions
		}
		if bytes.Equal(s.defined[ref], definitions) {
			return
		}
	}
	if s.renamed[ref] == "" {
		s.copies++
		name := "copy-" + strconv.Itoa(s.copies)
		s.renamed[ref] = "#/$defs/" + name
		target := s.resolve(ref)
		if typeOf(target) == anObject {
			copied := s.parse(target, depth)
			copied.remove("$defs", "definitions", "$schema", "$id")
			target = copied.text()
		}
		target = s.node(target, depth+1)
		s.added = append(s.added, objectField{name, target})
	}
	n.setText("$ref", rawjson.Quote(s.renamed[ref]))
}

// alternatives rewrites `anyOf` and `oneOf`. llama-server passes over the keywords beside them, so those are
// merged into each alternative that depends on them.
func (s *schemaRewriter) alternatives(n *object, depth int) {
	for _, keyword := range []string{"anyOf", "oneOf"} {
		if !n.has(keyword) {
			continue
		}
		shared := &object{fields: slices.Clone(n.fields)}
		shared.remove(annotations...)
		shared.remove("anyOf", "oneOf")
		choices := slices.DeleteFunc(rawjson.Items(n.raw(keyword)), allowsNothing)
		if len(choices) == 0 {
			s.fail("`%s` allows no value; give it a schema that does", keyword)
		}
		for i, choice := range choices {
			own := s.parse(choice, depth)
			complete := own.has("type") || own.has("const") || own.has("enum")
			if s.err == nil && !own.has("$ref") && (shared.has("properties") || (shared.has("type") && !complete)) {
				choice = allOf(choice, shared.text())
			}
			choices[i] = s.node(choice, depth+1)
		}
		n.setItems(keyword, choices)
	}
}

func (s *schemaRewriter) properties(n *object, depth int) {
	const additional = "additionalProperties"
	if typeOf(n.raw(additional)) == anObject {
		switch rest := s.node(n.raw(additional), depth+1); {
		case allowsNothing(rest):
			n.setText(additional, "false")
		case string(rest) == anyValue:
			n.setText(additional, "true")
		default:
			n.set(additional, rest)
		}
	}
	if !n.has("properties") && !n.has("required") {
		return
	}
	// llama-server writes only the required names that are also among the properties.
	properties := s.parse(n.raw("properties"), depth)
	open := !n.has("properties") && !n.has(additional)
	required := n.get("required").Array()
	for _, name := range required[:min(len(required), rawjson.MaxFields)] {
		s.work += len(properties.fields)
		if name.Str != "" && !properties.has(name.Str) {
			properties.setText(name.Str, "true")
			if typeOf(n.raw(additional)) == anObject {
				properties.set(name.Str, n.raw(additional))
			}
		}
	}
	if properties.changed && s.err == nil {
		n.set("properties", properties.text())
		if open {
			n.setText(additional, "true")
		}
	}
	s.members(n, "properties", depth)
	// llama-server's rule for additional properties spells out the declared names byte by byte, and some characters
	// break that rule.
	breaksRule := func(f objectField) bool {
		return strings.ContainsFunc(f.key, func(c rune) bool { return c < ' ' || c > '~' || strings.ContainsRune(`]\^"`, c) })
	}
	if n.has(additional) && slices.ContainsFunc(properties.fields, breaksRule) {
		n.setText(additional, "false")
	}
}

func (s *schemaRewriter) items(n *object, depth int) {
	switch {
	case typeOf(n.raw("prefixItems")) == aList:
		n.remove("items") // It would take the place of the tuple, which is valid by itself.
	case allowsNothing(n.raw("items")):
		n.setText("items", anyValue)
		n.setText("maxItems", "0")
	case !n.has("items") && (n.has("minItems") || n.has("maxItems")):
		n.setText("items", anyValue)
	}
	for _, keyword := range []string{"items", "prefixItems"} {
		switch value := n.raw(keyword); typeOf(value) {
		case "":
		case aList:
			tuple := rawjson.Items(value)
			for i, item := range tuple {
				tuple[i] = s.node(item, depth+1)
			}
			n.setItems(keyword, tuple)
		default:
			n.set(keyword, s.node(value, depth+1))
		}
	}
}
