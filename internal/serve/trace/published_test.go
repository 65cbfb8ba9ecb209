package trace

import (
	"bufio"
	"fmt"
	"strings"
	"testing"
	"time"

	"drayman/internal/test/testkit"
)

func load(t *testing.T, text string, o Options) (Trace, error) {
	t.Helper()
	return Load(t.Context(), testkit.Save(t, t.TempDir(), "trace", []byte(text)), o)
}

func (t Trace) length() time.Duration { return t.Arrivals[len(t.Arrivals)-1].At.Sub(t.Arrivals[0].At) }

const burstHeader = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"

func jsonRow(at any, prompt int, ids string) string {
	return fmt.Sprintf(`{"timestamp": %v, "input_length": %d, "output_length": 7, "hash_ids": [%s]}`+"\n", at, prompt, ids)
}

func TestUnitOfTime(t *testing.T) {
	two := func(name, first, last string) string {
		return name + ",prompt_tokens,output_tokens\n" + first + ",1,1\n" + last + ",1,1\n"
	}
	for name, c := range map[string]struct {
		text  string
		unit  Unit
		want  time.Duration
		doubt string
	}{
		"Mooncake":            {text: jsonRow(40000, 9, "1") + jsonRow(3040000, 9, "2"), want: 50 * time.Minute},
		"Mooncake, pasted":    {text: "My trace\n```json\n" + jsonRow(0, 9, "1") + jsonRow(3000, 9, "2") + "```\n", want: 3 * time.Second},
		"Mooncake as a table": {text: "timestamp,input_length,output_length,hash_ids\n0,9,7,[1]\n\"3,000\",600,7,\"[1, 2]\"\n", want: 3 * time.Second},
		"with fractions":      {text: jsonRow(0, 9, "1") + jsonRow(1.5, 9, "2"), want: 1500 * time.Microsecond, doubt: "these have fractions"},
		"BurstGPT":            {text: burstHeader + "40000,GPT-4,1,1,2,API log\n940000.0,GPT-4,0,0,0,API log\n", want: 250 * time.Hour},
		"from a spreadsheet":  {text: "Timestamp;Model;Request tokens;Response tokens\n5;GPT-4;1;1\n3.605;GPT-4;1;1\n", want: time.Hour},
		"short gaps":          {text: two("time", "0", "20"), want: 20 * time.Second},
		"long gaps":           {text: two("time", "0", "3000"), want: 50 * time.Minute, doubt: "50m0s if the times are seconds, and 3s if"},
		"Unix time":           {text: two("time", "1700000000", "1700900000"), want: 250 * time.Hour},
		"the column says":     {text: two("Time (ms)", "0", "3600000"), want: time.Hour},
		"the caller says":     {text: two("time", "0", "3600000"), unit: Milliseconds, want: time.Hour},
		"the caller wins":     {text: jsonRow(0, 9, "1") + jsonRow(1.5, 9, "2"), unit: Seconds, want: 1500 * time.Millisecond},
	} {
		got, err := load(t, c.text, Options{Unit: c.unit})
		if err != nil || got.length() != c.want || !strings.Contains(got.Doubt, c.doubt) || (got.Doubt == "") != (c.doubt == "") {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	// The whole file counts, and not only the span.
	if _, err := load(t, two("time", "0", "3600000"), Options{Span: time.Minute}); err == nil || !strings.Contains(err.Error(), "--time-unit") {
		t.Errorf("an hour of milliseconds: got %v", err)
	}
}

func TestSharedPrefixes(t *testing.T) {
	const sessions = "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
	for name, c := range map[string]struct {
		text string
		want int
	}{
		"two blocks":          {jsonRow(0, 1100, "1,2,3") + jsonRow(1, 1600, "1,2,4,5"), 1024},
		"the same prompt":     {jsonRow(0, 600, "1,2") + jsonRow(1, 600, "1,2"), 600},
		"only a later block":  {jsonRow(0, 1024, "1,2") + jsonRow(1, 1024, "3,2"), 0},
		"blocks of 16":        {jsonRow(0, 40, "1,2,3") + jsonRow(1, 48, "1,2,4"), 32},
		"a session":           {sessions + "0,x,1,GPT-4,100,20,120,Conversation log\n9,x,1,GPT-4,150,5,155,Conversation log\n", 120},
		"a history cut short": {sessions + "0,x,1,GPT-4,100,20,120,Conversation log\n9,x,1,GPT-4,90,5,95,Conversation log\n", 0},
		"no session":          {sessions + "0,,1,GPT-4,100,20,120,API log\n9,,1,GPT-4,150,5,155,API log\n", 0},
	} {
		got, err := load(t, c.text, Options{})
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if shared := Common(got.Arrivals[0].Prefix, got.Arrivals[1].Prefix).Len(); shared != c.want {
			t.Errorf("%s: they share %d tokens, want %d", name, shared, c.want)
		}
	}
}

func TestASpanKeepsFewRowsInAnyOrder(t *testing.T) {
	const rows = 50_000
	for name, second := range map[string]func(int) int{
		"rising": func(i int) int { return i }, "falling": func(i int) int { return rows - 1 - i }, "mixed": func(i int) int { return (i + 1) * 7919 % rows },
	} {
		var text strings.Builder
		text.WriteString(burstHeader)
		for i := range rows {
			fmt.Fprintf(&text, "%d,GPT-4,%[1]d,1,0,API log\n", second(i))
		}
		r := &reader{}
		r.window = window{span: time.Minute, valid: r.validReading}
		if err := r.read(bufio.NewReaderSize(strings.NewReader(text.String()), maxRow)); err != nil || cap(r.window.rows) > rows/20 {
			t.Fatalf("%s: made room for %d rows, %v", name, cap(r.window.rows), err)
		}
		got, err := r.finish()
		if err != nil || len(got.Arrivals) != 61 || got.Arrivals[0].Prompt != 0 || got.Arrivals[60].Prompt != 60 {
			t.Errorf("%s: got %d rows, %v", name, len(got.Arrivals), err)
		}
	}
}

func TestARowBeyondTheSpanSettlesTheOrderOfDayAndMonth(t *testing.T) {
	got, err := load(t, header+"1/2/2030 0:00,1,1\n1/3/2030 0:00,2,1\n2/2/2030 0:00,3,1\n2/20/2030 0:00,4,1\n", Options{Span: 48 * time.Hour})
	if err != nil || len(got.Arrivals) != 2 || got.Arrivals[1].Prompt != 2 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestErrorsInJSONLines(t *testing.T) {
	good := jsonRow(0, 9, "1")
	for text, want := range map[string]string{
		good + good[:30]:                      "is not a whole JSON object",
		good + `{"timestamp": 1}`:             "lacks one of the keys",
		good + jsonRow(1, -9, "1"):            `line 2: input_length is "-9"`,
		good + jsonRow(1, 9, `"x"`):           `line 2: hash_ids has "x"`,
		"[\n" + good + "]":                    "one JSON list",
		"\x1f\x8b\x08\x00\x00\x00\x00\x00abc": "unpack it",
	} {
		if _, err := load(t, text, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
