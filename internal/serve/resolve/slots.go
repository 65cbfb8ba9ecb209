package resolve

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/plan"
)

// slotsID is the same for two launches of llama-server if one can restore the slots that the other has saved. Unlike the
// fingerprint, it identifies files by path, size and time even after they have been hashed. It ignores the flags that a
// reload changes to fit the memory, and includes everything else that could change what a saved cache means.
func slotsID(l *launch.Launch, byPlace map[string]string, hardware string) string {
	ignored := []string{"--n-gpu-layers", "--n-cpu-moe", "--tensor-split"}
	if !scalesByContext(l.About.Architecture) {
		ignored = append(ignored, "--ctx-size", "--kv-unified-per-slot")
	}
	same := *l
	same.Name, same.Command, same.Env = "", nil, map[string]string{}
	for _, word := range plan.Without(plan.StableCommand(l), ignored...) {
		same.Command = append(same.Command, word+filesIn(word))
	}
	for _, entry := range os.Environ() { // the worker inherits these, and takes them for flags
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "LLAMA_ARG_") {
			same.Env[name] = value
		}
	}
	maps.Copy(same.Env, l.Env)
	return same.Fingerprint(nil, fmt.Sprint(hardware, byPlace))
}

// scalesByContext reports whether llama.cpp may choose the architecture's rotary factors by the size of the context.
func scalesByContext(architecture string) bool {
	return slices.Contains([]string{"phi3", "phimoe", "minicpm", "minicpm3"}, architecture)
}

// filesIn describes the files that an argument names, such as adapters in "a.gguf:0.5,b.gguf:1".
func filesIn(word string) string {
	var text strings.Builder
	for _, path := range strings.FieldsFunc(word, func(c rune) bool { return c == ',' || c == ':' }) {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			fmt.Fprintf(&text, " %d %d", info.Size(), info.ModTime().UnixNano())
		}
	}
	return text.String()
}
