package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/core/launch"
)

// engineFlags is the flags with which another server starts llama-server for a model, each with its value.
// They are the fewest that work if the setup asks for defaults, and otherwise drayman's, less those that name its private files.
func (s *server) engineFlags(m model, set setup) (flags [][]string) {
	words := []string{"--model", m.path}
	if m.spec.Kind == launch.Embedding {
		words = append(words, "--embeddings")
	}
	if !set.defaults {
		words = m.command[1:]
	} else if s.Server == tuned || s.Server == bare {
		words = append(words, m.tuning...)
	}
	for _, word := range words {
		if strings.HasPrefix(word, "--") {
			flags = append(flags, nil)
		}
		flags[len(flags)-1] = append(flags[len(flags)-1], word)
	}
	return slices.DeleteFunc(flags, func(flag []string) bool {
		return flag[0] == "--host" || flag[0] == "--slot-save-path" || (set.promptCache && flag[0] == "--cache-ram")
	})
}

// engineCommand is the whole command line, but for the address.
func (h *harness) engineCommand(s *server, m model, set setup) []string {
	return append([]string{h.llamaServer}, slices.Concat(s.engineFlags(m, set)...)...)
}

// startBare runs llama-server on the setup's first model, listening as drayman's workers do.
func (h *harness) startBare(ctx context.Context, s *server, set setup) error {
	s.endpoint = launch.Endpoint{Socket: filepath.Join(s.dir, "bare.sock")}
	s.Build = h.llamaBuild(s)
	words := append(h.engineCommand(s, set.models[0], set), "--host", s.endpoint.Socket, "--slot-save-path", s.dir)
	return s.spawn(ctx, s.command(words), "/health")
}

func (h *harness) startLlamaSwap(ctx context.Context, s *server, set setup) error {
	program, err := exec.LookPath(cmp.Or(h.llamaSwap, h.path("llama-swap")))
	if err != nil && h.llamaSwap == "" {
		return skip("no program was given with --llama-swap")
	} else if err != nil {
		return err
	}
	models, priority := object{}, object{}
	var names []string
	for _, m := range set.models {
		entry := object{"concurrencyLimit": 1000, "proxy": m.url, "cmd": "sleep 3600"} // it needs a process to watch
		if m.url == "" {
			port, err := freePort()
			if err != nil {
				return err
			}
			var words []string
			if m.script != nil {
				words = sleeperCommand(m, strconv.Itoa(port))
			} else {
				words = append(h.engineCommand(s, m, set), "--host", "127.0.0.1", "--port", strconv.Itoa(port))
			}
			entry["cmd"], entry["proxy"] = "'"+strings.Join(words, "' '")+"'", fmt.Sprintf("http://127.0.0.1:%d", port)
		}
		models[m.name], priority[m.name], names = entry, 1, append(names, m.name)
	}
	byHand := !set.defaults || s.Server == tuned
	if byHand && slices.Contains(names, chatModel.name) {
		priority[chatModel.name] = 10
	}
	config := object{
		"models": models,
		"routing": object{
			"router":    object{"use": "group", "settings": object{"groups": object{"all": object{"swap": set.oneFits, "members": names}}}},
			"scheduler": object{"use": "fifo", "settings": object{"fifo": object{"priority": priority}}},
		},
	}
	if byHand {
		config["captureBuffer"], config["performance"] = 0, object{"disabled": true}
	}
	path, err := s.writeConfig(config)
	if err != nil {
		return err
	}
	s.Build = version(s.command([]string{program, "--version"})) + " on " + h.llamaBuild(s)
	s.loadLine = regexp.MustCompile(`Health check passed`)
	return s.spawn(ctx, s.command([]string{program, "--config", path, "--listen", s.address()}), "/health")
}

func (set setup) mostLoaded() string {
	if set.oneFits {
		return "1"
	}
	return strconv.Itoa(len(set.models))
}

func (h *harness) startRouter(ctx context.Context, s *server, set setup) error {
	var presets strings.Builder
	for _, m := range set.models {
		fmt.Fprintf(&presets, "[%s]\n", m.name)
		if !set.defaults {
			// An evicted worker stops generating at once but does not exit, so waiting the default 10 s gains nothing.
			presets.WriteString("stop-timeout = 1\n")
		}
		for _, flag := range s.engineFlags(m, set) {
			if flag[0] != "--alias" { // it is the section's name
				fmt.Fprintf(&presets, "%s = %s\n", flag[0][2:], append(flag, "true")[1])
			}
		}
	}
	path := filepath.Join(s.dir, "presets.ini")
	if err := os.WriteFile(path, []byte(presets.String()), 0o600); err != nil {
		return err
	}
	host, port, err := net.SplitHostPort(s.address())
	if err != nil {
		return err
	}
	s.Build, s.loadLine = h.llamaBuild(s), regexp.MustCompile(`spawning server instance with name=`)
	return s.spawn(ctx, s.command([]string{
		h.llamaServer, "--host", host, "--port", port, "--models-preset", path, "--models-max", set.mostLoaded(), "--no-webui",
	}), "/health")
}
