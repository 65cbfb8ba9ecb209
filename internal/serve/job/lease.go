package job

import (
	"context"
	"encoding/json"
	"time"
)

// suspectAt is how many lost nodes make a job a suspect. Until then each counts, whether or not the job
// was known to run. A suspect runs apart from the others, and only a node that is lost while it runs counts.
const suspectAt = 2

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

// keepLease renews the lease when that is due, or when there is news for the others.
func (m *member) keepLease(ctx context.Context, db querier) error {
	now := m.stance()
	var recheck bool
	m.locked(func() { recheck, m.recheck = m.recheck, false })
	news, due := !now.like(m.published), time.Since(m.renewed) >= m.beat()
	if m.joined && !recheck && !news && !due {
		return nil
	}
	offer, _ := json.Marshal(now) // plain values always encode
	asked := time.Now()
	rows, err := db.QueryContext(ctx, renewLease, m.Fleet.Node, m.Fleet.Lease.Milliseconds(), string(offer))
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
		return err
	}
	m.renewed, m.published = asked, now
	if news {
		m.locked(func() { m.tell(changed, "") })
	}
	if strays := m.reconcile(stored); len(strays) > 0 {
		n, err := m.putBack(ctx, db, giveBack, seqs(strays), !m.joined, suspectAt, claims(strays), m.Fleet.Node)
		if err != nil {
			return err
		} else if !m.joined {
			m.Log.Info("jobs that this node had before its restart are queued again", "jobs", n)
		}
	}
	m.joined = true
	if !due || !m.anySilent() {
		return nil
	}
	n, err := m.putBack(ctx, db, takeOver, m.Fleet.Node, true, suspectAt)
	if n > 0 {
		m.Log.Warn("a node's lease has run out, and its jobs are queued again", "jobs", n)
	}
	return err
}

// reconcile stops the work on jobs that are no longer this node's, and returns the claims that it has no
// use for: those that it dropped, that an earlier run left, or whose reply never came.
func (m *member) reconcile(stored map[int64]Job) (strays []Job) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, a := range m.active {
		switch j, found := stored[a.job.seq]; {
		case a.job.Status.Final():
		case !found || j.claim != a.job.claim:
			a.drop()
		case !a.dropped:
			if delete(stored, j.seq); a.job.Status == Running && j.Status != Running {
				a.marked = false
				ring(m.outbox)
			}
		}
	}
	for seq, j := range stored {
		if m.held[seq] == "" {
			strays = append(strays, j)
		}
	}
	return strays
}

// drop stops an attempt without ending its job. It needs the lock.
func (a *attempt) drop() {
	a.dropped = true
	a.cancel()
}

func (m *member) left(a *attempt) {
	if !a.job.Status.Final() && m.held[a.job.seq] == "" {
		m.recheck = true
	}
}

func (m *member) putBack(ctx context.Context, db querier, query string, args ...any) (int, error) {
	rows, err := db.QueryContext(ctx, query, args...)
	var id string
	var ids []string
	if err := scan(rows, err, func() { ids = append(ids, id) }, &id); err != nil || len(ids) == 0 {
		return 0, err
	}
	m.locked(func() {
		for _, id := range ids {
			m.tell(Queued, id)
		}
	})
	return len(ids), m.survey(ctx, db) // they are now the fronts of their backlogs
}

// livePeers needs the lock.
func (m *member) livePeers() (n int) {
	for _, p := range m.peers {
		if !p.silent {
			n++
		}
	}
	return n
}

func (m *member) anySilent() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.livePeers() < len(m.peers)
}

// closedToWork reports whether the node is stopping or drained.
func (m *member) closedToWork() bool {
	select {
	case <-m.closing:
		return true
	default:
		return m.Fleet.Draining()
	}
}

// dropUnbegun lets go of what a node that is closed to work has not begun.
func (m *member) dropUnbegun() {
	if !m.closedToWork() {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, a := range m.active {
		if !a.dropped && !a.job.Status.Final() && (a.job.Status == Queued || !a.until.IsZero()) {
			a.drop()
		}
	}
}
