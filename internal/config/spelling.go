package config

import "strings"

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// alike reports whether two keys or keywords differ only in case and in how their words are joined.
func alike(a, b string) bool { return strings.EqualFold(separators.Replace(a), separators.Replace(b)) }

// meant returns the choice that the word is another spelling of, if there is exactly one. Otherwise it returns the
// word.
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
