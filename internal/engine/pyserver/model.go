package pyserver

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/library"
	"drayman/internal/text/size"
)

// Model is what a transformers folder says of itself.
type Model struct {
	Folder   string
	Weights  []string // the safetensors files
	Bytes    int64    // of those
	Kind     launch.Kind
	Type     string // model_type
	Template string // for chats; empty if it has none

	config  gjson.Result
	outline plan.Outline
}

// ReadModel reads the description of the model in a folder.
func ReadModel(pulled library.Model) (Model, error) {
	folder := pulled.Path
	m := Model{Folder: folder}
	for _, file := range pulled.Files {
		if filepath.Ext(file.Path) == ".safetensors" {
			m.Weights = append(m.Weights, file.Path)
			m.Bytes += file.Size
		}
	}
	config := m.read("config.json")
	if !gjson.Valid(config) {
		return m, fmt.Errorf("%s is not JSON; download it again (in a git clone: git lfs pull)", filepath.Join(folder, "config.json"))
	}
	m.config = gjson.Parse(config)
	var err error
	m.outline, err = plan.ConfigOf(m.config).Outline(m.Bytes)
	if err != nil {
		return m, fmt.Errorf("%s: %w, so its memory cannot be planned; start the engine with `cmd`, and declare `memory`", folder, err)
	}
	m.Type, m.Kind = m.config.Get("model_type").Str, m.kind()
	if !m.Kind.Serves(launch.Chat) { // such a model may have more positions than it can use, and the servers insist on the lower figure
		for file, key := range map[string]string{"sentence_bert_config.json": "max_seq_length", "tokenizer_config.json": "model_max_length"} {
			if limit := gjson.Get(m.read(file), key).Num; limit > 0 && limit < float64(m.outline.Context) {
				m.outline.Context = int64(limit)
			}
		}
	}
	m.Template = cmp.Or(m.read("chat_template.jinja"),
		gjson.Get(m.read("chat_template.json"), "chat_template").String(), gjson.Get(m.read("tokenizer_config.json"), "chat_template").String())
	return m, nil
}

// read returns a file's text, or nothing if there is no such file.
func (m Model) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(m.Folder, name))
	return string(text)
}

func (m Model) kind() launch.Kind {
	switch {
	case strings.HasSuffix(m.config.Get("architectures.0").Str, "ForSequenceClassification"):
		return launch.Rerank
	case m.outline.Encoder, m.read("modules.json") != "":
		return launch.Embedding
	case m.config.Get("vision_config").IsObject():
		return launch.Vision
	}
	return launch.Chat
}

// Recurrent reports whether some layers keep a state of fixed size for each request.
func (m Model) Recurrent() bool { return m.outline.State > 0 }

// stepTokens is the most tokens that a server processes in one step. A sliding-window layer caches these in addition
// to its window.
const stepTokens = 8192

// cache returns the bytes of keys and values for one request of so many tokens, at 16 bits.
func (m Model) cache(tokens int, trimsWindows bool) (bytes int64) {
	for _, group := range m.outline.Layers {
		kept := int64(tokens)
		if group.Window > 0 && trimsWindows {
			kept = min(kept, group.Window+stepTokens)
		}
		bytes += 2 * int64(group.Count) * (group.Keys + group.Values) * kept
	}
	return bytes
}

// state returns the bytes of one recurrent state.
func (m Model) state() (bytes int64) {
	for _, group := range m.outline.Layers {
		if group.Recurrent {
			bytes += int64(group.Count) * m.outline.State
		}
	}
	return bytes
}

// Least returns about what the model needs on the CPU, for one request of its default context.
func (m Model) Least() size.Pools {
	return size.Pools{size.RAM: processRAM + m.Bytes + m.cache(m.defaultContext(), false) + m.state()}
}

func (m Model) defaultContext() int {
	return int(min(cmp.Or(m.outline.Context, defaultContext), defaultContext))
}
