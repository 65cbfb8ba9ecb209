package job

import (
	"context"
	"fmt"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/engine"
)

// inOrder picks the jobs whose seqs are in $1. Statements that wait for rows all lock them in this order,
// so that no two wait for each other.
const inOrder = "jobs.seq = ANY (ARRAY(SELECT seq FROM jobs WHERE seq = ANY ($1) ORDER BY seq FOR UPDATE))"

// unsynced is a condition that lets its statement commit without waiting for the disk.
const unsynced = "(SELECT set_config('synchronous_commit', 'off', true)) = 'off'"

// column lists one value of each item, for unnest.
func column[T, V any](items []T, value func(T) V) []V {
	values := make([]V, len(items))
	for i, item := range items {
		values[i] = value(item)
	}
	return values
}

// arrival is a job to be stored. It has a seq once it is.
type arrival struct {
	*Job
	spec Spec
}

func (p *postgresStore) insert(jobs []Job, specs []Spec) error {
	if cause := p.down(); cause != nil {
		return storeDown(cause)
	}
	var bytes int64
	all := make([]*arrival, len(jobs))
	for i, s := range specs {
		all[i], bytes = &arrival{&jobs[i], s}, bytes+int64(len(s.Input))
	}
	err := p.arrivals.do(bytes, all...)
	p.mu.Lock()
	defer p.mu.Unlock()
	if isDown(err) {
		return p.noteUnconfirmed(all, err)
	} else if err != nil {
		return err
	}
	for i, j := range jobs {
		if j.seq == 0 {
			jobs[i] = Job{}
			continue
		}
		p.arrived(j)
	}
	p.listener.jobsInserted(jobs)
	return nil
}

// noteUnconfirmed handles jobs whose commit may have succeeded although their caller got an error. A caller with an
// idempotency key gets its job when it asks again. Any other would not know of the job, so it is canceled. It needs
// the lock.
func (p *postgresStore) noteUnconfirmed(all []*arrival, err error) error {
	for _, a := range all {
		if a.spec.Once == "" {
			p.unconfirmed[a.ID] = unconfirmedChecks
		}
	}
	why := *reason.Of(err, reason.StoreDown)
	why.Message += ". This job may have been stored all the same: with an Idempotency-Key, sending it again cannot make a second"
	return &why
}

const insertJobs = `WITH given AS (
	SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::text[], $8::text[], $9::text[], $10::text[],
		$11::bigint[], $12::bigint[], $13::bigint[], $14::bigint[], $15::bytea[])
	WITH ORDINALITY AS given (id, kind, route, owner, model, class, grp, note, once, digest, size, created, keep, due, body, n)
), backlogs AS MATERIALIZED (
	SELECT *, (SELECT place FROM jobs j WHERE status = 'queued' AND node IS NULL AND (j.model, j.class, j.owner) = (l.model, l.class, l.owner)
		ORDER BY seq + 0 DESC LIMIT 1) AS last
	FROM (SELECT DISTINCT model, class, owner FROM given) l
), stored AS (
	INSERT INTO jobs (id, kind, route, owner, model, class, grp, note, once, digest, place, size, status, created_ms, keep_ms, due_ms)
	SELECT id, kind, route, owner, model, class, nullif(grp, ''), note, nullif(once, ''), nullif(digest, ''),
		coalesce(last, 0) + row_number() OVER (PARTITION BY model, class, owner ORDER BY n), size, 'queued', created, keep, nullif(due, 0)
	FROM given JOIN backlogs USING (model, class, owner) ORDER BY n
	ON CONFLICT DO NOTHING RETURNING seq, id, place
), inputs AS (
	INSERT INTO payloads (seq, body) SELECT seq, coalesce(body, '') FROM stored JOIN given USING (id)
)
SELECT seq, id, place FROM stored`

// insert can be repeated, because the jobs have their ids.
func (p *postgresStore) insertBatch(all []*arrival) error {
	byID := map[string]*Job{}
	for _, a := range all {
		byID[a.ID] = a.Job
	}
	err := p.insertOnce(all, byID)
	if !isDown(err) {
		return err
	}
	if err := p.insertOnce(all, byID); err != nil {
		return err
	}
	stored, err := p.findByID(context.Background(), column(all, func(a *arrival) string { return a.ID }))
	for _, j := range stored {
		byID[j.ID].seq, byID[j.ID].position = j.seq, j.position
	}
	return err
}

