// Package pyjson writes JSON as Python does, byte for byte, so that a hash of it equals a Python tool's.
package pyjson

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// Dumps returns what json.dumps(json.loads(text), sort_keys=True) does, where text is v as encoding/json
// writes it. Pass a document that was received as a json.RawMessage: a float64 forgets whether it was 3 or 3.0.
func Dumps(v any) ([]byte, error) {
	text, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	return appendValue(nil, gjson.ParseBytes(text)), nil
}

// SHA256 returns the hash of Dumps(v), in hex.
func SHA256(v any) (string, error) {
	text, err := Dumps(v)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:]), nil
}

func appendValue(out []byte, v gjson.Result) []byte {
	switch {
	case v.IsObject():
		return appendObject(out, v)
	case v.IsArray():
		out = append(out, '[')
		for i, item := range v.Array() {
			if i > 0 {
				out = append(out, ", "...)
			}
			out = appendValue(out, item)
		}
		return append(out, ']')
	case v.Type == gjson.String:
		return appendString(out, unquote(v.Raw))
	case v.Type == gjson.Number:
		return appendNumber(out, v.Raw)
	}
	return append(out, v.Raw...)
}

func appendObject(out []byte, v gjson.Result) []byte {
	type member struct {
		key   []rune
		value gjson.Result
	}
	var members []member
	for key, value := range v.ForEach {
		members = append(members, member{unquote(key.Raw), value})
	}
	slices.Reverse(members) // of a repeated key, the last counts
	slices.SortStableFunc(members, func(a, b member) int { return slices.Compare(a.key, b.key) })
	out = append(out, '{')
	for i, m := range slices.CompactFunc(members, func(a, b member) bool { return slices.Equal(a.key, b.key) }) {
		if i > 0 {
			out = append(out, ", "...)
		}
		out = appendValue(append(appendString(out, m.key), ": "...), m.value)
	}
	return append(out, '}')
}

// Each of the letters, after a backslash, stands for the character at the same place.
const (
	letters    = `"\bfnrt`
	characters = "\"\\\b\f\n\r\t"
)

// unquote decodes a valid string. Unlike Go's decoders it keeps half a surrogate pair, as Python does.
func unquote(quoted string) (text []rune) {
	for s := quoted[1 : len(quoted)-1]; s != ""; {
		r, width := utf8.DecodeRuneInString(s)
		switch {
		case r != '\\':
		case s[1] == 'u':
			r, width = escaped(s), 6
			if pair := utf16.DecodeRune(r, escaped(s[6:])); pair != unicode.ReplacementChar {
				r, width = pair, 12
			}
		case s[1] == '/':
			r, width = '/', 2
		default:
			r, width = rune(characters[strings.IndexByte(letters, s[1])]), 2
		}
		text, s = append(text, r), s[width:]
	}
	return text
}

// escaped returns the value of the \uXXXX that s begins with, or zero.
func escaped(s string) rune {
	if !strings.HasPrefix(s, `\u`) {
		return 0
	}
	n, _ := strconv.ParseUint(s[2:6], 16, 16)
	return rune(n)
}

func appendString(out []byte, text []rune) []byte {
	out = append(out, '"')
	for _, r := range text {
		switch i := strings.IndexRune(characters, r); {
		case i >= 0:
			out = append(out, '\\', letters[i])
		case r >= ' ' && r <= '~':
			out = append(out, byte(r))
		case r > 0xffff:
			high, low := utf16.EncodeRune(r)
			out = fmt.Appendf(out, `\u%04x\u%04x`, high, low)
		default:
			out = fmt.Appendf(out, `\u%04x`, r)
		}
	}
	return append(out, '"')
}

// appendNumber keeps an integer of any length, and writes the rest as repr writes a float.
func appendNumber(out []byte, literal string) []byte {
	if literal == "-0" {
		return append(out, '0')
	}
	if !strings.ContainsAny(literal, ".eE") {
		return append(out, literal...)
	}
	f, _ := strconv.ParseFloat(literal, 64) // past the range it is infinite, as in Python
	switch abs := math.Abs(f); {
	case math.IsInf(f, 1):
		return append(out, "Infinity"...)
	case math.IsInf(f, -1):
		return append(out, "-Infinity"...)
	case abs >= 1e16 || (abs < 1e-4 && abs > 0):
		return strconv.AppendFloat(out, f, 'e', -1, 64)
	}
	start := len(out)
	out = strconv.AppendFloat(out, f, 'f', -1, 64)
	if !bytes.ContainsRune(out[start:], '.') {
		out = append(out, ".0"...)
	}
	return out
}
