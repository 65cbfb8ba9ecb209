// Package receipt is the record of what a runtime really is, and what follows from one record or from two.
// It reads no process: Findings, Diff and Compare are pure.
package receipt

import (
	"fmt"
	"slices"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/text/size"
)

// Schema names the format. Within a version, fields are only added.
const Schema = "drayman.receipt/v1"

// Receipt is one inspection. It holds no secret and no environment value.
type Receipt struct {
	Schema      string        `json:"schema"`
	CapturedAt  time.Time     `json:"captured_at"`
	Subject     Subject       `json:"subject"`
	Identity    Identity      `json:"identity"`
	Containment Containment   `json:"containment"`
	Launch      Launch        `json:"launch"`
	Artifacts   []Artifact    `json:"artifacts"`
	Markers     Fact[Markers] `json:"markers,omitzero"`
	Resources   Resources     `json:"resources"`
	Patch       *Patch        `json:"patch,omitempty"`
	Parity      Fact[Parity]  `json:"source_parity,omitzero"`
	// Unstable says how the subject changed during the capture, which may then mix two runs.
	Unstable string `json:"unstable,omitempty"`
	// InferenceRequests counts those that the inspection itself sent.
	InferenceRequests int `json:"inference_requests"`
}

// The kinds of subject.
const (
	OfModel     = "model"
	OfProcess   = "process"
	OfContainer = "container"
)

// Subject is what was inspected. None of it is compared.
type Subject struct {
	Kind        string `json:"kind"`
	Name        string `json:"name,omitempty"`
	PID         int    `json:"pid,omitempty"`
	ContainerID string `json:"container_id,omitempty"`
	Fingerprint string `json:"fingerprint,omitempty"`
	// Fit is what drayman fitted a model's launch to.
	Fit *launch.Fit `json:"fitted_to,omitempty"`
	// Workers is how many the model has, of which the oldest was inspected.
	Workers int `json:"workers,omitempty"`
	// Imported is the schema that it was read from, which has no flags and only some of the files.
	Imported string `json:"imported_from,omitempty"`
}

// States of drayman's own. A container's is as its engine says.
const (
	Running   = "running"
	Loading   = "loading"
	Frozen    = "frozen"
	NotLoaded = "not_loaded" // the receipt is of what would run
	Remote    = "remote"     // a server that is known only by what it answers
)

// Identity is which build runs, and how it is doing.
type Identity struct {
	Engine    string          `json:"engine,omitempty"` // the profile's name
	Version   Fact[string]    `json:"engine_version,omitzero"`
	Image     Fact[string]    `json:"image_id,omitzero"`
	Revision  Fact[string]    `json:"revision,omitzero"` // of the model, on its hub
	State     string          `json:"state"`
	Health    Fact[string]    `json:"health,omitzero"`
	StartedAt Fact[time.Time] `json:"started_at,omitzero"`
	ExitCode  Fact[int]       `json:"exit_code,omitzero"`
	// Vector has the vector instructions that the engine's CPU code was built with.
	Vector Fact[[]string] `json:"vector_instructions,omitzero"`
}

// Containment is the memory limits that were asked for, and those that the kernel holds.
type Containment struct {
	Requested Fact[int64] `json:"requested_limit_bytes,omitzero"`
	// RequestedTotal is RAM and swap together, as container engines take it.
	RequestedTotal Fact[int64] `json:"requested_ram_plus_swap_bytes,omitzero"`

	Cgroup    int                    `json:"cgroup_version,omitempty"`
	Limit     Fact[int64]            `json:"effective_limit_bytes,omitzero"`
	SwapLimit Fact[int64]            `json:"effective_swap_limit_bytes,omitzero"`
	Current   Fact[int64]            `json:"current_bytes,omitzero"`
	Peak      Fact[int64]            `json:"peak_bytes,omitzero"`
	Events    Fact[map[string]int64] `json:"events,omitzero"` // named as in memory.events
	// Shared says that other processes are in the cgroup, so that its limit, use and events are theirs too.
	Shared    bool        `json:"shared_cgroup,omitempty"`
	Resident  Fact[int64] `json:"resident_bytes,omitzero"` // these two are of the subject's own processes
	Swapped   Fact[int64] `json:"swapped_bytes,omitzero"`
	OOMKilled Fact[bool]  `json:"oom_killed,omitzero"`
	// Unenforced is why drayman cannot hold a model to its `memory_limit`, and what to do.
	Unenforced string `json:"unenforced,omitempty"`
	// Reported is the error that an imported receipt came with.
	Reported string `json:"reported_error,omitempty"`
}

// largestPage bounds what the kernel rounds off a limit.
const largestPage = 64 * size.KiB

// Problem says why the kernel is not shown to hold the limits that were asked for. It is empty if it does, or
// if none was.
func (c Containment) Problem() string {
	ram, asked := c.Requested.Get()
	if !asked {
		return c.Reported
	}
	if !holds(c.Limit, ram) {
		return fmt.Sprintf("a memory limit of %s was asked for, and the kernel's is %s", size.Format(ram), c.Limit.Text(size.Format))
	}
	if c.Shared {
		return fmt.Sprintf("its memory limit of %s is shared with other processes", size.Format(ram))
	}
	if total, ok := c.RequestedTotal.Get(); ok && !holds(c.SwapLimit, total-ram) {
		return fmt.Sprintf("%s was asked for, and the kernel's swap limit is %s", swapWords(total-ram), c.SwapLimit.Text(size.Format))
	}
	return c.Reported
}

