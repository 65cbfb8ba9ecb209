package store

import (
	"context"
	"database/sql"
)

// Reader is a pool or a transaction that is only read from.
type Reader interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

// Querier is a pool or a transaction.
type Querier interface {
	Reader
	ExecContext(context.Context, string, ...any) (sql.Result, error)
}

// EachRow runs a query and calls visit for each row, until visit fails. It holds a connection all that time, and
// SQLite's pool has only one, so visit must not use the same pool.
func EachRow(ctx context.Context, db Reader, visit func(*sql.Rows) error, query string, args ...any) error {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := visit(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Strings returns the only column of a query. Without rows the result is empty but not nil, so that it is [] in JSON.
func Strings(ctx context.Context, db Reader, query string, args ...any) ([]string, error) {
	all := []string{}
	err := EachRow(ctx, db, func(row *sql.Rows) error {
		var text string
		err := row.Scan(&text)
		all = append(all, text)
		return err
	}, query, args...)
	if err != nil {
		return nil, err
	}
	return all, nil
}
