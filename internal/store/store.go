// Package store opens and migrates the SQLite file in the state folder and the PostgreSQL database of a fleet. Queries
// live in the packages that own the data. They are written to run on both databases, with $1-style parameters, which
// SQLite also accepts.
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
	"net/url"
	"os"
	"path/filepath"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"drayman/internal/sys/atomicfile"
)

// FileName is the database's name in the state folder.
const FileName = "drayman.db"

// migrations run in name order, and the number applied is the file's version. A released one must never change.
//
//go:embed migrations/*.sql
var migrations embed.FS

var sqliteSteps, _ = fs.Glob(migrations, "migrations/*.sql") // the pattern is valid

// Open opens or creates the database, and brings it to the current version.
func Open(ctx context.Context, stateDir string) (*sql.DB, error) {
	path := filepath.Join(stateDir, FileName)
	// SQLite would create it readable by all. One that exists is not opened here, because closing any
	// descriptor of a file drops all the locks that this process holds on it.
	if f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_RDWR, 0o600); err == nil {
		f.Close()
	} else if !errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("open the state database: %w; choose another folder with --state-dir", err)
	}
	pragmas := writerPragmas
	if info, err := os.Stat(path); err == nil && info.Size() == 0 {
		// Jobs can be large, so the space of deleted ones must be returned to the disk. This is set only on a new file,
		// because setting it is a write, which would fail on a full disk and could further harm a damaged file.
		pragmas = append([]string{"auto_vacuum(INCREMENTAL)"}, pragmas...)
	}
	db, err := connect(path, pragmas...)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	if err := Migrate(ctx, db, Format()); err != nil {
		db.Close()
		if Damaged(err) {
			return nil, damageError(path, err)
		}
		return nil, fmt.Errorf("open %s: %w; the file was left as it is, and --state-dir picks another folder", path, err)
	}
	return db, nil
}

var writerPragmas = []string{"journal_mode(WAL)", "synchronous(FULL)", "journal_size_limit(16777216)", "secure_delete(FAST)"}

// Format is the version of the SQLite file that this drayman writes.
func Format() int { return len(sqliteSteps) }

// ReadOnly opens a state folder's database as it is, whatever its format, and never writes to it.
func ReadOnly(ctx context.Context, stateDir string) (*sql.DB, error) {
	path := filepath.Join(stateDir, FileName)
	db, err := sql.Open("sqlite", fileURL(path, readOnlyOptions))
	if err != nil {
		return nil, err
	}
	var version int
	err = db.QueryRowContext(ctx, "PRAGMA user_version").Scan(&version)
	if err == nil {
		err = checkFormat(version, Format())
	}
	if err != nil {
		db.Close()
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return db, nil
}

func checkFormat(format, known int) error {
	if format > known || format < 0 {
		return refusal(fmt.Sprintf("it has format %d, and this drayman knows formats up to %d; upgrade drayman", format, known))
	}
	return nil
}

func connect(path string, pragmas ...string) (*sql.DB, error) {
	connector, err := newFileConnector(path, pragmas)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

const readOnlyOptions = "mode=ro&_pragma=busy_timeout(10000)"

func fileURL(path, options string) string {
	return (&url.URL{Scheme: "file", Path: path, RawQuery: options}).String()
}

// fileConnector opens connections to a SQLite file.
type fileConnector struct{ driver.Connector }

func newFileConnector(path string, pragmas []string) (fileConnector, error) {
	options := url.Values{"_pragma": append([]string{"busy_timeout(10000)"}, pragmas...), "_txlock": {"immediate"}}
	inner, err := sqlite.NewConnector(fileURL(path, options.Encode()))
	return fileConnector{inner}, err
}

// Connect keeps the write-ahead log and its index on disk after the last connection, so that the next start needs no room on the disk.
func (c fileConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if control, ok := conn.(sqlite.FileControl); ok && err == nil {
		_, _ = control.FileControlPersistWAL("main", 1) // if this fails, the files are just created again at the next start
	}
	return conn, err
}

// Full reports whether an error says that the disk, or the user's share of it, is used up.
func Full(err error) bool {
	e, ok := errors.AsType[*sqlite.Error](err)
	return ok && e.Code()&0xff == sqlite3.SQLITE_FULL || atomicfile.NoSpace(err) || sqlState(err) == "53100"
}

// Migrate brings a SQLite file up to a format.
func Migrate(ctx context.Context, db *sql.DB, format int) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after the commit
	var version int
	if err := tx.QueryRowContext(ctx, "PRAGMA user_version").Scan(&version); err != nil {
		return err
	}
	if err := cmp.Or(checkFormat(version, Format()), checkFormat(format, Format())); err != nil {
		return err
	}
	for i, name := range sqliteSteps[version:format] {
		script, err := migrations.ReadFile(name)
		if err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, fmt.Sprintf("%s\nPRAGMA user_version = %d;", script, version+i+1)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return tx.Commit()
}
