package store

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

const (
	oldestServer = 14
	// poolSize lets eight nodes share PostgreSQL's default of 100 connections with their tools.
	poolSize = 10
	// connectLimit bounds the opening of a connection, unless the URL has connect_timeout.
	connectLimit = 3 * time.Second
	// timeoutBackoff is how long new connections fail at once after an attempt has timed out. Without it, the callers
	// that wait for the pool would each wait for connectLimit, one after another.
	timeoutBackoff = time.Second
)

// postgresMigrations run in name order, and the count applied is the format. A released one never changes.
//
//go:embed postgres/*.sql
var postgresMigrations embed.FS

var postgresSteps, _ = fs.Glob(postgresMigrations, "postgres/*.sql") // the pattern is valid

// Connect returns a pool for a PostgreSQL database, without reaching it yet. A password overrides the URL's.
//
// Each new connection first brings the database to the current format, so one that is down at the start
// needs no further care. Each statement ends within DefaultTimeout. Any string can be stored and comes back
// as it was, as in SQLite. No error holds the password.
func Connect(url, password string) (*sql.DB, error) {
	cfg, err := configure(url, password)
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(&connector{inner: stdlib.GetConnector(*cfg), name: describe(cfg), limit: cfg.ConnectTimeout * time.Duration(1+len(cfg.Fallbacks))})
	db.SetMaxOpenConns(poolSize)
	db.SetMaxIdleConns(poolSize)
	db.SetConnMaxIdleTime(time.Minute)
	return db, nil
}

func configure(url, password string) (*pgx.ConnConfig, error) {
	cfg, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	if password != "" {
		cfg.Password = password
	}
	if cfg.ConnectTimeout == 0 {
		cfg.ConnectTimeout = connectLimit
	}
	if cfg.RuntimeParams["application_name"] == "" {
		cfg.RuntimeParams["application_name"] = "drayman"
	}
	cfg.RuntimeParams["client_encoding"] = "UTF8"
	return cfg, nil
}

// parseURL does not pass on the parser's errors, because they may quote a password that was not escaped.
func parseURL(url string) (*pgx.ConnConfig, error) {
	_, rest, _ := strings.Cut(url, "://")
	user, after, hasUser := strings.Cut(rest, "@")
	place, _, _ := strings.Cut(after, "?")
	cfg, err := pgx.ParseConfig(url)
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("the URL of `store` names a file that cannot be read: %w", file)
	} else if err != nil || strings.Contains(place, "@") || hasUser && strings.ContainsAny(user, "/?") {
		return nil, errors.New("the URL of `store` is not valid: write postgres://USER@HOST:PORT/DATABASE?sslmode=MODE, with any @ / ? # % or space in the password percent-encoded")
	}
	return cfg, nil
}

// describe names every host, since any of them may be the one in use.
func describe(cfg *pgx.ConnConfig) string {
	hosts := []string{net.JoinHostPort(cfg.Host, strconv.Itoa(int(cfg.Port)))}
	for _, f := range cfg.Fallbacks { // a host is repeated for each TLS mode
		hosts = append(hosts, net.JoinHostPort(f.Host, strconv.Itoa(int(f.Port))))
	}
	return "postgres://" + cfg.User + "@" + strings.Join(slices.Compact(hosts), ",") + "/" + cfg.Database
}

// Name returns the URL of a PostgreSQL pool without its password and options, and "" for SQLite.
func Name(db DB) string {
	if c, ok := db.Driver().(*connector); ok {
		return c.name
	}
	return ""
}

// Postgres reports whether Connect made db.
func Postgres(db DB) bool { return Name(db) != "" }

type connector struct {
	inner driver.Connector
	name  string
	limit time.Duration

	mu         sync.Mutex
	timeoutErr error // of the last attempt that timed out
	timedOutAt time.Time
}

func (c *connector) Driver() driver.Driver { return c }

func (c *connector) Open(string) (driver.Conn, error) { return c.Connect(context.Background()) }

