// Package recipe keeps the known ways to launch a model: built in, imported, or measured on this machine.
//
// Store has the only queries, and read.go and files.go the only file access. The rest is pure.
package recipe

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/launch"
)

// Version is that of a recipe's stored and written form.
const Version = 1

// Origin says where a recipe came from.
type Origin string

// The origins.
const (
	Builtin   Origin = "builtin"
	Imported  Origin = "imported"
	Tuned     Origin = "tuned"     // the best launch that a tuning run measured
	Validated Origin = "validated" // a launch that a campaign saw working
)

// The engines.
const (
	LlamaCpp = launch.LlamaCpp
	VLLM     = launch.VLLM
	SGLang   = launch.SGLang
	TRTLLM   = config.TRTLLM
)

// Workload is what a recipe was made for. What is zero is not stated.
type Workload struct {
	ISL         int `json:"isl,omitempty"` // most tokens in a prompt
	OSL         int `json:"osl,omitempty"` // most tokens in a reply
	Concurrency int `json:"concurrency,omitempty"`
}

// Recipe is one way to launch one model. Its JSON form is public.
type Recipe struct {
	Version int    `json:"recipe_version"` // Save fills it in
	ID      string `json:"id"`             // Save fills it in, if it is empty
	Origin  Origin `json:"origin"`
	Engine  string `json:"engine"`
	// Model is what the engine loads. For llama.cpp it only names the recipe, since `source` has the weights.
	Model    string `json:"model"`
	Hardware string `json:"hardware,omitempty"` // for people: a card, or else a processor
	GPUs     int    `json:"num_gpus,omitempty"`
	Workload
	// Profile is set only where recipes differ in nothing else: latency, balanced or throughput.
	Profile string `json:"profile,omitempty"`

	// A measured recipe has here what its rig.Guest had, and so nothing of the model's own settings.
	Context int      `json:"context,omitempty"`
	Slots   int      `json:"slots,omitempty"`
	Cards   []int    `json:"cards,omitzero"` // nil lets drayman choose; empty is the CPU alone
	Args    []string `json:"args,omitempty"`

	Env map[string]string `json:"env,omitempty"`
	// Config is the text of the engine's own options file, and ConfigPath its place in TensorRT-LLM's repository.
	Config     string `json:"config,omitempty"`
	ConfigPath string `json:"config_path,omitempty"`

	Arch          string `json:"arch,omitempty"`
	EngineVersion string `json:"engine_version,omitempty"`
	EngineCommit  string `json:"engine_commit,omitempty"`
	Notes         string `json:"notes,omitempty"`

	// These say what was measured, as rig.About does. Evidence is a JSON object of the measuring tool's.
	WeightsID   string          `json:"weights_id,omitempty"`
	HardwareID  string          `json:"hardware_id,omitempty"`
	Fingerprint string          `json:"fingerprint,omitempty"`
	Evidence    json.RawMessage `json:"evidence,omitempty"`
	Saved       time.Time       `json:"saved,omitzero"` // Save fills it in, if it is zero
}

// Measured reports whether the recipe is of a launch that drayman ran.
func (r Recipe) Measured() bool { return r.Origin == Tuned || r.Origin == Validated }

// measuredID is the same for the same launch and workload, so that measuring it again renews its evidence.
func (r Recipe) measuredID() string {
	text, _ := json.Marshal([]any{r.WeightsID, r.HardwareID, r.Workload, r.Context, r.Slots, r.Cards, strings.Join(r.Args, "\x00"), len(r.Env)}) // these always encode
	sum := sha256.Sum256(text)
	return fmt.Sprintf("%s-%s-%x", slug(r.Model), r.Origin, sum[:4])
}

// slug is the last part of a name, in the letters that an id may have.
func slug(name string) string {
	words := strings.FieldsFunc(strings.ToLower(path.Base(name)), func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '.'
	})
	text := strings.Join(words, "-")
	return cmp.Or(strings.Trim(text[:min(len(text), 64)], ".-"), "model")
}

// Auto returns the recipe that `recipe: auto` serves: the newest tuned one for these weights on this
// hardware, or else the newest validated one.
func Auto(all []Recipe, weightsID, hardwareID string) (best Recipe, found bool) {
	for _, r := range all {
		if !r.Measured() || r.Engine != LlamaCpp || weightsID == "" || r.WeightsID != weightsID || r.HardwareID != hardwareID {
			continue
		}
		if !found || r.Origin == best.Origin && r.Saved.After(best.Saved) || r.Origin == Tuned && best.Origin != Tuned {
			best, found = r, true
		}
	}
	return best, found
}
