package debian

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"
)

func TestAptEndsWithAKilledInstall(t *testing.T) {
	if os.Getenv("DRAYMAN_TEST_INSTALLER") != "" {
		apt := exec.Command("sh", "-c", "echo started; exec sleep 20")
		apt.Stdout = os.Stdout
		t.Fatal(runTied(apt))
	}
	output, theirs, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	installer := exec.Command(os.Args[0], "-test.run", t.Name())
	installer.Env, installer.Stdout = append(os.Environ(), "DRAYMAN_TEST_INSTALLER=1"), theirs
	if err := errors.Join(installer.Start(), theirs.Close(), output.SetReadDeadline(time.Now().Add(10*time.Second))); err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(output).ReadString('\n')
	_ = installer.Process.Kill()
	_ = installer.Wait()
	if _, err := io.ReadAll(output); line != "started\n" || err != nil {
		t.Errorf("it printed %q, and its output did not end: %v", line, err)
	}
}
