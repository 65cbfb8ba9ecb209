package local

import "golang.org/x/sys/unix"

// lowerThread gives the calling thread only the processor and the disk time that nobody else wants.
// Where a sandbox refuses, the work goes on at its usual priority.
func lowerThread() {
	const oneThread, idleIO = 1, 3 << 13
	_ = unix.Setpriority(unix.PRIO_PROCESS, unix.Gettid(), 19)
	_ = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_IDLE, Nice: 19}, 0)
	_, _, _ = unix.Syscall(unix.SYS_IOPRIO_SET, oneThread, 0, idleIO)
}
