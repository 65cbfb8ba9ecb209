package inspect

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"drayman/internal/sys/launcher"
	"drayman/internal/text/size"
)

// process is one process, as /proc showed it at one moment.
type process struct {
	pid, parent int
	state       string
	ticks       uint64 // its start time, which tells it from a later process with the same pid
	words       []string
	viaLoader   bool // the dynamic loader was run as a command; words leaves it and its options out
}

const (
	tick          = 10 * time.Millisecond // of /proc, on every architecture that Go runs on
	deletedSuffix = " (deleted)"
)

func (p process) path(name string) string { return "/proc/" + strconv.Itoa(p.pid) + "/" + name }

func statProcess(pid int) (process, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return process{}, err
	}
	stat, err := proc.Stat()
	return process{pid: pid, parent: stat.PPID, state: stat.State, ticks: stat.Starttime}, err
}

func readProcess(pid int) (process, error) {
	p, err := statProcess(pid)
	if err != nil {
		return p, err
	}
	text, err := os.ReadFile(p.path("cmdline"))
	if len(text) > 0 {
		p.words = strings.Split(strings.TrimRight(string(text), "\x00"), "\x00")
	}
	if _, command := launcher.SplitLoader(p.words); len(command) > 0 {
		p.words, p.viaLoader = command, true
	}
	return p, err
}

// program returns the path of the program that the process runs, and a path by which it can be opened.
func (p process) program() (name, open string, err error) {
	open = p.path("exe") // this opens even if the file has gone
	name, err = os.Readlink(open)
	if p.viaLoader && err == nil {
		name, err = p.loadedProgram()
		open = p.path("root") + name
	}
	return strings.TrimSuffix(name, deletedSuffix), open, err
}

// loadedProgram returns the full path of the loader's program, which the command may name by a link or a
// relative path.
func (p process) loadedProgram() (string, error) {
	base := p.path("cwd")
	if path.IsAbs(p.words[0]) {
		base = p.path("root")
	}
	file, err := os.Open(base + "/" + p.words[0])
	if err != nil {
		return "", err
	}
	defer file.Close()
	return os.Readlink("/proc/self/fd/" + strconv.Itoa(int(file.Fd())))
}

// readTree returns a process, and then its descendants and the others named, parents first.
func readTree(leader int, others []int) ([]process, error) {
	first, err := readProcess(leader)
	if err != nil {
		return nil, err
	}
	children := map[int][]int{leader: slices.Clone(others)}
	all, _ := procfs.AllProcs() // without the list there is still the leader
	for _, proc := range all {
		if stat, err := proc.Stat(); err == nil && proc.PID != os.Getpid() {
			children[stat.PPID] = append(children[stat.PPID], proc.PID)
		}
	}
	tree, seen := []process{first}, map[int]bool{leader: true}
	for i := 0; i < len(tree); i++ {
		for _, pid := range children[tree[i].pid] {
			if p, err := readProcess(pid); err == nil && !seen[pid] && p.words != nil {
				tree, seen[pid] = append(tree, p), true
			}
		}
	}
	return tree, nil
}

func (p process) ended() bool   { return p.state == "Z" || p.state == "X" }
func (p process) stopped() bool { return p.state == "T" || p.state == "t" }

// since describes how the process has changed since it was read, or returns "".
func (p process) since() string {
	switch now, err := readProcess(p.pid); {
	case p.ended():
	case err != nil, now.ended(), now.ticks != p.ticks:
		return fmt.Sprintf("process %d ended during the capture", p.pid)
	case !slices.Equal(now.words, p.words):
		return fmt.Sprintf("process %d ran another command during the capture", p.pid)
	}
	return ""
}

// started returns the start time to within two ticks. procfs's StartTime is only accurate to a second.
func (p process) started() (time.Time, error) {
	text, err := os.ReadFile("/proc/uptime")
	now := time.Now()
	if err != nil {
		return now, err
	}
	seconds, _, _ := strings.Cut(string(text), " ")
	up, err := time.ParseDuration(seconds + "s")
	return now.Add(time.Duration(p.ticks)*tick - up).UTC().Truncate(time.Millisecond), err
}

