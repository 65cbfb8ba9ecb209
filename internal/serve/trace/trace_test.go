package trace

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func readText(t *testing.T, text string) ([]Arrival, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "trace")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Read(path)
}

const header = "TIMESTAMP,ContextTokens,GeneratedTokens\n"

func TestSpellingsOfOneTrace(t *testing.T) {
	rows := func(a, b string) string { return header + a + ",1200,10\n" + b + ",30,8\n" }
	plain := rows("2023-11-16 18:17:03.5000000", "2023-11-16 18:17:05")
	for name, text := range map[string]string{
		"plain":        plain,
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"UTF-16":       "\xff\xfe" + strings.Join(strings.Split(plain, ""), "\x00") + "\x00",
		"tabs":         strings.ReplaceAll(plain, ",", "\t"),
		"spreadsheet":  "Requests;;\n;;\nOutput tokens;Time;Note;Prompt tokens\n10,00;16.11.2023 18:17:03,5;;1.200\n;;;\n8;16.11.2023 18:17:05;x;30",
		"unsorted":     header + "1.5,30,8\n0,1.2E+03,10\n",
		"zones":        rows("2023-11-16T18:17:03.5Z", "2023-11-16T19:17:05+01:00"),
		"US":           rows("11/16/2023 6:17:03.5 pm", "11/16/2023 6:17:05 PM"),
		"either order": rows("01/02/2024 18:17:03.5", "01/02/2024 18:17:05"),
		"Unix ms":      rows("1700158623500", "1700158625000"),
	} {
		got, err := readText(t, text)
		if err != nil || len(got) != 2 || got[1].At.Sub(got[0].At) != 1500*time.Millisecond ||
			got[0].Prompt != 1200 || got[0].Output != 10 || got[1].Prompt != 30 || got[1].Output != 8 {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestErrorsNameLineAndValue(t *testing.T) {
	const good = `{"v":1,"at":"2030-01-01T00:00:00Z","model":"a"}` + "\n"
	for text, want := range map[string]string{
		"":                              "holds no requests",
		header:                          "holds no requests",
		"a,b\n1,2\n":                    "needs the columns",
		"time," + header:                `line 1: column "TIMESTAMP" repeats`,
		header + "0,1,2\n\n1,-5,2\n":    `line 4: ContextTokens is "-5"`,
		header + "0,1\n":                `line 2: GeneratedTokens is ""`,
		header + "0,1.5,2\n":            `line 2: ContextTokens is "1.5"`,
		header + "0,1,200,2\n":          `line 2: "0,1,200,2" has 4 cells`,
		header + "0,1,2\nsoon,1,2\n":    `line 3: cannot read the time "soon"`,
		header + "45246.76,1,2\n":       "spreadsheet's day number",
		good + "{\"v\":1,\"at\n" + good: "line 2",
		good + `{"v":2,"at":5}`:         "line 2 is of version 2",
		header + "1/2/2024 0:00,1,2\n2/2/2024 0:00,1,2\n": `line 3: in "2/2/2024 0:00" the day or the month`,
	} {
		if _, err := readText(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestAzureTraces(t *testing.T) {
	for name, rows := range map[string]int{"azure2023_code.csv": 8819, "azure2023_conv_30min.csv": 10111} {
		got, err := Read(filepath.Join("../../../../shared/traces", name))
		if os.IsNotExist(err) {
			t.Skip("the Azure traces are not beside the repository")
		}
		if err != nil || len(got) != rows {
			t.Errorf("%s: got %d rows, %v", name, len(got), err)
		}
	}
}

func arrival(n int) Arrival {
	return Arrival{
		At: time.Unix(int64(n), 0).UTC(), Model: "chat", Class: "batch", Key: "agents", DeadlineMs: 5,
		Rough: 9, Prompt: 10, Cached: 4, Output: n, MaxTokens: 99, Outcome: Answered,
	}
}

func flush(r *Recorder) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	r.Run(ctx)
}

func TestRecordRotatesAndKeepsTheLatest(t *testing.T) {
	dir := t.TempDir()
	r := NewRecorder(dir, slog.Default())
	r.limit = 1000
	for n := range 50 {
		r.Add(arrival(n))
		flush(r)
	}
	got, err := Read(dir)
	if err != nil || len(got) < 5 {
		t.Fatalf("got %d requests, %v", len(got), err)
	}
	for i, a := range got {
		if diff := cmp.Diff(arrival(50-len(got)+i), a); diff != "" {
			t.Fatal(diff)
		}
	}
	for _, name := range []string{currentFile, previousFile} {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Size() > r.limit || info.Mode().Perm() != 0o600 {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
}

func TestTornLineIsPassedOverAndThenRemoved(t *testing.T) {
	dir := t.TempDir()
	r := NewRecorder(dir, slog.Default())
	r.Add(arrival(1))
	r.Add(arrival(2))
	flush(r)
	path := filepath.Join(dir, currentFile)
	if text, err := os.ReadFile(path); err != nil || os.Truncate(path, int64(len(text)-20)) != nil {
		t.Fatal("cannot tear the record", err)
	}
	if got, err := Read(dir); !cmp.Equal(got, []Arrival{arrival(1)}) {
		t.Errorf("got %v, %v", got, err)
	}
	r.Add(arrival(3))
	flush(r)
	if got, err := Read(dir); !cmp.Equal(got, []Arrival{arrival(1), arrival(3)}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestAStuckDiskHoldsNobodyUp(t *testing.T) {
	var log strings.Builder
	r := NewRecorder(t.TempDir(), slog.New(slog.NewTextHandler(&log, nil)))
	for n := range backlog + 7 {
		r.Add(arrival(n))
	}
	flush(r)
	if !strings.Contains(log.String(), "fell behind by 7 requests") {
		t.Errorf("the log is %q", &log)
	}
}
