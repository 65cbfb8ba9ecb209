//go:build linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// agent is a real coding agent, which `drayman launch` starts.
type agent struct {
	name    string
	program string // a pattern below node_modules
	// tool runs the shell command that is in its parameter.
	tool, parameter string
	// compacting is a phrase of its request for a summary.
	compacting string
	// args have it do agentTask without its terminal interface.
	args []string
}

const agentTask = "Run the command."

var (
	codex = agent{"codex", "@openai/codex-linux-*/vendor/*/bin/codex", "exec_command", "cmd", "CHECKPOINT COMPACTION",
		[]string{"exec", "--skip-git-repo-check", "--sandbox", "workspace-write", agentTask}}
	claudeCode = agent{"claude", "@anthropic-ai/claude-code-linux-*/claude", "Bash", "command", "Respond with TEXT ONLY",
		[]string{"--print", agentTask, "--allowedTools", "Bash"}}
	opencode = agent{"opencode", "opencode-linux-*/bin/opencode", "bash", "command", "the conversation so far:",
		[]string{"run", agentTask}}
	// aider calls no tools, and comes from PyPI. DRAYMAN_TEST_AIDER is its program.
	aider = agent{name: "aider", args: []string{"--no-git", "--no-pretty", "--message", agentTask}}
)

// isolation gives a command a network of its own, and ends all of its processes when it ends.
var isolation = []string{"--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"}

// forEachAgent runs a test for each agent that calls tools.
func forEachAgent(t *testing.T, test func(*agentRun)) {
	forAgents(t, []agent{codex, claudeCode, opencode}, test)
}

// forAgents runs a test for each of some agents, on a drayman of its own.
func forAgents(t *testing.T, agents []agent, test func(*agentRun)) {
	modules := os.Getenv("DRAYMAN_TEST_AGENTS")
	if modules == "" {
		t.Skip("DRAYMAN_TEST_AGENTS is not set; `make test-agents` installs the agents")
	}
	if out, err := exec.Command("unshare", append(isolation, "true")...).CombinedOutput(); err != nil {
		t.Skipf("agents run only in namespaces of their own, which unshare cannot make here: %v: %s", err, out)
	}
	for _, a := range agents {
		t.Run(a.name, func(t *testing.T) {
			executable := a.find(t, modules)
			test(&agentRun{server: newServer(t), agent: a, executable: executable})
		})
	}
}

func (a agent) find(t *testing.T, modules string) string {
	if a.name == aider.name {
		program := os.Getenv("DRAYMAN_TEST_AIDER")
		if program == "" {
			t.Skip("DRAYMAN_TEST_AIDER is not set; `make test-aider` installs aider")
		}
		return program
	}
	found, _ := filepath.Glob(filepath.Join(modules, a.program))
	if len(found) == 0 {
		t.Fatalf("%s has no %s", modules, a.program)
	}
	return found[0]
}

// isolated returns the command that launches the agent. It inherits only PATH, and can reach nothing but the socket.
func (r *agentRun) isolated(ctx context.Context, socket string) *exec.Cmd {
	for _, dir := range []string{"bin", "home", "tmp", "work"} {
		r.must(os.MkdirAll(r.path("agent/"+dir), 0o700))
	}
	r.must(os.Symlink(r.executable, r.path("agent/bin/"+r.name)))
	launch := []string{self, asDrayman, "launch", r.name, "--model", "coder", "--server", r.url, "--state-dir", r.path("agent/state"), "--"}
	cmd := exec.CommandContext(ctx, "unshare", slices.Concat(isolation, []string{self, asBridge, r.address(), socket}, launch, r.args)...)
	cmd.Dir = r.path("agent/work")
	cmd.Env = append([]string{
		"PATH=" + r.path("agent/bin") + ":" + os.Getenv("PATH"), "HOME=" + r.path("agent/home"), "TMPDIR=" + r.path("agent/tmp"),
		"npm_config_offline=true", // opencode tries to install a package at its start
	}, r.userEnv...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// asBridge, as the first argument, makes the test binary run bridge. TestMain cannot, since it is built for macOS too.
const asBridge = "as-bridge"

func init() {
	if len(os.Args) < 2 || os.Args[1] != asBridge {
		return
	}
	if err := bridge(os.Args[2], os.Args[3], os.Args[4:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// bridge runs a command in a new network namespace, and passes its connections to an address on to a unix socket.
func bridge(address, socket string, command []string) error {
	if err := raiseLoopback(); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	go func() {
		for {
			inside, err := listener.Accept()
			if err != nil {
				return
			}
			go splice(inside, socket)
		}
	}()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}

func raiseLoopback() error {
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	return errors.Join(unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request), unix.Close(fd))
}

func splice(inside net.Conn, socket string) {
	defer inside.Close()
	outside, err := net.Dial("unix", socket)
	if err != nil {
		return
	}
	go func() {
		defer outside.Close()
		_, _ = io.Copy(outside, inside) // either end may hang up
	}()
	_, _ = io.Copy(inside, outside)
}
