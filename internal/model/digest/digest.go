// Package digest computes the SHA-256 of files, one file per core, in constant memory. It caches a digest for as long
// as the file's Stamp stays the same. A Hasher is safe for concurrent use.
package digest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"drayman/internal/sys/sleep"
	"drayman/internal/text/progress"
)

const (
	bufferSize = 256 << 10 // stays in a core's cache between the read and the hash
	// Gentle hashing sleeps after every stretch bytes, for restFactor times as long as they took.
	stretch    = 8 << 20
	restFactor = 4
)

// ErrChanged is the error of a file that was written to, or replaced, while it was hashed.
var ErrChanged = errors.New("it changed while it was being hashed")

// Sum is the outcome for one file.
type Sum struct {
	Stamp         // zero if the file could not be found
	SHA256 string // in hex; empty exactly if Err is set
	Cached bool   // the file was not read
	Err    error
}

// Options say how to hash. The zero value hashes at full speed, reports no progress, and trusts the cache.
type Options struct {
	Again    bool // read every file, whatever is remembered
	Gentle   bool // take a fifth of one core
	Progress progress.Reporter
}

// Files hashes regular files, and returns a Sum for each path, in order. A path is opened as it is, so it may
// be one of /proc/PID/map_files; Within gives the path of a file under another root.
//
// The error is only about the cache in the store: the sums are good in spite of it.
func (h *Hasher) Files(ctx context.Context, paths []string, o Options) ([]Sum, error) {
	sums := make([]Sum, len(paths))
	for i, path := range paths {
		sums[i].Stamp, sums[i].Err = Stat(path)
	}
	var loadErr error
	if !o.Again && h.recall(sums) {
		loadErr = h.load(ctx) // another process may have done the work
		h.recall(sums)
	}
	todo := map[Stamp]string{} // a file with several names is read once
	for i, sum := range sums {
		if sum.Err == nil && !sum.Cached {
			todo[sum.Stamp] = paths[i]
		}
	}
	if len(todo) == 0 {
		return sums, loadErr
	}
	fresh := hashAll(ctx, todo, o)
	for i, sum := range sums {
		if outcome, ok := fresh[sum.Stamp]; ok && sum.Err == nil {
			sums[i] = outcome
		}
	}
	// What was finished before an interruption is kept.
	return sums, cmp.Or(h.save(context.WithoutCancel(ctx), fresh), loadErr)
}

// recall fills in the digests that are remembered, and reports whether any is missing.
func (h *Hasher) recall(sums []Sum) (missing bool) {
	for i := range sums {
		if s := &sums[i]; s.Err == nil {
			s.SHA256 = h.Known(s.Stamp)
			s.Cached = s.SHA256 != ""
			missing = missing || !s.Cached
		}
	}
	return missing
}

// hashAll begins with the largest files, so that the cores finish together.
func hashAll(ctx context.Context, todo map[Stamp]string, o Options) map[Stamp]Sum {
	order := slices.SortedFunc(maps.Keys(todo), func(a, b Stamp) int { return cmp.Compare(b.Size, a.Size) })
	var total int64
	for _, stamp := range order {
		total += stamp.Size
	}
	name := "hashing 1 file"
	if len(order) > 1 {
		name = fmt.Sprintf("hashing %d files", len(order))
	}
	task := cmp.Or(o.Progress, progress.Discard).Start(name, 0, total)
	defer func() { task.End(ctx.Err()) }()

	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	if o.Gentle {
		group.SetLimit(1)
	}
	var mu sync.Mutex
	sums := map[Stamp]Sum{}
	for _, stamp := range order {
		group.Go(func() error {
			sum, err := hashFile(ctx, todo[stamp], stamp, o.Gentle, task)
			mu.Lock()
			defer mu.Unlock()
			sums[stamp] = Sum{Stamp: stamp, SHA256: sum, Err: err}
			return nil
		})
	}
	_ = group.Wait() // each error is in its Sum
	return sums
}

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

func hashFile(ctx context.Context, path string, stamp Stamp, gentle bool, task progress.Task) (string, error) {
	if !sleep.For(ctx, stamp.unsettled(time.Now())) {
		return "", ctx.Err()
	}
	in, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // it may have become a pipe
	if err != nil {
		return "", err
	}
	defer in.Close()
	buffer, hash := buffers.Get().(*[bufferSize]byte), sha256.New()
	defer buffers.Put(buffer)
	for left := stamp.Size; left > 0 && err == nil; left -= stretch {
		began, want := time.Now(), min(left, stretch)
		var n int64
		n, err = io.CopyBuffer(hash, io.LimitReader(in, want), buffer[:])
		task.Add(n)
		switch {
		case err != nil:
		case n < want:
			err = fmt.Errorf("%s: %w", path, ErrChanged)
		case gentle:
			sleep.For(ctx, restFactor*time.Since(began))
			fallthrough
		default:
			err = ctx.Err()
		}
	}
	if err != nil {
		return "", err
	}
	// Stat the open file and not its path, which detects a write even if the file has been unlinked.
	if info, err := in.Stat(); err != nil {
		return "", err
	} else if stampOf(info) != stamp {
		return "", fmt.Errorf("%s: %w", path, ErrChanged)
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}