func (p *postgresStore) insertOnce(all []*arrival, byID map[string]*Job) (err error) {
	ctx, done := p.guard(context.Background())
	defer done(&err)
	text := func(value func(*arrival) string) []string { return column(all, value) }
	number := func(value func(*arrival) int64) []int64 { return column(all, value) }
	rows, err := p.reader.QueryContext(ctx, insertJobs,
		text(func(a *arrival) string { return a.ID }), text(func(a *arrival) string { return a.Kind }),
		text(func(a *arrival) string { return a.Route }), text(func(a *arrival) string { return a.Owner }),
		text(func(a *arrival) string { return a.Model }), text(func(a *arrival) string { return a.Class }),
		text(func(a *arrival) string { return a.Group }), text(func(a *arrival) string { return a.Note }),
		text(func(a *arrival) string { return a.spec.Once }), text(func(a *arrival) string { return a.spec.Digest }),
		number(func(a *arrival) int64 { return a.size }), number(func(a *arrival) int64 { return millis(a.Created) }),
		number(func(a *arrival) int64 { return a.Keep.Milliseconds() }), number(func(a *arrival) int64 { return millis(a.Due) }),
		column(all, func(a *arrival) []byte { return a.spec.Input }))
	var j Job
	var stored []Job
	if err := scan(rows, err, func() { stored = append(stored, j) }, &j.seq, &j.ID, &j.position); err != nil {
		return err // rows come before the commit
	}
	for _, j := range stored {
		byID[j.ID].seq, byID[j.ID].position = j.seq, j.position
	}
	return nil
}

// ending is a final state to be stored. Its job has a Sequence once it is.
type ending struct {
	Job
	Output
}

// finishJobs is the only way to a final state. Anyone may cancel. The rest is fenced: the job has not
// been claimed since, though it may have been taken from a silent node. Only a failed job keeps its input.
const finishJobs = `WITH given AS (
	SELECT * FROM unnest($1::bigint[], $3::text[], $4::bigint[], $5::text[], $6::bigint[], $7::text[], $8::bigint[], $9::bigint[], $10::bigint[],
		$11::text[], $12::bytea[])
	WITH ORDINALITY AS given (seq, id, claim, status, failures, failure, started, ended, due, content_type, body, n)
), ended AS (
	UPDATE jobs SET status = g.status, failures = greatest(g.failures, jobs.failures), failure = nullif(g.failure, ''),
		started_ms = coalesce(nullif(g.started, 0), started_ms), ended_ms = g.ended, ended_seq = nextval('job_endings'), due_ms = nullif(g.due, 0),
		node = CASE WHEN g.status IN ('done', 'error') THEN $2 ELSE node END
	FROM given g WHERE ` + inOrder + ` AND jobs.seq = g.seq AND jobs.id = g.id AND jobs.status = 'queued'
		AND (g.status = 'canceled' OR jobs.claim = g.claim AND coalesce(node, $2) = $2)
	RETURNING g.n, ended_seq
), outputs AS (
	UPDATE payloads SET content_type = g.content_type, body = coalesce(g.body, '')
	FROM ended JOIN given g USING (n) WHERE payloads.seq = ANY ($1) AND payloads.seq = g.seq AND g.status != 'error'
), parts AS (
	INSERT INTO payload_parts SELECT ($1::bigint[])[n], start, bytes
	FROM unnest($13::bigint[], $14::bigint[], $15::bytea[]) part (n, start, bytes) JOIN ended USING (n)
), unsuspended AS (
	DELETE FROM suspensions WHERE seq = ANY (ARRAY(SELECT ($1::bigint[])[n] FROM ended))
)
SELECT n, ended_seq FROM ended`

func (p *postgresStore) finishBatch(all []*ending) (err error) {
	ctx, done := p.guard(context.Background())
	defer done(&err)
	text := func(value func(*ending) string) []string { return column(all, value) }
	number := func(value func(*ending) int64) []int64 { return column(all, value) }
	var owners, starts []int64
	var parts [][]byte
	for i, e := range all {
		for start, part := range laterParts(e.Body) {
			owners, starts, parts = append(owners, int64(i+1)), append(starts, start), append(parts, part)
		}
	}
	rows, err := p.reader.QueryContext(ctx, finishJobs,
		number(func(e *ending) int64 { return e.seq }), p.node, text(func(e *ending) string { return e.ID }),
		number(func(e *ending) int64 { return e.claim }), text(func(e *ending) string { return string(e.Status) }),
		number(func(e *ending) int64 { return int64(e.Failures) }), text(func(e *ending) string { return encodeFailure(e.Failure) }),
		number(func(e *ending) int64 { return millis(e.Started) }), number(func(e *ending) int64 { return millis(e.Ended) }),
		number(func(e *ending) int64 { return millis(e.Due) }), text(func(e *ending) string { return e.ContentType }),
		column(all, func(e *ending) []byte { return firstPart(e.Body) }), owners, starts, parts)
	var n, sequence int64
	sequences := map[int64]int64{}
	if err := scan(rows, err, func() { sequences[n] = sequence }, &n, &sequence); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, e := range all {
		e.Sequence = sequences[int64(i+1)]
		if e.Sequence > 0 {
			p.noteFinished(e.Job)
		}
	}
	return nil
}

// noteFinished needs the lock.
func (p *postgresStore) noteFinished(j Job) {
	p.ended(j)
	p.listener.jobEnded(j)
}

func (p *postgresStore) finish(j Job, out outcome) error {
	e := &ending{p.ending(j, out), out.Output}
	e.Sequence = 0
	err := p.endings.do(int64(len(e.Body)), e)
	if isDown(err) {
		return p.hold(e)
	} else if err == nil && e.Sequence == 0 {
		p.Log.Debug("a result is dropped: its job has ended, or another node has it", "job", j.ID)
	}
	return err
}

