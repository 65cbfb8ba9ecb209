package stored

import (
	"cmp"
	"context"
	"database/sql"
	"maps"
	"slices"
	"time"

	"drayman/internal/config"
	"drayman/internal/store"
)

const (
	// A sweep leaves 1/slack of `responses.max_size` free. The next sweep starts
	// when that much has been written.
	slack = 16
	// These bound the pause between sweeps for expired responses. A short
	// `responses.keep` lowers the minimum.
	shortestPause = time.Minute
	longestPause  = time.Hour
	// deletesPerCommit keeps a sweep from holding up other writers.
	deletesPerCommit = 200
)

// Run keeps the stored responses within their limits until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	for {
		limits := s.Config().Responses
		s.mu.Lock()
		s.unswept = 0
		s.sweptWith = limits
		s.mu.Unlock()
		next, err := s.sweep(ctx, limits)
		if err != nil && ctx.Err() == nil {
			s.Log.Debug("old responses could not be deleted, and will be tried again", "error", err)
		}
		pause := min(max(time.Until(next), min(shortestPause, limits.Keep/10)), longestPause)
		select {
		case <-ctx.Done():
			return nil
		case <-s.wake:
		case <-time.After(pause):
		}
	}
}

// wrote counts written bytes. It asks for a sweep if they may have used up the
// space that the last one left free, or if the limits have changed.
func (s *Service) wrote(bytes int64) {
	limits := s.Config().Responses
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unswept += bytes
	if s.unswept >= limits.MaxSize/slack || limits != s.sweptWith {
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
}

// sweep deletes what is beyond the limits, and returns when the next response expires.
func (s *Service) sweep(ctx context.Context, limits config.Responses) (next time.Time, err error) {
	entries, err := s.entries(ctx)
	if err != nil {
		return time.Time{}, err
	}
	doomed, next := evictions(entries, limits, time.Now())
	for keys := range slices.Chunk(doomed, deletesPerCommit) {
		if err := s.removeAll(ctx, keys); err != nil {
			return time.Time{}, err
		}
	}
	return next, nil
}

// entry is what a sweep knows of a row.
type entry struct {
	key
	parent string
	queued bool
	size   int64
	stored int64 // Unix time in milliseconds
	used   int64 // the latest time at which it, or a response that continues it, was stored
}

// entries lists all rows, newest first. The index responses_sweep covers the
// query, so no response body is read.
func (s *Service) entries(ctx context.Context) (entries []entry, err error) {
	ctx, stop := context.WithTimeout(ctx, time.Minute)
	defer stop()
	err = store.EachRow(ctx, s.Reader, func(rows *sql.Rows) error {
		var e entry
		if err := rows.Scan(&e.owner, &e.id, &e.parent, &e.queued, &e.size, &e.stored); err != nil {
			return err
		}
		entries = append(entries, e)
		return nil
	}, "SELECT owner, id, parent, status = 'queued', size, stored_ms FROM responses ORDER BY stored_ms DESC")
	return entries, err
}

func (s *Service) removeAll(ctx context.Context, keys []key) error {
	ctx, stop := context.WithTimeout(ctx, time.Minute)
	defer stop()
	tx, err := s.DB.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after the commit
	for _, k := range keys {
		if _, err := tx.ExecContext(ctx, deleteRow, k.owner, k.id); err != nil {
			return err
		}
	}
	if !s.Shared { // give the room back to the file system
		if _, err := tx.ExecContext(ctx, "PRAGMA incremental_vacuum(2048)"); err != nil {
			return err
		}
	}
	return tx.Commit()
}

// evictions returns the responses to delete, and the time at which the next of
// the others expires.
//
// A response counts as used whenever a later one continues it, so it is never
// deleted before those that depend on it. Space is freed from the owner that
// uses the most, so nobody can evict the responses of an owner who uses less.
func evictions(entries []entry, limits config.Responses, now time.Time) (doomed []key, next time.Time) {
	cutoff := now.Add(-limits.Keep).UnixMilli()
	markUsed(entries, cutoff, limits.Keep)
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.used, b.used) })

	kept := map[string][]entry{} // by owner, the least recently used first
	held := map[string]int64{}
	var total int64
	for _, e := range entries {
		if e.used <= cutoff {
			doomed = append(doomed, e.key)
			continue
		}
		kept[e.owner] = append(kept[e.owner], e)
		held[e.owner] += e.size
		total += e.size
	}
	owners := slices.Sorted(maps.Keys(kept))
	for total > limits.MaxSize-limits.MaxSize/slack {
		owner := slices.MaxFunc(owners, func(a, b string) int { return cmp.Compare(held[a], held[b]) })
		// The responses of one conversation have the same time of use, and go together.
		own := kept[owner]
		for used := own[0].used; len(own) > 0 && own[0].used == used; own = own[1:] {
			doomed = append(doomed, own[0].key)
			held[owner] -= own[0].size
			total -= own[0].size
		}
		kept[owner] = own
	}
	oldest := now.UnixMilli()
	for _, own := range kept {
		if len(own) > 0 {
			oldest = min(oldest, own[0].used)
		}
	}
	return doomed, time.UnixMilli(oldest).Add(limits.Keep)
}

// markUsed fills in each entry's time of use. It takes linear time if the newest entries come first.
func markUsed(entries []entry, cutoff int64, keep time.Duration) {
	byKey := make(map[key]*entry, len(entries))
	for i := range entries {
		byKey[entries[i].key] = &entries[i]
	}
	for i, e := range entries {
		used := e.stored
		if e.queued && used > cutoff { // a response that has not run yet is evicted last
			used += keep.Milliseconds()
		}
		for at := &entries[i]; at != nil && at.used < used; at = byKey[key{at.owner, at.parent}] {
			at.used = used
		}
	}
}
