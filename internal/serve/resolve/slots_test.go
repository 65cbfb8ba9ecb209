package resolve

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"drayman/internal/core/launch"
)

func TestSlotsOutliveOnlyChangesThatKeepTheirMeaning(t *testing.T) {
	adapter := filepath.Join(t.TempDir(), "adapter.gguf")
	id := func(architecture, flags string, slots int) string {
		command := append(strings.Fields("llama-server --model m.gguf "+flags), "--lora-scaled", adapter+":0.5")
		return slotsID(&launch.Launch{Command: command, Slots: slots, About: launch.About{Architecture: architecture}}, nil, "")
	}
	const usual = "--ctx-size 4096 --parallel 1 --n-gpu-layers 9"
	first := id("llama", usual, 1)
	if id("llama", "--ctx-size 8192 --parallel 8 --kv-unified --n-gpu-layers 7", 8) != first {
		t.Error("a larger, shared cache has another id")
	}
	if id("llama", "--ctx-size 4096 --parallel 2", 2) == first || id("llama", usual+" --rope-scale 2", 1) == first {
		t.Error("separate caches, or other positions, have the same id")
	}
	if id("phi3", "--ctx-size 4096", 1) == id("phi3", "--ctx-size 8192", 1) {
		t.Error("Phi-3 has the same id in a long context")
	}
	if err := os.WriteFile(adapter, []byte("new"), 0o600); err != nil || id("llama", usual, 1) == first {
		t.Errorf("another adapter has the same id (%v)", err)
	}
	first = id("llama", usual, 1)
	t.Setenv("LLAMA_ARG_ROPE_SCALE", "2")
	if id("llama", usual, 1) == first {
		t.Error("an inherited flag does not count")
	}
}
