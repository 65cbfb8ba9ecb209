package phrase

import (
	"strings"
	"testing"
)

func TestSomeCountsTheRest(t *testing.T) {
	for names, want := range map[string]string{"": "", "a b": "a, b", "a b c": "a, b and 1 more"} {
		if got := Some(strings.Fields(names), 2); got != want {
			t.Errorf("%q: got %q, want %q", names, got, want)
		}
	}
}
