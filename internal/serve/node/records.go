package node

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/serve/estimate"
	"drayman/internal/store"
	"drayman/internal/sys/sleep"
)

// saveDelay batches the estimates' updates from many requests into one write.
const saveDelay = 2 * time.Second

// saver is the records that have changed since they were last written, by fingerprint.
type saver struct {
	changed map[string]*estimate.Record
	busy    bool // a write is due or under way
}

func (s *saver) take() map[string]estimate.Record {
	records := map[string]estimate.Record{}
	for fingerprint, r := range s.changed {
		records[fingerprint] = r.Clone()
	}
	s.changed = nil
	return records
}

// remember has the worker's record written soon.
func (n *Node) remember(r *replica) { n.keep(r.plan, r.record) }

func (n *Node) keep(plan *Plan, record *estimate.Record) {
	if n.saver.changed == nil {
		n.saver.changed = map[string]*estimate.Record{}
	}
	n.saver.changed[plan.Fingerprint] = record
	n.saveSoon()
}

func (n *Node) saveSoon() {
	if n.saver.busy || len(n.saver.changed) == 0 {
		return
	}
	n.saver.busy = true
	n.tasks.Go(func() {
		if !sleep.For(n.background, saveDelay) {
			return // Run writes the rest
		}
		n.post(func() {
			records := n.saver.take()
			n.tasks.Go(func() {
				n.save(records)
				n.post(func() { n.saver.busy = false; n.saveSoon() })
			})
		})
	})
}

// save only warns of a failure, and not of one that the server has logged already.
func (n *Node) save(records map[string]estimate.Record) {
	if err := saveRecords(context.WithoutCancel(n.background), n.DB, records); err != nil && !store.Down(err) {
		n.Log.Warn("what was learned will be lost at a restart", "error", err)
	}
}

func saveRecords(ctx context.Context, db *sql.DB, records map[string]estimate.Record) error {
	for fingerprint, record := range records {
		text, err := json.Marshal(record)
		if err == nil {
			_, err = db.ExecContext(ctx, "INSERT OR REPLACE INTO launches (fingerprint, record, updated_ms) VALUES (?, ?, ?)",
				fingerprint, string(text), time.Now().UnixMilli())
		}
		if err != nil {
			return fmt.Errorf("save timings: %w", err)
		}
	}
	return nil
}

// StoredRecord returns what earlier runs learned of a launch, which may be nothing.
func StoredRecord(ctx context.Context, db *sql.DB, plan *Plan) (*estimate.Record, error) {
	record := &estimate.Record{}
	if plan == nil {
		return record, nil
	}
	var text string
	err := db.QueryRowContext(ctx, "SELECT record FROM launches WHERE fingerprint IN (?, ?) ORDER BY updated_ms DESC LIMIT 1",
		plan.Fingerprint, plan.Provisional).Scan(&text)
	if errors.Is(err, sql.ErrNoRows) {
		return record, nil
	} else if err != nil {
		return nil, err
	}
	return record, json.Unmarshal([]byte(text), record)
}

func (n *Node) storedRecord(ctx context.Context, plan *Plan) *estimate.Record {
	record, err := StoredRecord(ctx, n.DB, plan)
	if err != nil {
		n.Log.Warn("cannot read earlier timings, so they are learned again", "error", err)
		return &estimate.Record{}
	}
	return record
}

// Seed initializes a launch's estimates with the timings of a measurement.
func (n *Node) Seed(name string, samples []estimate.Sample) (err error) {
	if failed := n.withModel(name, func(m *model) {
		if m.plan == nil {
			err = reason.New(reason.Conflict, "model %q has changed since it was measured", name)
			return
		}
		m.record.Seed(samples)
		n.keep(m.plan, m.record)
	}); failed != nil {
		return failed
	}
	return err
}
