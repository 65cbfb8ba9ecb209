// Package suggest finds the name that a user probably meant.
package suggest

import (
	"fmt"
	"strings"
)

// longest bounds the work that a caller's text can cause.
const longest = 200

// Closest returns the choice nearest to word, or "" if none is near.
func Closest(word string, choices []string) string {
	if len(word) > longest {
		return ""
	}
	typed := []rune(strings.ToLower(word))
	best, least := "", max(1, len(typed)/3)+1
	for _, choice := range choices {
		d := distance(typed, []rune(strings.ToLower(choice)))
		if d < least || (d == least && choice < best) {
			best, least = choice, d
		}
	}
	return best
}

// Hint returns ` (did you mean "x"?)` to append to a message, or "".
func Hint(word string, choices []string) string {
	if best := Closest(word, choices); best != "" {
		return fmt.Sprintf(" (did you mean %q?)", best)
	}
	return ""
}

// distance counts insertions, deletions, replacements and swaps of neighbours.
func distance(a, b []rune) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			if i == 0 || j == 0 {
				d[i][j] = i + j
				continue
			}
			replace := d[i-1][j-1]
			if a[i-1] != b[j-1] {
				replace++
			}
			d[i][j] = min(replace, d[i-1][j]+1, d[i][j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				d[i][j] = min(d[i][j], d[i-2][j-2]+1)
			}
		}
	}
	return d[len(a)][len(b)]
}
