package importer

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestAnyTextComesBackAsItWas(t *testing.T) {
	long := strings.Repeat("x", lineWidth)
	for _, text := range []string{"plain", "no", "1.0", "a: b #c", `"'\`, "two\nlines\n", "\x1b[2J\t", "é😀\u00a0\u2028", " *&! ", "~/x", "{[", "-"} {
		words := Command{"run", "${PORT}", text, long}
		model := Map{{Key: "cmd", Value: words, Comment: text}, {Key: "system", Value: text}}
		r := Result{Header: text, File: Map{{Key: "models", Value: Map{{Key: "m", Value: model}}}}, Notes: []Note{{Dropped, 1, text, text}}}
		cfg, err := r.Check("drayman.yaml")
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		if m := cfg.Models["m"]; !slices.Equal(m.Cmd, words) || m.Params.System != text {
			t.Errorf("%q came back as %q and %q", text, m.Cmd, m.Params.System)
		}
	}
}

func TestWriteReplacesOnlyIfAsked(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "drayman.yaml")
	if err := (Result{Header: "first"}).Write(path, false); err != nil {
		t.Fatal(err)
	}
	second := Result{Header: "second", Private: true}
	err := second.Write(path, false)
	if text, _ := os.ReadFile(path); err == nil || string(text) != "# first\n" {
		t.Errorf("the file has %q, with error %v", text, err)
	}
	if err := second.Write(path, true); err != nil {
		t.Fatal(err)
	}
	if info, _ := os.Stat(path); info.Mode().Perm() != 0o600 {
		t.Errorf("a private file has mode %v", info.Mode())
	}
}
