package chat

import (
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"pgregory.net/rapid"

	"drayman/internal/text/rawjson"
)

// conversation makes a request of words such as "u1": the first letter of a role, and anything to tell it by.
func conversation(words ...string) Request {
	roles := map[byte]string{'s': System, 'd': Developer, 'u': User, 'a': Assistant, 't': ToolRole}
	var d Draft
	for _, word := range words {
		d.Messages = append(d.Messages, Message{Role: roles[word[0]], Content: TextContent(word)})
	}
	r, _ := d.Request()
	return r
}

func outline(r Request) string {
	var turns []string
	r.Body.Elements("messages", func(m []byte) {
		turns = append(turns, gjson.GetBytes(m, "role").Str+":"+strings.ReplaceAll(gjson.GetBytes(m, "content").Str, "\n\n", "+"))
	})
	return strings.Join(turns, " ")
}

func TestFoldSystem(t *testing.T) {
	for given, want := range map[string]string{
		"u1":                   "",
		"s1 u1 a1 t1":          "",
		"d1 u1":                "system:d1 user:u1",
		"s1 d1 d2 u1":          "system:s1+d1+d2 user:u1",
		"s1 s2":                "system:s1+s2",
		"s1 u1 s2":             "system:s1 user:u1+s2",
		"u1 s1 a1":             "user:u1+s1 assistant:a1",
		"u1 a1 s1 d1 u2":       "user:u1 assistant:a1 user:s1+d1+u2",
		"u1 a1 s1 a2":          "user:u1 assistant:a1 user:s1 assistant:a2",
		"u1 a1 s1":             "user:u1 assistant:a1 user:s1",
		"u1 a1 s1 t1 s2 t2 a2": "user:u1 assistant:a1 tool:t1 tool:t2+<system>+s1+s2+</system> assistant:a2",
		"u1 a1 t1 s1 u2":       "user:u1 assistant:a1 tool:t1 user:s1+u2",
	} {
		r := conversation(strings.Fields(given)...)
		folded, changed := r.FoldSystem()
		if want == "" {
			if changed || string(folded.Body.Bytes()) != string(r.Body.Bytes()) {
				t.Errorf("%s was changed to %s", given, outline(folded))
			}
		} else if got := outline(folded); !changed || got != want {
			t.Errorf("%s: got %s, want %s", given, got, want)
		}
	}
}

func TestFoldSystemKeepsPartsAndOtherFields(t *testing.T) {
	body, _ := rawjson.Parse([]byte(`{"x":1,"messages":[{"role":"developer","content":[{"type":"text","text":"a"},{"type":"text","text":"b\""}]},` +
		`{"role":"user","name":"n","content":[{"type":"image_url"}]},{"role":"system","content":"c"}]}`))
	folded, _ := Request{Body: body}.FoldSystem()
	want := `{"x":1,"messages":[{"role":"system","content":"a\nb\""},` +
		`{"role":"user","name":"n","content":[{"type":"image_url"},{"type":"text","text":"c"}]}]}`
	if got := string(folded.Body.Bytes()); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

// What was sent for one turn is the beginning of what is sent once its reply has been added, whatever follows.
func TestFoldSystemKeepsThePrefix(t *testing.T) {
	words := rapid.SliceOfN(rapid.SampledFrom([]string{"s!", "d!", "u", "a", "t"}), 1, 8)
	rapid.Check(t, func(t *rapid.T) {
		first := words.Draw(t, "first")
		all := append(append(first[:len(first):len(first)], "a"), words.Draw(t, "later")...)
		before, _ := conversation(first...).FoldSystem()
		after, _ := conversation(all...).FoldSystem()
		got := outline(after)
		if !strings.HasPrefix(got, outline(before)+" assistant:") {
			t.Fatalf("%s does not go on from %s", got, outline(before))
		}
		if strings.Contains(got, " system:") || strings.Count(got, "!") != strings.Count(strings.Join(all, ""), "!") {
			t.Fatalf("%v became %s", all, got)
		}
	})
}
