package host

import "strings"

// Processor returns the name of the CPU, or "" where the kernel has none for it.
func Processor() string {
	for line := range strings.Lines(readText("/proc", "cpuinfo")) {
		key, value, _ := strings.Cut(line, ":")
		switch strings.TrimSpace(key) {
		case "model name", "Model", "uarch": // x86, ARM boards, RISC-V
			return strings.Join(strings.Fields(value), " ")
		}
	}
	return ""
}
