//go:build linux

package e2e

import (
	"context"
	"encoding/json"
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

// agent is a real coding agent, set up as docs/agents.md says.
type agent struct {
	name    string
	program string // a pattern below node_modules
	// tool runs the shell command that is in its parameter.
	tool, parameter string
	// compacting is a phrase of its request for a summary.
	compacting string
	// setUp returns its arguments and environment. A window of zero leaves the context's size unknown to it.
	setUp func(s *server, window int) (args, env []string)
}

const (
	agentModel = "coder@batch"
	agentTask  = "Run the command."
)

var (
	codex      = agent{"codex", "@openai/codex-linux-*/vendor/*/bin/codex", "exec_command", "cmd", "CHECKPOINT COMPACTION", setUpCodex}
	claudeCode = agent{"claude", "@anthropic-ai/claude-code-linux-*/claude", "Bash", "command", "Respond with TEXT ONLY", setUpClaudeCode}
	opencode   = agent{"opencode", "opencode-linux-*/bin/opencode", "bash", "command", "the conversation so far:", setUpOpencode}
)

func setUpCodex(s *server, window int) (args, env []string) {
	size := ""
	if window > 0 {
		size = fmt.Sprint("model_context_window = ", window)
	}
	s.write("agent/home/.codex/config.toml", fmt.Sprintf(`model = %q
model_provider = "drayman"
%s
sandbox_mode = "workspace-write"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features.plugins = false

[model_providers.drayman]
name = "drayman"
base_url = "%s/v1"
env_key = "DRAYMAN_API_KEY"
`, agentModel, size, s.url))
	return []string{"exec", "--skip-git-repo-check", agentTask}, []string{"DRAYMAN_API_KEY=made-up"}
}

func setUpClaudeCode(s *server, window int) (args, env []string) {
	env = []string{
		"ANTHROPIC_BASE_URL=" + s.url, "ANTHROPIC_API_KEY=made-up", "ANTHROPIC_MODEL=" + agentModel, "ANTHROPIC_DEFAULT_HAIKU_MODEL=" + agentModel,
		"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "DISABLE_TELEMETRY=1", "DISABLE_ERROR_REPORTING=1", "DISABLE_AUTOUPDATER=1",
	}
	if window > 0 {
		env = append(env, fmt.Sprint("CLAUDE_CODE_MAX_CONTEXT_TOKENS=", window))
	}
	return []string{"--print", agentTask, "--allowedTools", "Bash"}, env
}

func setUpOpencode(s *server, window int) (args, env []string) {
	model := object{}
	if window > 0 {
		model["limit"] = object{"context": window, "output": window / 4}
	}
	text, err := json.Marshal(object{
		"model": "drayman/" + agentModel, "share": "disabled", "autoupdate": false,
		"provider": object{"drayman": object{
			"npm":     "@ai-sdk/openai-compatible",
			"options": object{"baseURL": s.url + "/v1", "apiKey": "made-up"},
			"models":  object{agentModel: model},
		}},
	})
	s.must(err)
	s.write("agent/home/.config/opencode/opencode.json", string(text))
	return []string{"run", agentTask}, []string{
		"OPENCODE_DISABLE_MODELS_FETCH=1", "OPENCODE_DISABLE_DEFAULT_PLUGINS=1", "OPENCODE_DISABLE_LSP_DOWNLOAD=1", "npm_config_offline=true",
	}
}

// isolation gives a command a network of its own, and ends all of its processes when it ends.
var isolation = []string{"--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"}

// forEachAgent runs a test for each agent, on a drayman of its own.
func forEachAgent(t *testing.T, test func(*agentRun)) {
	modules := os.Getenv("DRAYMAN_TEST_AGENTS")
	if modules == "" {
		t.Skip("DRAYMAN_TEST_AGENTS is not set; `make test-agents` installs the agents")
	}
	if out, err := exec.Command("unshare", append(isolation, "true")...).CombinedOutput(); err != nil {
		t.Skipf("agents run only in namespaces of their own, which unshare cannot make here: %v: %s", err, out)
	}
	for _, a := range []agent{codex, claudeCode, opencode} {
		t.Run(a.name, func(t *testing.T) {
			found, _ := filepath.Glob(filepath.Join(modules, a.program))
			if len(found) == 0 {
				t.Fatalf("%s has no %s", modules, a.program)
			}
			test(&agentRun{server: newServer(t), agent: a, executable: found[0]})
		})
	}
}

// isolated returns the agent's command. It inherits only PATH, and can reach nothing but the socket.
func (r *agentRun) isolated(ctx context.Context, socket string, args, env []string) *exec.Cmd {
	for _, dir := range []string{"home", "tmp", "work"} {
		r.must(os.MkdirAll(r.path("agent/"+dir), 0o700))
	}
	cmd := exec.CommandContext(ctx, "unshare", slices.Concat(isolation, []string{self, asBridge, r.address(), socket, r.executable}, args)...)
	cmd.Dir = r.path("agent/work")
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + r.path("agent/home"), "TMPDIR=" + r.path("agent/tmp")}, env...)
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
