package app

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/engine/llamacpp/plan"
)

func cachePolicy(cfg *config.Config) checkpoint.Policy {
	owners := []string{cfg.CacheOwner("")}
	for name := range cfg.Keys {
		owners = append(owners, cfg.CacheOwner(name))
	}
	return checkpoint.Policy{Lifetime: cfg.KeepPromptCaches, Owners: owners}
}

// ClearCaches removes a state folder's prompt caches, through its server if one is running.
func ClearCaches(ctx context.Context, stateDir string) (checkpoint.Cleared, error) {
	if _, err := os.Stat(stateDir); errors.Is(err, fs.ErrNotExist) {
		return checkpoint.Cleared{}, nil
	}
	lock, err := lockState(stateDir)
	if errors.Is(err, errLocked) {
		if server, failed := ConnectLocal(stateDir); failed == nil && knock(server) == nil {
			return server.ClearCaches(ctx)
		}
		err = fmt.Errorf("a server is starting or stopping in %s, or a tool is measuring there; try again when it has finished", stateDir)
	}
	if err != nil {
		return checkpoint.Cleared{}, err
	}
	defer lock.Close()
	store, err := checkpoint.Open(stateDir, math.MaxInt64)
	if err != nil {
		return checkpoint.Cleared{}, err
	}
	cleared := store.Clear()
	return cleared, store.Close()
}

// slotsID is the same for two launches of llama-server if one can restore the slots that the other has saved.
// Unlike the fingerprint, it knows files by place, size and time even once they have been hashed. It leaves out
// what a reload changes to fit the memory, and has all else that could give the saved numbers another meaning.
func slotsID(l *launch.Launch, byPlace map[string]string, hardware string) string {
	ignored := []string{"--n-gpu-layers", "--n-cpu-moe", "--tensor-split"}
	if !scalesByContext(l.About.Architecture) {
		ignored = append(ignored, "--ctx-size", "--kv-unified-per-slot")
	}
	same := *l
	same.Name, same.Command, same.Env = "", nil, map[string]string{}
	for _, word := range plan.Without(plan.Steady(l), ignored...) {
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
