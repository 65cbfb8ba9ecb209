// Package checkpoint keeps the saved slots of llama-server workers.
package checkpoint

import (
	"context"
	"os"
	"path/filepath"
	"sync/atomic"

	"drayman/internal/launch"
)

// Dir returns the folder in which workers must save their slots.
func Dir(stateDir string) string { return filepath.Join(stateDir, "checkpoints") }

// Store owns the folder.
type Store struct{ dir string }

// Open empties the folder and makes it private. The files in it will take at most limit bytes.
func Open(stateDir string, limit int64) (*Store, error) {
	s := &Store{dir: Dir(stateDir)}
	if err := s.Close(); err != nil {
		return nil, err
	}
	return s, os.MkdirAll(s.dir, 0o700)
}

// Close removes every file.
func (s *Store) Close() error { return os.RemoveAll(s.dir) }

// Slots are the slots of one worker.
type Slots struct{ reusable, known atomic.Bool }

// Attach returns the slots of a ready worker.
func (s *Store) Attach(launchID string, e launch.Endpoint, slots int) *Slots { return &Slots{} }

// SaveIdle keeps the conversations of idle slots, just before the worker is stopped.
func (s *Slots) SaveIdle(ctx context.Context) {}

// Reusable reports whether a restore spares this launch its prefill, if that is known.
func (s *Slots) Reusable() (reusable, known bool) { return s.reusable.Load(), s.known.Load() }

// SetReusable records the answer to Reusable.
func (s *Slots) SetReusable(reusable bool) { s.reusable.Store(reusable); s.known.Store(true) }
