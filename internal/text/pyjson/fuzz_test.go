package pyjson

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
)

func FuzzDumps(f *testing.F) {
	f.Add([]byte(`{"b":[1.0,-0,1e-7,1e22],"a":"é\ud83d\ude00\ud800\/","b":null}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		out, err := Dumps(json.RawMessage(text))
		var want, got any
		if err != nil || json.Unmarshal(text, &want) != nil { // such as a number that is infinite
			return
		}
		if err := json.Unmarshal(out, &got); err != nil || !reflect.DeepEqual(got, want) && !bytes.Contains(bytes.ToLower(text), []byte(`\ud`)) {
			t.Fatalf("it became %s, %v", out, err)
		}
		if again, _ := Dumps(json.RawMessage(out)); !bytes.Equal(again, out) {
			t.Fatalf("%s became %s", out, again)
		}
	})
}
