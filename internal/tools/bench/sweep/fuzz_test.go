package sweep

import (
	"encoding/json"
	"strings"
	"testing"
)

func FuzzResult(f *testing.F) {
	f.Add([]byte(foreignResult))
	f.Fuzz(func(t *testing.T, text []byte) {
		r, err := parse("r.json", text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "r.json") {
				t.Fatalf("the error has no place: %v", err)
			}
			return
		}
		r.Protocol = Protocol
		written, err := json.Marshal(r)
		if err == nil {
			_, err = parse("written.json", written)
		}
		if err != nil {
			t.Fatalf("%s: %v", written, err)
		}
	})
}
