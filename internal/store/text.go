package store

import (
	"database/sql"
	"reflect"
	"strings"
	"unicode/utf8"
)

// PostgreSQL's text cannot hold NUL or invalid UTF-8, though SQLite's can. Each such byte is therefore stored as one of
// the last 256 code points, which are for private use. Those code points are themselves escaped byte by byte.
const (
	firstEscape = 0x10FF00
	escapeStart = "\xf4\x8f" // how all of them begin in UTF-8
)

func escape(text string) string {
	if utf8.ValidString(text) && !strings.Contains(text, "\x00") && !strings.Contains(text, escapeStart) {
		return text
	}
	var out strings.Builder
	for text != "" {
		r, n := utf8.DecodeRuneInString(text)
		if r == 0 || r == utf8.RuneError && n == 1 || r >= firstEscape {
			r, n = firstEscape+rune(text[0]), 1
		}
		out.WriteRune(r)
		text = text[n:]
	}
	return out.String()
}

func unescape(text string) string {
	if !strings.Contains(text, escapeStart) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		if r >= firstEscape {
			out.WriteByte(byte(r - firstEscape))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// escapeValue escapes an argument that is text, or a list of texts.
func escapeValue(value any) any {
	switch v := value.(type) {
	case string:
		return escape(v)
	case sql.NullString:
		return sql.NullString{String: escape(v.String), Valid: v.Valid}
	case *string:
		if v != nil {
			return escape(*v)
		}
	case []string:
		return escapeEach(v)
	case []*string:
		return escapeEach(v)
	case []sql.NullString:
		return escapeEach(v)
	}
	if v := reflect.ValueOf(value); v.Kind() == reflect.String && escape(v.String()) != v.String() {
		return escape(v.String())
	}
	return value
}

func escapeEach[T any](list []T) any {
	if list == nil {
		return list
	}
	out := make([]any, len(list))
	for i, item := range list {
		out[i] = escapeValue(item)
	}
	return out
}
