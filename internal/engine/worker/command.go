package worker

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"drayman/internal/core/launch"
)

// stopTimeout bounds a stop command. Docker and Podman give a container 10 s before they kill it.
const stopTimeout = 20 * time.Second

// command is a command line with its placeholders filled in.
type command struct {
	Args  []string          `json:"args"`
	Dir   string            `json:"dir,omitempty"`
	Env   map[string]string `json:"env,omitempty"`
	Unset []string          `json:"unset,omitempty"` // variables that it does not inherit
}

func newCommand(l *launch.Launch, args []string, fill *strings.Replacer, withheld []string) *command {
	c := &command{Dir: l.Dir, Env: map[string]string{}, Unset: slices.Clone(withheld)}
	for _, arg := range args {
		c.Args = append(c.Args, fill.Replace(arg))
	}
	for name, value := range l.Env {
		c.Env[name] = fill.Replace(value)
	}
	if l.Engine == launch.LlamaCpp {
		// llama-server reads these as flags, which would make the launch depend on the shell that drayman came from.
		for _, entry := range os.Environ() {
			if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "LLAMA_ARG_") || name == "LLAMA_API_KEY" {
				c.Unset = append(c.Unset, name)
			}
		}
	}
	return c
}

// uses reports whether the launch's command or environment contains the placeholder.
func uses(l *launch.Launch, placeholder string) bool {
	words := slices.AppendSeq(slices.Clone(l.Command), maps.Values(l.Env))
	return slices.ContainsFunc(words, func(s string) bool { return strings.Contains(s, placeholder) })
}

func (c *command) needsPID() bool {
	return c != nil && slices.ContainsFunc(c.Args, func(arg string) bool { return strings.Contains(arg, launch.PIDVar) })
}

// withoutSecrets returns a copy that may be written to disk.
func (c *command) withoutSecrets() *command {
	if c == nil {
		return nil
	}
	safe := *c
	safe.Env = maps.Clone(c.Env)
	maps.DeleteFunc(safe.Env, looksSecret)
	return &safe
}

func (c *command) environ() []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(c.Unset, name)
	})
	if c.Dir != "" {
		if dir, err := filepath.Abs(c.Dir); err == nil {
			env = append(env, "PWD="+dir)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Env)) {
		env = append(env, name+"="+launch.WithEnv(c.Env[name]))
	}
	return env
}

// program looks the command up in the PATH that the model sets, as a shell would. Otherwise exec finds it.
func (c *command) program() string {
	name := c.Args[0]
	if strings.Contains(name, "/") {
		return name
	}
	for _, dir := range filepath.SplitList(launch.WithEnv(c.Env["PATH"])) {
		if !filepath.IsAbs(dir) {
			dir, _ = filepath.Abs(filepath.Join(c.Dir, dir))
		}
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	return name
}

// build prepares the command in its own process group, so that the terminal's Ctrl-C does not reach it. It gets no
// session of its own: that would also be a separate scheduling group, in which nice has no effect relative to drayman.
func (c *command) build(ctx context.Context) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.program(), c.Args[1:]...)
	for i, arg := range c.Args[1:] { // only now, so that no record or log has the values
		cmd.Args[1+i] = launch.WithEnv(arg)
	}
	cmd.Dir, cmd.Env = c.Dir, c.environ()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// stopContext bounds a stop command.
func stopContext(timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(context.Background(), timeout, fmt.Errorf("still running after %v", timeout))
}

// run runs the command to its end, or kills it when ctx ends.
func (c *command) run(ctx context.Context, out io.Writer) error {
	cmd := c.build(ctx)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = out, out, pipeTimeout
	cmd.Cancel = func() error {
		identify(cmd.Process.Pid).kill(time.Now().Add(killTimeout))
		return nil
	}
	err := cmd.Run()
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
