package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/launch"
)

// peerFlags is drayman's flags for a model, each with its value, less those that name drayman's private files.
func peerFlags(m model, set setup) (flags [][]string) {
	for _, word := range m.command[1:] {
		if strings.HasPrefix(word, "--") {
			flags = append(flags, nil)
		}
		flags[len(flags)-1] = append(flags[len(flags)-1], word)
	}
	return slices.DeleteFunc(flags, func(flag []string) bool {
		return flag[0] == "--host" || flag[0] == "--slot-save-path" || (set.promptCache && flag[0] == "--cache-ram")
	})
}

func (h *harness) startLlamaSwap(ctx context.Context, s *server, set setup) error {
	if h.llamaSwap == "" {
		return skip("no program was given with --llama-swap")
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
			words := slices.Concat(m.command[:1], slices.Concat(peerFlags(m, set)...), []string{"--host", "127.0.0.1", "--port", strconv.Itoa(port)})
			entry["cmd"], entry["proxy"] = "'"+strings.Join(words, "' '")+"'", fmt.Sprintf("http://127.0.0.1:%d", port)
		}
		models[m.name], priority[m.name], names = entry, 1, append(names, m.name)
	}
	if slices.Contains(names, chatModel.name) {
		priority[chatModel.name] = 10
	}
	path, err := s.writeConfig(object{
		"models": models, "captureBuffer": 0, "performance": object{"disabled": true},
		"routing": object{
			"router":    object{"use": "group", "settings": object{"groups": object{"all": object{"swap": set.oneFits, "members": names}}}},
			"scheduler": object{"use": "fifo", "settings": object{"fifo": object{"priority": priority}}},
		},
	})
	if err != nil {
		return err
	}
	s.Build = version(s.command([]string{h.llamaSwap, "--version"})) + " on " + h.llamaBuild(s)
	s.loadLine = regexp.MustCompile(`Health check passed`)
	return s.spawn(ctx, s.command([]string{h.llamaSwap, "--config", path, "--listen", s.address()}), "/health")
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
		// An evicted worker stops generating at once but does not exit, so waiting the default 10 s gains nothing.
		fmt.Fprintf(&presets, "[%s]\nstop-timeout = 1\n", m.name)
		for _, flag := range peerFlags(m, set) {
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

// ollamaTemplate gives the same tokens as the generated models' own template, which Ollama does not read.
const ollamaTemplate = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"

// ollamaToolTemplate does the same for the agents' model and its one tool.
const ollamaToolTemplate = "{{ if .Tools }}<|im_start|>tools\n{{ range .Tools }}{{ .Function.Name }}\n{{ end }}<|im_end|>\n{{ end }}" +
	"{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}" +
	"{{ if .ToolCalls }}{{ range .ToolCalls }}<tool_call>\n" +
	`{"name": "{{ .Function.Name }}", "arguments": {"text": "{{ .Function.Arguments.text }}"}}` + "\n</tool_call>{{ end }}" +
	`{{ else if eq .Role "tool" }}<answer>{{ else if $.Tools }}<call>{{ end }}` + "<|im_end|>\n{{ end }}<|im_start|>assistant\n"

func (h *harness) startOllama(ctx context.Context, s *server, set setup) error {
	if slices.ContainsFunc(set.models, func(m model) bool { return m.spec.Kind == launch.Rerank }) {
		return skip("it has no rerank route")
	}
	program, err := h.findOllama(ctx)
	if err != nil {
		return err
	}
	env := []string{
		"OLLAMA_HOST=" + s.address(), "OLLAMA_MODELS=" + h.path("ollama-models"), "OLLAMA_NO_CLOUD=1", "OLLAMA_KEEP_ALIVE=-1",
		"OLLAMA_MAX_LOADED_MODELS=" + set.mostLoaded(), "OLLAMA_NUM_PARALLEL=" + strconv.Itoa(set.models[0].slots),
	}
	if err := s.spawn(ctx, s.command([]string{program, "serve"}, env...), "/api/version"); err != nil {
		return err
	}
	s.Build, s.loadLine = version(s.command([]string{program, "--version"}, env...)), regexp.MustCompile(`msg="loading model"`)
	for _, m := range set.models {
		// Importing copies the weights, so it is done once, under the file's name.
		base := strings.TrimSuffix(filepath.Base(m.path), ".gguf")
		if s.post(ctx, "/api/show", object{"model": base}) != nil {
			recipe := filepath.Join(s.dir, "Modelfile")
			if err := os.WriteFile(recipe, fmt.Appendf(nil, "FROM \"%s\"\n", m.path), 0o600); err != nil {
				return err
			}
			if out, err := s.command([]string{program, "create", base, "-f", recipe}, env...).CombinedOutput(); err != nil {
				return fmt.Errorf("import %s: %w: %s", m.path, err, out[max(len(out)-300, 0):])
			}
		}
		// Ollama ends a reply that repeats one token 30 times, as random weights may; the penalty prevents that.
		options := object{"num_ctx": m.context, "num_gpu": 0, "use_mmap": true, "repeat_penalty": 10, "repeat_last_n": 4}
		if !set.oneFits && len(set.models) > 1 {
			options["num_thread"] = max(runtime.NumCPU()/len(set.models), 1) // runners that share cores nearly stall
		}
		create := object{"model": m.name, "from": base, "template": ollamaTemplate, "parameters": options, "stream": false}
		if m.spec.Script.Call != "" {
			create["template"] = ollamaToolTemplate
		}
		if err := s.post(ctx, "/api/create", create); err != nil {
			return err
		}
	}
	return nil
}

func (s *server) post(ctx context.Context, path string, body object) error {
	data, err := json.Marshal(body)
	if err == nil {
		_, err = s.send(ctx, http.MethodPost, path, data)
	}
	return err
}

// findOllama installs Ollama if it must, in a prefix of its own: beside llama.cpp it loads the wrong libraries.
func (h *harness) findOllama(ctx context.Context) (string, error) {
	private := h.path("ollama", "bin", "ollama")
	for _, name := range []string{"ollama", private} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	if _, err := exec.LookPath("micromamba"); err != nil {
		return "", skip("neither ollama nor micromamba is on PATH")
	}
	h.say("installing conda-forge's Ollama")
	install := exec.CommandContext(ctx, "micromamba", "create", "--yes", "--quiet", "--prefix", h.path("ollama"),
		"--override-channels", "--channel", "conda-forge", "ollama=*=cpu*")
	install.Stdout, install.Stderr = os.Stdout, os.Stderr
	if err := install.Run(); err != nil {
		_ = os.RemoveAll(h.path("ollama")) // or the next run would take it for whole
		return "", skip("micromamba could not install it: " + err.Error())
	}
	return private, nil
}
