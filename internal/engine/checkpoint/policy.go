package checkpoint

import (
	"slices"
	"time"
)

// Policy says which caches may be kept.
type Policy struct {
	// Lifetime counts from a cache's last use. Zero keeps none.
	Lifetime time.Duration
	// Owners are the owners whose caches may outlive the process. Nil means all. Any other owner is a caller that
	// another node of a fleet authenticated, so this node cannot tell when its key is revoked.
	Owners []string
}

// SetPolicy removes the caches that the policy has no place for, such as those of a key that is gone.
func (s *Store) SetPolicy(p Policy) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gone = slices.DeleteFunc(append(s.gone, s.policy.Owners...), p.knows)
	s.policy = p
	s.dropIf(func(f *File) bool { return !s.admits(f.label) || (!f.transient && !p.knows(f.owner)) })
}

// Expire removes the caches that have outlived their lifetime.
func (s *Store) Expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropIf(func(f *File) bool { return !s.admits(f.label) })
}

// Cleared is what Clear has removed.
type Cleared struct {
	Caches int   `json:"caches"`
	Bytes  int64 `json:"bytes"`
}

// Clear removes every cache. What the workers' slots hold at this moment will not be saved as a cache later either.
func (s *Store) Clear() Cleared {
	s.mu.Lock()
	defer s.mu.Unlock()
	caches, used := len(s.caches), s.used
	s.cleared = time.Now()
	s.dropIf(func(*File) bool { return true })
	return Cleared{Caches: caches, Bytes: used - s.used}
}

func (p Policy) knows(owner string) bool { return p.Owners == nil || slices.Contains(p.Owners, owner) }

// admits reports whether a cache with this label may be on disk. It needs the lock.
func (s *Store) admits(l label) bool {
	// Round(0) selects the wall clock, which also counts the time for which the machine was suspended.
	age := max(time.Since(l.used.Round(0)), 0)
	return s.limit > 0 && age < s.policy.Lifetime && !l.used.Before(s.cleared) && !slices.Contains(s.gone, l.owner)
}
