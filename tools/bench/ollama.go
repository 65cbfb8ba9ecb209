package main

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/core/launch"
)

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
	env := []string{"OLLAMA_HOST=" + s.address(), "OLLAMA_MODELS=" + h.path("ollama-models"), "OLLAMA_NO_CLOUD=1"}
	if set.oneFits || !set.defaults {
		env = append(env, "OLLAMA_MAX_LOADED_MODELS="+set.mostLoaded())
	}
	if !set.defaults {
		env = append(env, "OLLAMA_KEEP_ALIVE=-1", "OLLAMA_NUM_PARALLEL="+strconv.Itoa(set.models[0].slots))
	}
	if err := s.spawn(ctx, s.command([]string{program, "serve"}, env...), "/api/version"); err != nil {
		return err
	}
	s.Build, s.loadLine = version(s.command([]string{program, "--version"}, env...)), regexp.MustCompile(`msg="loading model"`)
	for _, m := range set.models {
		base, err := h.importIntoOllama(ctx, s, m.path)
		if err != nil {
			return err
		}
		template := ollamaTemplate
		if m.spec.Script.Call != "" {
			template = ollamaToolTemplate
		} else if m.ollamaTemplate != "" {
			template = m.ollamaTemplate
		}
		create := object{"model": m.name, "from": base, "template": template, "parameters": ollamaOptions(m, set), "stream": false}
		if err := s.post(ctx, "/api/create", create); err != nil {
			return err
		}
	}
	return nil
}

// importIntoOllama adds a file to Ollama's store once, under the name that it returns. The store gets a
// hard link, so that Ollama reads the very pages that the other servers do.
func (h *harness) importIntoOllama(ctx context.Context, s *server, path string) (string, error) {
	name := strings.TrimSuffix(filepath.Base(path), ".gguf")
	if s.post(ctx, "/api/show", object{"model": name}) == nil {
		return name, nil
	}
	sums, err := ownDigests(ctx, []string{path})
	if err != nil {
		return "", err
	}
	if err := os.Link(path, h.path("ollama-models", "blobs", "sha256-"+sums[0])); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	before, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	err = s.post(ctx, "/api/create", object{"model": name, "files": object{filepath.Base(path): "sha256:" + sums[0]}, "stream": false})
	// Ollama touches the file, and a drayman that has loaded it would then take its weights for replaced.
	return name, errors.Join(err, os.Chtimes(path, before.ModTime(), before.ModTime()))
}

func ollamaOptions(m model, set setup) object {
	// Ollama ends a reply that repeats one token 30 times, as random weights may; the penalty prevents that.
	options := object{"repeat_penalty": 10, "repeat_last_n": 4}
	if m.real {
		options = object{"repeat_penalty": 1} // as llama-server has it, so that both write the same text
	}
	if !set.defaults || m.context > defaultContext { // Ollama would cut a longer prompt without a word
		options["num_ctx"] = m.context
	}
	if set.defaults {
		return options
	}
	options["num_gpu"], options["use_mmap"] = 0, true
	if !set.oneFits && len(set.models) > 1 {
		options["num_thread"] = max(runtime.NumCPU()/len(set.models), 1) // runners that share cores nearly stall
	}
	return options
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