func (c *connector) Connect(ctx context.Context) (driver.Conn, error) {
	if err := c.recentTimeout(); err != nil {
		return nil, err
	}
	dialing, cancel := context.WithTimeout(ctx, c.limit)
	defer cancel()
	opened, err := c.inner.Connect(dialing)
	if err == nil {
		conn := &conn{opened.(*stdlib.Conn), c}
		err = prepare(ctx, conn.Conn())
		if err == nil {
			return conn, nil
		}
		conn.Close()
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return nil, ctx.Err()
	}
	down := &downError{c.name, err}
	if ctx.Err() == nil && timedOut(err) {
		c.mu.Lock()
		c.timeoutErr, c.timedOutAt = down, time.Now()
		c.mu.Unlock()
	}
	return nil, down
}

func (c *connector) recentTimeout() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.timedOutAt) < timeoutBackoff {
		return c.timeoutErr
	}
	return nil
}

// sessionSettings make the server drop a client that froze in a transaction or whose host vanished, which frees the
// locks that others wait for. Settings from the URL are kept.
const sessionSettings = `SELECT count(set_config(name, value, false)), to_regclass('drayman_format') IS NOT NULL FROM pg_settings JOIN (VALUES
	('idle_in_transaction_session_timeout', '10s'), ('default_transaction_isolation', 'read committed'),
	('tcp_keepalives_idle', '10'), ('tcp_keepalives_interval', '5'), ('tcp_keepalives_count', '3'), ('tcp_user_timeout', '30000')
	) AS wanted (name, value) USING (name) WHERE source <> 'client'`

func prepare(ctx context.Context, conn *pgx.Conn) error {
	if format, err := startSession(ctx, conn); err != nil || format == len(postgresSteps) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return migratePostgres(ctx, tx.Conn()) })
}

// startSession checks the server, applies sessionSettings, and returns the database's format.
func startSession(ctx context.Context, conn *pgx.Conn) (format int, err error) {
	status := conn.PgConn().ParameterStatus
	if encoding := status("server_encoding"); encoding != "UTF8" && encoding != "SQL_ASCII" {
		return 0, refusal(fmt.Sprintf("its encoding is %s; make one with `createdb --encoding UTF8 --template template0`", encoding))
	}
	var major int
	if _, err := fmt.Sscanf(status("server_version"), "%d", &major); err == nil && major < oldestServer {
		return 0, refusal(fmt.Sprintf("it is on PostgreSQL %d, and drayman needs %d or later", major, oldestServer))
	}
	if status("in_hot_standby") == "on" {
		return 0, errors.New("it is a standby; name the primary, or both with ?target_session_attrs=read-write")
	}
	ctx, cancel := withDeadline(ctx, nil)
	defer cancel()
	var exists bool
	if err := conn.QueryRow(ctx, sessionSettings).Scan(nil, &exists); err != nil || !exists {
		return 0, err
	}
	return readFormat(ctx, conn)
}

func readFormat(ctx context.Context, conn *pgx.Conn) (format int, err error) {
	err = conn.QueryRow(ctx, "SELECT coalesce(max(format), 0) FROM drayman_format").Scan(&format)
	return format, cmp.Or(err, checkFormat(format, len(postgresSteps)))
}

func migratePostgres(ctx context.Context, conn *pgx.Conn) error {
	// Nodes that start together take turns, and the later ones find nothing to do.
	if _, err := conn.Exec(ctx, "SELECT pg_advisory_xact_lock("+lockKey+")", "migration"); err != nil {
		return err
	}
	if _, err := conn.Exec(ctx, "CREATE TABLE IF NOT EXISTS drayman_format (format INTEGER PRIMARY KEY, applied TIMESTAMPTZ NOT NULL DEFAULT now())"); err != nil {
		return err
	}
	format, err := readFormat(ctx, conn)
	if err != nil {
		return err
	}
	for i, name := range postgresSteps[format:] {
		script, err := postgresMigrations.ReadFile(name)
		if err != nil {
			return err
		}
		if _, err := conn.Exec(ctx, fmt.Sprintf("%s\nINSERT INTO drayman_format VALUES (%d)", script, format+i+1)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// lockKey is the advisory lock for the name in $1. Fleets in two schemas of one database do not share it.
const lockKey = "hashtextextended(concat('drayman ', current_schema(), ' ', $1::text), 0)"

func sqlState(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}
