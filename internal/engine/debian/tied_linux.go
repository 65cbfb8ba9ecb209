package debian

import (
	"os/exec"
	"runtime"
	"syscall"

	"drayman/internal/engine/kit"
)

// runTied runs a command that is killed if this process is. An apt that outlived it would go on writing to the
// files of the next install.
func runTied(cmd *exec.Cmd) error {
	runtime.LockOSThread() // the kernel ties the child to the thread that starts it
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	_, err := kit.Output(cmd)
	return err
}
