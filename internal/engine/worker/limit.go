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

// planLimit chooses the worker's cgroup, if it has a memory limit that can be enforced. start creates the cgroup
// later, once it has been recorded, so that a crash cannot leak it.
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

// start starts the command, inside its cgroup if it has one. Memory stays charged to the cgroup in which it was
// allocated, so the process must join before it runs the worker's program. clone3 can do that, but not with cgroup v1
// or under a container's seccomp filter. So drayman starts itself, joins the cgroup, and then execs the worker.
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

// limitError takes its cause as text, so that startError cannot unwrap it and blame the worker's program.
func limitError(cause string) error {
	return fmt.Errorf("its `memory_limit` could not be set: %s; remove the limit to run it uncontained", cause)
}

// maybeJoin is the child's side of start: it joins the cgroup and execs the worker, or reports why it could not.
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

// killCounter returns a function that counts the kernel's OOM kills. It uses the narrowest counter that covers the
// worker, so that a kill elsewhere is not attributed to it.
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
	// cgroup v1 does not count how often its own limit was hit, so use the peak. Huge pages can leave that a little
	// below the limit.
	return m.Events["oom_kill"] > 0 && m.Peak.Bytes >= m.Limit.Bytes-2*size.MiB
}

// removeCgroup kills what is left in a worker's cgroup, removes it, and reports whether it is gone. Every process in
// it came from the worker, even one that the tree does not recognise.
func removeCgroup(dir string) bool {
	g := cgroup.Group{Dir: dir}
	for deadline := time.Now().Add(killTimeout); dir != ""; time.Sleep(5 * time.Millisecond) {
		if err := g.Remove(); !errors.Is(err, syscall.EBUSY) || time.Now().After(deadline) {
			return err == nil
		}
		for _, at := range g.Tree() {
			// Identify the members between two listings, so that a reused pid is never signalled.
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