// endAll gives each job its outcome.
func (p *postgresStore) endAll(jobs []Job, out func(Job) outcome) error {
	if len(jobs) == 0 {
		return nil
	}
	return p.endings.do(0, column(jobs, func(j Job) *ending { return &ending{Job: p.ending(j, out(j))} })...)
}

func (p *postgresStore) cancelWhere(ctx context.Context, where, arg string) error {
	return p.inSteps(ctx, func(jobs []Job) error {
		return p.endAll(jobs, func(Job) outcome { return canceled() })
	}, where, arg)
}

func (p *postgresStore) deleteWhere(ctx context.Context, where, arg string) error {
	return p.inSteps(ctx, func(jobs []Job) error { return p.remove(ctx, jobs) }, where, arg)
}

// inSteps calls do with the jobs that a query selects, sweepStep at a time. The query is run again for each step, so do
// must change the jobs in such a way that it no longer selects them.
func (p *postgresStore) inSteps(ctx context.Context, do func([]Job) error, where, arg string) error {
	for {
		jobs, err := p.find(ctx, fmt.Sprint(where, " LIMIT ", sweepStep), arg)
		if err == nil {
			err = do(jobs)
		}
		if err != nil || len(jobs) < sweepStep {
			return err
		}
	}
}

func seqs(jobs []Job) []int64   { return column(jobs, func(j Job) int64 { return j.seq }) }
func claims(jobs []Job) []int64 { return column(jobs, func(j Job) int64 { return j.claim }) }

func (p *postgresStore) remove(ctx context.Context, jobs []Job) error {
	if len(jobs) == 0 {
		return nil
	}
	_, err := p.exec(ctx, `WITH gone AS (DELETE FROM jobs WHERE `+inOrder+` AND status != 'queued' RETURNING seq),
		parts AS (DELETE FROM payload_parts WHERE seq = ANY (ARRAY(SELECT seq FROM gone))),
		states AS (DELETE FROM suspensions WHERE seq = ANY (ARRAY(SELECT seq FROM gone)))
		DELETE FROM payloads WHERE seq = ANY (ARRAY(SELECT seq FROM gone))`, seqs(jobs))
	p.locked(p.listener.jobsDeleted)
	return err
}

func (p *postgresStore) saveFailure(j Job, f *engine.Refusal) {
	// Without it the job only gets more attempts.
	_, _ = p.exec(context.Background(), "UPDATE jobs SET failures = $3, failure = $4 WHERE seq = $1 AND claim = $2 AND status = 'queued'",
		j.seq, j.claim, j.Failures, encodeFailure(f))
}

// markRunning stores that jobs run. From then on they cannot expire.
func (p *postgresStore) markRunning(ctx context.Context, jobs []Job) error {
	if len(jobs) == 0 {
		return nil
	}
	_, err := p.exec(ctx, `UPDATE jobs SET started_ms = g.started, due_ms = NULL FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) g (seq, claim, started)
		WHERE `+inOrder+` AND (jobs.seq, jobs.claim, coalesce(node, '')) = (g.seq, g.claim, $4) AND status = 'queued' AND `+unsynced,
		seqs(jobs), claims(jobs), column(jobs, func(j Job) int64 { return millis(j.Started) }), p.node)
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, j := range jobs {
		if a := p.active[j.ID]; err == nil && a != nil && a.job.claim == j.claim {
			a.marked = true
		}
	}
	return err
}

// unmarked returns the jobs that run here without the database knowing.
func (p *postgresStore) unmarked() (jobs []Job) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, a := range p.active {
		if a.job.Status == Running && !a.marked && !a.dropped {
			jobs = append(jobs, a.job)
		}
	}
	return jobs
}

func (p *postgresStore) requeue(outer context.Context, jobs []Job) (_ int, err error) {
	ctx, done := p.guard(outer)
	defer done(&err)
	// The new token fences off any result of the earlier run that is still on its way.
	queued, err := find(ctx, p.reader, reopen+", node = NULL, lost = 0, claim = claim + 1 WHERE "+inOrder+" AND "+keepsRequest+" RETURNING "+claimColumns, seqs(jobs))
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, j := range queued {
		p.arrived(j)
	}
	p.listener.jobsRequeued(queued)
	return len(queued), err
}

func (p *postgresStore) keepFailed(ctx context.Context, group string, until time.Time) error {
	_, err := p.exec(ctx, keepFailed, group, millis(until))
	return err
}

// saveProgress is fenced like a result.
func (p *postgresStore) saveProgress(j Job, state []byte) error {
	_, err := p.exec(context.Background(), `INSERT INTO suspensions SELECT seq, $3 FROM jobs WHERE seq = $1 AND claim = $2 AND status = 'queued' FOR SHARE
		ON CONFLICT (seq) DO UPDATE SET state = excluded.state`, j.seq, j.claim, state)
	return err
}
