package pyserver

import (
	"slices"
	"strconv"
	"strings"
)

// Args are the words of a command line, as Python's argparse reads them.
type Args []string

// Value returns what follows the last use of a flag, under any of its names.
func (a Args) Value(names ...string) (value string, set bool) {
	for i, word := range a {
		name, given, joined := strings.Cut(word, "=")
		if !slices.Contains(names, strings.ReplaceAll(name, "_", "-")) {
			continue
		}
		if !joined && i+1 < len(a) {
			given = a[i+1]
		}
		value, set = given, true
	}
	return value, set
}

// Has reports whether any of the flags is there.
func (a Args) Has(names ...string) bool {
	_, set := a.Value(names...)
	return set
}

// count returns a flag's value if that is a positive number, and otherwise zero.
func (a Args) count(names []string) int {
	value, _ := a.Value(names...)
	n, _ := strconv.Atoi(value)
	return max(n, 0)
}

// Default returns a flag with its values, or nothing if the user has set it, or turned it off.
func (a Args) Default(flag string, values ...string) []string {
	if a.Has(flag, "--no-"+strings.TrimPrefix(flag, "--")) {
		return nil
	}
	return append([]string{flag}, values...)
}
