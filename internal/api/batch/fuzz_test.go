package batch

import (
	"bufio"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// Lines end in the same places however the file is read.
func FuzzLines(f *testing.F) {
	f.Add("{\"custom_id\":1,\"body\":{}}\r\n\r{\"custom_id\":\"\"}\n[\r")
	f.Fuzz(func(t *testing.T, text string) {
		var want []string
		for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)) {
			want = append(want, strings.TrimSuffix(line, "\n"))
		}
		for _, in := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			var got []string
			lines := bufio.NewScanner(in)
			lines.Buffer(nil, len(text)+2)
			for lines.Split(splitLines()); lines.Scan(); {
				got = append(got, lines.Text())
				if l := parseLine(batch{}, 1, lines.Bytes()); l.problem == nil && (len(l.CustomID) == 0 || len(l.Body) == 0) {
					t.Fatalf("accepted %q", lines.Text())
				}
			}
			if !slices.Equal(got, want) {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
	})
}
