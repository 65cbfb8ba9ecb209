package llamacpp

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
)

// Wherever a JSON text is said to end inside a value's string, closing it gives JSON that has the mark as the end of a value.
func FuzzPartialJSON(f *testing.F) {
	f.Add(`{"a": "x\"\\", "b": [1, "y\u00e9", {"c": "\ud83d\ude00!"}], "d\"": {"e": "\ud83dz"}, "f": "]}"}`)
	f.Fuzz(func(t *testing.T, text string) {
		if !json.Valid([]byte(text)) {
			return
		}
		var p partialJSON
		for i := range len(text) {
			p.add(text[i : i+1])
			if closed := text[:i+1] + endMark + p.closing(); p.inValueString() && !json.Valid([]byte(closed)) {
				t.Fatalf("%s is not JSON", closed)
			}
		}
		if p.inString || len(p.open) > 0 {
			t.Fatalf("%s is taken for unfinished", text)
		}
	})
}

func TestPartialJSONFindsValueStrings(t *testing.T) {
	for text, want := range map[string]bool{
		`{"a`: false, `{"a":`: false, `{"a":"`: true, `{"a":"x\`: false, `{"a":"x\n`: true, `{"a":"x","b`: false, `{"a":["x","`: true,
		`{"a":[{}],"b`: false, `{"a":"\ud83d`: false, `{"a":"\ud83d\ude00`: true, `{"a":12`: false,
	} {
		var p partialJSON
		if p.add(text); p.inValueString() != want {
			t.Errorf("%s: got %v", text, !want)
		}
	}
}

func TestStopFilterAtEverySplit(t *testing.T) {
	stops := gjson.Parse(`["END", "é!", ""]`).Array()
	for text, want := range map[string][2]string{"an EN then END and é!": {"an EN then ", "END"}, "café, café!": {"café, caf", "é!"}, "the EN": {"the EN", ""}} {
		for at := range text {
			var f chat.StopFilter
			var got chat.Choice
			for _, e := range f.Filter([]chat.Event{{Kind: chat.Text, Text: text[:at]}, {Kind: chat.Text, Text: text[at:]}, {Kind: chat.Finish}}, stops) {
				if got.Add(e); e.Text != strings.ToValidUTF8(e.Text, "") {
					t.Errorf("%q was split inside a character", text)
				}
			}
			if string(got.Text) != want[0] || got.Stop != want[1] {
				t.Errorf("%q split at %d gave %q and %q", text, at, got.Text, got.Stop)
			}
		}
	}
}
