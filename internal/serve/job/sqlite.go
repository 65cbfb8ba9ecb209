package job

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"strings"
	"time"

	"drayman/internal/store"
)

// mostChanges bounds a transaction, and so the time that the next one waits.
const mostChanges = 256

// sqliteStore keeps the jobs of one machine in SQLite. Nobody else writes there, so memory has the exact counts, and
// only memory knows that a job is running. One goroutine makes every write, many to a transaction.
type sqliteStore struct {
	*Queue
	changes chan change
	open    int // jobs that have not ended; guarded by Queue.mu

	// These belong to the goroutine that writes.
	sequence int64     // the last Job.Sequence
	nextDue  time.Time // zero if nothing is due
	unread   error     // why the jobs have not been counted yet
}

// change is one write. Its function may be called twice, so what it does to memory goes in after.
type change struct {
	write func(*sql.Tx) (after func(), err error)
	done  chan error
}

// awaitStore refuses every write until the jobs could be counted. It reports false if ctx ends first.
func (s *sqliteStore) awaitStore(ctx context.Context) bool {
	retry := time.NewTicker(retryPause)
	defer retry.Stop()
	for s.unread != nil {
		select {
		case c := <-s.changes:
			s.unread = s.load(ctx)
			if s.unread == nil {
				s.commit([]change{c})
			} else {
				c.done <- s.unread
			}
		case <-retry.C:
			s.unread = s.load(ctx)
		case <-ctx.Done():
			close(s.closing)
			return false
		}
	}
	return true
}

// load counts the jobs that an earlier run left.
func (s *sqliteStore) load(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open = 0
	err := s.DB.QueryRowContext(ctx, "SELECT coalesce(max(ended_seq), 0) FROM jobs").Scan(&s.sequence)
	if err == nil {
		s.kept, err = count(ctx, s.DB, "status != 'queued'")
	}
	if err == nil {
		err = s.countBacklogs(ctx)
	}
	if err == nil && s.open > 0 {
		s.Log.Info("going on with jobs", "queued", s.open)
	}
	return err
}

func (s *sqliteStore) countBacklogs(ctx context.Context) error {
	rows, err := s.DB.QueryContext(ctx, `SELECT model, class, owner, count(*), min(place), max(place) FROM jobs
		WHERE status = 'queued' GROUP BY model, class, owner`)
	var key backlogKey
	var waiting int
	var first, last int64
	return scan(rows, err, func() {
		l := s.backlogOf(key)
		l.waiting, l.front.position, l.lastPosition = waiting, first-1, last
		s.open += waiting
	}, &key.model, &key.class, &key.owner, &waiting, &first, &last)
}

// gather takes the changes that came during the last sync, so that they share the next.
func (s *sqliteStore) gather(first change) []change {
	all := []change{first}
	for len(all) < mostChanges {
		select {
		case c := <-s.changes:
			all = append(all, c)
		default:
			return all
		}
	}
	return all
}

func (s *sqliteStore) commit(all []change) {
	err := s.transact(all...)
	for _, c := range all {
		if err != nil && len(all) > 1 {
			c.done <- s.transact(c) // one that is too large for the disk must not fail the others
		} else {
			c.done <- err
		}
	}
}

func (s *sqliteStore) transact(all ...change) error {
	tx, err := s.DB.Begin()
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after the commit
	afters := make([]func(), len(all))
	for i, c := range all {
		afters[i], err = c.write(tx)
		if err != nil {
			return err
		}
	}
	if err := tx.Commit(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, after := range afters {
		if after != nil {
			after()
		}
	}
	return nil
}

// change has Run make a write, and returns once it is synced.
func (s *sqliteStore) change(write func(*sql.Tx) (func(), error)) error {
	c := change{write, make(chan error, 1)}
	select {
	case s.changes <- c:
	case <-s.closed:
		return shuttingDown()
	}
	err := <-c.done
	if store.Full(err) {
		return DiskFull(s.Dir)
	}
	return err
}

func (s *sqliteStore) guard(ctx context.Context) (context.Context, func(*error)) {
	return ctx, func(*error) {}
}

func (s *sqliteStore) find(ctx context.Context, rest string, args ...any) ([]Job, error) {
	return find(ctx, s.Reader, sqliteColumns+rest, args...)
}

func (s *sqliteStore) runningCondition() (string, any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ids := slices.DeleteFunc(slices.Collect(maps.Keys(s.active)), func(id string) bool { return s.active[id].job.Status != Running })
	return "id IN (SELECT value FROM json_each($1))", `["` + strings.Join(ids, `","`) + `"]`
}

func (s *sqliteStore) countOpen(_ context.Context, owner string) (all, own int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, l := range s.backlogs {
		if key.owner == owner {
			own += l.waiting + l.active
		}
	}
	return s.open, own, nil
}

// nextInBacklog returns up to limit of a backlog's unfinished jobs that follow the one with the given seq.
func (s *sqliteStore) nextInBacklog(ctx context.Context, key backlogKey, after int64, limit int) ([]Job, error) {
	return find(ctx, s.DB, sqliteColumns+"WHERE status = 'queued' AND model = ? AND class = ? AND owner = ? AND seq > ? ORDER BY seq LIMIT ?",
		key.model, key.class, key.owner, after, limit)
}
