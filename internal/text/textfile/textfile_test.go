package textfile

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

func TestSpellings(t *testing.T) {
	const text = "a: é甲\nb: 2\n"
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	spellings := []string{text, "\ufeff" + windows, strings.ReplaceAll(text, "\n", "\r")}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		wide, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(windows)
		spellings = append(spellings, wide)
	}
	for _, s := range spellings {
		if got, err := ReadFrom("f", strings.NewReader(s), 100); err != nil || string(got) != text {
			t.Errorf("%q: got %q, %v", s, got, err)
		}
	}
}

func TestRefusedFiles(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "f")
	for content, want := range map[string]error{
		"": ErrEmpty, "\ufeff \r\n": ErrEmpty, "GGUF\x03\x00\x00\x00": ErrBinary, "\ufeffa\ncaf\xe9": ErrEncoding, strings.Repeat("a", 1025): ErrTooLarge,
	} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Read(path, 1024); !errors.Is(err, want) || !strings.HasPrefix(err.Error(), path) {
			t.Errorf("%.20q: got %v, want %v", content, err, want)
		}
	}
	for path, want := range map[string]error{dir: ErrFolder, path + "x": fs.ErrNotExist, "/dev/zero": ErrTooLarge} {
		if _, err := Read(path, 1024); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", path, err, want)
		}
	}
}

type document struct {
	At   time.Time
	Rows []struct {
		N    int
		Tags map[string]string
	}
}

const good = `{"at": "2026-01-01T00:00:00Z", "new": [true, null],` + "\n" + `"rows": [{"n": -1}, {"n": 20, "tags": {"é": "b"}}]}`

func TestJSONErrors(t *testing.T) {
	for _, c := range [][2]string{
		{strings.Replace(good, " 20", ` "20"`, 1), "f:2:27: rows[1].n: wrong type: expected a whole number, found text"},
		{strings.Replace(good, " 20", " 2.5", 1), "f:2:27: rows[1].n: wrong type: expected a whole number, found 2.5"},
		{strings.Replace(good, `"b"`, `[1]`, 1), "f:2:45: rows[1].tags.é: wrong type: expected text, found a list"},
		{strings.Replace(good, `"tags"`, `"n"`, 1), "f:2:31: rows[1].n: duplicate key, already set on line 2"},
		{strings.Replace(good, "T00", " 00", 1), "f:1:8: at: expected a time"},
		{strings.Replace(good, "-1}", "-1,}", 1), "f:2:19: rows[0]: not valid JSON: unexpected '}': remove the comma"},
		{strings.Replace(good, "20,", "20", 1), "f:2:30: rows[1]: not valid JSON: unexpected '\"': a comma"},
		{good + "\n,", "f:3:1: trailing text"},
		{`{"rows": [{"n": `, "f:1:16: rows[0].n: the file ends too soon"},
		{`{"\u001b": 1, "\u001b": 2}`, `f:1:15: "\x1b": duplicate`},
		{`[1]`, "f:1:1: wrong type: expected an object, found a list"},
		{"<html>", "f:1:1: this is not JSON"},
		{strings.Repeat("[", 1e6), "f:1:65: nested more than 64"},
	} {
		if err := DecodeJSON("f", []byte(c[0]), new(document)); err == nil || !strings.HasPrefix(err.Error(), c[1]) {
			t.Errorf("%.200s:\n got %v\nwant %s", c[0], err, c[1])
		}
	}
}

func TestEveryCutIsCalledTruncated(t *testing.T) {
	var d document
	if err := DecodeJSON("f", []byte(good), &d); err != nil || d.Rows[1].Tags["é"] != "b" {
		t.Fatal(d, err)
	}
	for n := 1; n < len(good); n++ {
		if err := DecodeJSON("f", []byte(good[:n]+"\n"), &d); !errors.Is(err, ErrTruncated) {
			t.Errorf("%s: %v", good[:n], err)
		}
	}
}

func TestFieldError(t *testing.T) {
	for field, want := range map[string]string{"rows[1].n": "f:2:27", "rows[0].absent": "f:2:10", "rowsx": "f:1:1"} {
		if got := FieldError("f", []byte(good), field, "not %d", 3).Error(); got != want+": "+field+": not 3" {
			t.Errorf("got %s, want it at %s", got, want)
		}
	}
}

func FuzzDecodeJSON(f *testing.F) {
	f.Add([]byte(good))
	f.Fuzz(func(t *testing.T, text []byte) {
		if DecodeJSON("f", text, new(document)) == nil && !json.Valid(text) {
			t.Error("accepted what is not JSON")
		}
	})
}