func holds(limit Fact[int64], want int64) bool {
	got, ok := limit.Get()
	return ok && got <= want && want-got < largestPage
}

func swapWords(limit int64) string {
	if limit < largestPage {
		return "no swap"
	}
	return size.Format(limit) + " of swap"
}

// Launch is how the subject was started.
type Launch struct {
	// The hashes are of Python's default JSON. A bare process's entrypoint is its first word, and its command the rest,
	// without secrets.
	Command    Fact[string] `json:"command_sha256,omitzero"`
	Entrypoint Fact[string] `json:"entrypoint_sha256,omitzero"`
	Mounts     Fact[string] `json:"mounts_sha256,omitzero"`
	// MountSet is the hash of the mounts in sorted order, since engines list them in any.
	MountSet Fact[string] `json:"mount_set_sha256,omitzero"`

	// Flags leave out ports, sockets and folders of state.
	Flags Fact[[]Setting] `json:"flags,omitzero"`
	// Configured is the command that drayman ran, if that is a script or a wrapper and not the engine itself.
	Configured Fact[[]Setting] `json:"configured_command,omitzero"`
	// Reported is what a server that is known only by its address says of itself.
	Reported Fact[[]Setting] `json:"reported,omitzero"`
	// Environment has the variables that bear on the engine, each with a hash for its value.
	Environment Fact[[]Setting] `json:"environment,omitzero"`

	ReasoningParser   Fact[string] `json:"reasoning_parser,omitzero"`
	ReasoningBudget   Fact[int]    `json:"reasoning_budget,omitzero"`
	SpeculativeMethod Fact[string] `json:"speculative_method,omitzero"`
	SpeculativeTokens Fact[int]    `json:"speculative_tokens,omitzero"`
}

// Setting is a flag or a variable. A value that is not plainly harmless is "sha256:" and the start of its hash,
// a secret is Secret, and a file among the artifacts is its role in angle brackets.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value,omitempty"`
}

// Secret stands for a value of which nothing is kept.
const Secret = "<secret>"

// The roles of artifacts.
const (
	Program   = "program"
	Launcher  = "launcher" // a script or a wrapper that starts the program
	Library   = "library"
	Source    = "source" // of an installed package
	PatchFile = "patch"
	Template  = "template"
	Tokenizer = "tokenizer"
	Weights   = "weights"
	Projector = "projector"
	Draft     = "draft"
	Adapter   = "adapter"
	Config    = "config"
)

// TemplateName is the name of the chat template in use, wherever it comes from.
const TemplateName = "runtime-template"

// What became of a file after the process started.
const (
	Modified = "changed"
	Touched  = "touched" // its inode changed and its modification time did not: a chmod, a new link, or a hidden edit
	Deleted  = "deleted" // or replaced; the hash is of what the process still holds
)

// Artifact is one file. Receipts are matched by Name, which does not depend on where the file is.
type Artifact struct {
	Name   string `json:"name"`
	Role   string `json:"role"`
	Path   string `json:"path,omitempty"` // as the process sees it; empty for a part of another file, or of a flag
	Bytes  int64  `json:"bytes"`
	SHA256 string `json:"sha256,omitempty"`
	// Unknown is why there is no hash.
	Unknown string `json:"unknown,omitempty"`
	// OnDemand marks what is loaded only when it is first needed, so that its absence from a receipt says nothing.
	OnDemand   bool   `json:"on_demand,omitempty"`
	SinceStart string `json:"since_start,omitempty"`
}

// Artifact returns the one of that name.
func (r *Receipt) Artifact(name string) (Artifact, bool) {
	i := slices.IndexFunc(r.Artifacts, func(a Artifact) bool { return a.Name == name })
	if i < 0 {
		return Artifact{}, false
	}
	return r.Artifacts[i], true
}

// Markers are the tokens between which a model thinks.
type Markers struct {
	StartText string `json:"start_text,omitempty"`
	EndText   string `json:"end_text,omitempty"`
	Start     []int  `json:"start"`
	End       []int  `json:"end"`
	Method    string `json:"method,omitempty"`
}

// Resources is the machine at the time of the capture.
type Resources struct {
	Memory   Fact[map[string]int64] `json:"host_memory_bytes,omitzero"` // named as in /proc/meminfo
	Pressure Fact[string]           `json:"memory_pressure,omitzero"`   // as in /proc/pressure/memory
	Counters Fact[map[string]int64] `json:"swap_io,omitzero"`           // pswpin, pswpout and oom_kill, since boot
	GPUs     Fact[[]GPU]            `json:"gpus,omitzero"`
	Vector   Fact[[]string]         `json:"vector_instructions,omitzero"` // the processor's
	Running  Fact[int]              `json:"requests_running,omitzero"`
	Waiting  Fact[int]              `json:"requests_waiting,omitzero"`
}

// GPU is one card of the machine.
type GPU struct {
	Index int    `json:"index"`
	Name  string `json:"name"`
	Total int64  `json:"total_bytes"`
	Free  int64  `json:"free_bytes"`
}

// Patch is what the image's labels or a profile declare of a patched file.
type Patch struct {
	File       string `json:"file,omitempty"` // an artifact's name; without it, any source may be the one
	SHA256     string `json:"source_sha256"`
	BaseSHA256 string `json:"base_source_sha256,omitempty"`
	BaseImage  string `json:"base_image_digest,omitempty"`
	Upstream   string `json:"upstream_commit,omitempty"`
}

// Planned reports whether the receipt is of what would run.
func (r *Receipt) Planned() bool { return r.Identity.State == NotLoaded }
