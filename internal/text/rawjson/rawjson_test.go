package rawjson

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestWithKeepsEveryOtherByte(t *testing.T) {
	for in, want := range map[string]string{
		`{}`: `{"a":1,"b":2}`,
		"\ufeff" + `{ "x" : 1.50, "\u0061": [] }`: `{ "x" : 1.50, "\u0061": 1 ,"b":2}`,
		`{"b":0,"x":{"a":"\\"},"b":"}"}` + "\n":   `{"b":2,"x":{"a":"\\"},"b":2,"a":1}` + "\n",
	} {
		o, err := Parse([]byte(in))
		if got := string(o.With(Edit{"a", "1"}, Edit{"b", "2"})); err != nil || got != want {
			t.Errorf("%s gave %s, %v; want %s", in, got, err, want)
		}
	}
}

func TestEveryPrefixIsTorn(t *testing.T) {
	const whole = `{"a":[true,null,-1.5e+3,{"b":"\"\\"}],"c":false}`
	for n := 1; n < len(whole); n++ {
		if _, err := Parse([]byte(whole[:n])); !errors.Is(err, ErrTorn) {
			t.Errorf("%s: %v", whole[:n], err)
		}
	}
}

func TestElementsOfAnyLength(t *testing.T) {
	long := `"` + strings.Repeat(`x\"`, longElement) + `"`
	want := []string{"1", long, `{"a":[` + long + `]}`, "[]", `[` + long + `]`}
	o, err := Parse([]byte(`{"x":[` + long + `],"a":[0],"a":[ ` + strings.Join(want, " ,\n") + ` ],"e":[],"s":"["}`))
	if err != nil {
		t.Fatal(err)
	}
	for _, o := range []Object{o, o.Without(func(key string) bool { return key == "x" })} {
		var got []string
		for _, key := range []string{"a", "e", "s", "missing"} {
			o.Elements(key, func(element []byte) { got = append(got, string(element)) })
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got %.20q", got)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{`{}`, `{"a":[1,"x\"",{"k":null}],"k":0}`, `{"a":1,}`, `{"a":01}`, `{"a":tru}`, `{} x`, `{"a":[1,]}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		o, err := Parse([]byte(text))
		var want map[string]json.RawMessage
		if json.Unmarshal([]byte(text), &want) != nil || want == nil {
			plain := !strings.ContainsFunc(text, func(r rune) bool { return r == '\\' || r < ' ' || r > '~' })
			if err == nil && plain {
				t.Fatalf("accepted %q", text)
			}
			return
		}
		if len(text) > MaxDepth || !utf8.ValidString(text) {
			return
		}
		var got map[string]json.RawMessage
		want["k"] = json.RawMessage("7")
		if err != nil || json.Unmarshal(o.With(Edit{"k", "7"}), &got) != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%q: %v, edited to %s", text, err, o.With(Edit{"k", "7"}))
		}
	})
}

func BenchmarkParseMegabyte(b *testing.B) {
	text := []byte(`{"messages":[{"content":"` + strings.Repeat("a word or two ", 75_000) + `"}],"model":"m"}`)
	for b.Loop() {
		if _, err := Parse(text); err != nil {
			b.Fatal(err)
		}
	}
}

func TestParserReusesItsMemory(t *testing.T) {
	var p Parser
	first, second := []byte(`{"a":1,"b":2}`), []byte(`{"c":3}`)
	var got Object
	allocations := testing.AllocsPerRun(10, func() {
		for _, text := range [][]byte{first, second} {
			var err error
			got, err = p.Parse(text)
			if err != nil {
				t.Fatal(err)
			}
		}
	})
	if allocations != 0 || got.Raw("b") != nil || string(got.Raw("c")) != "3" {
		t.Errorf("got %v allocations, b = %s and c = %s; want none, no b, and 3", allocations, got.Raw("b"), got.Raw("c"))
	}
}
