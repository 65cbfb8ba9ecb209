package host

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"drayman/internal/text/size"
)

// readAheadStep is how far apart a file is probed, and how much of it is read between two looks at the room.
const readAheadStep = 4 * size.MiB

// ReadAhead brings files into the page cache, and returns how many bytes it went through. It skips what is there
// at the start of each file, so cached files cost next to nothing. It stops when ctx ends, or when hasRoom
// refuses what the files would take with one more step, the skipped parts included.
// A file that cannot be read is left to its engine to report.
//
// What is read is the first to leave the cache again, unless it is needed: then it takes the place of older pages.
func ReadAhead(ctx context.Context, paths []string, needed bool, hasRoom func(total int64) bool) (read int64) {
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return 0
	}
	defer null.Close()
	var skipped int64
	mayGoOn := func() bool { return ctx.Err() == nil && hasRoom(skipped+read+readAheadStep) }
	// This reads into the cache without copying anything, and without making the pages drayman's own.
	readStep := func(f *os.File, at int64) int64 {
		n, _ := unix.Sendfile(int(null.Fd()), int(f.Fd()), &at, int(readAheadStep))
		return int64(max(n, 0))
	}
	readFile := func(path string) {
		f, err := os.Open(path)
		if err != nil {
			return
		}
		defer f.Close()
		at, missing := firstMiss(f)
		skipped += at
		_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_SEQUENTIAL) // only widens the kernel's window
		for missing && mayGoOn() {
			n := readStep(f, at)
			if needed {
				readStep(f, at) // the kernel keeps a page that is read twice
			}
			at, read, missing = at+n, read+n, n > 0
		}
	}
	for _, path := range paths {
		if mayGoOn() {
			readFile(path)
		}
	}
	return read
}

// firstMiss returns the offset of the first step that is seen to lack a page in the cache. Unlike mincore, a read that
// may not wait also tells the truth about another user's file. Where it is not supported, as on a tmpfs, nothing is missing.
func firstMiss(f *os.File) (offset int64, found bool) {
	one := [][]byte{make([]byte, 1)}
	for ; ; offset += readAheadStep {
		if n, err := unix.Preadv2(int(f.Fd()), one, offset, unix.RWF_NOWAIT); n < 1 {
			return max(offset-readAheadStep, 0), errors.Is(err, unix.EAGAIN)
		}
	}
}
