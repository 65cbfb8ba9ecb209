package store

import (
	"context"
	"database/sql/driver"
)

// guardedConnector makes the connections of a Local. They refuse work while it has a fault, and report any damage that
// they meet to it.
type guardedConnector struct {
	driver.Connector
	local *Local
}

// guarded calls use unless the database has a fault, and checks its error for damage.
func guarded[T any](l *Local, use func() (T, error)) (result T, err error) {
	if err := l.Fault(); err != nil {
		return result, err
	}
	result, err = use()
	return result, l.explain(err)
}

func (c guardedConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := guarded(c.local, func() (driver.Conn, error) { return c.Connector.Connect(ctx) })
	if err != nil {
		return nil, err
	}
	return guardedConn{conn.(fileConn), c.local}, nil
}

// fileConn is what database/sql uses of the SQLite driver's connection.
type fileConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.SessionResetter
	driver.Validator
}

type guardedConn struct {
	fileConn
	local *Local
}

func (c guardedConn) Ping(context.Context) error { return c.local.Fault() }

func (c guardedConn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	return guarded(c.local, func() (driver.Stmt, error) { return c.fileConn.PrepareContext(ctx, query) })
}

func (c guardedConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return guarded(c.local, func() (driver.Result, error) { return c.fileConn.ExecContext(ctx, query, args) })
}

func (c guardedConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := guarded(c.local, func() (driver.Rows, error) { return c.fileConn.QueryContext(ctx, query, args) })
	if err != nil {
		return nil, err
	}
	return guardedRows{rows, c.local}, nil
}

func (c guardedConn) BeginTx(ctx context.Context, o driver.TxOptions) (driver.Tx, error) {
	tx, err := guarded(c.local, func() (driver.Tx, error) { return c.fileConn.BeginTx(ctx, o) })
	if err != nil {
		return nil, err
	}
	return guardedTx{tx, c.local}, nil
}

type guardedRows struct {
	driver.Rows
	local *Local
}

func (r guardedRows) Next(values []driver.Value) error { return r.local.explain(r.Rows.Next(values)) }

type guardedTx struct {
	driver.Tx
	local *Local
}

// Commit refuses a write that would go to a file which has been deleted since the transaction began.
func (t guardedTx) Commit() error {
	if err := t.local.Fault(); err != nil {
		_ = t.Rollback() // the fault says more
		return err
	}
	return t.local.explain(t.Tx.Commit())
}
