package store

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/sys/sleep"
)

const (
	// verifyWait is how long a start waits for the database to be verified. A large one is used before that has
	// finished.
	verifyWait = 2 * time.Second
	// After a verification, the next one waits at least verifyPauseFactor times as long as it took.
	verifyPauseFactor = 500
	checkEvery        = time.Second
)

// fault is why the state folder's database cannot be used. Any caller may read it, so it names no path.
type fault struct{ reason *reason.Error }

func (f fault) Error() string { return f.reason.Message }
func (f fault) Unwrap() error { return f.reason }

func newFault(code reason.Code, cause, remedy string) fault {
	return fault{reason.New(code, "%s, so jobs are refused and only live requests are served; %s", cause, remedy)}
}

var (
	errDamaged = newFault(reason.StoreDown, FileName+" in the state folder is damaged", salvageAdvice)
	errGone    = newFault(reason.StoreDown, "the state folder or its "+FileName+" was deleted or replaced while drayman ran", "move it back, or restart drayman")
	errNoRoom  = newFault(reason.DiskFull, "the disk of the state folder is full", "free some space")
)

// Local is the state folder's database, as a server holds it. While the file is damaged, gone, or cannot be opened
// for lack of room, every statement fails with a *reason.Error of which Down is true, and the server goes on without it.
type Local struct {
	DB *sql.DB // the one connection that writes
	// Reader never waits for a write. Its connections are closed while unused.
	Reader *sql.DB

	dir      string
	stop     context.CancelFunc
	watching sync.WaitGroup

	mu     sync.Mutex
	anchor *sql.DB                // holds the files open, so that their inodes are not reused; nil until they open
	files  map[string]fs.FileInfo // by path, as they were then
	broken bool                   // it is damaged
}

// OpenLocal opens or creates the database, and watches it until Close. It fails only where neither time nor a
// salvage would help, as on a newer format.
func OpenLocal(ctx context.Context, stateDir string) (*Local, error) {
	l := &Local{dir: stateDir}
	writer, err := newFileConnector(l.path(), writerPragmas)
	reader, err2 := newFileConnector(l.path(), []string{"query_only(ON)"})
	if err := errors.Join(err, err2); err != nil {
		return nil, err
	}
	if err := l.open(ctx); err != nil && !Damaged(err) && !l.lacksRoom(err) {
		return nil, err
	}
	l.DB, l.Reader = sql.OpenDB(guardedConnector{writer, l}), sql.OpenDB(guardedConnector{reader, l})
	l.DB.SetMaxOpenConns(1)
	l.Reader.SetMaxOpenConns(4)
	l.Reader.SetMaxIdleConns(4)
	l.Reader.SetConnMaxIdleTime(time.Minute)

	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	verified := make(chan struct{})
	l.stop = stop
	l.watching.Go(func() { l.watch(life, sync.OnceFunc(func() { close(verified) })) })
	select {
	case <-verified:
	case <-time.After(verifyWait):
	}
	return l, nil
}

func (l *Local) path() string { return filepath.Join(l.dir, FileName) }

// lacksRoom looks at the disk too, because SQLite reports some failures to grow a file as plain errors of I/O.
func (l *Local) lacksRoom(err error) bool {
	return !errors.As(err, new(refusal)) && (Full(err) || DiskIsFull(l.dir))
}

func (l *Local) open(ctx context.Context) error {
	anchor, err := Open(ctx, l.dir)
	if err != nil {
		_ = l.explain(err) // only to record damage
		return err
	}
	files := map[string]fs.FileInfo{}
	for _, path := range []string{l.path(), l.path() + LogSuffix} {
		if info, err := os.Stat(path); err == nil {
			files[path] = info
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.anchor, l.files = anchor, files
	return nil
}

// watch opens the database once there is room, and verifies it at the start and after its file has changed.
func (l *Local) watch(ctx context.Context, firstCheckDone func()) {
	var verified, due time.Time // the time of the file as it was verified, and the earliest for the next
	for {
		if errors.Is(l.Fault(), errNoRoom) {
			_ = l.open(ctx) // a failure shows in Fault
		}
		info, err := os.Stat(l.path())
		if err == nil && l.Fault() == nil && !info.ModTime().Equal(verified) && time.Now().After(due) {
			began := time.Now()
			_ = l.explain(Verify(ctx, l.dir)) // damage shows in Fault
			verified, due = info.ModTime(), time.Now().Add(verifyPauseFactor*time.Since(began))
		}
		firstCheckDone()
		if !sleep.For(ctx, checkEvery) {
			return
		}
	}
}

// Fault returns why the database cannot be used now, or nil.
func (l *Local) Fault() error {
	l.mu.Lock()
	broken, anchor, files := l.broken, l.anchor, l.files
	l.mu.Unlock()
	switch {
	case broken:
		return errDamaged
	case anchor == nil:
		return errNoRoom
	}
	for path, opened := range files {
		if now, err := os.Stat(path); err != nil || !os.SameFile(opened, now) {
			return errGone
		}
	}
	return nil
}

// Health is Fault, but also reports a disk that is too full for any job.
func (l *Local) Health() error {
	if err := l.Fault(); err != nil || !DiskIsFull(l.dir) {
		return err
	}
	return errNoRoom
}

// explain returns a statement's error. The first that shows damage ends all use of the file.
func (l *Local) explain(err error) error {
	if !Damaged(err) {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.broken = true
	return errDamaged
}

// Close ends the watch, and closes every connection.
func (l *Local) Close() {
	l.stop()
	l.watching.Wait()
	l.Reader.Close()
	l.DB.Close()
	if l.anchor != nil {
		l.anchor.Close()
	}
}
