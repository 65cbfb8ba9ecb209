package receipt

import (
	"encoding/json"
	"strings"
	"testing"
)

// A receipt that is accepted can be judged, and written again in either schema.
func FuzzParse(f *testing.F) {
	for _, r := range []any{served(), served().Anvil()} {
		text, _ := json.Marshal(r) // as other tests show, it encodes
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		r, err := Parse("r.json", text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "r.json") {
				t.Fatalf("the error has no place: %v", err)
			}
			return
		}
		Findings(r)
		Diff(served(), r)
		Trend(r, served())
		encode(t, r.Anvil())
		again, err := Parse("again.json", encode(t, r))
		if err != nil || len(Drift(Diff(r, again))) != len(Drift(Diff(r, r))) {
			t.Fatalf("written and read again, it is %+v, %v", again, err)
		}
	})
}
