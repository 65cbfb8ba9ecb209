package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// Down reports whether an error means that the database is unavailable, as opposed to a wrong statement. A write that
// ended with such an error may or may not have been made.
func Down(err error) bool {
	_, down := errors.AsType[*downError](err)
	down = down || errors.As(err, new(fault))
	// The last two come from database/sql: a wait for the pool that ran out, and a lost sql.Conn.
	return down || errors.Is(err, driver.ErrBadConn) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, sql.ErrConnDone)
}

// Refused reports whether PostgreSQL is unusable for a reason that waiting will not fix, such as a wrong password.
func Refused(err error) bool {
	_, ours := errors.AsType[refusal](err)
	return ours || Down(err) && advice(err) != ""
}

// refusal is an error for a database that answers, but that drayman will not use.
type refusal string

func (r refusal) Error() string { return string(r) }

type downError struct {
	name string
	err  error
}

func (e *downError) Unwrap() error { return e.err }

func (e *downError) Error() string {
	cause := strings.Join(strings.Fields(e.err.Error()), " ")
	if server, ok := errors.AsType[*pgconn.PgError](e.err); ok {
		cause = server.Message + advice(server)
	} else if timedOut(e.err) {
		cause = "it did not answer in time"
	} else if network, ok := errors.AsType[*net.OpError](e.err); ok {
		cause = network.Err.Error()
	} else if errors.Is(e.err, io.ErrUnexpectedEOF) || errors.Is(e.err, io.EOF) {
		cause = "the connection was closed"
	}
	return fmt.Sprintf("the database %s cannot be used: %s", e.name, cause)
}

const mustOwn = "; drayman's user has to own the database, or a schema on its search_path"

func advice(err error) string {
	switch sqlState(err) {
	case "28P01":
		return "; give the right password in `store`'s password_env, PGPASSWORD or ~/.pgpass"
	case "28000":
		return "; check the user in `store`, and the server's pg_hba.conf"
	case "3D000":
		return "; create it with `createdb`, or correct `store`"
	case "42501", "3F000":
		return mustOwn
	case "42P07":
		return "; give drayman an empty database, or a schema of its own with ?search_path="
	}
	return ""
}

func timedOut(err error) bool {
	network, ok := errors.AsType[net.Error](err)
	return ok && network.Timeout() || pgconn.Timeout(err)
}

// explain wraps an error that means the database is unavailable, so that Down recognises it.
func (c *conn) explain(err error) error {
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, driver.ErrBadConn) {
		return err
	}
	const readOnly = "25006" // a primary that has become a standby
	if sqlState(err) == readOnly {
		c.Close()
	}
	if c.Conn().IsClosed() || timedOut(err) {
		return &downError{c.of.name, err}
	}
	return err
}
