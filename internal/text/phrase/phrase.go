// Package phrase makes small pieces of text for people.
package phrase

import (
	"fmt"
	"strings"
	"unicode"
)

// Count is a number with its noun, whose plural ends in s.
func Count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// Some lists names with commas. Those beyond the first few are only counted.
func Some(names []string, most int) string {
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// Plain keeps text from a worker, a hub or a file from steering the terminal. The result is valid UTF-8.
func Plain(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
