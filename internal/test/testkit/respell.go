package testkit

import (
	"encoding/binary"
	"strings"
	"unicode/utf16"
)

// Respell returns, by name, a text file as other editors, shells and pages would have saved it.
func Respell(text string) map[string]string {
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	wide := func(order binary.AppendByteOrder) string {
		var out []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + windows)) {
			out = order.AppendUint16(out, unit)
		}
		return string(out)
	}
	return map[string]string{
		"byte order mark, CRLF": "\ufeff" + windows,
		"UTF-16LE":              wide(binary.LittleEndian),
		"UTF-16BE":              wide(binary.BigEndian),
		"CR, none at the end":   strings.TrimSuffix(strings.ReplaceAll(text, "\n", "\r"), "\r"),
		"blank lines":           "\n\n" + strings.ReplaceAll(text, "\n", "\n\n"),
	}
}
