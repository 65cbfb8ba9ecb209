package library

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"drayman/internal/model/hub/hubtest"
)

func TestEveryKindOfOldRevisionIsLeftOver(t *testing.T) {
	h := hubtest.New(t)
	l := converting(t.TempDir(), new(atomic.Int32))
	var revisions [2][]string
	for i, text := range []string{"old", "new"} {
		h.Commit("o/split", hubtest.Files{"Q8_0/a-00001-of-00002.gguf": text, "Q8_0/a-00002-of-00002.gguf": text, "mmproj-F16.gguf": text})
		h.Commit("o/voice", hubtest.Files{"en/v.onnx": text, "en/v.onnx.json": text})
		h.Commit("o/raw", hubtest.Files{"config.json": llama, "model.safetensors": text})
		folder, err := l.PullFolder(t.Context(), "hf:o/raw")
		if err != nil {
			t.Fatal(err)
		}
		revisions[i] = folder.paths()
		for _, source := range []string{"hf:o/split", "hf:o/voice", "hf:o/raw", "hf:o/raw:q8_0"} {
			m, err := l.Pull(t.Context(), source)
			if err != nil {
				t.Fatal(err)
			}
			revisions[i] = append(revisions[i], m.paths()...)
		}
	}
	var got []string
	for _, left := range l.Leftovers(func(string) bool { return false }) {
		got = append(got, left.files...)
	}
	slices.Sort(got)
	slices.Sort(revisions[0])
	if !slices.Equal(got, revisions[0]) {
		t.Errorf("left over: %q\nwant: %q", got, revisions[0])
	}
}

func TestOnlyWhatALocalConversionMadeIsDeleted(t *testing.T) {
	l, source := converting(t.TempDir(), new(atomic.Int32)), t.TempDir()
	must := func(errs ...error) {
		t.Helper()
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
	must(os.WriteFile(source+"/config.json", []byte(llama), 0o600), os.WriteFile(source+"/model.safetensors", []byte("weights"), 0o600))
	unneeded := func(string) bool { return false }
	prune := func(needed func(string) bool) {
		for _, left := range l.Leftovers(needed) {
			must(l.RemoveLeftover(left))
		}
	}
	for _, removeFirst := range []bool{false, true} {
		m, err := l.Get(t.Context(), source)
		must(err)
		mine := filepath.Join(filepath.Dir(m.Path), "tuned-Q8_0.gguf")
		must(os.WriteFile(mine, []byte("mine"), 0o600))
		prune(func(path string) bool { return path == m.Path })
		_, err = os.Stat(m.Path)
		must(err)
		if removeFirst {
			_, err = l.Remove(source, unneeded, func() {})
			must(err)
		}
		prune(unneeded)
		if left := children(filepath.Dir(m.Path)); !slices.Equal(left, []string{mine}) {
			t.Errorf("got %q, want only %s", left, mine)
		}
	}
}
