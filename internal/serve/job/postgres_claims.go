package job

import (
	"context"
	"time"

	"drayman/internal/store"
)

// claimStore reads and writes one node's lease and claims. It uses a connection of its own, so that a busy pool
// cannot make the node miss a renewal.
type claimStore struct {
	db   store.Querier
	node string
}

// claimJobs takes from the front of each backlog: w.need jobs, and up to w.most while their inputs are small.
const claimJobs = `UPDATE jobs SET node = $1, claim = claim + 1 WHERE seq = ANY (ARRAY(
	SELECT seq FROM unnest($2::text[], $3::text[], $4::text[], $5::bigint[], $6::bigint[], $7::bigint[], $8::bigint[])
		w (model, class, owner, first, need, most, bytes),
	LATERAL (
		SELECT seq, row_number() OVER (ORDER BY seq) AS n, sum(size) OVER (ORDER BY seq) - size AS before FROM (
			SELECT seq, size FROM jobs j WHERE status = 'queued' AND node IS NULL AND (j.model, j.class, j.owner) = (w.model, w.class, w.owner)
				AND seq + 0 >= w.first AND seq != ALL ($9) AND coalesce(due_ms > extract(epoch FROM now()) * 1000, true)
			ORDER BY seq + 0 LIMIT w.most FOR UPDATE SKIP LOCKED) locked
	) front WHERE n <= w.need OR before < w.bytes
)) RETURNING ` + claimColumns

// claimRequest is what is asked of one backlog.
type claimRequest struct {
	backlogKey
	first, need, most, bytes int64
}

// claim takes jobs for this node, except those whose seqs are in busy.
func (c claimStore) claim(ctx context.Context, orders []claimRequest, busy []int64) ([]Job, error) {
	text := func(value func(claimRequest) string) []string { return column(orders, value) }
	number := func(value func(claimRequest) int64) []int64 { return column(orders, value) }
	return find(ctx, c.db, claimJobs, c.node,
		text(func(o claimRequest) string { return o.model }), text(func(o claimRequest) string { return o.class }), text(func(o claimRequest) string { return o.owner }),
		number(func(o claimRequest) int64 { return o.first }), number(func(o claimRequest) int64 { return o.need }),
		number(func(o claimRequest) int64 { return o.most }), number(func(o claimRequest) int64 { return o.bytes }), busy)
}

// renewLease also returns the node's claims. A node is steady while it misses no renewal, and the
// database does not restart. A renewal that a crash undoes is covered by the grace that follows.
const renewLease = `WITH renewal AS (
	INSERT INTO job_leases AS old SELECT $1, $2::bigint * interval '1 millisecond', now(), now(), $3 WHERE ` + unsynced + `
	ON CONFLICT (node) DO UPDATE SET lease = excluded.lease, renewed = now(), offer = excluded.offer,
		steady = CASE WHEN old.renewed < greatest(now() - excluded.lease / 2, pg_postmaster_start_time()) THEN now() ELSE old.steady END
)
SELECT seq, claim, started_ms IS NOT NULL FROM jobs WHERE status = 'queued' AND node = $1`

// release returns claims to their backlogs. With $2 their node is counted as lost.
const release = `UPDATE jobs SET node = NULL, started_ms = NULL, lost = lost + ($2 AND (lost < $3 OR started_ms IS NOT NULL))::int `

// takeOver releases the claims of nodes whose leases have run out. Only a node that has itself been steady
// for as long as such a lease may do so: after an outage, the others first get their time to renew.
const takeOver = release + `WHERE seq = ANY (ARRAY(
	SELECT seq FROM jobs WHERE status = 'queued' AND node = ANY (ARRAY(
		SELECT silent.node FROM job_leases silent, job_leases me
		WHERE me.node = $1 AND silent.node != $1 AND greatest(silent.renewed, me.steady) + silent.lease < me.renewed))
	FOR UPDATE SKIP LOCKED)) RETURNING id`

const giveBack = release + `FROM unnest($1::bigint[], $4::bigint[]) g (seq, claim)
	WHERE ` + inOrder + ` AND (jobs.seq, jobs.claim, coalesce(node, '')) = (g.seq, g.claim, $5) AND status = 'queued' RETURNING id`

// renew extends the node's lease, stores what it tells the others, and returns its claims by seq.
func (c claimStore) renew(ctx context.Context, lease time.Duration, offer string) (map[int64]Job, error) {
	rows, err := c.db.QueryContext(ctx, renewLease, c.node, lease.Milliseconds(), offer)
	var j Job
	stored := map[int64]Job{}
	var marked bool
	if err := scan(rows, err, func() {
		j.Status = Queued
		if marked {
			j.Status = Running
		}
		stored[j.seq] = j
	}, &j.seq, &j.claim, &marked); err != nil {
		return nil, err
	}
	return stored, nil
}

// releaseOwn returns some of this node's jobs to their backlogs, and gives their ids. If lost is set, each counts one
// more lost node. A job that has counted lostLimit of them counts more only if it was running.
func (c claimStore) releaseOwn(ctx context.Context, jobs []Job, lost bool, lostLimit int) ([]string, error) {
	return store.Strings(ctx, c.db, giveBack, seqs(jobs), lost, lostLimit, claims(jobs), c.node)
}

// releaseExpired does the same with the jobs of nodes whose leases have run out, which always count as lost.
func (c claimStore) releaseExpired(ctx context.Context, lostLimit int) ([]string, error) {
	return store.Strings(ctx, c.db, takeOver, c.node, true, lostLimit)
}

// leaseRow is one node's lease, with the JSON that it stored at its last renewal.
type leaseRow struct {
	node, offer string
	expired     bool
}

func (c claimStore) leases(ctx context.Context) (all []leaseRow, err error) {
	rows, err := c.db.QueryContext(ctx, `SELECT node, renewed + lease < now(), offer FROM job_leases ORDER BY node`)
	var l leaseRow
	err = scan(rows, err, func() { all = append(all, l) }, &l.node, &l.expired, &l.offer)
	return all, err
}

const countJobs = `SELECT state, model, class, owner, n, coalesce(seq, 0), coalesce(place, 1)
FROM (SELECT state, model, class, owner, sum(n)::bigint AS n FROM job_counts GROUP BY 1, 2, 3, 4 HAVING sum(n) != 0) c
LEFT JOIN LATERAL (
	SELECT seq, place FROM jobs j WHERE c.state = 'waiting' AND status = 'queued' AND node IS NULL
		AND (j.model, j.class, j.owner) = (c.model, c.class, c.owner) ORDER BY seq + 0 LIMIT 1
) front ON true`

// backlogCount is a row of countJobs.
type backlogCount struct {
	state string
	backlogKey
	n               int
	first, position int64
}

// counts returns the number of jobs in each state of each backlog.
func (c claimStore) counts(ctx context.Context) (all []backlogCount, err error) {
	rows, err := c.db.QueryContext(ctx, countJobs)
	var t backlogCount
	err = scan(rows, err, func() { all = append(all, t) }, &t.state, &t.model, &t.class, &t.owner, &t.n, &t.first, &t.position)
	return all, err
}
