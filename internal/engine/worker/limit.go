package worker

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/sys/cgroup"
	"drayman/internal/sys/host"
	"drayman/internal/text/size"
)

const (
	// joinFlag makes this program enter a cgroup and then become the worker.
	joinFlag = "--join-cgroup"
	// cgroupPrefix and a tree's mark are the name of its cgroup.
	cgroupPrefix = "drayman-"
)

// Uncontained says why a memory limit cannot be enforced on a command, and what to do, or is nil if it can.
// pid is the drayman that would start it, or 0 for this one.
func Uncontained(command []string, pid int) error {
	_, err := cgroupHome(command, pid)
	return err
}

func cgroupHome(command []string, pid int) (cgroup.Group, error) {
	if client := launch.ContainerClient(command); client != "" {
		return cgroup.Group{}, fmt.Errorf("a container runs outside drayman's cgroups; give %s --memory and --memory-swap instead", client)
	}
	home, err := cgroup.Delegated(host.New().Root(), pid)
	if err != nil && runtime.GOOS == "linux" {
		err = fmt.Errorf("%w; serve from a systemd unit with Delegate=yes, or with `systemd-run --user --scope -p Delegate=yes drayman serve`", err)
	}
	return home, err
}

// planLimit chooses the worker's cgroup, if it is to have one and can. It is made only once it is on record.
func (p *Process) planLimit() {
	if p.launch.MemoryLimit == 0 {
		return
	}
	home, err := cgroupHome(p.launch.Command, 0)
	if err != nil {
		p.log.Note("uncontained, in spite of `memory_limit`: %v", err)
		return
	}
	p.cgroup = home.Child(cgroupPrefix + p.tree.Mark)
}

// start starts the command, inside its cgroup if it has one. Memory stays on the account of the group in which
// it was allocated, so the process has to be there before it runs the worker's program. clone3 can do that,
// but not in version 1, nor where a container's seccomp filter forbids it; so drayman's own program goes first.
func (p *Process) start(cmd *exec.Cmd) error {
	if p.cgroup.Dir == "" || cmd.Err != nil {
		return cmd.Start()
	}
	if err := p.cgroup.Create(host.New().Root(), p.launch.MemoryLimit); err != nil {
		return limitError(err.Error())
	}
	failure, report, err := os.Pipe()
	if err != nil {
		return err
	}
	defer failure.Close()
	cmd.Args = append([]string{"drayman", joinFlag, p.cgroup.Dir, cmd.Path}, cmd.Args...)
	cmd.Path, cmd.ExtraFiles = "/proc/self/exe", []*os.File{report}
	err = cmd.Start()
	report.Close()
	if err != nil {
		return err
	}
	said, _ := io.ReadAll(failure) // closed, and empty, once the worker's program has taken over
	if len(said) == 0 {
		p.log.Note("limited to %s of memory, in the cgroup %s", size.Format(p.launch.MemoryLimit), p.cgroup.Path)
		return nil
	}
	_ = cmd.Wait() // it has said why
	if errno, err := strconv.Atoi(string(said)); err == nil {
		return syscall.Errno(errno)
	}
	return limitError(string(said))
}

// limitError has only the text of its cause, which must not be taken for a fault of the worker's program.
func limitError(cause string) error {
	return fmt.Errorf("its `memory_limit` could not be set: %s; remove the limit to run it uncontained", cause)
}

// maybeJoin is the other side of start.
func maybeJoin() {
	if len(os.Args) < 5 || os.Args[1] != joinFlag {
		return
	}
	const reportFD = 3
	syscall.CloseOnExec(reportFD)
	report := os.NewFile(reportFD, "report")
	if err := (cgroup.Group{Dir: os.Args[2]}).Add(os.Getpid()); err != nil {
		fmt.Fprint(report, err)
	} else {
		errno, _ := errors.AsType[syscall.Errno](syscall.Exec(os.Args[3], os.Args[4:], os.Environ()))
		fmt.Fprint(report, int(errno))
	}
	os.Exit(1)
}

// killCounter returns the narrowest count of the kernel's kills for memory that covers the worker, so that
// a kill at some other limit is not taken for its own.
func (p *Process) killCounter() func() int64 {
	g := p.cgroup
	if g.Dir == "" {
		g, _ = cgroup.Of("/", 0)
		leaves := p.inContainer() || slices.Contains([]string{"systemd-run", "cgexec"}, filepath.Base(p.launch.Command[0]))
		if g.Dir == "" || leaves || g.Memory().Events == nil {
			return host.OOMKills
		}
	}
	return func() int64 { return g.Memory().Events["oom_kill"] }
}

// hitLimit reports whether the kernel has killed one of the worker's processes at the worker's own limit,
// rather than for a shortage on the machine.
func (p *Process) hitLimit() bool {
	if p.cgroup.Dir == "" {
		return false
	}
	m := p.cgroup.Memory()
	if p.cgroup.Version == 2 {
		return m.Events["oom_kill"] > 0 && m.Events["oom"] > 0
	}
	// Version 1 does not count its own shortages, but the peak tells. Large pages can leave it a little short.
	return m.Events["oom_kill"] > 0 && m.Peak.Bytes >= m.Limit.Bytes-2*size.MiB
}

// removeCgroup reports whether a worker's cgroup is gone. Whatever is still in there came from the worker,
// however well it has covered its tracks.
func removeCgroup(dir string) bool {
	g := cgroup.Group{Dir: dir}
	for deadline := time.Now().Add(killTimeout); dir != ""; time.Sleep(5 * time.Millisecond) {
		if err := g.Remove(); !errors.Is(err, syscall.EBUSY) || time.Now().After(deadline) {
			return err == nil
		}
		for _, at := range g.Tree() {
			// Members are identified between two listings, so that none is a new owner of an old pid.
			before := map[int]identity{}
			for _, pid := range at.PIDs() {
				before[pid] = identify(pid).Leader
			}
			for _, pid := range at.PIDs() {
				if id := before[pid]; id.PID != 0 {
					_ = id.signal(syscall.SIGKILL) // a survivor keeps the group busy
				}
			}
		}
	}
	return true
}
