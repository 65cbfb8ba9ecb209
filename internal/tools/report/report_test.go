package report

import (
	"encoding/xml"
	"errors"
	"flag"
	"io"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var pageFile = flag.String("page", "", "write a sample page to this file, to look at")

func charts(name string, a Axis, v, w float64) []Chart {
	a.Label = name
	limit := []Reference{{w, name}}
	return []Chart{
		Lines{name, a, a, []Series{{name, []Point{{v, w, v, w}, {w, v, 0, 0}}, false}, {}}, limit},
		Bars{name, a, []string{name}, []Group{{name, []Bar{{v, Bad, name}, {Value: w}}}}},
		Scatter{name, a, a, []Dot{{v, w, name, name, true, Good}, {w, v, name, "", true, Plain}}, limit, limit, name, name, name, name},
	}
}

func TestTextStaysText(t *testing.T) {
	const text = `"'><script src=x>&`
	p := New(text, text)
	p.Heading(text)
	p.Text(text)
	p.List(text)
	p.Note(Mark(text), text)
	p.Facts(Fact{text, text}, Fact{"valueless", ""})
	p.Table(Table{[]string{text}, [][]Cell{{{text, Good, text}, {Text: "1"}}}})
	for _, c := range charts(text, Axis{}, 1, 2) {
		p.Chart(c)
	}
	html := p.HTML()
	for part, want := range map[string]bool{"<script": false, `"'`: false, "valueless": false, "&lt;script": true, `class="good"`: true, "<svg": true} {
		if strings.Contains(string(html), part) != want {
			t.Errorf("the page has %s: want %v", part, want)
		}
	}
}

func TestAnyValuesMakeSoundSVG(t *testing.T) {
	value := rapid.OneOf(rapid.Float64(), rapid.Float64Range(0, 1000), rapid.SampledFrom([]float64{0, 1, math.NaN(), math.Inf(1)}))
	rapid.Check(t, func(t *rapid.T) {
		axis := rapid.SampledFrom([]Axis{{}, {Whole: true, Tight: true}, {Log2: true}, {Tight: true}}).Draw(t, "axis")
		for _, c := range charts("\x00"+rapid.StringN(0, 2, -1).Draw(t, "name"), axis, value.Draw(t, "v"), value.Draw(t, "w")) {
			svg := c.SVG(360).String()
			if strings.Contains(svg, "NaN") || strings.Contains(svg, "Inf") {
				t.Fatal(svg)
			}
			if err := xml.Unmarshal([]byte(svg), new(struct{})); err != nil && !errors.Is(err, io.EOF) {
				t.Fatal(err, svg)
			}
		}
	})
}

func TestTicksAreRound(t *testing.T) {
	for _, c := range []struct {
		axis      Axis
		low, high float64
		want      string
	}{
		{Axis{}, 3, 93, "0 20 40 60 80 100"},
		{Axis{}, 0.1, 0.3, "0 0.1 0.2 0.3"},
		{Axis{}, -7, 3, "-8 -6 -4 -2 0 2 4"},
		{Axis{}, 0, 0, "0 0.2 0.4 0.6 0.8 1"},
		{Axis{}, 1, 14_000, "0 5k 10k 15k"},
		{Axis{Tight: true}, 101, 109, "100 102 104 106 108 110"},
		{Axis{Whole: true}, 1, 1, "0 1"},
		{Axis{Whole: true}, 1, 2, "0 1 2"},
		{Axis{Whole: true}, 3, 93, "0 20 40 60 80 100"},
		{Axis{Whole: true, Tight: true}, 4, 4, "3 4 5"},
		{Axis{Log2: true}, 512, 8000, "512 1k 2k 4k 8k"},
	} {
		s := c.axis.fit([]float64{c.low, c.high}, 5)
		var ticks []string
		for _, tick := range s.ticks {
			ticks = append(ticks, s.tick(tick))
		}
		if got := strings.Join(ticks, " "); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
	s := Axis{Log2: true}.fit([]float64{1, 64}, 5)
	s.from, s.to = 200, 0
	if math.Abs(s.at(8)-100) > 1e-6 {
		t.Errorf("8 is at %v, not midway from 1 to 64", s.at(8))
	}
}

func TestNumber(t *testing.T) {
	for v, want := range map[float64]string{0: "0", 0.012345: "0.0123", 12.345: "12.3", 99.99: "100", -123456.7: "-123,457", 1234567: "1,234,567", math.Inf(1): "-"} {
		if got := Number(v); got != want {
			t.Errorf("%v: got %s, want %s", v, got, want)
		}
	}
}

func TestMilliseconds(t *testing.T) {
	for ms, want := range map[float64]string{0.25: "0.25 ms", 999.4: "999 ms", 999.7: "1 s", 12_345: "12.3 s"} {
		if got := Milliseconds(ms); got != want {
			t.Errorf("%v: got %s, want %s", ms, got, want)
		}
	}
}

func TestCSVCellsStayText(t *testing.T) {
	for cell, want := range map[string]string{
		"=1+1": "'=1+1", "\t@A1": "' @A1", "-t 4": "'-t 4", "a;=B1": "a;'=B1", "-1.5": "-1.5", "+3%": "+3%", "a-b": "a-b", `a,"b"`: `"a,""b"""`, "é": "\ufeffé",
	} {
		var out strings.Builder
		if err := WriteCSV(&out, [][]string{{cell}}); err != nil || out.String() != want+"\n" {
			t.Errorf("%q: got %q, %v", cell, out.String(), err)
		}
	}
}

func TestSamplePage(t *testing.T) {
	p := New("Speed of a model", "An example with invented figures")
	p.Note(Bad, "One gate failed: prefill at 32k tokens is 14% slower than its baseline.")
	p.Facts(Fact{"Hardware", "one card"}, Fact{"Fingerprint", strings.Repeat("0123abcd", 8)})
	p.Heading("Results")
	p.Table(Table{Header: []string{"Step", "Tokens/s", "Gate", "Note"}, Rows: [][]Cell{
		{{Text: "prefill 512"}, {Text: "9,120"}, {"passed", Good, "within 1%"}, {}},
		{{Text: "prefill 32k"}, {Text: "610"}, {"failed", Bad, ""}, {Text: strings.Repeat("a long remark ", 6)}},
		{{Text: "decode"}, {Text: "-"}, {"no baseline", Unknown, ""}, {}},
	}})
	p.Chart(Lines{"Prefill by the length of the prompt, against the best run known", Axis{Label: "Prompt tokens", Log2: true}, Axis{Label: "Tokens a second"}, []Series{
		{"this run", []Point{{512, 9120, 8000, 9900}, {4096, 12000, 11000, 12500}, {32768, 6100, 5900, 6500}}, false},
		{"baseline", []Point{{X: 512, Y: 9000}, {X: 4096, Y: 11000}, {X: 32768, Y: 7100}}, true},
	}, []Reference{{5000, "floor"}}})
	p.Chart(Bars{"Decode", Axis{Label: "Tokens a second"}, []string{"before", "after"}, []Group{
		{"one stream", []Bar{{Value: 80}, {Value: 91}}},
		{"sixteen streams at once", []Bar{{Value: 410}, {Value: math.NaN(), Text: "failed"}}},
	}})
	p.Chart(Scatter{"Latency and throughput", Axis{Label: "Seconds", Tight: true}, Axis{Label: "Tokens a second"}, []Dot{
		{1, 20, "1 slot", "", true, Plain}, {2, 50, "4 slots", "", true, Good}, {9, 70, "16 slots", "", true, Bad}, {2.2, 30, "default", "", false, Plain},
	}, []Reference{{4, "limit"}}, nil, "front", "others", "chosen", "over the limit"})
	html := p.HTML()
	for _, want := range []string{`<td class=" figure">9,120`, `title="within 1%"`, "this run at 4,096: 12,000 (11,000 to 12,500)", ">4 slots<", ">limit<", ">floor<"} {
		if !strings.Contains(string(html), want) {
			t.Errorf("the page lacks %s", want)
		}
	}
	if slices.ContainsFunc([]string{"src=", "href=", "url(", "@import"}, func(s string) bool { return strings.Contains(string(html), s) }) {
		t.Error("the page asks for something outside itself")
	}
	if *pageFile != "" {
		if err := p.Write(*pageFile); err != nil {
			t.Fatal(err)
		}
	}
}
