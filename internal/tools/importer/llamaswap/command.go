package llamaswap

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/tools/importer"
)

// words returns a command as llama-swap would run it.
func (c *conversion) words(s scope, it item) []string {
	if !it.set() {
		return nil
	}
	// Comments are removed before macros are expanded, and again afterwards,
	// since a macro can contain one.
	text, _ := c.expand(s, it, withoutComments(it.Block()))
	words := split(withoutComments(withEnvButKeys(text)))
	for i, word := range words {
		flag, value, joined := strings.Cut(word, "=")
		if !joined && i+1 < len(words) {
			value = words[i+1]
		}
		if (joined || strings.HasPrefix(flag, "-")) && holdsSecret(flag) && !launch.EnvVar.MatchString(value) {
			c.private = true
		}
	}
	if slices.Contains(words, "#") {
		c.note(importer.Changed, it, "llama-swap takes # for a comment only at the start of a line, so this one is passed on as an argument, with what follows it")
	}
	c.needs(it, words...)
	return words
}

func holdsSecret(flag string) bool {
	flag = strings.ToLower(flag)
	return flag == "-hft" || slices.ContainsFunc([]string{"key", "token", "secret", "password"}, func(end string) bool { return strings.HasSuffix(flag, end) })
}

// withEnvButKeys is like withEnv, but never expands a variable that follows a
// flag such as --api-key.
func withEnvButKeys(text string) string {
	var out strings.Builder
	done := 0
	for _, use := range launch.EnvVar.FindAllStringIndex(text, -1) {
		if before := strings.TrimRight(text[done:use[0]], " \t\n\\=\"'"); holdsSecret(before[strings.LastIndexAny(before, " \t\n")+1:]) {
			out.WriteString(withEnv(text[done:use[0]]) + text[use[0]:use[1]])
			done = use[1]
		}
	}
	return out.String() + withEnv(text[done:])
}

// withoutComments drops the lines that start with #, and the backslash that ends a line.
func withoutComments(text string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		trimmed := strings.TrimSpace(line)
		if rest, continued := strings.CutSuffix(trimmed, `\`); strings.HasPrefix(trimmed, "#") {
			continue
		} else if continued {
			line = rest + " \n"
		}
		out.WriteString(line)
	}
	return out.String()
}

// split splits a command into words. Of shell syntax it knows only quotes and
// backslashes: ~, #, | and ; are plain text, and an unclosed quote runs to the
// end.
func split(text string) (words []string) {
	var word []byte
	var quote byte
	begun := false
	for i := 0; i < len(text); i++ {
		switch b := text[i]; {
		case b == '\\' && quote != '\'' && (i+1 == len(text) || text[i+1] == '\n'):
			i++
		case b == '\\' && (quote == 0 || (quote == '"' && strings.IndexByte("$`\"\\", text[i+1]) >= 0)):
			i++
			word, begun = append(word, text[i]), true
		case quote != 0 && b == quote:
			quote = 0
		case quote == 0 && (b == '"' || b == '\''):
			quote, begun = b, true
		case quote == 0 && (b == ' ' || b == '\t' || b == '\n'):
			if begun {
				words = append(words, string(word))
			}
			word, begun = nil, false
		default:
			word, begun = append(word, b), true
		}
	}
	if begun {
		words = append(words, string(word))
	}
	return words
}

// program rewrites a command's relative paths so that it works from the output
// file's folder.
func (c *conversion) program(words []string) importer.Command {
	words = slices.Clone(words)
	for i, word := range words {
		if path, found := c.locate(word); found && path != filepath.Join(c.outDir, word) {
			words[i] = path
		}
	}
	if launch.EnvVar.MatchString(words[0]) { // drayman looks for a program before it fills in variables
		return append(importer.Command{"env"}, words...)
	}
	return words
}

// locate looks for a relative path beside llama-swap's file, and then in the
// current folder. llama-swap most likely ran in one of those.
func (c *conversion) locate(word string) (path string, found bool) {
	if filepath.IsAbs(word) || !strings.ContainsAny(word, "./") {
		return word, false
	}
	here, _ := os.Getwd() // without one, the path stays relative
	for _, dir := range []string{c.dir, here} {
		if _, err := os.Stat(filepath.Join(dir, word)); err == nil {
			return filepath.Join(dir, word), true
		}
	}
	return filepath.Join(c.dir, word), false
}

// flagValue returns the last value that a flag has under any of its names.
func flagValue(words []string, names ...string) (value string) {
	for i, word := range words {
		if name, joined, ok := strings.Cut(word, "="); ok && slices.Contains(names, name) {
			value = joined
		} else if slices.Contains(names, word) && i+1 < len(words) {
			value = words[i+1]
		}
	}
	return value
}

// count parses a positive integer, and returns zero for anything else.
func count(text string) int {
	n, _ := strconv.Atoi(text)
	return max(n, 0)
}
