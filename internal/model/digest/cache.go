package digest

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
)

// Each container adds thousands of files. Above maxRows, the digests of small files are dropped, since those are quick
// to hash again.
const (
	maxRows   = 20_000
	smallFile = 4 << 20
)

// Hasher hashes files and remembers their digests. The zero value keeps them only in memory.
type Hasher struct {
	db   *sql.DB
	sums sync.Map // by Stamp
}

// New returns a Hasher that shares the digests in a store. With a nil db it remembers only its own.
func New(ctx context.Context, db *sql.DB) (*Hasher, error) {
	h := &Hasher{db: db}
	return h, h.load(ctx)
}

// Known returns the digest that is remembered for a stamp, or "". It reads nothing.
func (h *Hasher) Known(s Stamp) string {
	stored, _ := h.sums.Load(s)
	sum, _ := stored.(string)
	return sum
}

func (h *Hasher) load(ctx context.Context) error {
	if h.db == nil {
		return nil
	}
	rows, err := h.db.QueryContext(ctx, "SELECT device, inode, size, mtime_ns, ctime_ns, sha256 FROM file_digests")
	if err != nil {
		return fmt.Errorf("read the stored digests: %w", err)
	}
	defer rows.Close()
	for rows.Next() {
		var s Stamp
		var device, inode int64
		var sum string
		if err := rows.Scan(&device, &inode, &s.Size, &s.MtimeNs, &s.CtimeNs, &sum); err != nil {
			return fmt.Errorf("read the stored digests: %w", err)
		}
		s.Device, s.Inode = uint64(device), uint64(inode)
		h.sums.Store(s, sum)
	}
	return rows.Err()
}

func (h *Hasher) save(ctx context.Context, fresh map[Stamp]Sum) error {
	var lasting []Sum
	for stamp, sum := range fresh {
		if sum.Err == nil {
			h.sums.Store(stamp, sum.SHA256)
			if stamp.lasting() {
				lasting = append(lasting, sum)
			}
		}
	}
	if h.db == nil || len(lasting) == 0 {
		return nil
	}
	if err := h.write(ctx, lasting); err != nil {
		return fmt.Errorf("store the digests: %w", err)
	}
	return nil
}

func (h *Hasher) write(ctx context.Context, sums []Sum) error {
	tx, err := h.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after the commit
	if _, err := tx.ExecContext(ctx, "DELETE FROM file_digests WHERE size < ? AND (SELECT count(*) FROM file_digests) > ?", smallFile, maxRows); err != nil {
		return err
	}
	insert, err := tx.PrepareContext(ctx, `INSERT INTO file_digests (device, inode, size, mtime_ns, ctime_ns, sha256) VALUES (?, ?, ?, ?, ?, ?)
		ON CONFLICT (device, inode) DO UPDATE SET size = excluded.size, mtime_ns = excluded.mtime_ns, ctime_ns = excluded.ctime_ns, sha256 = excluded.sha256`)
	if err != nil {
		return err
	}
	defer insert.Close()
	for _, s := range sums {
		if _, err := insert.ExecContext(ctx, int64(s.Device), int64(s.Inode), s.Size, s.MtimeNs, s.CtimeNs, s.SHA256); err != nil {
			return err
		}
	}
	return tx.Commit()
}
