package install

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	runTimeout = 2 * time.Minute // a GPU backend's first start compiles kernels
	maxOutput  = 1 << 20
)

func command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.WaitDelay = time.Second
	return cmd
}

// run asks llama-server a question, without the variables that could make it load or fetch a model.
func run(ctx context.Context, path string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	cmd := command(ctx, path, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "LLAMA_") })
	text, err := output(cmd)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("%s did not answer: %w", path, ctx.Err())
	}
	return text, err
}

// output returns what cmd printed. An error ends with its last lines.
func output(cmd *exec.Cmd) (string, error) {
	var out tail
	cmd.Stdout, cmd.Stderr = &out, &out
	err := cmd.Run()
	text := strings.TrimSpace(string(out))
	if err != nil {
		lines := strings.Split(text, "\n")
		last := strings.Join(lines[max(0, len(lines)-8):], "\n  ")
		err = fmt.Errorf("%s failed (%w)\n  %.2000s", filepath.Base(cmd.Path), err, last)
	}
	return text, err
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-maxOutput):]
	return len(p), nil
}
