// Package checkpoint keeps the saved slots of llama-server workers, in a private folder of bounded size.
//
// A file is either a checkpoint, which belongs to a live request and is discarded by it, or a prompt
// cache, which belongs to a conversation and stays until its room is needed. A file is only ever restored
// under the launch that saved it. llama-server compares a restored slot with each prompt, so a missing or
// mistaken file costs time and never changes what was asked.
package checkpoint

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"drayman/internal/atomicfile"
	"drayman/internal/size"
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
	dir   string
	limit int64

	mu       sync.Mutex // also guards every Slots and File of the store
	used     int64
	serial   int
	prompts  []*File // in the order of dropping: minor ones, then the rest, each oldest first
	launches map[string]*facts
}

// Open empties the folder and makes it private. The files in it will take at most limit bytes.
// The store can be used even with an error: it then saves nothing until the folder can be made.
func Open(stateDir string, limit int64) (*Store, error) {
	s := &Store{dir: Dir(stateDir), limit: limit, launches: map[string]*facts{}}
	err := s.Close()
	if err == nil {
		err = os.MkdirAll(s.dir, 0o700)
	}
	if err != nil {
		return s, fmt.Errorf("cannot prepare the folder for checkpoints: %w", err)
	}
	return s, nil
}

// Close removes the folder and every file.
func (s *Store) Close() error { return os.RemoveAll(s.dir) }

// create makes room for a file of about the given size. The worker will keep the file's private mode.
func (s *Store) create(launch *facts, kind string, bytes int64) (*File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !Prepare(s.dir) || !s.makeRoom(bytes, s.free()) {
		return nil, errNoRoom
	}
	s.serial++
	f := &File{store: s, launch: launch, name: fmt.Sprintf("%s-%d.bin", kind, s.serial), bytes: bytes}
	if err := os.WriteFile(f.path(), nil, 0o600); err != nil {
		return nil, err
	}
	s.used += bytes
	return f, nil
}

// settle counts a written file at its real size.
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

// keep makes a file the prompt cache of a conversation, in place of those of its earlier turns.
func (s *Store) keep(f *File, conversation []uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, old := range slices.Clone(s.prompts) {
		if old.launch == f.launch && Shared(old.conversation, conversation) == len(old.conversation) {
			s.drop(old)
		}
	}
	f.conversation = conversation
	at := len(s.prompts)
	for f.minor && at > 0 && !s.prompts[at-1].minor {
		at--
	}
	s.prompts = slices.Insert(s.prompts, at, f)
}

// The methods below need the lock.

// find returns the prompt cache that has most of a conversation, if that is more than its first `have`
// messages. A file that is mostly something else, such as one with the same system prompt, does not count.
func (s *Store) find(launch *facts, conversation []uint64, have int) (best *File) {
	for _, f := range s.prompts {
		if n := Shared(f.conversation, conversation); f.launch == launch && n > have && 2*n > len(f.conversation) {
			best, have = f, n
		}
	}
	return best
}

// makeRoom drops prompt caches until bytes more fit, unless they would not fit even so.
func (s *Store) makeRoom(bytes, free int64) bool {
	lack := bytes - min(s.limit-s.used, free)
	n := 0
	for ; lack > 0 && n < len(s.prompts); n++ {
		lack -= s.prompts[n].bytes
	}
	if lack > 0 {
		return false
	}
	for range n {
		s.drop(s.prompts[0])
	}
	return true
}

func (s *Store) drop(f *File) {
	_ = os.Remove(f.path()) // at worst it stays until the folder goes
	s.used, f.bytes = s.used-f.bytes, 0
	s.prompts = slices.DeleteFunc(s.prompts, func(other *File) bool { return other == f })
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
