package app

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"
)

// Hashing waits for the request that caused the load, and then takes only a share of one core.
const (
	hashDelay = 10 * time.Second
	hashChunk = 8 << 20
	hashRest  = 4 // times as long as each chunk took
)

// digests remembers the SHA-256 of large files. A nil *digests knows only what the hub told.
type digests struct {
	db      *sql.DB
	log     *slog.Logger
	sums    sync.Map   // by file
	hashing sync.Mutex // one file at a time
}

func loadDigests(ctx context.Context, db *sql.DB, log *slog.Logger) (*digests, error) {
	d := &digests{db: db, log: log}
	rows, err := db.QueryContext(ctx, "SELECT path, size, mtime_ns, sha256 FROM digests")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var f file
		var sum string
		if err := rows.Scan(&f.path, &f.size, &f.mtimeNs, &sum); err != nil {
			return nil, err
		}
		d.sums.Store(f, sum)
	}
	return d, rows.Err()
}

// known returns the file's digest, or "". It reads nothing from disk.
func (d *digests) known(f file) string {
	if f.sha256 != "" || d == nil {
		return f.sha256
	}
	stored, _ := d.sums.Load(f)
	sum, _ := stored.(string)
	return sum
}

// learn hashes the files that are not known yet.
func (d *digests) learn(ctx context.Context, files []file) {
	for _, f := range files {
		if d.known(f) == "" && sleep(ctx, hashDelay) {
			if err := d.hash(ctx, f); err != nil && ctx.Err() == nil {
				d.log.Warn("cannot hash a file, so its timings are filed by its path", "file", f.path, "error", err)
			}
		}
	}
}

func (d *digests) hash(ctx context.Context, f file) error {
	d.hashing.Lock()
	defer d.hashing.Unlock()
	if d.known(f) != "" {
		return nil
	}
	in, err := os.Open(f.path)
	if err != nil {
		return err
	}
	defer in.Close()
	hash := sha256.New()
	for left := f.size; left > 0; left -= hashChunk {
		began := time.Now()
		if _, err := io.CopyN(hash, in, min(left, hashChunk)); err != nil {
			return err
		}
		if !sleep(ctx, hashRest*time.Since(began)) {
			return ctx.Err()
		}
	}
	if now, err := statFile(f.path, ""); err != nil || now != f {
		return err // replaced meanwhile; the next load finds the new one
	}
	sum := hex.EncodeToString(hash.Sum(nil))
	d.sums.Store(f, sum)
	_, err = d.db.ExecContext(ctx, "INSERT OR REPLACE INTO digests (path, size, mtime_ns, sha256) VALUES (?, ?, ?, ?)",
		f.path, f.size, f.mtimeNs, sum)
	return err
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
