package job

import (
	"context"
	"maps"
	"slices"
	"time"
)

const (
	// doubtLooks is how often a job that may have been stored is looked for. A statement can arrive late.
	doubtLooks = 60
	// tidyEvery is how often the small tables are tidied.
	tidyEvery = time.Minute
)

// keepHouse does what may take long, and so must not hold up the lease.
func (m *member) keepHouse(ctx context.Context) {
	ticker := time.NewTicker(m.beat())
	defer ticker.Stop()
	var tidied, warned time.Time
	for {
		chores := []func(context.Context) error{m.deliverHeld, m.cancelDoubts, m.pollWaits, m.sweep}
		if time.Since(tidied) > tidyEvery {
			chores, tidied = append(chores, m.tidy), time.Now()
		}
		for _, chore := range chores {
			if err := chore(ctx); err != nil && !isDown(err) && ctx.Err() == nil && time.Since(warned) > tidyEvery {
				m.Log.Warn("cannot deliver, expire or delete jobs", "error", err)
				warned = time.Now()
			}
		}
		select {
		case <-ticker.C:
		case <-m.chores:
		case <-ctx.Done():
			return
		}
	}
}

func (m *member) cancelDoubts(ctx context.Context) error {
	var ids []string
	m.locked(func() { ids = slices.Collect(maps.Keys(m.doubts)) })
	if len(ids) == 0 {
		return nil
	}
	jobs, err := m.find(ctx, "WHERE id = ANY ($1) AND status = 'queued'", ids)
	if err == nil {
		err = m.endAll(jobs, func(Job) outcome { return canceled() })
	}
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range ids {
		m.doubts[id]--
		if m.doubts[id] <= 0 {
			delete(m.doubts, id)
		}
	}
	return nil
}

// pollWaits ends the waits whose notice was lost.
func (m *member) pollWaits(ctx context.Context) (err error) {
	var ids []string
	m.locked(func() { ids = slices.Collect(maps.Keys(m.waiters)) })
	if len(ids) == 0 {
		return nil
	}
	ctx, done := m.guard(ctx)
	defer done(&err)
	rows, err := m.reader.QueryContext(ctx, `SELECT id FROM unnest($1::text[]) wanted (id)
		WHERE (SELECT status FROM jobs WHERE jobs.id = wanted.id) IS DISTINCT FROM 'queued'`, ids)
	var id string
	return scan(rows, err, func() { m.locked(func() { m.release(id) }) }, &id)
}

// sweep expires and deletes what is due by the database's clock. A claimed job is left to its node, which
// alone knows at once whether it has begun.
func (m *member) sweep(ctx context.Context) error {
	for {
		held := []int64{}
		m.locked(func() { held = slices.AppendSeq(held, maps.Keys(m.held)) })
		jobs, err := m.find(ctx, `WHERE due_ms <= (extract(epoch FROM now()) * 1000)::bigint AND seq != ALL ($1)
			AND (status != 'queued' OR coalesce(node, $2) = $2) ORDER BY due_ms LIMIT $3`, held, m.Fleet.Node, sweepStep)
		var old, begun, late []Job
		for _, j := range jobs {
			if j.Status.Final() {
				old = append(old, j)
			} else if a := m.runningHere(j); a != nil {
				a.update(func(j *Job) { j.Due = time.Time{} })
				begun = append(begun, j)
			} else if !m.isHeld(j) {
				late = append(late, j)
			}
		}
		if err == nil && len(begun) > 0 {
			_, err = m.exec(ctx, "UPDATE jobs SET due_ms = NULL WHERE "+inOrder+" AND status = 'queued'", seqs(begun))
		}
		if err == nil {
			err = m.endAll(late, expired)
		}
		if err == nil {
			err = m.remove(ctx, old)
		}
		if err != nil || len(jobs) < sweepStep {
			return err
		}
	}
}

func (m *member) isHeld(j Job) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.held[j.seq] != ""
}

// tidy folds the shards of the counts into one, and deletes the leases of nodes that the fleet has forgotten.
func (m *member) tidy(ctx context.Context) error {
	forgotten := []string{}
	m.locked(func() {
		for _, p := range m.peers {
			if p.forgotten {
				forgotten = append(forgotten, p.name)
			}
		}
	})
	_, err := m.exec(ctx, `WITH gone AS (
		DELETE FROM job_leases l WHERE node = ANY ($1) AND renewed + lease < now() - interval '1 day'
			AND NOT EXISTS (SELECT FROM jobs WHERE status = 'queued' AND node = l.node)
	), shards AS (
		DELETE FROM job_counts WHERE ctid = ANY (ARRAY(SELECT ctid FROM job_counts FOR UPDATE SKIP LOCKED)) RETURNING *
	)
	INSERT INTO job_counts SELECT -txid_current(), state, model, class, owner, sum(n) FROM shards GROUP BY 2, 3, 4, 5 HAVING sum(n) != 0`, forgotten)
	return err
}
