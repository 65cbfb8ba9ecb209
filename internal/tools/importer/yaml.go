package importer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"drayman/internal/text/phrase"
)

// lineWidth is how long a list or mapping may be and still go on one line.
const lineWidth = 80

// Map is a YAML mapping that keeps its order.
type Map []Entry

// Entry is one key of a Map. Value is nil, a string, bool, int, int64, float64, json.Number, Command,
// []string, []int, []any, Map or map[string]any.
type Entry struct {
	Key     string
	Value   any
	Comment string // goes above the key
}

// Command is a list of words, written as one text with each flag on a line of its own.
type Command []string

// Add appends a key, with a comment if one is given.
func (m *Map) Add(key string, value any, comment ...string) {
	*m = append(*m, Entry{key, value, strings.Join(comment, "\n")})
}

type writer struct{ bytes.Buffer }

func (w *writer) comment(indent, text string) {
	for line := range strings.Lines(text) {
		w.WriteString(strings.TrimRight(indent+"# "+phrase.Plain(strings.TrimSuffix(line, "\n")), " ") + "\n")
	}
}

func (w *writer) entries(indent string, m Map) {
	for i, e := range m {
		inner, isMap := asMap(e.Value)
		line := flow(e.Value)
		block := isMap && len(inner) > 0 && (len(indent) < 4 || len(line) > lineWidth || slices.ContainsFunc(inner, needsLines))
		if w.Len() > 0 && (indent == "" || (block && len(indent) == 2 && i > 0)) {
			w.WriteString("\n")
		}
		w.comment(indent, e.Comment)
		w.WriteString(indent + scalar(e.Key) + ":")
		if words, ok := e.Value.(Command); ok && !slices.ContainsFunc(words, unprintable) {
			w.command(indent+"  ", words)
		} else if block {
			w.WriteString("\n")
			w.entries(indent+"  ", inner)
		} else {
			w.WriteString(" " + line + "\n")
		}
	}
}

func needsLines(e Entry) bool {
	inner, _ := asMap(e.Value)
	return e.Comment != "" || slices.ContainsFunc(inner, needsLines)
}

func unprintable(word string) bool {
	return strings.ContainsFunc(word, func(r rune) bool { return !unicode.IsPrint(r) })
}

func (w *writer) command(indent string, words Command) {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if word == "" || strings.ContainsAny(word, " '\"\\|&;<>()`#~") {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	if line := strings.Join(quoted, " "); len(line) <= lineWidth {
		w.WriteString(" " + scalar(line) + "\n")
		return
	}
	w.WriteString(" |")
	for i, word := range quoted {
		if i == 0 || (len(word) > 1 && word[0] == '-' && !unicode.IsDigit(rune(word[1]))) {
			w.WriteString("\n" + indent + word)
		} else {
			w.WriteString(" " + word)
		}
	}
	w.WriteString("\n")
}

func asMap(value any) (Map, bool) {
	plain, ok := value.(map[string]any)
	if !ok {
		m, ok := value.(Map)
		return m, ok
	}
	var m Map
	for _, key := range slices.Sorted(maps.Keys(plain)) {
		m.Add(key, plain[key])
	}
	return m, true
}

// flow returns a value on one line.
func flow(value any) string {
	switch v := value.(type) {
	case nil:
		return "null"
	case string:
		return scalar(v)
	case json.Number:
		return string(v)
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	case Command:
		return list(v)
	case []string:
		return list(v)
	case []int:
		return list(v)
	case []any:
		return list(v)
	case Map, map[string]any:
		m, _ := asMap(v)
		parts := make([]string, len(m))
		for i, e := range m {
			parts[i] = scalar(e.Key) + ": " + flow(e.Value)
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return fmt.Sprint(value)
}

func list[T any](items []T) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = flow(item)
	}
	return "[" + strings.Join(parts, ", ") + "]"
}

// scalar returns a YAML string, quoted unless no parser could read it as
// another type.
func scalar(text string) string {
	const letters = "abcdefghijklmnopqrstuvwxyz/_"
	lower := strings.ToLower(text)
	word := slices.Contains([]string{"true", "false", "yes", "no", "on", "off", "null", "y", "n"}, lower)
	if text == "" || word || !strings.Contains(letters, lower[:1]) || strings.Trim(text, letters+strings.ToUpper(letters)+"0123456789.-") != "" {
		return strconv.Quote(strings.ToValidUTF8(text, "\uFFFD")) // Go's escapes are YAML's too
	}
	return text
}

// Seconds writes a time in the largest unit that is exact.
func Seconds(n int) string {
	switch {
	case n%3600 == 0:
		return fmt.Sprint(n/3600, "h")
	case n%60 == 0:
		return fmt.Sprint(n/60, "m")
	}
	return fmt.Sprint(n, "s")
}
