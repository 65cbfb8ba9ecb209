package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

const (
	// DefaultTimeout bounds a statement on PostgreSQL, and the wait for each of its rows. Large arguments get more.
	DefaultTimeout = 10 * time.Second
	// slowestLink is the transfer rate, in bytes a second, that sets the extra time for large arguments.
	slowestLink = 1 << 20
	// pingLimit bounds the check of a pooled connection. It can be short, since a failure only costs a reconnect.
	pingLimit = time.Second
)

type timeoutKey struct{}

// WithTimeout gives each statement under ctx a time limit other than DefaultTimeout.
func WithTimeout(ctx context.Context, limit time.Duration) context.Context {
	return context.WithValue(ctx, timeoutKey{}, limit)
}

func withDeadline(ctx context.Context, args []driver.NamedValue) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, statementTimeout(ctx, args))
}

func statementTimeout(ctx context.Context, args []driver.NamedValue) time.Duration {
	limit, set := ctx.Value(timeoutKey{}).(time.Duration)
	if !set {
		limit = DefaultTimeout
	}
	bytes := 0
	for _, arg := range args {
		switch v := arg.Value.(type) {
		case []byte:
			bytes += len(v)
		case string:
			bytes += len(v)
		case [][]byte:
			for _, item := range v {
				bytes += len(item)
			}
		}
	}
	return limit + time.Duration(bytes/slowestLink)*time.Second
}

// Raw calls use with the underlying pgx connection, for LISTEN and the like. It adds no timeouts, and does not escape
// text.
func Raw(c *sql.Conn, use func(*pgx.Conn) error) error {
	return c.Raw(func(inner any) error {
		pg, ok := inner.(*conn)
		if !ok {
			return errors.New("this needs PostgreSQL")
		}
		return pg.explain(use(pg.Conn()))
	})
}

type stdConn = stdlib.Conn

// conn wraps pgx's connection with timeouts, the escaping of text, and the errors that Down recognises.
type conn struct {
	*stdConn
	of *connector
}

func (c *conn) CheckNamedValue(arg *driver.NamedValue) error {
	arg.Value = escapeValue(arg.Value)
	return nil
}

func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	ctx, cancel := withDeadline(ctx, args)
	defer cancel()
	result, err := c.stdConn.ExecContext(ctx, query, args)
	return result, c.explain(err)
}

func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	r := &rows{c: c, limit: statementTimeout(ctx, args)}
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	r.timer = time.AfterFunc(r.limit, func() { r.cancel(context.DeadlineExceeded) })
	var err error
	r.Rows, err = c.stdConn.QueryContext(r.ctx, query, args)
	err = r.done(err)
	if err != nil {
		r.cancel(nil)
		return nil, err
	}
	return r, nil
}

func (c *conn) PrepareContext(_ context.Context, query string) (driver.Stmt, error) {
	return statement{c, query}, nil
}

func (c *conn) Ping(ctx context.Context) error {
	ctx, cancel := withDeadline(ctx, nil)
	defer cancel()
	return c.stdConn.Ping(ctx)
}

func (c *conn) ResetSession(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pingLimit)
	defer cancel()
	return c.stdConn.ResetSession(ctx)
}

func (c *conn) IsValid() bool { return !c.Conn().IsClosed() }

func (c *conn) BeginTx(ctx context.Context, o driver.TxOptions) (driver.Tx, error) {
	begin := "BEGIN"
	if level := sql.IsolationLevel(o.Isolation); level != sql.LevelDefault {
		begin += " ISOLATION LEVEL " + level.String()
	}
	if o.ReadOnly {
		begin += " READ ONLY"
	}
	if _, err := c.ExecContext(ctx, begin, nil); err != nil {
		return nil, err
	}
	return transaction{context.WithoutCancel(ctx), c}, nil
}

type transaction struct {
	ctx context.Context
	c   *conn
}

func (t transaction) Commit() error {
	// In a failed transaction, PostgreSQL treats COMMIT as ROLLBACK and reports no error.
	if t.c.Conn().PgConn().TxStatus() == 'E' {
		return errors.Join(pgx.ErrTxCommitRollback, t.Rollback())
	}
	_, err := t.c.ExecContext(t.ctx, "COMMIT", nil)
	return err
}

func (t transaction) Rollback() error {
	_, err := t.c.ExecContext(WithTimeout(t.ctx, pingLimit), "ROLLBACK", nil)
	return err
}

// statement leaves preparing to pgx, which keeps every statement that a connection has run.
type statement struct {
	c     *conn
	query string
}

func (statement) Close() error                               { return nil }
func (statement) NumInput() int                              { return -1 }
func (statement) Exec([]driver.Value) (driver.Result, error) { return nil, errors.ErrUnsupported }
func (statement) Query([]driver.Value) (driver.Rows, error)  { return nil, errors.ErrUnsupported }

func (s statement) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.c.ExecContext(ctx, s.query, args)
}

func (s statement) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.c.QueryContext(ctx, s.query, args)
}

// rows bounds each wait for the database, and not the time that its reader takes in between.
type rows struct {
	driver.Rows
	c      *conn
	limit  time.Duration
	timer  *time.Timer
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func (r *rows) done(err error) error {
	r.timer.Stop()
	if err == io.EOF { //nolint:errorlint // a wrapped EOF is a lost connection
		return err
	} else if err != nil && errors.Is(context.Cause(r.ctx), context.DeadlineExceeded) {
		err = context.DeadlineExceeded
	}
	return r.c.explain(err)
}

func (r *rows) Next(into []driver.Value) error {
	r.timer.Reset(r.limit)
	if err := r.done(r.Rows.Next(into)); err != nil {
		return err
	}
	for i, value := range into {
		if text, ok := value.(string); ok {
			into[i] = unescape(text)
		}
	}
	return nil
}

func (r *rows) Close() error {
	defer r.cancel(nil)
	r.timer.Reset(r.limit)
	return r.done(r.Rows.Close())
}
