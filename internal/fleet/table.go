package fleet

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"drayman/internal/store"
)

// row is a node in the table.
type row struct {
	name           string
	key            []byte
	lease, silent  time.Duration // silent is the time since its last heartbeat, by the database's clock
	drain, stopped bool
	report         Report
}

// lapsed is true of a row whose name is free.
const lapsed = `(nodes.stopped OR nodes.seen_at + nodes.lease_ms * interval '1 millisecond' < now())`

// claim writes the node's row, unless another live node has its name. With own set, it also replaces the row of an
// earlier run with the same Place, which must have ended since this run holds the state folder's lock. The row's drain
// flag is kept.
func (m *Member) claim(ctx context.Context, report Report, own bool) (bool, error) {
	text, err := json.Marshal(report)
	if err != nil {
		return false, err
	}
	return changed(m.DB.ExecContext(ctx, `
		INSERT INTO nodes (name, place, key, lease_ms, report, seen_at) VALUES ($1, $2, $3, $4, $5, now())
		ON CONFLICT (name) DO UPDATE SET place = $2, key = $3, lease_ms = $4, report = $5, seen_at = now(), stopped = false
		WHERE nodes.key = $3 OR ($6 AND nodes.place = $2) OR `+lapsed,
		m.Name, m.Place, m.Key, m.Lease.Milliseconds(), string(text), own))
}

func (m *Member) leave(ctx context.Context) error {
	_, err := m.DB.ExecContext(ctx, `UPDATE nodes SET stopped = true, seen_at = now() WHERE name = $1 AND key = $2`, m.Name, m.Key)
	return err
}

func readRows(ctx context.Context, db store.Reader) (all []row, err error) {
	err = store.EachRow(ctx, db, func(rows *sql.Rows) error {
		var r row
		var lease, silent int64
		var report []byte
		if err := rows.Scan(&r.name, &r.key, &lease, &silent, &r.drain, &r.stopped, &report); err != nil {
			return err
		}
		if err := json.Unmarshal(report, &r.report); err != nil {
			return fmt.Errorf("read the row of node %q: %w", r.name, err)
		}
		r.lease, r.silent = time.Duration(lease)*time.Millisecond, time.Duration(max(silent, 0))*time.Millisecond
		all = append(all, r)
		return nil
	}, `SELECT name, key, lease_ms, (extract(epoch FROM now() - seen_at) * 1000)::bigint, drain, stopped, report FROM nodes`)
	if err != nil {
		return nil, err
	}
	return all, nil
}

func (m *Member) writeDrain(ctx context.Context, name string, drain bool) (found bool, err error) {
	return changed(m.DB.ExecContext(ctx, `UPDATE nodes SET drain = $2 WHERE name = $1`, name, drain))
}

func (m *Member) deleteLapsed(ctx context.Context, name string) (deleted bool, err error) {
	return changed(m.DB.ExecContext(ctx, `DELETE FROM nodes WHERE name = $1 AND `+lapsed, name))
}

func changed(result sql.Result, err error) (bool, error) {
	if err != nil {
		return false, err
	}
	n, err := result.RowsAffected()
	return n > 0, err
}

var errNameTaken = errors.New("another live node has this name")
