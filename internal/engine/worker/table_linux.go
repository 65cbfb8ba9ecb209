package worker

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

func procFile(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

func processTable() []procInfo {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	var table []procInfo
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			if info, ok := lookUp(pid); ok {
				table = append(table, info)
			}
		}
	}
	return table
}

// lookUp reads /proc/PID/stat with bare system calls: it runs for every process of the machine in each scan.
func lookUp(pid int) (procInfo, bool) {
	fd, err := syscall.Open(procFile(pid, "stat"), syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return procInfo{}, false
	}
	defer syscall.Close(fd)
	var buf [1024]byte
	n, err := syscall.Read(fd, buf[:])
	if err != nil {
		return procInfo{}, false
	}
	// The name, in brackets, may hold anything. These are the positions of the fields after it.
	const state, parent, group, threads, start = 0, 1, 2, 17, 19
	fields := strings.SplitN(string(buf[min(bytes.LastIndexByte(buf[:n], ')')+2, n):n]), " ", start+2)
	if len(fields) <= start {
		return procInfo{}, false
	}
	info := procInfo{identity: identity{PID: pid}}
	info.parent, _ = strconv.Atoi(fields[parent])
	info.group, _ = strconv.Atoi(fields[group])
	info.Start, _ = strconv.ParseUint(fields[start], 10, 64)
	// The main thread turns zombie while the others may still be giving memory back.
	count, _ := strconv.Atoi(fields[threads])
	info.dead = (fields[state] == "Z" || fields[state] == "X") && count <= 1
	return info, true
}

func hasVariable(pid int, entry string) bool {
	env, _ := os.ReadFile(procFile(pid, "environ"))
	return bytes.Contains(append([]byte{0}, env...), []byte("\x00"+entry+"\x00"))
}

// pipeName is what stderrName returns for a process that writes to the pipe.
func pipeName(pipe *os.File) string {
	info, err := pipe.Stat()
	if err != nil {
		return ""
	}
	return "pipe:[" + strconv.FormatUint(info.Sys().(*syscall.Stat_t).Ino, 10) + "]"
}

func stderrName(pid int) string {
	name, _ := os.Readlink(procFile(pid, "fd/2"))
	return name
}

// bootID tells boots apart, since start times and pipes are counted from each.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// ownProgram returns a path by which a child can run this program, given the returned file as descriptor 3.
// That works even after an upgrade has replaced the program.
func ownProgram() (string, *os.File, error) {
	file, err := os.Open("/proc/self/exe")
	return "/proc/self/fd/3", file, err
}

// memoryFile returns a file that has no name, and needs no disk.
func memoryFile() (*os.File, error) {
	fd, err := unix.MemfdCreate("workers", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "workers"), nil
}
