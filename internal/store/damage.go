package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"drayman/internal/sys/atomicfile"
	"drayman/internal/text/size"
)

// LogSuffix ends the name of the write-ahead log beside a SQLite file, which has its latest changes.
const LogSuffix = "-wal"

const salvageAdvice = "stop drayman, run `drayman store salvage`, and start it again"

// finding is what SQLite's own check says is wrong with a file.
type finding string

func (f finding) Error() string { return string(f) }

// Damaged reports whether an error says that the SQLite file is corrupt, or is no database at all.
func Damaged(err error) bool {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code()&0xff == sqlite3.SQLITE_CORRUPT || e.Code()&0xff == sqlite3.SQLITE_NOTADB
	}
	return errors.As(err, new(finding))
}

func damageError(path string, cause error) error {
	return fmt.Errorf("%s is damaged (%w); %s", path, cause, salvageAdvice)
}

// DiskIsFull reports whether a folder's disk has less than 1 MiB free.
func DiskIsFull(dir string) bool {
	free, known := atomicfile.FreeWithReserve(dir)
	return known && free < size.MiB
}

// Peek opens a state folder's database only to read it, and does so on a full disk too.
func Peek(stateDir string) (*sql.DB, error) {
	path := filepath.Join(stateDir, FileName)
	options := readOnlyOptions
	if _, err := os.Stat(path + LogSuffix); err != nil {
		options = "immutable=1" // nobody has it open, and a reader would otherwise have to make the log's index
	}
	return sql.Open("sqlite", fileURL(path, options))
}

// Verify checks the whole of a state folder's database without writing to it. An error for which Damaged is true also
// tells the user how to repair the file.
func Verify(ctx context.Context, stateDir string) error {
	db, err := Peek(stateDir)
	if err != nil {
		return err
	}
	defer db.Close()
	var verdict string
	err = db.QueryRowContext(ctx, "PRAGMA quick_check(1)").Scan(&verdict)
	if err == nil && verdict != "ok" {
		err = finding(verdict[strings.LastIndexByte(verdict, '\n')+1:]) // the lines before name the database
	}
	if Damaged(err) {
		return damageError(filepath.Join(stateDir, FileName), err)
	}
	return err
}
