package llamaswap

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/tools/importer"
)

// Limits on macros, which can double a text at each step.
const (
	maxValue     = 256 << 10
	maxMacroWork = 64 << 20
)

var (
	macroUse  = regexp.MustCompile(`\$\{([a-zA-Z0-9_-]+)\}`)
	macroName = regexp.MustCompile(`^[a-zA-Z0-9_-]+$`)
	secretish = regexp.MustCompile(`(?i)key|token|secret|passw|auth|credential|\bsk-|\bhf_[a-z0-9]+\b`)
	// harmless matches values that cannot be secrets: numbers, switches, flags,
	// and addresses without a password or a query.
	harmless = regexp.MustCompile(`^(|\d\d?\d?\d?\d?\d?([.,]\d+)*|true|false|on|off|auto|localhost|--?[a-z][\w-]*([ =].*)?|https?://[\w.:-]+(/v1|/api)*/?)$`)
)

type macro struct {
	name, text string
	bare       bool // written without quotes, so it may be a number
}

// scope is a list of macros. Each may use those before it.
type scope []macro

// scope returns outer with a block of macros added. A redefined macro keeps its
// position.
func (c *conversion) scope(outer scope, block item) scope {
	s := slices.Clone(outer)
	c.budget -= len(s)
	for _, it := range c.entries(block) {
		m := macro{it.Name(), it.Block(), !it.IsQuoted()}
		if !macroName.MatchString(m.name) || slices.Contains([]string{"PORT", "PID", "MODEL_ID"}, m.name) {
			it.FailOnLine(it.line, "a macro's name takes letters, digits, _ and -, and cannot be PORT, PID or MODEL_ID")
		}
		if f, err := strconv.ParseFloat(string(it.JSON()), 64); err == nil && strings.Contains(m.text, ".") {
			m.text = fmt.Sprint(f) // as llama-swap prints it: 1.0 is 1
		}
		if i := slices.IndexFunc(outer, func(o macro) bool { return o.name == m.name }); i >= 0 {
			s[i] = m
		} else {
			s = append(s, m)
		}
	}
	return s
}

// expand fills in macros, the last one first, and leaves variables alone. bare says whether the
// result may be a number: a value that is just one macro has that macro's type.
func (c *conversion) expand(s scope, at item, text string) (_ string, bare bool) {
	bare = !at.IsQuoted()
	for _, m := range slices.Backward(s) {
		if !strings.Contains(text, "${") {
			break
		}
		use := "${" + m.name + "}"
		n := strings.Count(text, use)
		size := len(text) + n*(len(m.text)-len(use))
		if size > maxValue {
			at.Fail("macros make this value larger than 256 KiB: repeat less")
			return "", false
		}
		c.budget -= size + len(use)
		if c.budget < 0 {
			at.FailOnLine(1, "the macros take more than 64 MiB to expand: use fewer or shorter ones")
			return "", false
		}
		if n > 0 {
			bare, text = text == use && m.bare, strings.ReplaceAll(text, use, m.text)
		}
	}
	for _, use := range macroUse.FindAllStringSubmatch(text, -1) {
		if name := use[1]; name != "PORT" && (name != "PID" || at.Name() != "cmdStop") {
			at.Fail("unknown macro ${%.64s}: define it in `macros`, above any macro that uses it (a variable is ${env.NAME})", name)
			break
		}
	}
	return text, bare
}

// withEnv expands the environment variables that are clearly not secrets. The
// others are left for drayman to expand when a worker starts.
func withEnv(text string) string {
	return launch.EnvVar.ReplaceAllStringFunc(text, func(use string) string {
		name := launch.EnvVar.FindStringSubmatch(use)[1]
		value, set := os.LookupEnv(name)
		if !set || secretish.MatchString(name) || len(text)+strings.Count(text, "${env.")*len(value) > 4*maxValue {
			return use
		}
		if _, err := os.Stat(value); err == nil && filepath.Base(value) != value {
			return value
		}
		if harmless.MatchString(value) && !secretish.MatchString(value) {
			return value
		}
		return use
	})
}

// text returns a value with its macros and harmless variables filled in, or "" if it is not set.
func (c *conversion) text(s scope, it item) string {
	if !it.set() {
		return ""
	}
	text, _ := c.expand(s, it, it.Block())
	return withEnv(text)
}

// settled reports whether a text has no variables left, so that it can go where
// drayman expands none. Otherwise it adds a note.
func (c *conversion) settled(at item, text string) bool {
	if use := launch.EnvVar.FindString(text); use != "" {
		c.note(importer.Dropped, at, "%s is not set, or may be a secret, and drayman reads variables only in commands, `env` and keys; write the value in yourself", use)
		return false
	}
	if strings.Contains(text, launch.PortVar) {
		c.note(importer.Dropped, at, "drayman knows ${PORT} only in commands and `env`")
		return false
	}
	return true
}

// number reads a count or a time in seconds. llama-swap takes -1 for "not set".
func (c *conversion) number(s scope, it item, otherwise int) int {
	text := strings.TrimSpace(c.text(s, it))
	if !it.set() || !c.settled(it, text) {
		return otherwise
	}
	n, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	if err != nil || !(n >= -1 && n <= 1e9) {
		it.Fail("%s must be a whole number, not below 0 (a time is in seconds)", it.Name())
	}
	if err != nil || n < 0 {
		return otherwise
	}
	return int(n)
}

func (c *conversion) boolean(s scope, it item, otherwise bool) bool {
	text := c.text(s, it)
	if !it.set() || !c.settled(it, text) {
		return otherwise
	}
	switch strings.ToLower(text) {
	case "true", "yes", "on", "y":
		return true
	case "false", "no", "off", "n":
		return false
	}
	it.Fail("%s must be true or false", it.Name())
	return otherwise
}

// value returns a parameter of any type, with its macros expanded. If ok is
// false, it has added a note.
func (c *conversion) value(s scope, it item) (_ any, ok bool) {
	switch {
	case it.IsEmpty():
		return nil, true
	case it.IsList():
		list := []any{}
		for _, inner := range c.items(it) {
			v, ok := c.value(s, inner)
			if !ok {
				return nil, false
			}
			list = append(list, v)
		}
		return list, true
	case it.IsMapping():
		m := importer.Map{}
		for _, inner := range c.entries(it) {
			v, ok := c.value(s, inner)
			if !ok {
				return nil, false
			}
			m.Add(inner.Name(), v)
		}
		return m, true
	}
	if typed := it.JSON(); typed[0] != '"' {
		return json.Number(typed), true // true and false are written in the same way
	}
	text, bare := c.expand(s, it, it.Block())
	text = withEnv(text)
	if lower := strings.ToLower(text); bare && json.Valid([]byte(lower)) && !strings.ContainsAny(lower, `"[{`) {
		return json.Number(strings.TrimSpace(lower)), true
	}
	return text, c.settled(it, text)
}

// variable returns the name of the variable that holds a key, which is never written to the file.
func (c *conversion) variable(at item, key string) string {
	if use := launch.EnvVar.FindStringSubmatch(key); use != nil && use[0] == key {
		c.needs(at, key)
		return use[1]
	}
	c.secrets++
	name := fmt.Sprint("LLAMA_SWAP_KEY_", c.secrets)
	c.note(importer.ToDo, at, "drayman reads keys only from the environment; export this one as %s", name)
	return name
}

// needs adds a note if the texts use an environment variable that is not set.
func (c *conversion) needs(at item, texts ...string) {
	if name := launch.Unset(texts); name != "" {
		c.note(importer.ToDo, at, "export %s, which is not set here", name)
	}
}
