// Package language tells what a text is written in, as far as drayman needs to know.
package language

import "unicode"

// Chinese judges by the start of a text, in which a Chinese character says as much as several letters.
func Chinese(text string) bool {
	han, other := 0, 0
	for _, r := range text[:min(len(text), 4096)] {
		switch {
		case unicode.Is(unicode.Han, r):
			han++
		case unicode.In(r, unicode.Hiragana, unicode.Katakana):
			return false
		case unicode.IsLetter(r):
			other++
		}
	}
	return han > 0 && 4*han >= other
}
