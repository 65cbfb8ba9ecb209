package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/receipt"
	"drayman/internal/model/digest"
	"drayman/internal/serve/node"
	"drayman/internal/tools/inspect"
)

// maxDrifts is how many differences a refusal names. It ends up in error replies.
const maxDrifts = 5

// vetted returns the plan once its launch has met the model's `expect`.
func (r *resolver) vetted(ctx context.Context) (*node.Plan, error) {
	plan, err := r.resolve(ctx, true)
	if err != nil || r.model.Expect == "" {
		return plan, err
	}
	if err := r.vet(ctx, plan.Launch); err != nil {
		return nil, err
	}
	return r.resolve(ctx, false) // the files are hashed now, which completes the fingerprint
}

// vet holds a launch to the model's `expect`. The receipt is read anew each time, so mending either takes no restart.
func (r *resolver) vet(ctx context.Context, l *launch.Launch) error {
	m := r.model
	if m.Expect == "" {
		return nil
	}
	expected, err := readExpected(m.Name, m.Expect)
	if err != nil {
		return err
	}
	in := inspect.Inspector{Hasher: r.digests.hasher, Hashing: digest.Options{Progress: r.digests.progress}, Host: r.machine.Host, StateDir: r.stateDir}
	in.Profiles, err = readProfiles(r.configPath)
	if err != nil {
		return err
	}
	drift := in.Check(ctx, expected, l)
	if ctx.Err() != nil || len(drift) == 0 {
		return ctx.Err()
	}
	var named []string
	for _, change := range drift[:min(len(drift), maxDrifts)] {
		named = append(named, change.String())
	}
	if more := len(drift) - maxDrifts; more > 0 {
		named = append(named, fmt.Sprintf("and %d more", more))
	}
	return fmt.Errorf("its launch has drifted from %s: %s. Undo that, or accept it with `drayman inspect %s --json > %[1]s`",
		m.Expect, strings.Join(named, "; "), m.Name)
}

// expectedFit returns what the launch in the model's `expect` was fitted to, or nil. A change in the free memory
// would otherwise give another launch, and so count as drift.
func expectedFit(m config.Model) *launch.Fit {
	if m.Expect == "" {
		return nil
	}
	expected, err := receipt.Read(m.Expect)
	if err != nil {
		return nil // vet says what is wrong
	}
	return cmp.Or(expected.Subject.Fit, &launch.Fit{})
}

func readExpected(model, path string) (*receipt.Receipt, error) {
	expected, err := receipt.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the receipt that its `expect` names does not exist; write it with `drayman inspect %s --json > %s`", model, path)
	} else if err != nil {
		return nil, fmt.Errorf("the receipt that its `expect` names cannot be read: %w", err)
	}
	return expected, nil
}
