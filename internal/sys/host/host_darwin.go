package host

import (
	"context"
	"fmt"
	"runtime"
	"strings"

	"github.com/shirou/gopsutil/v4/mem"
	"github.com/shirou/gopsutil/v4/process"
	"golang.org/x/sys/unix"
)

// RAM returns host memory.
func (h *Host) RAM() (Pool, error) {
	vm, err := mem.VirtualMemory()
	if err != nil {
		return Pool{}, fmt.Errorf("cannot read the size of memory: %w", err)
	}
	return Pool{Total: int64(vm.Total), Free: int64(vm.Available)}, nil
}

// resident returns a process's present resident size: macOS tells neither its peak nor its mapped part.
func resident(ctx context.Context, pid int) residency {
	info, err := (&process.Process{Pid: int32(pid)}).MemoryInfoWithContext(ctx)
	if err != nil {
		return residency{}
	}
	return residency{peak: int64(info.RSS), now: int64(info.RSS)}
}

// OOMKills is always zero: macOS keeps no such count.
func OOMKills() int64 { return 0 }

// Processor returns the name of the CPU, or "" where the kernel has none for it.
func Processor() string {
	name, _ := unix.Sysctl("machdep.cpu.brand_string")
	return name
}

// CPUFlags returns the processor's features in lower case, as Linux's /proc/cpuinfo names them.
func CPUFlags() []string {
	if runtime.GOARCH == "arm64" {
		flags := []string{"fp", "asimd"}
		for _, f := range [][2]string{{"DotProd", "asimddp"}, {"I8MM", "i8mm"}, {"BF16", "bf16"}, {"SME", "sme"}} {
			if on, _ := unix.SysctlUint32("hw.optional.arm.FEAT_" + f[0]); on == 1 {
				flags = append(flags, f[1])
			}
		}
		return flags
	}
	basic, _ := unix.Sysctl("machdep.cpu.features")
	extended, _ := unix.Sysctl("machdep.cpu.leaf7_features")
	return strings.Fields(strings.NewReplacer("avx1.0", "avx", ".", "_").Replace(strings.ToLower(basic + " " + extended)))
}

// UnusedRAM is zero, and ReadAhead does nothing: macOS cannot say what a running model needs of the page cache.
func (h *Host) UnusedRAM() int64 { return 0 }

// ReadAhead reads nothing. See UnusedRAM.
func ReadAhead(context.Context, []string, bool, func(int64) bool) int64 { return 0 }
