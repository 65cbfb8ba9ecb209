package size

import (
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]int64{
		"8GiB": 8 * GiB, " 8 gib ": 8 * GiB, "8G": 8 * GiB, "8GB": 8e9, "512Mi": 512 * MiB, "1.5GiB": 1536 * MiB, "10B": 10, "0MiB": 0,
	} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"8": "needs a unit", "": "not a size", "-1GiB": "not a size", "1,5GiB": "not a size", "GiB": "not a size",
		"1.2.3G": "not a size", "8 gigs": "not a size", "99999999999TiB": "too large",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) = %v; want %q", text, err, want)
		}
	}
}
