package config

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"drayman/internal/text/size"
	"drayman/internal/text/suggest"
)

const (
	maxProblems  = 100
	noBreakSpace = "\u00a0"
)

// decoder reads one file. Its methods note a problem and carry on, so that one run shows them all.
type decoder struct {
	file      string
	dir       string // where relative paths start
	lines     []string
	anchors   map[string]*node
	expanded  int
	problems  Errors
	noSecrets bool // variables are named, but not read
}

func (d *decoder) fail(at position, format string, args ...any) {
	if len(d.problems) >= maxProblems {
		return
	}
	p := Problem{File: d.file, Line: at.line, Column: at.column, Message: fmt.Sprintf(format, args...)}
	if at.line <= len(d.lines) && strings.Contains(d.lines[at.line-1], noBreakSpace) {
		p.Message += " (this line has a no-break space, as text from a web page may: retype its spaces)"
	}
	// A problem in an anchor that several models share is reported only once.
	if !slices.ContainsFunc(d.problems, func(q Problem) bool { q.Source = ""; return q == p }) {
		p.Source = excerpt(d.lines, at.line)
		d.problems = append(d.problems, p)
	}
}

func (d *decoder) err() error {
	if len(d.problems) == 0 {
		return nil
	}
	slices.SortStableFunc(d.problems, func(a, b Problem) int { return cmp.Or(a.Line-b.Line, a.Column-b.Column) })
	return d.problems
}

// field is a value with the name to call it by in messages.
type field struct {
	*node
	name string
}

// fields maps each key that a mapping may have to what reads it.
type fields map[string]func(field)

// read hands each entry to its reader, and leaves its key in the reader's spelling. A key without a value
// counts as not set.
func (d *decoder) read(entries []entry, readers fields, where string) {
	for _, e := range entries {
		if readers[e.key.text] == nil {
			d.respell(e.key, entries, names(readers))
		}
		if read, ok := readers[e.key.text]; !ok {
			d.fail(e.key.position, "unknown key %.40q %s%s", e.key.text, where, d.keyHint(e.key.text, names(readers)))
		} else if e.value.shape != null {
			read(field{e.value, e.key.text})
		}
	}
}

// respell gives a key the spelling of the known one that is like it.
func (d *decoder) respell(key *node, entries []entry, known []string) {
	name := meant(key.text, known)
	if name == key.text {
		return
	}
	if i := slices.IndexFunc(entries, func(e entry) bool { return e.key.text == name }); i >= 0 {
		d.fail(key.position, "%.60q is also set on line %d, as %s: keep one of the two", key.text, entries[i].key.line, name)
	}
	key.text = name
}

// keyHint suggests a known key for an unknown one. It also recognises the names that other servers use.
func (d *decoder) keyHint(key string, known []string) string {
	ours := map[string]string{
		"ttl": "unload_after", "keep_alive": "unload_after", "proxy": "url", "command": "cmd", "cmdStop": "stop",
		"checkEndpoint": "ready", "model": "source", "path": "source", "ctx_size": "context", "n_ctx": "context",
		"parallel": "slots", "mmproj": "projector", "alias": "aliases", "environment": "env", "port": "listen",
		"host": "listen", "api_key": "api_key_env", "api_keys": "keys", "secret": "env", "key": "env",
	}[key]
	if slices.Contains(known, ours) {
		key = ours
	}
	return d.hint(key, known)
}

// hint suggests the nearest choice, or else lists them.
func (d *decoder) hint(word string, choices []string) string {
	if len(d.problems) >= maxProblems || len(choices) == 0 {
		return ""
	}
	return cmp.Or(suggest.Hint(word, choices), fmt.Sprintf(" (choose from: %.400s)", strings.Join(choices, ", ")))
}

