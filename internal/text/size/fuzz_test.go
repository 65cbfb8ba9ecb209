package size

import (
	"strings"
	"testing"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"8GB", "8 GiB", "8g", "1.5\u00a0ti", "0.4b", "8", "-1g", "1e3k"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		n, err := Parse(text)
		if err != nil {
			return
		}
		if upper, err := Parse(" " + strings.ToUpper(text)); n < 0 || upper != n {
			t.Fatalf("it is %d, and in capitals %d, %v", n, upper, err)
		}
		if shown, err := Parse(Format(n)); err != nil || max(shown-n, n-shown) > n/19 {
			t.Fatalf("%d is shown as %s, which is %d, %v", n, Format(n), shown, err)
		}
	})
}
