package config

import "strings"

// alike reports whether two keys or keywords differ only in case and in how their words are joined.
func alike(a, b string) bool {
	for {
		a, b = strings.TrimLeft(a, "_- "), strings.TrimLeft(b, "_- ")
		if a == "" || b == "" {
			return a == b
		}
		if lower(a[0]) != lower(b[0]) {
			return false
		}
		a, b = a[1:], b[1:]
	}
}

func lower(c byte) byte {
	if c >= 'A' && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

// meant returns the only choice that is like the word, or else the word.
func meant(word string, choices []string) string {
	found, count := word, 0
	for _, choice := range choices {
		if alike(word, choice) {
			found, count = choice, count+1
		}
	}
	if count != 1 {
		return word
	}
	return found
}
