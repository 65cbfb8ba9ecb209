package config

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

// words reads a list as it is, and splits a string.
func (d *decoder) words(f field) []string {
	if f.shape == list {
		return each(f, d.word)
	}
	home, _ := os.UserHomeDir() // without one, ~ stays
	s := splitter{text: d.word(f), home: home, folded: f.folded}
	words, err := s.split()
	if err != nil {
		d.fail(f.position, "%s %v", f.name, err)
	}
	return words
}

func (d *decoder) command(f field) []string {
	before := len(d.problems)
	words := d.words(f)
	if len(d.problems) > before {
		return nil
	}
	if len(words) == 0 || words[0] == "" {
		d.fail(f.position, "%s names no program", f.name)
		return nil
	}
	if name, _, ok := strings.Cut(words[0], "="); ok && isVariable(name) {
		d.fail(f.position, "%s starts by setting a variable, which takes a shell: move it to env", f.name)
	} else if strings.Contains(words[0], "/") {
		words[0] = d.absolute(f, words[0])
	}
	return words
}

// splitter cuts a command into words by a POSIX shell's rules for quotes, comments and ~/. It
// expands no variable or pattern, and a line break is a space.
type splitter struct {
	text   string // what is left
	home   string
	folded bool // YAML has joined the lines, so a comment would swallow those after it
}

func (s *splitter) split() ([]string, error) {
	var words []string
	for {
		s.text = strings.TrimLeft(s.text, " \t\n")
		switch {
		case s.text == "" || s.text == `\`:
			return words, nil
		case s.text[0] == '#' && s.folded:
			return nil, errors.New("has a comment in a > block, which joins lines: use a | block")
		case s.text[0] == '#':
			_, s.text, _ = strings.Cut(s.text, "\n")
		case s.skip("\\\n") || s.skip(`\ `): // YAML may have folded the line break into a space
		default:
			word, err := s.word()
			if err != nil {
				return nil, err
			}
			words = append(words, word)
		}
	}
}

func (s *splitter) skip(prefix string) (ok bool) {
	s.text, ok = strings.CutPrefix(s.text, prefix)
	return ok
}

func (s *splitter) next() byte {
	c := s.text[0]
	s.text = s.text[1:]
	return c
}

func (s *splitter) word() (string, error) {
	var word []byte
	if s.home != "" && s.skip("~/") {
		word = []byte(s.home + "/")
	}
	var quote byte
	for s.text != "" {
		if quote != '\'' && s.skip("\\\n") {
			continue
		}
		if quote == 0 && strings.HasPrefix(s.text, noBreakSpace) {
			return "", errors.New("has a no-break space outside quotes")
		}
		switch c := s.next(); {
		case quote != 0 && c == quote:
			quote = 0
		case c == '\\' && s.text != "" && (quote == 0 || (quote == '"' && strings.IndexByte("\"\\$`", s.text[0]) >= 0)):
			word = append(word, s.next())
		case quote != 0:
			word = append(word, c)
		case c == '\'' || c == '"':
			quote = c
		case c == ' ' || c == '\t' || c == '\n':
			return string(word), nil
		case strings.IndexByte("|&;<>()`", c) >= 0:
			return "", fmt.Errorf("has the shell operator %c, but no shell runs it: put quotes around it, or write sh -c '...'", c)
		default:
			word = append(word, c)
		}
	}
	if quote != 0 {
		return "", fmt.Errorf("has a %c that is never closed", quote)
	}
	return string(word), nil
}
