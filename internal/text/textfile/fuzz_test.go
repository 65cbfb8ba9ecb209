package textfile

import (
	"bytes"
	"encoding/json"
	"math"
	"strings"
	"testing"
	"unicode/utf8"

	"drayman/internal/test/testkit"
)

func FuzzPlain(f *testing.F) {
	f.Add("a: é\nb: 😀\n")
	f.Add("```yaml\na: 1\n```\n")
	f.Fuzz(func(t *testing.T, text string) {
		want := Plain([]byte(text))
		if !utf8.ValidString(text) || strings.ContainsAny(text, "\r\x00\ufeff") {
			return
		}
		words := func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("\n"), nil) }
		for name, other := range testkit.Respell(text) {
			if got := Plain([]byte(other)); !bytes.Equal(words(got), words(want)) {
				t.Fatalf("%s: got %q, want %q", name, got, want)
			}
		}
		if got := UntitledJSON(want); bytes.Count(got, []byte("\n")) != bytes.Count(want, []byte("\n")) || json.Valid(want) && !bytes.Equal(got, want) {
			t.Fatalf("without its title it is %q", got)
		}
	})
}

// The limits hold to the last level and list, whatever the strings have in them.
func FuzzExtent(f *testing.F) {
	f.Add([]byte(`{"a\\":["[{\"",{},[[1,2]]]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if err := (Extent{math.MaxInt, math.MaxInt, math.MaxInt}).Check(text); err != nil {
			t.Fatal(err)
		} else if !json.Valid(text) {
			return
		}
		d, exact, depth := json.NewDecoder(bytes.NewReader(text)), Extent{Values: len(text) + 1}, 0
		d.UseNumber()
		for token, err := d.Token(); err == nil; token, err = d.Token() {
			switch token {
			case json.Delim('{'), json.Delim('['):
				depth++
				exact.Depth, exact.Groups = max(exact.Depth, depth), exact.Groups+1
			case json.Delim('}'), json.Delim(']'):
				depth--
			}
		}
		shallower, fewer := exact, exact
		shallower.Depth, fewer.Groups = exact.Depth-1, exact.Groups-1
		if exact.Check(text) != nil || exact.Groups > 0 && (shallower.Check(text) == nil || fewer.Check(text) == nil) {
			t.Fatalf("it has %+v, and the check disagrees", exact)
		}
	})
}
