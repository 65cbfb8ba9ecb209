package ollama

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/gguf"
	"drayman/internal/model/library"
	"drayman/internal/serve/datadir"
	"drayman/internal/serve/node"
	"drayman/internal/text/textfile"
)

const (
	templateKey = "tokenizer.chat_template"
	unknown     = "unknown"
	maxTemplate = 1 << 20
)

// weights caches the few facts that are needed from a model's files, since clients ask for the list often.
type weights struct {
	stamp             string // changes when a file does
	files             []string
	size              int64
	modified          time.Time
	details           details
	kind              launch.Kind // used while the model has no launch
	template          string      // from --chat-template-file, which replaces the file's own
	extraCapabilities []string    // capabilities beyond those of its kind

	rawVectors bool
}

func (s *Service) weightsOf(m config.Model, facts node.ModelFacts) *weights {
	// If the model's file cannot be read, claim tool support and let the worker
	// refuse.
	w := &weights{details: details{Family: unknown, Families: []string{unknown}}, extraCapabilities: []string{"tools"}}
	var unplanned library.Model
	if facts.Launch != nil {
		w.files = facts.Launch.Weights
	} else if m.Pulled || config.OnHub(m.Source) && !m.ReadsFolder() {
		// A model has no launch just after its pull, nor until its engine is installed.
		unplanned, _, _ = s.library.Lookup(m.Source) // one that is not found is described as one without files
		for _, file := range unplanned.Files {
			w.files = append(w.files, file.Path)
		}
	}
	for _, path := range w.files {
		if info, err := os.Stat(path); err == nil {
			w.stamp += fmt.Sprintln(path, info.Size(), info.ModTime().UnixNano())
			w.size, w.modified = w.size+info.Size(), cmp.Or(w.modified, info.ModTime())
		}
	}
	if w.stamp == "" {
		w.stamp, w.modified = m.Name, s.started
		return w
	}
	w.template = givenTemplate(m)
	if known, ok := s.files.Load(m.Name); ok && known.(*weights).stamp == w.stamp && known.(*weights).template == w.template {
		return known.(*weights)
	}
	if header, err := gguf.Open(w.files[0]); err == nil {
		family := cmp.Or(header.Architecture(), unknown)
		w.details = details{
			Format: "gguf", Family: family, Families: []string{family},
			ParameterSize: humanCount(parameters(header)), Quantization: cmp.Or(plan.Quantization(header), unknown),
		}
		w.extraCapabilities, w.rawVectors = extraCapabilitiesOf(header, w.template), rawVectors(header)
	}
	w.kind = facts.Kind
	if facts.Launch == nil {
		l, _ := datadir.Examine(m, unplanned) // files that cannot be served have no kind
		w.kind = l.Kind
	}
	s.files.Store(m.Name, w)
	return w
}

// RawVectors reports whether /api/embeddings returns a local model's vectors
// unnormalised. Nodes without the model's file need this to give the same
// vector for the same text.
func (s *Service) RawVectors(m config.Model) bool {
	inventory, err := s.node.Inventory()
	return err == nil && s.weightsOf(m, inventory.Models[m.Name]).rawVectors
}

// givenTemplate returns the contents of the model's --chat-template-file, or ""
// if there is none or it cannot be read.
func givenTemplate(m config.Model) string {
	at := slices.Index(m.Args, "--chat-template-file") + 1
	if at == 0 || at == len(m.Args) {
		return ""
	}
	path := m.Args[at]
	if !filepath.IsAbs(path) {
		path = filepath.Join(m.Dir, path)
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // opening a pipe would block
		return ""
	}
	text, _ := textfile.Read(path, maxTemplate)
	return string(text)
}

func extraCapabilitiesOf(header *gguf.Model, given string) (extraCapabilities []string) {
	template := cmp.Or(given, header.Text(templateKey)+header.Text(templateKey+".tool_use"))
	mentions := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(template, word) })
	}
	if mentions("tools", "tool_call") {
		extraCapabilities = append(extraCapabilities, "tools")
	}
	if mentions("<think>", "thinking", "reasoning_content", "[THINK]") {
		extraCapabilities = append(extraCapabilities, "thinking")
	}
	if header.Meta["tokenizer.ggml.fim_pre_token_id"] != nil || header.Meta["tokenizer.ggml.prefix_token_id"] != nil {
		extraCapabilities = append(extraCapabilities, "insert")
	}
	return extraCapabilities
}

// rawVectors reports whether Ollama leaves the model's vectors as they are on /api/embeddings.
func rawVectors(header *gguf.Model) bool {
	arch := header.Architecture()
	switch normalises := header.Meta[arch+".normalize_embeddings"]; arch {
	case "bert":
		return normalises == false || cmp.Or(header.Text("tokenizer.ggml.model"), "bert") != "bert"
	case "nomic-bert", "nomic-bert-moe":
		return normalises != true
	}
	return false
}

func parameters(header *gguf.Model) (total int64) {
	for _, t := range header.Tensors {
		total += gguf.Count(t.Shape)
	}
	return total
}

// humanCount writes 134.52M or 7.6B, as Ollama does.
func humanCount(n int64) string {
	switch x := float64(n); {
	case n >= 1e9:
		return strings.TrimSuffix(fmt.Sprintf("%.1f", x/1e9), ".0") + "B"
	case n >= 1e6:
		return strings.TrimSuffix(fmt.Sprintf("%.2f", x/1e6), ".00") + "M"
	case n >= 1e3:
		return fmt.Sprintf("%.0fK", x/1e3)
	}
	return strconv.FormatInt(n, 10)
}

type tensor struct {
	Name  string  `json:"name"`
	Type  string  `json:"type"`
	Shape []int64 `json:"shape"`
}

// addHeaders adds the GGUF metadata of the model, which is the first file, and
// of its projector.
func (r *showReply) addHeaders(files []string) {
	for i, path := range files {
		header, err := gguf.Open(path)
		switch {
		case err != nil: // a later shard, or not a GGUF
		case i == 0:
			r.ModelInfo, r.Template = infoOf(header), header.Text(templateKey)
			for _, t := range header.Tensors {
				r.Tensors = append(r.Tensors, tensor{t.Name, cmp.Or(t.Type.Name(), unknown), t.Shape})
			}
		case plan.IsProjector(header):
			r.ProjectorInfo = infoOf(header)
		}
	}
}

func infoOf(header *gguf.Model) object {
	info := object{}
	for key, value := range header.Meta {
		_, list := value.(gguf.List)
		switch {
		case key == "general.name" || strings.HasPrefix(key, templateKey):
		case list && strings.HasPrefix(key, "tokenizer."):
			info[key] = nil
		default:
			info[key] = plain(value)
		}
	}
	info["general.parameter_count"] = parameters(header)
	return info
}

// plain converts a GGUF metadata value to one that JSON can encode.
func plain(value any) any {
	switch v := value.(type) {
	case float64:
		if short := float32(v); !math.IsNaN(v) && !math.IsInf(float64(short), 0) {
			return short
		}
		return nil
	case gguf.List:
		var values []any
		for _, item := range v.Values {
			values = append(values, plain(item))
		}
		return values
	}
	return value
}
