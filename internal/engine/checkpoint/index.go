package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
)

// entryVersion changes whenever an earlier entry could be misread. Caches of another version are removed.
const entryVersion = 1

// entry is the metadata file beside a cache, from which a later process identifies it. The modification time of the
// cache's own file is the time of its last use.
//
// Nothing is synced, since a cache is large and often short-lived. Instead the entry is written last, and has a
// checksum that is verified before the cache's first restore.
type entry struct {
	Version      int      `json:"version"`
	Launch       string   `json:"launch"`
	Owner        string   `json:"owner"`
	Conversation []uint64 `json:"conversation,omitempty"`
	Preemptible  bool     `json:"minor"`
	Tokens       int      `json:"tokens"`
	Bytes        int64    `json:"bytes"`
	Checksum     uint64   `json:"checksum"`
}

func (f *File) indexPath() string { return strings.TrimSuffix(f.path(), ".bin") + ".json" }

func checksum(path string) (sum uint64, bytes int64, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, 0, err
	}
	defer file.Close()
	hash := xxhash.New()
	bytes, err = io.Copy(hash, file)
	return hash.Sum64(), bytes, err
}

// index writes a cache's entry. If that fails, the cache lasts only as long as the process.
func (s *Store) index(f *File) {
	sum, bytes, err := checksum(f.path())
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil || !slices.Contains(s.caches, f) {
		f.transient = true
		return
	}
	text, _ := json.Marshal(entry{ // numbers and strings always encode
		Version: entryVersion, Launch: f.launch.id, Owner: f.owner, Conversation: f.conversation, Preemptible: f.preemptible,
		Tokens: f.size, Bytes: bytes, Checksum: sum,
	})
	f.transient = errors.Join(os.Chtimes(f.path(), f.used, f.used), os.WriteFile(f.indexPath(), text, 0o600)) != nil
}

// load prepares the folder, adopts the valid caches that fit the limit, and removes everything else.
func (s *Store) load() error {
	if info, err := os.Lstat(s.dir); err == nil && !info.IsDir() { // never clean a folder that a symlink points to
		if err := os.Remove(s.dir); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	if err := os.Chmod(s.dir, 0o700); err != nil { //nolint:gosec // it is a folder
		return err
	}
	names, err := os.ReadDir(s.dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if f := s.read(name); f != nil {
			s.caches = append(s.caches, f)
			s.used, s.serial = s.used+f.bytes, max(s.serial, f.serial)
		}
	}
	s.sortCaches()
	s.makeRoom(0, 0)
	return s.sweep()
}

// read returns nil unless the file is a cache, and agrees with its entry.
func (s *Store) read(name fs.DirEntry) *File {
	f := &File{store: s}
	kind, rest, _ := strings.Cut(name.Name(), "-")
	f.kind = kind
	_, err := fmt.Sscanf(rest, "%d", &f.serial)
	if err != nil || (kind != promptKind && kind != prefixKind) || f.name() != name.Name() {
		return nil
	}
	info, err := name.Info()
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	var e entry
	text, err := os.ReadFile(f.indexPath())
	if err != nil || json.Unmarshal(text, &e) != nil || e.Version != entryVersion || e.Bytes != info.Size() || e.Tokens <= 0 || int64(e.Tokens) > e.Bytes {
		return nil
	}
	f.launch, f.bytes, f.size = s.factsOf(e.Launch), e.Bytes, e.Tokens
	f.label = label{owner: e.Owner, conversation: e.Conversation, preemptible: e.Preemptible, used: info.ModTime()}
	if f.used.After(time.Now()) { // the clock has been set back
		s.touch(f, f.preemptible)
	}
	if tokens := readTokens(f.path(), f.size); !slices.Contains(tokens, MediaToken) {
		f.Tokens = tokens
	}
	f.intact = sync.OnceValue(func() bool {
		sum, _, err := checksum(f.path())
		return err == nil && sum == e.Checksum
	})
	return f
}

// sweep removes all that is in the folder, but for the caches and their entries.
func (s *Store) sweep() error {
	wanted := map[string]bool{}
	for _, f := range s.caches {
		wanted[f.path()], wanted[f.indexPath()] = true, true
	}
	names, err := os.ReadDir(s.dir)
	for _, name := range names {
		if path := filepath.Join(s.dir, name.Name()); !wanted[path] {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	return err
}
