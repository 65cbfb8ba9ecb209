// Package store owns the connections to, and the migrations of, the SQLite file in the state folder and
// the PostgreSQL database of a fleet. Each domain owns its own queries, and writes them for both: with $1
// for an argument, which SQLite takes too.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"drayman/internal/atomicfile"
)

// FileName is the database's name in the state folder.
const FileName = "drayman.db"

// migrations run in name order, and the count applied is the file's version. A released one never changes.
//
//go:embed migrations/*.sql
var migrations embed.FS

// Open opens or creates the database, and brings it to the current version.
func Open(ctx context.Context, stateDir string) (*sql.DB, error) {
	path := filepath.Join(stateDir, FileName)
	// SQLite would create it readable by all.
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, fmt.Errorf("open the state database: %w; choose another folder with --state-dir", err)
	}
	f.Close()

	// Jobs can be large, so the room of those that are deleted has to be given back.
	db, err := connect(path, "auto_vacuum(INCREMENTAL)", "journal_mode(WAL)", "synchronous(FULL)", "journal_size_limit(16777216)", "secure_delete(FAST)")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	if err := migrate(ctx, db); err != nil {
		db.Close()
		return nil, fmt.Errorf("open %s: %w; the file was left as it is, and --state-dir picks another folder", path, err)
	}
	return db, nil
}

// Reader returns connections to a database that Open has prepared. They never wait for a write, and are
// closed while unused.
func Reader(stateDir string) (*sql.DB, error) {
	db, err := connect(filepath.Join(stateDir, FileName), "query_only(ON)")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(4)
	db.SetMaxIdleConns(4)
	db.SetConnMaxIdleTime(time.Minute)
	return db, nil
}

// ReadOnly opens a state folder's database as it is, whatever its format, and never writes to it.
func ReadOnly(ctx context.Context, stateDir string) (*sql.DB, error) {
	path := filepath.Join(stateDir, FileName)
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: "mode=ro&_pragma=busy_timeout(10000)"}).String())
	if err != nil {
		return nil, err
	}
	var version int
	if err = db.QueryRowContext(ctx, "PRAGMA user_version").Scan(&version); err == nil {
		steps, _ := fs.Glob(migrations, "migrations/*.sql")
		err = checkFormat(version, len(steps))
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
	options := url.Values{"_pragma": append([]string{"busy_timeout(10000)"}, pragmas...), "_txlock": {"immediate"}}
	return sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}).String())
}

// Full reports whether an error says that the disk, or the user's share of it, is used up.
func Full(err error) bool {
	e, ok := errors.AsType[*sqlite.Error](err)
	return ok && e.Code()&0xff == sqlite3.SQLITE_FULL || atomicfile.NoSpace(err) || sqlState(err) == "53100"
}

func migrate(ctx context.Context, db *sql.DB) error {
	steps, err := fs.Glob(migrations, "migrations/*.sql")
	if err != nil {
		return err
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after the commit
	var version int
	if err := tx.QueryRowContext(ctx, "PRAGMA user_version").Scan(&version); err != nil {
		return err
	}
	if err := checkFormat(version, len(steps)); err != nil {
		return err
	}
	for i, name := range steps[version:] {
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
