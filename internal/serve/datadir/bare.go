package datadir

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/model/hub"
	"drayman/internal/text/suggest"
)

const (
	searchPatience = 3 * time.Second
	searchResults  = 3
)

// ollamaNames has repositories on Hugging Face for well-known names of Ollama's library. The first size is the one
// that the name alone means there, and %s stands for the size in capitals.
var ollamaNames = map[string]struct{ repo, sizes string }{
	"llama3.1":         {"bartowski/Meta-Llama-3.1-%s-Instruct-GGUF", "8b 70b"},
	"llama3.2":         {"bartowski/Llama-3.2-%s-Instruct-GGUF", "3b 1b"},
	"llama3.3":         {"bartowski/Llama-3.3-%s-Instruct-GGUF", "70b"},
	"qwen2.5":          {"bartowski/Qwen2.5-%s-Instruct-GGUF", "7b 0.5b 1.5b 3b 14b 32b 72b"},
	"qwen2.5-coder":    {"bartowski/Qwen2.5-Coder-%s-Instruct-GGUF", "7b 0.5b 1.5b 3b 14b 32b"},
	"qwen3":            {"unsloth/Qwen3-%s-GGUF", "8b 0.6b 1.7b 4b 14b 32b"},
	"qwen3-coder":      {"unsloth/Qwen3-Coder-%s-A3B-Instruct-GGUF", "30b"},
	"qwen3.5":          {"unsloth/Qwen3.5-%s-GGUF", "9b 0.8b 2b 4b 27b"},
	"gemma3":           {"ggml-org/gemma-3-%s-it-GGUF", "4b 1b 12b 27b"},
	"gpt-oss":          {"ggml-org/gpt-oss-%s-GGUF", "20b 120b"},
	"mistral":          {"bartowski/Mistral-%s-Instruct-v0.3-GGUF", "7b"},
	"phi4":             {"bartowski/phi-4-GGUF", "14b"},
	"smollm2":          {"HuggingFaceTB/SmolLM2-%s-Instruct", "1.7b 135m 360m"},
	"nomic-embed-text": {"nomic-ai/nomic-embed-text-v1.5-GGUF", "v1.5"},
	"all-minilm":       {"sentence-transformers/all-MiniLM-L6-v2", "22m"},
}

// knownSource returns a source for a name such as llama3.2:1b, or "".
func knownSource(name string) string {
	family, tag, _ := strings.Cut(config.Fold(name), ":")
	known, ok := ollamaNames[family]
	size, _, _ := strings.Cut(tag, "-") // as in 1b-instruct-q8_0
	sizes := strings.Fields(known.sizes)
	if ok && tag == "" {
		size = sizes[0]
	}
	if !slices.Contains(sizes, size) {
		return ""
	}
	if !strings.HasPrefix(known.repo, "ggml-org/") { // which writes sizes in small letters
		size = strings.ToUpper(size)
	}
	return "hf:" + strings.ReplaceAll(known.repo, "%s", size)
}

// bareName answers a pull of a name that has no repository in it. Several publishers have a model of any well-known
// name, so the user chooses, and nothing is downloaded on a guess.
func (v view) bareName(ctx context.Context, name string) error {
	text := fmt.Sprintf("there is no model %.200q here%s, and drayman pulls from Hugging Face and ModelScope, not from Ollama's library",
		name, suggest.Hint(name, slices.Sorted(maps.Keys(v.cfg.Models))))
	words := strings.ReplaceAll(fmt.Sprintf("%.100s", name), ":", " ")
	if source := knownSource(name); source != "" {
		text += fmt.Sprintf("; for this model, name %s instead", source)
	} else if found := searchHub(ctx, words); len(found) > 0 {
		text += "; these are the most downloaded of that name: " + strings.Join(found, ", ")
	} else {
		text += "; name a repository, as in hf:ORG/REPO"
	}
	return reason.New(reason.UnknownModel, "%s. Find others at https://huggingface.co/models?library=gguf&search=%s, "+
		"or take over what Ollama has already downloaded with `drayman import ollama`", text, url.QueryEscape(words))
}

// searchHub returns what it finds in a short time. A hub that is away, or a mirror without a search, gives nothing.
func searchHub(ctx context.Context, words string) []string {
	ctx, cancel := context.WithTimeout(ctx, searchPatience)
	defer cancel()
	var found []string
	for info, err := range hub.Search(ctx, hub.Query{Hub: hub.HuggingFace, Text: words, Library: "gguf", Sort: "downloads", Limit: searchResults}, nil) {
		if err == nil {
			found = append(found, "hf:"+info.Repo)
		}
	}
	return found
}
