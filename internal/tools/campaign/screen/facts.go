package screen

import (
	"fmt"
	"strings"
	"unicode"

	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/hub"
)

// FactsVersion changes whenever stored Facts have to be read again.
const FactsVersion = 1

// Facts is all that a verdict needs to know of a model. It is stored as JSON, and takes about a kilobyte.
type Facts struct {
	Version int    `json:"version"`
	Source  string `json:"source"`
	// Revision changes whenever the model's files do. It is the commit where there is one.
	Revision string   `json:"revision,omitempty"`
	Info     hub.Info `json:"info,omitzero"` // a local model has only Modified
	// Problem, if set, is why the model cannot run on any target.
	Problem *Problem `json:"problem,omitempty"`

	GGUF    *GGUF    `json:"gguf,omitempty"`
	Tensors *Tensors `json:"tensors,omitempty"`
	// Other is the format of a model that has neither, such as onnx.
	Other string `json:"other,omitempty"`
}

// GGUF describes a model's GGUF editions. Only the first one's header is read,
// since the others differ from it only in size.
type GGUF struct {
	Problem  *Problem     `json:"problem,omitempty"`
	Editions []Edition    `json:"editions,omitempty"` // the preferred one first
	Outline  plan.Outline `json:"outline,omitzero"`
}

// Edition is one set of GGUF files.
type Edition struct {
	File      string `json:"file"` // or the first shard
	Tag       string `json:"tag,omitempty"`
	Bytes     int64  `json:"bytes"`
	Projector int64  `json:"projector_bytes,omitempty"`
}

// Tensors is a model in the layout of transformers: a config.json, and safetensors or PyTorch files.
type Tensors struct {
	Problem *Problem `json:"problem,omitempty"`
	Format  string   `json:"format,omitempty"` // safetensors or pytorch, unless it is quantised
	Bytes   int64    `json:"bytes,omitempty"`
	Bits    int      `json:"bits,omitempty"` // of the floats of a model that is not quantised

	Kind    launch.Kind  `json:"kind,omitempty"`
	Outline plan.Outline `json:"outline,omitzero"` // zero if config.json was not understood
	KVHeads int64        `json:"kv_heads,omitempty"`
	OwnCode bool         `json:"own_code,omitempty"`
	// Unconvertible is why drayman cannot make a GGUF of it.
	Unconvertible string `json:"unconvertible,omitempty"`
}

// Problem is a reason that does not depend on the target.
type Problem struct {
	Code   Code   `json:"code"`
	Reason string `json:"reason"`
}

// Lasting reports whether the facts stay valid until the revision changes.
// Others, such as those of a gated or missing repository, must be read again by
// the next run.
func (f Facts) Lasting() bool {
	return f.Version == FactsVersion && (f.Problem == nil || f.Problem.Code != NotFound && f.Problem.Code != Gated)
}

func problem(code Code, format string, args ...any) *Problem {
	return &Problem{code, OneLine(fmt.Sprintf(format, args...))}
}

// OneLine makes untrusted text safe for a table or a terminal: one short line
// of printable characters.
func OneLine(text string) string {
	const most = 600
	runes := []rune(strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " "))
	if len(runes) > most {
		return string(runes[:most]) + "…"
	}
	return string(runes)
}
