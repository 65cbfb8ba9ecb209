package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"
)

const (
	// chunkSize is what a writer or a reader of a file holds in memory.
	chunkSize = 512 << 10
	// draftLife is how long a draft is kept after its last chunk.
	draftLife = time.Hour
)

// Draft writes a file's bytes to PostgreSQL, a chunk at a time, and holds no connection in between.
type Draft struct {
	ctx    context.Context
	db     Querier
	id     string
	stored int64
	chunk  []byte
}

// NewDraft begins a file, which nobody can read until Keep.
func NewDraft(ctx context.Context, db Querier, id string) (*Draft, error) {
	_, err := db.ExecContext(ctx, "INSERT INTO file_contents (id) VALUES ($1)", id)
	return &Draft{ctx: ctx, db: db, id: id}, err
}

func (d *Draft) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		n := min(len(p)-written, chunkSize-len(d.chunk))
		d.chunk, written = append(d.chunk, p[written:written+n]...), written+n
		if len(d.chunk) == chunkSize {
			err = d.Flush()
		}
	}
	return written, err
}

// Flush stores what has been written.
func (d *Draft) Flush() error {
	if len(d.chunk) == 0 {
		return nil
	}
	err := d.one(d.db.ExecContext(d.ctx, `WITH draft AS (UPDATE file_contents SET written_at = now() WHERE id = $1 RETURNING id)
		INSERT INTO file_chunks SELECT id, $2, $3 FROM draft`, d.id, d.stored, d.chunk))
	if err == nil {
		d.stored, d.chunk = d.stored+int64(len(d.chunk)), d.chunk[:0]
	}
	return err
}

// Keep turns the flushed bytes into a readable file, once tx commits.
func (d *Draft) Keep(tx *sql.Tx) error {
	return d.one(tx.ExecContext(d.ctx, "UPDATE file_contents SET size = $2 WHERE id = $1", d.id, d.stored))
}

func (d *Draft) one(result sql.Result, err error) error {
	if err != nil {
		return err
	}
	if n, _ := result.RowsAffected(); n != 1 {
		return fmt.Errorf("the file was dropped after %s without a write", draftLife)
	}
	return nil
}

// Discard deletes the draft, unless Keep has been committed, which may have happened even if the commit seemed to fail.
// A draft that cannot be deleted at once is left to SweepDrafts.
func (d *Draft) Discard() {
	_, _ = d.db.ExecContext(WithTimeout(context.WithoutCancel(d.ctx), pingLimit), "DELETE FROM file_contents WHERE id = $1 AND size IS NULL", d.id)
}

// SweepDrafts deletes the drafts that have not been written to for draftLife.
func SweepDrafts(ctx context.Context, db Querier) error {
	_, err := db.ExecContext(ctx, "DELETE FROM file_contents WHERE size IS NULL AND written_at < now() - make_interval(secs => $1)", draftLife.Seconds())
	return err
}

// RemoveFile deletes a file's bytes.
func RemoveFile(ctx context.Context, db Querier, id string) error {
	_, err := db.ExecContext(ctx, "DELETE FROM file_contents WHERE id = $1", id)
	return err
}

// OpenFile returns a reader that holds no connection between chunks. If there is no such file, or it is
// deleted meanwhile, the error is fs.ErrNotExist.
func OpenFile(ctx context.Context, db Querier, id string) (io.Reader, error) {
	f := &fileReader{ctx: ctx, db: db, id: id}
	return f, f.explain(db.QueryRowContext(ctx, "SELECT size FROM file_contents WHERE id = $1 AND size IS NOT NULL", id).Scan(&f.size))
}

type fileReader struct {
	ctx           context.Context
	db            Querier
	id            string
	size, fetched int64
	rest          []byte
}

func (f *fileReader) Read(p []byte) (int, error) {
	if len(f.rest) == 0 {
		if f.fetched >= f.size {
			return 0, io.EOF
		}
		if err := f.db.QueryRowContext(f.ctx, "SELECT bytes FROM file_chunks WHERE id = $1 AND start = $2", f.id, f.fetched).Scan(&f.rest); err != nil {
			return 0, f.explain(err)
		}
		f.fetched += int64(len(f.rest))
	}
	n := copy(p, f.rest)
	f.rest = f.rest[n:]
	return n, nil
}

func (f *fileReader) explain(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return &fs.PathError{Op: "read", Path: f.id, Err: fs.ErrNotExist}
	}
	return err
}
