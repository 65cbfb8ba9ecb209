package host

import "golang.org/x/sys/unix"

// Processor returns the name of the CPU, or "" where the kernel has none for it.
func Processor() string {
	name, _ := unix.Sysctl("machdep.cpu.brand_string")
	return name
}
