package worker

import (
	"bytes"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const zombie = 5 // SZOMB

func infoOf(k *unix.KinfoProc) procInfo {
	start := uint64(k.Proc.P_starttime.Sec)*1e6 + uint64(k.Proc.P_starttime.Usec)
	return procInfo{
		identity: identity{PID: int(k.Proc.P_pid), Start: start},
		parent:   int(k.Eproc.Ppid), group: int(k.Eproc.Pgid), dead: k.Proc.P_stat == zombie,
	}
}

func processTable() []procInfo {
	all, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	table := make([]procInfo, len(all))
	for i := range all {
		table[i] = infoOf(&all[i])
	}
	return table
}

func lookUp(pid int) (procInfo, bool) {
	k, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil || pid <= 0 || int(k.Proc.P_pid) != pid {
		return procInfo{}, false
	}
	return infoOf(k), true
}

func hasVariable(pid int, entry string) bool {
	argsAndEnv, _ := unix.SysctlRaw("kern.procargs2", pid)
	return bytes.Contains(argsAndEnv, []byte("\x00"+entry+"\x00"))
}

// macOS does not show another process's descriptors without cgo, so processes cannot be recognised by their pipe.
func pipeName(*os.File) string { return "" }
func stderrName(int) string    { return "" }

// bootID is not needed on macOS, where start times are wall-clock times.
func bootID() string { return "" }

// ownProgram returns a path by which a child can run this program.
func ownProgram() (string, *os.File, error) {
	path, err := os.Executable()
	return path, nil, err
}

func memoryFile() (*os.File, error) { return nil, errors.ErrUnsupported }
