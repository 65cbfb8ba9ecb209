package job

import (
	"context"
	"maps"
	"slices"
	"time"
)

const (
	// unconfirmedChecks is how often a job that may have been stored is looked for. A statement can arrive late.
	unconfirmedChecks = 60
	// compactEvery is how often the small tables are tidied.
	compactEvery = time.Minute
)

func (p *postgresStore) cancelUnconfirmed(ctx context.Context) error {
	var ids []string
	p.locked(func() { ids = slices.Collect(maps.Keys(p.unconfirmed)) })
	if len(ids) == 0 {
		return nil
	}
	jobs, err := p.find(ctx, "WHERE id = ANY ($1) AND status = 'queued'", ids)
	if err == nil {
		err = p.endAll(jobs, func(Job) outcome { return canceled() })
	}
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, id := range ids {
		p.unconfirmed[id]--
		if p.unconfirmed[id] <= 0 {
			delete(p.unconfirmed, id)
		}
	}
	return nil
}

// pollWaits ends the waits whose notice was lost.
func (p *postgresStore) pollWaits(ctx context.Context) (err error) {
	var ids []string
	p.locked(func() { ids = slices.Collect(maps.Keys(p.waiters)) })
	if len(ids) == 0 {
		return nil
	}
	ctx, done := p.guard(ctx)
	defer done(&err)
	rows, err := p.reader.QueryContext(ctx, `SELECT id FROM unnest($1::text[]) wanted (id)
		WHERE (SELECT status FROM jobs WHERE jobs.id = wanted.id) IS DISTINCT FROM 'queued'`, ids)
	var id string
	return scan(rows, err, func() { p.locked(func() { p.release(id) }) }, &id)
}

// sweep expires and deletes what is due by the database's clock. A claimed job is left to its node, which
// alone knows at once whether it has begun.
func (p *postgresStore) sweep(ctx context.Context) error {
	for {
		held := []int64{}
		p.locked(func() { held = slices.AppendSeq(held, maps.Keys(p.held)) })
		jobs, err := p.find(ctx, `WHERE due_ms <= (extract(epoch FROM now()) * 1000)::bigint AND seq != ALL ($1)
			AND (status != 'queued' OR coalesce(node, $2) = $2) ORDER BY due_ms LIMIT $3`, held, p.node, sweepStep)
		var old, begun, late []Job
		for _, j := range jobs {
			if j.Status.Final() {
				old = append(old, j)
			} else if a := p.runningHere(j); a != nil {
				a.update(func(j *Job) { j.Due = time.Time{} })
				begun = append(begun, j)
			} else if !p.isHeld(j) {
				late = append(late, j)
			}
		}
		if err == nil && len(begun) > 0 {
			_, err = p.exec(ctx, "UPDATE jobs SET due_ms = NULL WHERE "+inOrder+" AND status = 'queued'", seqs(begun))
		}
		if err == nil {
			err = p.endAll(late, expired)
		}
		if err == nil {
			err = p.remove(ctx, old)
		}
		if err != nil || len(jobs) < sweepStep {
			return err
		}
	}
}

func (p *postgresStore) isHeld(j Job) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.held[j.seq] != ""
}

// compact folds the shards of the counts into one, and deletes the old leases of the named nodes.
func (p *postgresStore) compact(ctx context.Context, forgotten []string) error {
	_, err := p.exec(ctx, `WITH gone AS (
		DELETE FROM job_leases l WHERE node = ANY ($1) AND renewed + lease < now() - interval '1 day'
			AND NOT EXISTS (SELECT FROM jobs WHERE status = 'queued' AND node = l.node)
	), shards AS (
		DELETE FROM job_counts WHERE ctid = ANY (ARRAY(SELECT ctid FROM job_counts FOR UPDATE SKIP LOCKED)) RETURNING *
	)
	INSERT INTO job_counts SELECT -txid_current(), state, model, class, owner, sum(n) FROM shards GROUP BY 2, 3, 4, 5 HAVING sum(n) != 0`, forgotten)
	return err
}
