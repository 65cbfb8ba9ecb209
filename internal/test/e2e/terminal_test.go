package e2e

import (
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/term"
)

// terminal is a command of drayman on a pseudo-terminal, at which a test types.
type terminal struct {
	s        *server
	cmd      *exec.Cmd
	pty, tty *os.File
	usual    *term.State // the terminal's settings before the command began
	exited   chan struct{}

	mu     sync.Mutex
	output []byte
	seen   int // how much of the text earlier calls of expect have passed
}

// inTerminal starts a command. Those of its three streams that are not yet set are the terminal.
func (s *server) inTerminal(cmd *exec.Cmd) *terminal {
	s.Helper()
	t := &terminal{s: s, cmd: cmd, exited: make(chan struct{})}
	var err error
	t.pty, t.tty, err = pty.Open()
	s.must(err)
	s.must(pty.Setsize(t.pty, &pty.Winsize{Rows: 24, Cols: 120}))
	t.usual, err = term.GetState(int(t.tty.Fd()))
	s.must(err)
	cmd.Env = append(cmd.Env, "TERM=xterm")
	cmd.Stdin, cmd.Stderr = t.tty, t.tty
	if cmd.Stdout == nil {
		cmd.Stdout = t.tty
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	s.must(cmd.Start())
	go func() { _, _ = io.Copy(t, t.pty) }() // it ends with an error when the terminal is closed
	go func() { _ = cmd.Wait(); close(t.exited) }()
	s.Cleanup(func() {
		_ = cmd.Process.Kill() // it may have exited
		<-t.exited
		t.tty.Close()
		t.pty.Close()
		if s.Failed() {
			text := t.text()
			s.Log("the terminal ends with:\n", text[max(0, len(text)-3000):])
		}
	})
	return t
}

func (t *terminal) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.output = append(t.output, p...)
	return len(p), nil
}

// raw is every byte that the terminal has been sent.
func (t *terminal) raw() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.output)
}

var cursorOrStyle = regexp.MustCompile(`\x1b(\[[0-9;?]* ?[A-Za-z]|D)|\r`)

// text is raw without the sequences that move the cursor or set a style.
func (t *terminal) text() string { return cursorOrStyle.ReplaceAllString(t.raw(), "") }

// expect waits for texts, each after the one before.
func (t *terminal) expect(parts ...string) {
	t.s.Helper()
	for _, part := range parts {
		t.s.until("the terminal shows "+part, func() bool { return strings.Contains(t.text()[t.seen:], part) })
		t.seen += strings.Index(t.text()[t.seen:], part) + len(part)
	}
}

func (t *terminal) press(keys string) {
	t.s.Helper()
	_, err := t.pty.WriteString(keys)
	t.s.must(err)
}

// enter types keys and Enter, and waits for the texts and then for the next prompt.
func (t *terminal) enter(keys string, parts ...string) {
	t.s.Helper()
	t.press(keys + "\r")
	t.expect(parts...)
	t.expect("\n\n>>> ")
}

// ends requires the command to exit with a status, and to leave the terminal's settings as they were.
func (t *terminal) ends(status int) {
	t.s.Helper()
	select {
	case <-t.exited:
	case <-time.After(patience):
		t.s.Fatal("the command did not exit")
	}
	t.s.equal("exit status", t.cmd.ProcessState.ExitCode(), status)
	now, err := term.GetState(int(t.tty.Fd()))
	t.s.must(err)
	t.s.equal("the terminal's settings", *now, *t.usual)
}
