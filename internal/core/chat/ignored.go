package chat

import (
	"slices"
	"strings"
)

// Limits on a request's Ignored list, whose names come from the caller.
const (
	maxIgnored     = 24
	maxIgnoredName = 64
)

// Ignore adds a name to a request's Ignored. The list stays short, has no repeats, and is safe in a header: any
// character that a field's name would not have becomes "_". A list that was too long ends with "...".
func Ignore(names []string, name string) []string {
	name = strings.Map(func(r rune) rune {
		if r == '.' || r == '-' || ('0' <= r && r <= '9') || ('a' <= r && r <= 'z') || ('A' <= r && r <= 'Z') {
			return r
		}
		return '_'
	}, name[:min(len(name), maxIgnoredName)])
	switch {
	case name == "" || len(names) > maxIgnored || slices.Contains(names, name):
		return names
	case len(names) == maxIgnored:
		name = "..."
	}
	return append(names, name)
}
