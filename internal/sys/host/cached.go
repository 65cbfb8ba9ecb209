package host

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// cacheSamples is how many pages of each file are looked at.
const cacheSamples = 32

// Cached reports whether most of the files' content is in the page cache, so that loading them needs
// no disk. It reads none of it. Files that it cannot look at count as cached.
func Cached(paths []string) bool {
	var present, absent int64
	for _, path := range paths {
		size, hits := sampleCache(path)
		present, absent = present+size*hits, absent+size*(cacheSamples-hits)
	}
	return present >= absent
}

func sampleCache(path string) (size, hits int64) {
	f, err := os.Open(path)
	if err != nil {
		return 0, 0
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return 0, 0
	}
	data, err := unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return 0, 0
	}
	defer unix.Munmap(data) //nolint:errcheck // it fails only for a mapping that does not exist
	page := os.Getpagesize()
	for i := range cacheSamples {
		at := len(data) / cacheSamples * i / page * page
		var state byte
		_, _, errno := syscall.Syscall(syscall.SYS_MINCORE, uintptr(unsafe.Pointer(&data[at])), 1, uintptr(unsafe.Pointer(&state)))
		if errno != 0 || state&1 == 1 {
			hits++
		}
	}
	return info.Size(), hits
}
