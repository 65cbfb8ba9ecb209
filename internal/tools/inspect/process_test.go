package inspect

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
)

func TestAProgramThatTheLoaderRunsIsItself(t *testing.T) {
	loaders, _ := filepath.Glob("/lib*/ld-linux-*64.so.?")
	shell, err := filepath.EvalSymlinks("/bin/sh")
	if len(loaders) == 0 || err != nil {
		t.Skip("no GNU dynamic loader here")
	}
	dir := t.TempDir()
	if err := os.Symlink(shell, filepath.Join(dir, "sh")); err != nil {
		t.Fatal(err)
	}
	command := []string{"./sh", "-c", "echo ready; read line"}
	cmd := exec.CommandContext(t.Context(), loaders[0], append([]string{"--library-path", dir}, command...)...)
	cmd.Dir = dir
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() {
		in.Close()
		_ = cmd.Wait() // read fails at the end of its input
	}()
	if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
		t.Fatal(err)
	}

	p, err := readProcess(cmd.Process.Pid)
	if err != nil || !slices.Equal(p.words, command) {
		t.Fatalf("its command is %q, %v", p.words, err)
	}
	name, open, err := p.program()
	if err != nil || name != shell {
		t.Fatalf("its program is %q, %v; want %s", name, err, shell)
	}
	if _, err := os.Stat(open); err != nil {
		t.Error(err)
	}
}
