package worker

import (
	"context"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"drayman/internal/sys/sleep"
)

const (
	// guardFlag starts this program as the guardian. Nothing else accepts it, so a program that does not call
	// MaybeGuard rejects it and exits.
	guardFlag  = "--reclaim-workers"
	programVar = "GUARD_PROGRAM"
	recordsVar = "GUARD_RECORDS"
	shell      = "/bin/sh"
	// ledgerFD is the guardian's descriptor for the ledger. Descriptor 3 is drayman's own executable.
	ledgerFD = 4
	// guardScript waits in a shell, which takes a tenth of the memory of a second drayman. A line on its input tells
	// it to exit, and end of file means that drayman has died. It does not contain drayman's name, so that it survives
	// a kill by name.
	guardScript = `trap '' HUP INT TERM; read -r line || exec "$` + programVar + `" ` + guardFlag
	// respawnDelay keeps a guardian that cannot run from being started in a tight loop.
	respawnDelay = 200 * time.Millisecond
)

// MaybeGuard handles the two helper modes in which drayman starts itself: as the guardian, which does its work and
// exits, or to join a cgroup and then exec a worker. In any other process it returns at once.
func MaybeGuard() {
	maybeJoin()
	if len(os.Args) != 2 || os.Args[1] != guardFlag || os.Getenv(recordsVar) == "" {
		return
	}
	if n, _ := os.Stdin.Read(make([]byte, 1)); n == 0 {
		reclaimWithLedger(os.Getenv(recordsVar), os.NewFile(ledgerFD, "ledger"))
	}
	os.Exit(0)
}

// guardian keeps a process waiting that ends a run's workers when drayman dies.
type guardian struct {
	cancel context.CancelFunc
	done   chan struct{}
}

func startGuardian(runDir string, ledger *os.File) (*guardian, error) {
	ctx, cancel := context.WithCancel(context.Background())
	cmd, err := spawnGuardian(ctx, runDir, ledger)
	if err != nil {
		cancel()
		return nil, err
	}
	g := &guardian{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(g.done)
		for {
			if err == nil {
				_ = cmd.Wait() // however it ended, another is needed
			}
			if !sleep.For(ctx, respawnDelay) {
				return
			}
			cmd, err = spawnGuardian(ctx, runDir, ledger)
		}
	}()
	return g, nil
}

func spawnGuardian(ctx context.Context, runDir string, ledger *os.File) (*exec.Cmd, error) {
	program, file, err := ownProgram()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, shell, "-c", guardScript)
	if _, err := os.Stat(shell); err != nil { // an image with nothing but drayman in it
		cmd = exec.CommandContext(ctx, program, guardFlag)
	}
	if file != nil {
		defer file.Close()
	}
	cmd.ExtraFiles = []*os.File{file, ledger} // either may be nil
	cmd.Env = append(os.Environ(), programVar+"="+program, recordsVar+"="+runDir)
	// Its own session keeps it clear of whatever is sent to drayman's group or terminal.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	cmd.Cancel = func() error {
		_, err := io.WriteString(input, "\n")
		return err
	}
	cmd.WaitDelay = time.Second
	return cmd, cmd.Start()
}

func (g *guardian) dismiss() {
	g.cancel()
	<-g.done
}
