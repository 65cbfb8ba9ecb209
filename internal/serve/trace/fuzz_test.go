package trace

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"drayman/internal/test/testkit"
)

func FuzzRead(f *testing.F) {
	f.Add(header + "2023-11-16 18:17:03.979,1200,11\n16/11/2023 6:18 PM,\"1,200\",1.2E+03\n")
	f.Add("A title\ntime;prompt_tokens;output_tokens;max_tokens;model\n0,5;1;2;;m\n")
	f.Add(`{"v":1,"at":"2026-01-01T00:00:00Z","model":"m","prompt_tokens":3,"outcome":"answered"}` + "\n")
	f.Add(`{"timestamp": 0, "input_length": 600, "output_length": 50, "hash_ids": [0, 1]}` + "\n")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		all, err := Read(testkit.Save(t, dir, "trace", []byte(text)))
		if err != nil {
			return
		}
		for _, a := range all {
			if min(a.Prompt, a.Output) < 0 || max(a.Prompt, a.Output) > MaxTokens {
				t.Fatalf("accepted %+v", a)
			}
		}
		if !utf8.ValidString(text) || strings.ContainsAny(text, "\r\x00\ufeff") {
			return
		}
		again, err := Read(testkit.Save(t, dir, "trace", []byte(testkit.Respell(text)["UTF-16LE"])))
		if !slices.EqualFunc(all, again, func(a, b Arrival) bool {
			same := a.At.Equal(b.At)
			b.At, b.Prefix = a.At, a.Prefix
			return same && a == b
		}) {
			t.Fatalf("got %v, but from Windows %v, %v", all, again, err)
		}
	})
}