// engineWords returns the words that may name the engine: the program, and for
// Python the script or module that it runs.
func (p process) engineWords() []string {
	exe, _, _ := p.program()
	words := []string{exe}
	if len(p.words) > 0 && strings.HasPrefix(path.Base(p.words[0]), "python") {
		return append(words, leading(p.words)...)
	}
	return append(words, p.words[:min(1, len(p.words))]...)
}

func environment(entries []string) map[string]string {
	env := map[string]string{}
	for _, entry := range entries {
		if name, value, ok := strings.Cut(entry, "="); ok {
			env[name] = value
		}
	}
	return env
}

func (p process) environment() (map[string]string, error) {
	text, err := os.ReadFile(p.path("environ"))
	return environment(strings.Split(string(text), "\x00")), err
}

// memory returns an entry of the status file, such as VmRSS, in bytes.
func (p process) memory(key string) (int64, error) {
	text, err := os.ReadFile(p.path("status"))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), "\n"+key+":")
	var kB int64
	if _, err := fmt.Sscan(rest, &kB); err != nil {
		return 0, fmt.Errorf("the kernel does not report %s", key)
	}
	return kB * size.KiB, nil
}

// mapping is a file in a process's memory.
type mapping struct {
	path          string
	handle        string // opens the mapped file even if it was replaced; needs privileges
	code, deleted bool
}

func (p process) mappings() ([]mapping, error) {
	text, err := os.ReadFile(p.path("maps"))
	var all []mapping
	index := map[string]int{}
	for line := range strings.Lines(string(text)) {
		at := strings.Index(line, " /")
		if at < 0 {
			continue
		}
		var from, to uint64
		var permissions string
		if _, err := fmt.Sscanf(line, "%x-%x %s", &from, &to, &permissions); err != nil {
			continue
		}
		name := strings.TrimSuffix(line[at+1:], "\n")
		i, seen := index[name]
		if !seen {
			m := mapping{handle: p.path(fmt.Sprintf("map_files/%x-%x", from, to))}
			m.path, m.deleted = strings.CutSuffix(name, deletedSuffix)
			i, index[name], all = len(all), len(all), append(all, m)
		}
		all[i].code = all[i].code || strings.Contains(permissions, "x")
	}
	return all, err
}

// shares reports whether the process has the caller's own "root", or a namespace such as "ns/net".
func (p process) shares(name string) bool {
	theirs, err := os.Stat(p.path(name))
	ours, ourErr := os.Stat("/proc/self/" + name)
	return err == nil && ourErr == nil && os.SameFile(theirs, ours)
}

// listens returns the address at which one of the processes itself listens on a port.
func listens(tree []process, port int) (netip.Addr, bool) {
	sockets := map[string]bool{}
	for _, p := range tree {
		entries, _ := os.ReadDir(p.path("fd"))
		for _, entry := range entries {
			target, _ := os.Readlink(p.path("fd/" + entry.Name()))
			sockets[target] = true
		}
	}
	network, err := procfs.NewFS(tree[0].path("")) // its tables are those of the process's own network namespace
	if err != nil {
		return netip.Addr{}, false
	}
	v4, _ := network.NetTCP()  //nolint:staticcheck // its replacement, netlink, sees only our own namespace
	v6, _ := network.NetTCP6() //nolint:staticcheck // its replacement, netlink, sees only our own namespace
	const listening = 0x0A
	for _, s := range slices.Concat(v4, v6) {
		if s.St == listening && int(s.LocalPort) == port && sockets[fmt.Sprintf("socket:[%d]", s.Inode)] {
			address, ok := netip.AddrFromSlice(s.LocalAddr)
			return reachable(address.Unmap()), ok
		}
	}
	return netip.Addr{}, false
}

// reachable returns the address at which to call a listener: loopback, if it listens on all addresses.
func reachable(bound netip.Addr) netip.Addr {
	switch bound {
	case netip.IPv4Unspecified():
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case netip.IPv6Unspecified():
		return netip.IPv6Loopback()
	}
	return bound
}

// why describes an error without its path, which would contain a pid. For a
// permission error it says what to do.
func why(err error) string {
	if errors.Is(err, fs.ErrPermission) {
		return "permission denied; run as the process's user, or as root"
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	return err.Error()
}
