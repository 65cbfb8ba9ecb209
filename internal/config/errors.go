package config

import (
	"fmt"
	"regexp"
	"strings"
)

// Problem is one thing wrong with a file. Line and Column count from 1.
type Problem struct {
	File    string `json:"file"`
	Line    int    `json:"line"`
	Column  int    `json:"column"`
	Message string `json:"message"`
	Source  string `json:"-"` // the line itself; empty if it may hold a secret
}

// String returns "file:line:col: message".
func (p Problem) String() string {
	return fmt.Sprintf("%s:%d:%d: %s", p.File, p.Line, p.Column, p.Message)
}

// Errors is all that is wrong with a file, in the order of its lines.
type Errors []Problem

func (e Errors) Error() string {
	var out []string
	for _, p := range e {
		out = append(out, p.String())
		if p.Source != "" {
			out = append(out, fmt.Sprintf("%5d | %s\n      | %*s", p.Line, p.Source, p.Column, "^"))
		}
	}
	return strings.Join(out, "\n")
}

// At returns "file:line:col" of the entry that keys lead to, or of the nearest one above it that the
// file has. Without a file it returns "command line".
func (c *Config) At(keys ...string) string {
	if c.root == nil {
		return "command line"
	}
	at := c.root.place(keys...)
	return fmt.Sprintf("%s:%d:%d", c.file, at.line, at.column)
}

// ProblemAt returns a Problem located at the entry that keys lead to, for a fault that another package found.
func (c *Config) ProblemAt(message string, keys ...string) Problem {
	p := Problem{File: c.file, Message: message}
	if c.root != nil {
		at := c.root.place(keys...)
		p.Line, p.Column = at.line, at.column
	}
	return p
}

// excerpt returns a line for display, or "" if it may hold a secret. It looks only at the text and its indentation,
// because it must also work on files that do not parse.
func excerpt(lines []string, number int) string {
	if number < 1 || number > len(lines) || len(lines[number-1]) > 200 {
		return ""
	}
	const telling = `(?i:env|key|token|secret|passw|auth|credential|bearer|\bsk-|\bhf_)`
	line := lines[number-1] // a line with a tab is left out too, since its depth is unknown
	if hasControl(line) || regexp.MustCompile(telling+`|://.*\?|:.*:.*@|://.*@|\b[A-Z][A-Z0-9_]*["']?\s*:|=|&\w`).MatchString(line) {
		return ""
	}
	parent := regexp.MustCompile(telling + `|\b(cmd|args|stop)\b|^["']?x-|&\w`)
	depth := indent(line)
	for i := number - 2; i >= 0 && depth > 0; i-- {
		text := strings.TrimSpace(lines[i])
		if text == "" || text[0] == '#' || indent(lines[i]) >= depth {
			continue
		}
		if parent.MatchString(text) {
			return ""
		}
		depth = indent(lines[i])
	}
	return line
}

// indent counts a dash too, since a list's items may stand in the column of their key.
func indent(line string) int { return len(line) - len(strings.TrimLeft(line, " \t-")) }
