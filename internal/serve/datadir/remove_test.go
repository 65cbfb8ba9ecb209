package datadir

import (
	"strings"
	"testing"
)

func TestRemoveNamesTheModelsThatANameBegins(t *testing.T) {
	f := newFolder(t)
	for _, repo := range []string{"o/SmolLM2-135M-Instruct", "o/SmolLM2-360M", "o/other"} {
		f.publish(repo, 0)
		f.pull("hf:" + repo)
	}
	for typed, want := range map[string]string{
		"smollm2": ": smollm2-135m-instruct, smollm2-360m", "SmolLM2:latest": ": smollm2-135m-instruct, smollm2-360m", "smollm2:135m": ": smollm2-135m-instruct",
	} {
		_, err := f.Remove(t.Context(), typed)
		if err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("removing %s: got %v, want it to end in %q", typed, err, want)
		}
	}
	f.same(3, len(f.names()))
}
