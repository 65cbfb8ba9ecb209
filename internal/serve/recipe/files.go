package recipe

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"drayman/internal/sys/atomicfile"
	"drayman/internal/text/textfile"
)

// RootVar names the variable that points to a checkout of TensorRT-LLM, as in that project's own commands.
const RootVar = "TRTLLM_DIR"

// Files is where recipes' config files are found, and where they are put for an engine to read.
type Files struct {
	StateDir string
	Root     string // the value of RootVar
}

// Complete returns the recipe with its config file, if it lacked that and Root has it.
func (f Files) Complete(r Recipe) (Recipe, error) {
	if !r.LacksConfig() || f.Root == "" {
		return r, nil
	}
	return r.withConfig(f.Root, r.ConfigPath)
}

// withConfig reads the config file at a path below root, if there is one. No link may lead out of root.
func (r Recipe) withConfig(root, path string) (Recipe, error) {
	name := filepath.Join(root, path)
	if info, err := os.Stat(name); errors.Is(err, fs.ErrNotExist) {
		return r, nil
	} else if err == nil && !info.Mode().IsRegular() {
		return r, fmt.Errorf("%s is not a file: correct the recipe's config_path", name)
	}
	in, err := os.OpenInRoot(root, path)
	if err != nil {
		return r, fmt.Errorf("read the config file %s: %w", name, err)
	}
	defer in.Close()
	text, err := textfile.ReadFrom(name, in, maxConfig)
	if err == nil {
		r.Config = string(text)
		_, err = r.parseOptions(name)
	}
	return r, err
}

// writeConfig returns a file with the recipe's config, or "". Its name follows its content, so that a
// changed config is a changed command, and no running worker's file changes.
func (f Files) writeConfig(r Recipe) (string, error) {
	if r.Config == "" {
		return "", nil
	}
	text, err := r.configText()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(text))
	path := filepath.Join(f.StateDir, "recipes", fmt.Sprintf("%s-%x.yaml", slug(r.ID), sum[:4]))
	if there, err := os.ReadFile(path); err == nil && string(there) == text {
		return path, nil
	}
	err = os.MkdirAll(filepath.Dir(path), 0o700)
	if err == nil {
		err = atomicfile.Write(path, []byte(text), 0o600)
	}
	if err != nil {
		return "", fmt.Errorf("write the recipe's config file: %w; choose another folder with --state-dir", err)
	}
	return path, nil
}
