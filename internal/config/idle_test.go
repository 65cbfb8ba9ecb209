package config_test

import (
	"testing"
	"time"

	"drayman/internal/config"
)

func TestAnIdleLimitYieldsToTheFile(t *testing.T) {
	file, err := config.Parse("drayman.yaml", []byte(`
state_dir: state
data_dir: data
models:
  plain: {source: a.gguf}
  own: {source: a.gguf, unload_after: 1h}
  never: {source: a.gguf, unload_after: never}
  hot: {source: a.gguf, hot: true}
  pinned: {source: a.gguf, pinned: true}
  remote: {url: "http://127.0.0.1:1"}
`))
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]time.Duration{"plain": time.Minute, "own": time.Hour}
	for name, m := range file.WithIdleLimit(time.Minute).Models {
		if m.UnloadAfter != want[name] {
			t.Errorf("%s is unloaded after %v, want %v", name, m.UnloadAfter, want[name])
		}
	}
	if file.Models["plain"].UnloadAfter != 0 {
		t.Error("the original was changed")
	}
}
