// Package checkpoint keeps the saved slots of llama-server workers, in a private folder of bounded size.
//
// There are three kinds of file. A checkpoint belongs to a live request, which discards it. A prompt cache holds a
// conversation. A prefix holds the start that several prompts share. The last two are called caches: they outlive the
// process, until they expire or their room is needed.
//
// A cache is only ever restored for the launch and the API key that saved it. llama-server compares a restored slot
// with each prompt, so a missing or wrong file costs time but never changes the prompt.
package checkpoint

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"drayman/internal/sys/atomicfile"
	"drayman/internal/text/size"
)

// spareDisk is left free for everything else on the disk.
const spareDisk = 256 * size.MiB

var errNoRoom = errors.New("there is no room for a checkpoint")

// Dir returns the folder in which workers must save their slots.
func Dir(stateDir string) string { return filepath.Join(stateDir, "checkpoints") }

// Prepare makes the folder again if it was deleted, and reports whether it is there. It does not make the state folder.
func Prepare(dir string) bool {
	err := os.Mkdir(dir, 0o700)
	return err == nil || errors.Is(err, os.ErrExist)
}

// Store owns the folder. It is safe for concurrent use.
type Store struct {
	dir      string
	limit    int64
	indexing sync.WaitGroup

	mu       sync.Mutex // also guards every Slots and File of the store
	used     int64
	serial   int
	caches   []*File // in the order of dropping: preemptible ones, then the rest, each least recently used first
	launches map[string]*facts
	policy   Policy
	gone     []string  // owners that an earlier policy had and the current one does not
	cleared  time.Time // what was last used before this is not kept
}

// Open makes the folder private, takes up the caches of earlier runs and removes everything else. The files will
// take at most limit bytes. Only the holder of the state folder's lock may call it, and should then call SetPolicy.
// The store can be used even with an error: it then saves nothing until the folder can be made.
func Open(stateDir string, limit int64) (*Store, error) {
	s := &Store{dir: Dir(stateDir), limit: limit, launches: map[string]*facts{}, policy: Policy{Lifetime: math.MaxInt64}}
	if err := s.load(); err != nil {
		return s, fmt.Errorf("cannot prepare the folder for checkpoints: %w", err)
	}
	return s, nil
}

// Close removes all but the caches that a later run may use, and the folder if there are none.
func (s *Store) Close() error {
	s.mu.Lock()
	s.policy.Lifetime = 0 // a request that is still ending adds nothing
	s.mu.Unlock()
	s.indexing.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropIf(func(f *File) bool { return f.transient })
	if len(s.caches) == 0 {
		return os.RemoveAll(s.dir)
	}
	return s.sweep()
}

// create reserves room for a file of about the given size, and creates it empty so that it has a private mode when the
// worker writes it.
func (s *Store) create(launch *facts, kind string, bytes int64) (*File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !Prepare(s.dir) || !s.makeRoom(bytes, s.free()) {
		return nil, errNoRoom
	}
	s.serial++
	f := &File{store: s, launch: launch, kind: kind, serial: s.serial, bytes: bytes}
	if err := os.WriteFile(f.path(), nil, 0o600); err != nil {
		return nil, err
	}
	s.used += bytes
	return f, nil
}

// settle replaces a written file's reserved size with its real one, and learns from the save's cost.
func (s *Store) settle(f *File, bytes int64, took time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	f.launch.cost.learn(f.size, bytes, took)
	s.used, f.bytes = s.used-f.bytes, 0
	if !s.makeRoom(bytes, s.free()+bytes) {
		return errNoRoom
	}
	s.used, f.bytes = s.used+bytes, bytes
	return nil
}

// keep makes a file a cache, in place of those that it supersedes. It reports false, and removes the
// file, if the policy has no place for it.
func (s *Store) keep(f *File, l label) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.admits(l) {
		s.drop(f)
		return false
	}
	f.label = l
	f.transient = l.transient || !s.policy.knows(l.owner)
	s.dropIf(f.supersedes)
	s.caches = append(s.caches, f)
	s.sortCaches()
	// Refresh the prefixes that this cache begins with, so that they are dropped after it.
	for _, other := range slices.Clone(s.caches) {
		if other.kind == prefixKind && other.serves(f.launch, f.owner) && 2*f.launch.reusableTokens(other.Tokens, f.Tokens) > other.size {
			s.touch(other, f.preemptible)
		}
	}
	if !f.transient {
		s.indexing.Go(func() { s.index(f) })
	}
	return true
}

// The methods below need the lock.

func (s *Store) factsOf(launchID string) *facts {
	if s.launches[launchID] == nil {
		s.launches[launchID] = &facts{id: launchID, cost: newCost(nil)}
	}
	return s.launches[launchID]
}

// touch notes that a cache has been of use to a request.
func (s *Store) touch(f *File, preemptible bool) {
	f.used, f.preemptible = time.Now(), f.preemptible && preemptible
	_ = os.Chtimes(f.path(), f.used, f.used) // at worst it expires early
	s.sortCaches()
}

func (s *Store) sortCaches() {
	slices.SortStableFunc(s.caches, func(a, b *File) int {
		switch {
		case a.preemptible == b.preemptible:
			return a.used.Compare(b.used)
		case a.preemptible:
			return -1
		}
		return 1
	})
}

// makeRoom drops caches until bytes more fit, unless they would not fit even so.
func (s *Store) makeRoom(bytes, free int64) bool {
	lack := bytes - min(s.limit-s.used, free)
	n := 0
	for ; lack > 0 && n < len(s.caches); n++ {
		lack -= s.caches[n].bytes
	}
	if lack > 0 {
		return false
	}
	for range n {
		s.drop(s.caches[0])
	}
	return true
}

func (s *Store) drop(f *File) {
	_ = os.Remove(f.indexPath()) // at worst they stay until the next sweep
	_ = os.Remove(f.path())
	s.used, f.bytes = s.used-f.bytes, 0
	s.caches = slices.DeleteFunc(s.caches, func(other *File) bool { return other == f })
}

func (s *Store) dropIf(unwanted func(*File) bool) {
	for _, f := range slices.Clone(s.caches) {
		if unwanted(f) {
			s.drop(f)
		}
	}
}

func (s *Store) free() int64 {
	if free, known := atomicfile.Free(s.dir); known {
		return free - spareDisk
	}
	return s.limit / 2 // a write will tell
}

// Shared returns the length of the common start.
func Shared[T comparable](a, b []T) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
