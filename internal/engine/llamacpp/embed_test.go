package llamacpp

import (
	"testing"

	"drayman/internal/core/chat"
	"drayman/internal/engine"
)

func TestShorten(t *testing.T) {
	for given, want := range map[string]string{
		`[3,4,12]`:           `[0.6,0.8]`,
		`[0,0,1]`:            `[0,0]`,
		`"AAAAAAAAAEAAAEBA"`: `"AAAAAAAAgD8="`, // 0, 2, 3 and 0, 1
		`[1]`:                "`dimensions` is 2, but this model's vectors have only 1; ask for no more than that",
		`[null,1]`:           errNoVector.Error(),
	} {
		got, err := shorten([]byte(`{"data":[{"embedding":`+given+`,"index":0}],"a":1}`), 2)
		if (err != nil && err.Error() != want) || (err == nil && string(got) != `{"data":[{"embedding":`+want+`,"index":0}],"a":1}`) {
			t.Errorf("%s: got %s, %v; want %s", given, got, err, want)
		}
	}
}

func TestAdaptComputation(t *testing.T) {
	const image = `"content":[{"type":"image_url","image_url":{"url":"http://127.0.0.1/a"}}]`
	for route, cases := range map[engine.Route][]adaptCase{
		engine.Embeddings: {
			{given: `"input":"a","dimensions":null,"encoding_format":null`, want: `"input":"a"`},
			{given: `"dimensions":0`, refused: "`dimensions`"},
			{given: `"dimensions":"2"`, refused: "`dimensions`"},
			{given: `"input":["a",{` + image + `}]`, refused: "is an address"},
		},
		engine.ApplyTemplate: {{given: `"messages":[{` + image + `}]`, refused: "is an address"}},
	} {
		for _, c := range cases {
			got, _, err := adaptComputation(&engine.Request{Route: route, JSON: requestOf(t, c.given).Body})
			c.check(t, chat.Request{Body: got.JSON}, err)
		}
	}
}
