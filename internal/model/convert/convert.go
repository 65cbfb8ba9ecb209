// Package convert turns a Hugging Face model folder of safetensors into the file that an engine reads.
//
// The Llama family and BERT become a GGUF, SmolVLM a GGUF and a projector, and Whisper the ggml file
// of whisper.cpp. Whatever would change a model's output and is not understood
// (an architecture, a pre-tokenizer, a tensor) is refused by name rather than guessed. Weights are
// streamed a few rows at a time (a cross-encoder's embeddings are held whole), so memory depends
// on the vocabulary and not on the model's size.
//
// Ollama's converter is not used because its current releases no longer have the package. The last
// one that did brings 22 modules, has no BERT cross-encoder, and does not know SmolLM2's pre-tokenizer.
package convert

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"

	"drayman/internal/model/gguf"
	"drayman/internal/text/progress"
	"drayman/internal/text/size"
)

// Version changes whenever the same folder would convert to different bytes.
const Version = 1

// Types are the ways in which weights can be stored. The first is the default.
var Types = []string{"F16", "Q8_0", "F32"}

var storedAs = map[string]gguf.Type{"F16": gguf.F16, "Q8_0": gguf.Q8, "F32": gguf.F32}

// useGGUF is the next step after every refusal of a sound model.
const useGGUF = "use a GGUF version of the model (often the same name with -GGUF), or run its own server with `cmd:`"

// Options adjust a conversion.
type Options struct {
	Type      string // one of Types, in any case
	Name      string // the model's name, in the file and in the progress report
	Projector bool   // write the projector of a Vision model, and not its text model
	Progress  progress.Reporter
}

// Kind says what a model converts to.
type Kind int

// The kinds.
const (
	Text    Kind = iota // a GGUF
	Vision              // a GGUF and a projector
	Whisper             // a ggml file
)

// Check says, from the text of config.json alone, whether a model can be converted, and to what.
func Check(configJSON []byte) (Kind, error) {
	c, err := parseConfig(configJSON)
	switch {
	case err != nil:
		return Text, err
	case c.whisper != nil:
		return Whisper, nil
	case c.vision != nil:
		return Vision, nil
	}
	return Text, nil
}

// Needed returns those of a repository's files, named with forward slashes, that Dir reads.
func Needed(files []string) []string {
	weights := regexp.MustCompile(`^model.*\.safetensors$`)
	pooling := regexp.MustCompile(`^\d+_Pooling/config\.json$`)
	return slices.DeleteFunc(slices.Clone(files), func(name string) bool {
		switch name {
		case "config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
			"special_tokens_map.json", "chat_template.jinja", "modules.json", preprocessorFile, templateFile, singleFile:
			return false
		case "vocab.txt", vocabFile:
			return slices.Contains(files, "tokenizer.json")
		case indexFile:
			return slices.Contains(files, singleFile)
		}
		shard := weights.MatchString(name) && strings.Contains(name, "-of-") && !strings.Contains(name, "/")
		return !pooling.MatchString(name) && (!shard || slices.Contains(files, singleFile))
	})
}

// Dir converts the model in srcDir. After an error dstFile may be incomplete, so callers write to
// a temporary name and rename it.
func Dir(ctx context.Context, srcDir, dstFile string, opts Options) error {
	stored, ok := storedAs[strings.ToUpper(cmp.Or(opts.Type, Types[0]))]
	if !ok {
		return fmt.Errorf("cannot convert to %s; choose one of %s, or %s", opts.Type, strings.Join(Types, ", "), useGGUF)
	}
	// A parsed vocabulary is tens of megabytes, which a server should not hold while it idles.
	defer debug.FreeOSMemory()
	m, err := load(ctx, srcDir, stored, opts.Projector)
	if err != nil {
		return err
	}
	if opts.Name != "" {
		m.meta["general.name"] = opts.Name
	}
	var total int64
	for _, t := range m.tensors {
		total += t.Size()
	}
	task := cmp.Or(opts.Progress, progress.Discard).Start(strings.TrimSpace("converting "+opts.Name), 0, total)
	err = m.write(ctx, dstFile, task)
	task.End(err)
	return err
}

func load(ctx context.Context, dir string, stored gguf.Type, projector bool) (*model, error) {
	text, err := readText(dir, "config.json")
	if err != nil {
		return nil, err
	}
	cfg, err := parseConfig(text)
	if err != nil {
		return nil, err
	}
	m := &model{dir: dir, cfg: cfg, stored: stored, meta: gguf.Metadata{}, encode: gguf.Write}
	m.unused, err = readWeights(dir)
	if err != nil {
		return nil, err
	}
	if err := m.build(projector); err != nil {
		return nil, err
	}
	if err := m.finish(); err != nil || !cfg.needsSegments() {
		return m, err
	}
	return m, m.segmentLayer(ctx)
}

func (m *model) build(projector bool) error {
	switch {
	case projector && m.cfg.vision == nil:
		return fmt.Errorf("a %s has no projector", m.cfg.class)
	case projector:
		return m.projector()
	case m.cfg.whisper != nil:
		return m.whisper()
	}
	m.describe()
	switch {
	case m.cfg.arch == "bert":
		return m.bert()
	case m.cfg.vision != nil:
		return m.visionText()
	}
	return m.llama()
}

func (m *model) write(ctx context.Context, path string, task progress.Task) error {
	tensors := make([]gguf.Tensor, len(m.tensors))
	for i, t := range m.tensors {
		tensors[i] = t.bind(ctx, task)
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(m.encode(f, m.meta, tensors), f.Close())
}

// maxText is several times the largest known tokenizer.json.
const maxText = 128 * size.MiB

// readText reads one of the model's small files, without its byte order mark.
func readText(dir, name string) ([]byte, error) {
	path := filepath.Join(dir, name)
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("the model needs a %s: %w", name, err)
	}
	if !info.Mode().IsRegular() || info.Size() > maxText {
		return nil, fmt.Errorf("%s is not a regular file of at most %s; download it again", path, size.Format(maxText))
	}
	text, err := os.ReadFile(path)
	return bytes.TrimPrefix(text, []byte("\ufeff")), err
}

// readJSON leaves into alone if the file does not exist.
func readJSON(dir, name string, into any) error {
	text, err := readText(dir, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return decodeJSON(name, text, into)
}

func decodeJSON(name string, text []byte, into any) error {
	if err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), into); err != nil {
		return fmt.Errorf("cannot read %s: %w; download it again", name, err)
	}
	return nil
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("cannot convert %s; %s", fmt.Sprintf(format, args...), useGGUF)
}
