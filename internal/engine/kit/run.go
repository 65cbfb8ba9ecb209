package kit

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

const maxOutput = 1 << 20

// Command prepares a child process that is killed when ctx ends. The child stays in this process's group, so it is
// frozen, measured and stopped with its worker.
func Command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.WaitDelay = time.Second
	return cmd
}

// Output runs cmd and returns the last part of its output. That includes standard output only if cmd.Stdout is nil. An
// error includes the last few lines.
func Output(cmd *exec.Cmd) (string, error) {
	var out tail
	cmd.Stderr = &out
	if cmd.Stdout == nil {
		cmd.Stdout = &out
	}
	err := cmd.Run()
	text := strings.TrimSpace(string(out))
	if err != nil {
		lines := strings.Split(text, "\n")
		last := strings.Join(lines[max(0, len(lines)-8):], "\n  ")
		if last != "" {
			last = "\n  " + last
		}
		err = fmt.Errorf("%s failed (%w)%.2000s", filepath.Base(cmd.Path), err, last)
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