func names[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func hasControl(text string) bool { return strings.ContainsFunc(text, unicode.IsControl) }

func (d *decoder) entries(n *node, name string) []entry {
	if n.shape != mapping && n.shape != null {
		d.fail(n.position, "%s must hold `key: value` entries, indented, with a space after each colon", name)
	}
	return n.entries
}

// items returns the items of a list, and treats any other value as a list of one.
func items(f field) []field {
	if f.shape != list {
		return []field{f}
	}
	out := make([]field, len(f.items))
	for i, item := range f.items {
		out[i] = field{item, f.name}
	}
	return out
}

// word returns any single value as typed, the empty one included.
func (d *decoder) word(f field) string {
	if f.shape == list || f.shape == mapping {
		d.fail(f.position, "%s takes a single value here: put quotes around text that has : { or [ in it", f.name)
	} else if strings.ContainsRune(f.text, 0) {
		d.fail(f.position, "%s has a NUL character", f.name)
	}
	return f.text
}

// text returns one line of text, or "" after noting a problem.
func (d *decoder) text(f field) string {
	text := strings.TrimSpace(d.word(f))
	if hasControl(text) || (text == "" && f.shape <= scalar) {
		d.fail(f.position, "%s must be one line of text, not empty and without control characters", f.name)
		return ""
	}
	return text
}

func (d *decoder) oneOf(f field, what string, choices []string) string {
	text := d.text(f)
	if text != "" {
		text = meant(text, choices)
	}
	if text != "" && !slices.Contains(choices, text) {
		d.fail(f.position, "unknown %s %.40q%s", what, text, d.hint(text, choices))
	}
	return text
}

func (d *decoder) number(f field, least, most int) int {
	n, err := strconv.Atoi(strings.TrimSpace(f.text))
	if err != nil || n < least || n > most {
		d.fail(f.position, "%s must be a whole number from %d to %d", f.name, least, most)
		return least
	}
	return n
}

func (d *decoder) boolean(f field) bool {
	switch strings.ToLower(f.text) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
	default:
		d.fail(f.position, "%s must be true or false", f.name)
	}
	return false
}

// ParseDuration is time.ParseDuration, and also takes whole days, as in 7d.
func ParseDuration(text string) (time.Duration, error) {
	if number, ok := strings.CutSuffix(text, "d"); ok {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			return time.Duration(days) * 24 * time.Hour, nil
		}
	}
	return time.ParseDuration(text)
}

// duration reads a positive time. If none is not empty, `never` and `off` are also accepted and give zero, and none is
// the wording with which the error message offers them.
func (d *decoder) duration(f field, none string) time.Duration {
	text := strings.ToLower(strings.Join(strings.Fields(f.text), ""))
	if none != "" && (text == "never" || text == "off") {
		return 0
	}
	if t, err := ParseDuration(text); err == nil && t >= time.Millisecond {
		return t
	}
	if none != "" {
		none = ", or " + none
	}
	if n, err := strconv.Atoi(text); err == nil && n > 0 {
		d.fail(f.position, "%s needs a unit, such as %ds or %[2]dm", f.name, n)
	} else {
		d.fail(f.position, "%s must be a time above zero, such as 500ms, 30s, 5m or 1h30m%s", f.name, none)
	}
	return 0
}

func (d *decoder) bytes(f field, least int64) int64 {
	n, err := size.Parse(f.text)
	if err != nil {
		d.fail(f.position, "%s: %v", f.name, err)
	} else if n < least {
		d.fail(f.position, "%s must be at least %s", f.name, size.Format(least))
	}
	return n
}

// pools reads sizes by memory pool. A single size means RAM.
func (d *decoder) pools(f field, leastRAM int64) size.Pools {
	if f.shape != mapping {
		return size.Pools{size.RAM: d.bytes(f, leastRAM)}
	}
	if len(f.entries) == 0 {
		return nil
	}
	pools := size.Pools{}
	for _, e := range f.entries {
		name, least := strings.ToLower(e.key.text), int64(0)
		index, _ := strconv.Atoi(strings.TrimPrefix(name, "gpu"))
		if name == size.RAM {
			least = leastRAM
		} else if index < 0 || name != size.GPU(index) {
			d.fail(e.key.position, "unknown pool %.40q: the pools are ram, gpu0, gpu1 and so on", name)
			continue
		}
		if _, twice := pools[name]; twice {
			d.fail(e.key.position, "the pool %s is already set: keep one of the two", name)
		}
		pools[name] = d.bytes(field{e.value, name}, least)
	}
	return pools
}

func isVariable(name string) bool {
	const digits, letters = "0123456789", "_ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	return name != "" && strings.Trim(name, digits+letters) == "" && !strings.Contains(digits, name[:1])
}

// secret returns the value of the variable that f names. People sometimes paste the secret itself there, so an error
// quotes the name only if it looks like a variable's.
func (d *decoder) secret(f field) string {
	if !isVariable(f.text) {
		d.fail(f.position, "%s takes the name of an environment variable, such as MY_KEY, without $ and not the key itself", f.name)
		return ""
	}
	if d.noSecrets {
		return ""
	}
	variable := "the variable that " + f.name + " names"
	if f.text == strings.ToUpper(f.text) {
		variable = "the variable " + f.text
	}
	value, set := os.LookupEnv(f.text)
	value = strings.TrimSpace(value)
	switch {
	case !set:
		d.fail(f.position, "%s is not set: export it before starting drayman", variable)
	case value == "":
		d.fail(f.position, "%s is empty: set it to the key", variable)
	case hasControl(value):
		d.fail(f.position, "%s has a line break or another control character, which no HTTP header can carry", variable)
	}
	return value
}
