// Package rig is the contract between the scheduler and the tools that measure a launch.
//
// A tool opens a rig on a served model, or on a guest: a launch that the configuration does not have, and
// that lasts as long as its rig. It then measures in steps. Each step has the machine to itself, and other
// work is served between steps.
package rig

import (
	"context"
	"encoding/json"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/serve/estimate"
	"drayman/internal/text/size"
)

// Spec says what to open. At least one of Model and Guest is set.
type Spec struct {
	// Model is a configured model's name or alias. With Guest, it is the model that the guest varies.
	Model string `json:"model,omitempty"`
	Guest *Guest `json:"guest,omitempty"`
	// Class is that of the steps; empty is interactive. A preemptible one gives way to higher work.
	Class string `json:"class,omitempty"`
}

// Guest is a llama.cpp launch. A zero field takes its value from the model that
// the guest varies, ignoring that model's recipe.
type Guest struct {
	Source     string      `json:"source,omitempty"` // a hub source or an absolute path
	EnginePath string      `json:"engine_path,omitempty"`
	Kind       launch.Kind `json:"kind,omitempty"`
	Context    int         `json:"context,omitempty"`
	Slots      int         `json:"slots,omitempty"`
	GPUs       []int       `json:"gpus"`           // nil lets drayman choose; empty is the CPU alone
	Args       []string    `json:"args,omitempty"` // come after the model's own, and win
}

// Lender opens rigs. Open downloads and hashes the model's files if necessary,
// but starts no worker.
type Lender interface {
	Open(context.Context, Spec) (Rig, error)
}

// Rig is one launch, lent to a tool. One goroutine uses it at a time. A refusal is a *reason.Error.
type Rig interface {
	About() About
	// Hold waits until the model is loaded and nothing else runs, and calls step.
	// expect is roughly how long the step takes, for other callers' ETAs. If work
	// of higher priority preempts it, the step's context ends and step is called
	// again later, perhaps on a new process, so it must discard the results of
	// the interrupted call. If the worker cannot load, or dies, the error has the
	// cause from its log.
	Hold(ctx context.Context, expect time.Duration, step func(context.Context, Worker) error) error
	// Receipt inspects the running worker. Call it within a step.
	Receipt(context.Context) (json.RawMessage, error)
	// Learn stores timings under the launch's fingerprint, for the ETAs of later
	// requests.
	Learn(context.Context, []estimate.Sample) error
	// Log returns the last lines of the worker's output.
	Log(ctx context.Context, lines int) ([]string, error)
	// Close returns once a guest's worker has exited.
	Close() error
}

// About is what is known of a launch before it runs.
type About struct {
	Model       string      `json:"model"` // a guest gets a name of its own
	Fingerprint string      `json:"fingerprint"`
	Hardware    string      `json:"hardware"` // for people: the cards, or else the processor and its cores
	HardwareID  string      `json:"hardware_id"`
	WeightsID   string      `json:"weights_id,omitempty"` // of the content; empty for `cmd` and `url` models
	Engine      string      `json:"engine"`
	Kind        launch.Kind `json:"kind,omitempty"`
	Slots       int         `json:"slots"`
	Context     int         `json:"context,omitempty"`
	Memory      size.Pools  `json:"memory_bytes,omitempty"`
	// PredictionHeads says that the model can draft its own next tokens (MTP).
	PredictionHeads bool `json:"prediction_heads,omitempty"`
	// Command may hold secrets, so it is given only over the control socket.
	Command []string `json:"command,omitempty"`
	Weights []string `json:"weights,omitempty"`
}

// Worker is the launch while a step holds it.
type Worker struct {
	// Endpoint leads to all of the worker's own routes, for as long as the step lasts.
	Endpoint launch.Endpoint
	Name     string // the model's name in requests
	PID      int    // zero for a server that runs elsewhere; a new one has cold caches
}
