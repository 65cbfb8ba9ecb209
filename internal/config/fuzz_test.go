package config

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func FuzzWords(f *testing.F) {
	f.Add("a 'b c' \"d\\\"\" \\\n e\\ f # g\n''")
	f.Fuzz(func(t *testing.T, text string) {
		words, err := (&splitter{text: text}).split()
		if err != nil {
			return
		}
		var quoted string
		for _, word := range words {
			quoted += "'" + strings.ReplaceAll(word, "'", `'\''`) + "' "
		}
		if again, err := (&splitter{text: quoted}).split(); err != nil || !slices.Equal(words, again) {
			t.Fatalf("%q, once quoted, became %q, %v", words, again, err)
		}
	})
}

// A file may be JSON, and then means what it does as JSON.
func FuzzJSONDocument(f *testing.F) {
	f.Add([]byte(`{"a":[1.5,true,null,"~ #x: \u00e9\n"],"b":{"<<":{"c":"'"},"":[]}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var want, got map[string]any
		if len(data) > maxKeys/4 || json.Unmarshal(data, &want) != nil || want == nil {
			return
		}
		text, _ := json.MarshalIndent(want, "", " ") // it has just been read
		root, err := ParseDocument("f", text)
		if err != nil {
			if !strings.Contains(err.Error(), "levels deep") {
				t.Fatalf("%s: %v", text, err)
			}
		} else if err := json.Unmarshal(root.JSON(), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s became %s, %v", text, root.JSON(), err)
		}
	})
}
