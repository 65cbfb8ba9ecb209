// Package salvage makes a sound database from what can still be read of a state folder's damaged one.
//
// It reads the file's pages itself, because SQLite reads nothing once the schema is damaged, and stops at the first
// bad page of a table. The damaged file is never written to: it is moved, as it is, into a folder of its own.
package salvage

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"drayman/internal/serve/statedir"
	"drayman/internal/store"
	"drayman/internal/sys/atomicfile"
)

// Report is the outcome of a salvage. Its JSON form is public.
type Report struct {
	Damaged bool    `json:"damaged"`           // if not, nothing was changed
	KeptIn  string  `json:"kept_in,omitempty"` // the folder that has the damaged file
	Tables  []Table `json:"tables"`
	// FailedJobs are the jobs that were marked as failed, because their request
	// or result was lost.
	FailedJobs []string `json:"failed_jobs"`
	// RereadBatches lost lines, which run again from their input file.
	RereadBatches []string `json:"reread_batches"`
}

// Table is what was saved of one table.
type Table struct {
	Name  string `json:"name"`
	Rows  int    `json:"rows"`
	Whole bool   `json:"whole"`
}

// Run salvages the database if it is damaged. The caller holds the state folder's lock.
func Run(ctx context.Context, stateDir string) (Report, error) {
	report := Report{Tables: []Table{}, FailedJobs: []string{}, RereadBatches: []string{}}
	if err := store.Verify(ctx, stateDir); !store.Damaged(err) {
		return report, err
	}
	report.Damaged = true
	path := filepath.Join(stateDir, store.FileName)
	draft := path + ".salvage"
	defer os.Remove(draft)
	strays, err := report.build(ctx, path, draft)
	if err != nil {
		return report, fmt.Errorf("salvage %s: %w; nothing was changed", path, err)
	}
	report.KeptIn, err = os.MkdirTemp(stateDir, time.Now().Format("damaged-2006-01-02-"))
	if err == nil {
		err = replace(path, draft, report.KeptIn, strays)
	}
	return report, err
}

// build writes the new database. It returns the uploaded files that have no row
// in it.
func (r *Report) build(ctx context.Context, path, draft string) (strays []string, err error) {
	damaged, err := openPages(path)
	if err != nil {
		return nil, err
	}
	defer damaged.close()
	format, known := damaged.format()
	if !known {
		format = store.Format() // later formats only add to earlier ones
	}
	if err := os.WriteFile(draft, nil, 0o600); err != nil {
		return nil, err
	}
	// A draft needs no journal on disk, and is synced once, when it is put in place.
	const options = "_pragma=auto_vacuum(INCREMENTAL)&_pragma=journal_mode(MEMORY)&_pragma=synchronous(OFF)"
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: draft, RawQuery: options}).String())
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	if err := store.Migrate(ctx, db, format); err != nil {
		return nil, err
	}
	r.Tables, err = copyTables(ctx, damaged, db)
	if err != nil {
		return nil, err
	}
	if err := store.Migrate(ctx, db, store.Format()); err != nil {
		return nil, err
	}
	if err := r.mend(ctx, db); err != nil {
		return nil, err
	}
	return strayFiles(ctx, db, filepath.Join(filepath.Dir(path), "files"))
}

// replace moves the damaged file and its log aside, and puts the draft in their place. The stray files go
// aside too, since the next start would delete them.
func replace(path, draft, aside string, strays []string) error {
	// A hard link means that the folder is never without a database. Not every
	// file system supports one.
	if kept := filepath.Join(aside, store.FileName); os.Link(path, kept) != nil {
		if err := os.Rename(path, kept); err != nil {
			return err
		}
	}
	for _, from := range append(strays, path+"-shm", path+store.LogSuffix) {
		if err := os.Rename(from, filepath.Join(aside, filepath.Base(from))); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return atomicfile.Commit(draft, path)
}

// RunOffline locks the state folder and calls Run. It fails if a server is running there.
func RunOffline(ctx context.Context, stateDir string) (Report, error) {
	if !statedir.HasDB(stateDir) {
		return Report{}, fmt.Errorf("%s has no %s, so there is nothing to salvage; name the state folder with --state-dir", stateDir, store.FileName)
	}
	lock, err := statedir.LockOffline(stateDir, "salvage")
	if err != nil {
		return Report{}, err
	}
	defer lock.Close()
	return Run(ctx, stateDir)
}
