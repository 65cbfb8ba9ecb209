package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync"
	"time"
)

// DB is a connection pool for SQLite or PostgreSQL.
type DB interface {
	Driver() driver.Driver
	BeginTx(context.Context, *sql.TxOptions) (*sql.Tx, error)
}

// Begin starts a transaction that excludes all others of the same name. On SQLite every transaction excludes all others.
func Begin(ctx context.Context, db DB, name string) (*sql.Tx, error) {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil || !Postgres(db) {
		return tx, err
	}
	if err := LockTx(ctx, tx, name); err != nil {
		_ = tx.Rollback() // the first error says it all
		return nil, err
	}
	return tx, nil
}

// LockTx takes PostgreSQL's advisory lock of that name until the transaction ends.
func LockTx(ctx context.Context, tx *sql.Tx, name string) error {
	if _, set := ctx.Value(timeoutKey{}).(time.Duration); !set {
		ctx = WithTimeout(ctx, 2*DefaultTimeout) // longer than the server waits for a holder that has frozen
	}
	_, err := tx.ExecContext(ctx, "SELECT pg_advisory_xact_lock("+lockKey+")", name)
	return err
}

// ForUpdate returns the suffix that makes a SELECT lock its rows until the transaction ends. SQLite needs none.
func ForUpdate(db DB) string {
	if Postgres(db) {
		return " FOR UPDATE"
	}
	return ""
}

// watchEvery is how often held locks are confirmed. Together with DefaultTimeout it is below the 25 s after which the
// server drops a silent client, so a holder that is cut off notices before the server frees its locks.
const watchEvery = time.Second

// ErrLockLost is the cause with which a lock's context ends when its connection does.
var ErrLockLost = errors.New("the connection that held the lock was lost")

// Locks takes PostgreSQL's advisory locks, which last as long as their holder's connection, even while the holder is
// paused. They all share one connection, so that many locks do not exhaust the pool.
type Locks struct {
	DB *sql.DB

	mu   sync.Mutex
	conn *sql.Conn // nil while none is held
	held map[string]*Lock
}

// Lock is an advisory lock that has been taken.
type Lock struct {
	of    *Locks
	name  string
	ctx   context.Context
	end   context.CancelCauseFunc
	watch *time.Timer
}

// Try takes the named lock without waiting. It returns nil if the lock is already held, here or elsewhere.
func (l *Locks) Try(ctx context.Context, name string) (_ *Lock, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held[name] != nil {
		return nil, nil
	}
	if l.conn == nil {
		l.conn, err = l.DB.Conn(ctx)
		if err != nil {
			return nil, err
		}
		l.held = map[string]*Lock{}
	}
	defer l.closeIfUnused()
	if taken, err := l.ask("SELECT pg_try_advisory_lock("+lockKey+")", name); !taken {
		return nil, err
	}
	lock := &Lock{of: l, name: name}
	lock.ctx, lock.end = context.WithCancelCause(context.Background())
	lock.watch = time.AfterFunc(watchEvery, func() { _ = lock.Confirm() }) // a loss shows in the context
	l.held[name] = lock
	return lock, nil
}

// ask runs a query on the shared connection. It takes no context, since a cancellation would close the connection and
// lose everyone's locks. After an error it is unknown which locks are held, so all are given up.
func (l *Locks) ask(query string, args ...any) (yes bool, err error) {
	err = l.conn.QueryRowContext(context.Background(), query, args...).Scan(&yes)
	if err != nil {
		for _, lock := range l.held {
			lock.end(fmt.Errorf("%w: %w", ErrLockLost, err))
		}
		_ = l.conn.Raw(func(any) error { return driver.ErrBadConn })
		l.conn, l.held = nil, nil
	}
	return yes, err
}

func (l *Locks) closeIfUnused() {
	if l.conn != nil && len(l.held) == 0 {
		l.conn.Close()
		l.conn = nil
	}
}

// Context ends when the lock is released, and soon after it is lost.
func (k *Lock) Context() context.Context { return k.ctx }

// Confirm asks the database whether the lock is still held.
func (k *Lock) Confirm() error {
	k.of.mu.Lock()
	defer k.of.mu.Unlock()
	if k.ctx.Err() == nil {
		if _, err := k.of.ask("SELECT true"); err == nil {
			k.watch.Reset(watchEvery)
		}
	}
	return context.Cause(k.ctx)
}

// Release gives the lock up, unless it was lost.
func (k *Lock) Release() {
	k.of.mu.Lock()
	defer k.of.mu.Unlock()
	k.watch.Stop()
	if k.ctx.Err() == nil {
		k.end(nil)
		delete(k.of.held, k.name)
		_, _ = k.of.ask("SELECT pg_advisory_unlock("+lockKey+")", k.name) // a failure closes the connection, which also frees the lock
		k.of.closeIfUnused()
	}
}
