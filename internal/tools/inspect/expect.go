package inspect

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/receipt"
)

// profilesFile, beside the configuration, extends the engines' profiles.
const profilesFile = "inspect.yaml"

// ProfilesBeside reads the profiles beside a configuration file, if there are any.
func ProfilesBeside(configPath string) (Profiles, error) {
	if configPath == "" {
		return Profiles{}, nil
	}
	profiles, err := ReadProfiles(filepath.Join(filepath.Dir(configPath), profilesFile))
	if errors.Is(err, fs.ErrNotExist) {
		return profiles, nil
	}
	return profiles, err
}

// maxDrifts is how many differences an error lists. It is small because the
// error is sent to clients.
const maxDrifts = 5

// Verify returns an error if a launch differs from the receipt that the model's `expect` names. It reads the receipt,
// and the profiles beside the configuration file, on every call, so correcting them takes no restart.
func (in Inspector) Verify(ctx context.Context, configPath string, m config.Model, l *launch.Launch) error {
	if m.Expect == "" {
		return nil
	}
	expected, err := ReadExpected(m.Name, m.Expect)
	if err != nil {
		return err
	}
	in.Profiles, err = ProfilesBeside(configPath)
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

// ReadExpected reads the receipt that a model's `expect` names. Its errors say what to do.
func ReadExpected(model, path string) (*receipt.Receipt, error) {
	expected, err := receipt.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the receipt that its `expect` names does not exist; write it with `drayman inspect %s --json > %s`", model, path)
	} else if err != nil {
		return nil, fmt.Errorf("the receipt that its `expect` names cannot be read: %w", err)
	}
	return expected, nil
}
