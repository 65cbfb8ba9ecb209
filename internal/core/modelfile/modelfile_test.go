package modelfile

import (
	"encoding/json"
	"fmt"
	"testing"
)

func TestShort(t *testing.T) {
	for name, want := range map[string]string{
		"a": "a:latest", "a:7b": "a:7b", "Registry.Ollama.AI/library/a": "a:latest", "ollama.com/me/a:1": "me/a:1", "host:80/me/a": "host:80/me/a:latest",
	} {
		if got := Short(name); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestFields(t *testing.T) {
	for given, want := range map[string]string{
		`{"num_predict":9.0,"temperature":0,"stop":"x","num_ctx":1,"top_k":null}`: "map[max_tokens:9 stop:[x] temperature:0] [num_ctx] <nil>",
		`{"num_predict":-1,"seed":-1,"stop":["","a"]}`:                            "map[stop:[a]] [] <nil>",
		`{"num_predict":1e30,"seed":4294967301}`:                                  "map[max_tokens:2147483647 seed:5] [] <nil>",
		`{"stop":[1]}`:                                                            `map[] [] "stop" must be a list of texts, not [1]`,
	} {
		var parameters map[string]json.RawMessage
		if err := json.Unmarshal([]byte(given), &parameters); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(Fields(parameters)); got != want {
			t.Errorf("%s: got %s, want %s", given, got, want)
		}
	}
}
