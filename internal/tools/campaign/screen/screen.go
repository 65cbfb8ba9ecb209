// Package screen says whether a model can run on a target, from metadata and range reads alone.
//
// Read gathers a model's Facts once, for all targets. Tables.Judge is pure, and gives them a Verdict.
// Metadata can prove that a model cannot run, and never that it will pass: so the answer is no, plausible or unknown.
package screen

import (
	"drayman/internal/core/launch"
	"drayman/internal/text/size"
)

// Local is the card of this machine, and the framework that is drayman itself.
const Local = "local"

// Target is where, and how, a model would run.
type Target struct {
	Card      string // a card of the tables; not looked at if Machine is set
	Framework string // a framework of the tables; likewise
	GPUs      int    // how many cards; 0 is 1, or on this machine as many as are needed
	Context   int    // tokens; 0 is DefaultContext. A model that was trained on fewer gets those
	Dtype     string // auto (or empty, or "-"), float16, bfloat16 or float32
	// Machine makes the target this machine, where the formats are those that drayman can pull or convert.
	Machine *Machine
}

// DefaultContext is that of a target which names none.
const DefaultContext = 4096

// Machine is what a model may use of this machine.
type Machine struct {
	Budget  size.Pools
	GPUs    []int // the cards that the engine can use
	Unified bool
	Args    []string // for llama-server
}

// Answer is what metadata can say.
type Answer string

// The answers.
const (
	No        Answer = "no"
	Plausible Answer = "plausible"
	Unknown   Answer = "unknown"
)

// Code is the stable name of a verdict's reason.
type Code string

// The reasons.
const (
	Fits Code = "fits"

	NotFound   Code = "not_found"
	Gated      Code = "gated"
	NoWeights  Code = "no_weights"
	Incomplete Code = "incomplete"
	Broken     Code = "broken_file"
	Ambiguous  Code = "several_models"

	Draft     Code = "draft"
	Adapter   Code = "adapter"
	Projector Code = "projector"

	WrongFormat    Code = "format_unsupported"
	UnknownFormat  Code = "format_unknown"
	NotConvertible Code = "not_convertible"
	WrongKind      Code = "kind_unsupported"
	OwnCode        Code = "needs_own_code"

	TooLarge         Code = "too_large"
	Tight            Code = "memory_tight"
	Indivisible      Code = "heads_not_divisible"
	UnknownShape     Code = "shape_unknown"
	UnknownCard      Code = "card_unknown"
	UnknownFramework Code = "framework_unknown"
)

// Verdict is the result of screening a model for a target. Fields that
// screening did not get to are zero. Its JSON form is public.
type Verdict struct {
	Answer Answer `json:"answer"`
	Code   Code   `json:"code"`
	Reason string `json:"reason"` // for people, with the numbers

	Format string      `json:"format,omitempty"` // such as safetensors, awq or gguf/Q4_K_M
	File   string      `json:"file,omitempty"`   // the GGUF that was chosen, or its first shard, within the repository
	Source string      `json:"source,omitempty"` // names exactly the chosen files, at the revision that was read
	Kind   launch.Kind `json:"kind,omitempty"`
	// Context is the target's, or the model's own if that is less.
	Context int `json:"context,omitempty"`

	DownloadBytes int64 `json:"download_bytes,omitempty"`
	DiskBytes     int64 `json:"disk_bytes,omitempty"` // at the most, a conversion included; only for this machine
	WeightBytes   int64 `json:"weight_bytes,omitempty"`
	CacheBytes    int64 `json:"cache_bytes,omitempty"`
	NeedBytes     int64 `json:"need_bytes,omitempty"` // weights, cache and working space
	HaveBytes     int64 `json:"have_bytes,omitempty"` // the engine's share of the target's memory
}
