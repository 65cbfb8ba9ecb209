package batch

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"drayman/internal/serve/job"
	"drayman/internal/store"
	"drayman/internal/sys/atomicfile"
)

// storage keeps the contents of files: in a folder with SQLite, and in tables
// with PostgreSQL.
type storage interface {
	create(ctx context.Context, id string) (content, error)
	open(ctx context.Context, id string) (io.ReadCloser, error)
	// remove runs in the transaction that deletes the file's row. The caller must
	// call then after the commit.
	remove(ctx context.Context, tx *sql.Tx, id string) (then func(), err error)
	room(bytes int64) error
}

// content receives the bytes of a draft. Call Flush after the last write, and
// Keep in the transaction that inserts the file's row.
type content interface {
	io.Writer
	Flush() error
	Keep(*sql.Tx) error
	Discard()
}

type folder string

func (f folder) create(_ context.Context, id string) (content, error) {
	_ = os.Mkdir(string(f), 0o700) // if this fails, OpenFile reports the cause
	path := filepath.Join(string(f), id)
	out, err := os.OpenFile(path+".part", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	return part{out, path}, err
}

func (f folder) open(_ context.Context, id string) (io.ReadCloser, error) {
	return os.Open(filepath.Join(string(f), id))
}

func (f folder) remove(_ context.Context, _ *sql.Tx, id string) (func(), error) {
	return func() { os.Remove(filepath.Join(string(f), id)) }, nil // if this fails, the next start deletes it
}

func (f folder) room(bytes int64) error {
	if free, known := atomicfile.Free(string(f)); known && free < bytes {
		return job.DiskFull(string(f))
	}
	return nil
}

func (f folder) removeStrays(ctx context.Context, db *sql.DB) error {
	ids, err := store.Strings(ctx, db, "SELECT id FROM files ORDER BY id")
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(string(f))
	for _, entry := range entries {
		if _, known := slices.BinarySearch(ids, entry.Name()); !known && strings.HasPrefix(entry.Name(), "file-") {
			os.Remove(filepath.Join(string(f), entry.Name()))
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

type part struct {
	*os.File
	path string
}

func (p part) Flush() error {
	if err := p.Close(); err != nil {
		return err
	}
	return atomicfile.Commit(p.Name(), p.path)
}

func (part) Keep(*sql.Tx) error { return nil }

func (p part) Discard() {
	p.Close()
	os.Remove(p.Name())
	os.Remove(p.path)
}

type tables struct{ db *sql.DB }

func (t tables) create(ctx context.Context, id string) (content, error) {
	return store.NewDraft(ctx, t.db, id)
}

func (t tables) open(ctx context.Context, id string) (io.ReadCloser, error) {
	r, err := store.OpenFile(ctx, t.db, id)
	return io.NopCloser(r), err
}

func (tables) remove(ctx context.Context, tx *sql.Tx, id string) (func(), error) {
	return func() {}, store.RemoveFile(ctx, tx, id)
}

func (tables) room(int64) error { return nil }
