// Package models is the contract for listing, pulling, removing and copying models. Package datadir carries it
// out on a data folder, and the client in api/admin carries it out on a running server.
package models

import (
	"context"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/text/size"
)

// Manager looks at and changes the models of one server or data folder. A refusal is a *reason.Error.
// When a change returns, the servers on that data folder have taken it up.
type Manager interface {
	// List returns the configured and the pulled models, in the order of their names.
	List(ctx context.Context) ([]Model, error)
	Show(ctx context.Context, name string) (Model, error)
	// Pull makes sure that a model is on disk and served. report may be nil. It is called once at a time, and
	// never after Pull has returned.
	Pull(ctx context.Context, r PullRequest, report func(Progress)) (Model, error)
	// Remove takes a name away. The files go with a model's last name.
	Remove(ctx context.Context, name string) (Removed, error)
	// Copy gives a model a second name.
	Copy(ctx context.Context, from, to string) (Model, error)
}

// Model is one model that is configured or pulled. Its JSON form is public.
type Model struct {
	Name     string   `json:"name"`
	Aliases  []string `json:"aliases,omitempty"`
	Source   string   `json:"source,omitempty"`
	Revision string   `json:"revision,omitempty"`
	Engine   string   `json:"engine,omitempty"`
	// Configured says that the file, or the command line of `serve`, names the model.
	Configured bool `json:"configured"`
	// Listed says that the model is in the lists that clients see. An unlisted one answers all the same.
	Listed bool     `json:"listed"`
	OnDisk bool     `json:"on_disk"`
	Size   int64    `json:"size_bytes"`
	Files  []string `json:"files,omitempty"`
	Estimate
	State    string    `json:"state,omitempty"` // empty if no server runs
	LastUsed time.Time `json:"last_used,omitzero"`
}

// Estimate is how a model would run on this machine. What is not known is zero.
type Estimate struct {
	Kind         launch.Kind `json:"kind,omitempty"`
	Architecture string      `json:"architecture,omitempty"`
	Quantization string      `json:"quantization,omitempty"`
	Context      int         `json:"context,omitempty"`
	// MaxContext is the context that a longer prompt would be given.
	MaxContext int        `json:"max_context,omitempty"`
	Memory     size.Pools `json:"memory_bytes,omitempty"`
	Fit        Fit        `json:"fit,omitempty"`
	Placement  string     `json:"placement,omitempty"`
	// Problem says why the model does not fit, or cannot be loaded.
	Problem string `json:"problem,omitempty"`
}

// Fit is where a model would run.
type Fit string

// The fits.
const (
	OnGPU Fit = "gpu"
	Split Fit = "split" // partly on a GPU, and partly on the CPU
	OnCPU Fit = "cpu"
	NoFit Fit = "no"
)

// PullRequest asks for a model. Its JSON form is public.
type PullRequest struct {
	// Model is the name of a model that is served, or a source on a hub.
	Model string `json:"model"`
	// Update asks the hub for a newer revision of a model that is already on disk.
	Update bool `json:"update"`
}

// Removed is the result of a removal. Its JSON form is public.
type Removed struct {
	Name  string `json:"name"`
	Freed int64  `json:"freed_bytes"`
	// Note says why some files were left.
	Note string `json:"note,omitempty"`
}
