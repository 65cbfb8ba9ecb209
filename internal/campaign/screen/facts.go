package screen

import (
	"context"
	"errors"

	"drayman/internal/hub"
	"drayman/internal/progress"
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
	// Problem is what stands in the way on every target.
	Problem *Problem `json:"problem,omitempty"`
}

// Problem is a reason that does not depend on the target.
type Problem struct {
	Code   Code   `json:"code"`
	Reason string `json:"reason"`
}

// Lasting reports whether the facts hold for as long as the revision does. Others, such as those of a repository
// that is gated or missing, should be read again by the next run.
func (f Facts) Lasting() bool {
	return f.Version == FactsVersion && (f.Problem == nil || f.Problem.Code != NotFound && f.Problem.Code != Gated)
}

// Bytes returns the size of the model's smallest set of weights, or 0.
func (f Facts) Bytes() int64 { return 0 }

// Read gathers the facts of a hub source or a local path. It sits out rate limits, and says so to p, which may be nil.
// What is wrong with the model is among the facts. An error is the fault of the network, the hub or this machine.
func Read(context.Context, string, progress.Reporter) (Facts, error) {
	return Facts{}, errors.ErrUnsupported
}
