package job

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"drayman/internal/reason"
	"drayman/internal/ticket"
)

// watchBuffer is how far a watcher may fall behind.
const watchBuffer = 4096

// NotFound is also the answer to someone who may not see a job.
func NotFound(id string) error {
	return reason.New(reason.NotFound, "there is no job %.100q; one that has ended is kept only for a time", id)
}

// Get returns a job as it stands, with a live ETA.
func (q *Queue) Get(ctx context.Context, id string) (Job, error) {
	jobs, err := find(ctx, q.Reader, "WHERE id = ?", id)
	if err != nil {
		return Job{}, err
	} else if len(jobs) == 0 {
		return Job{}, NotFound(id)
	}
	return q.live(ctx, jobs[0], map[*attempt]ticket.Outlook{}), nil
}

// live adds what only memory knows. seen spares asking the scheduler twice about one job.
func (q *Queue) live(ctx context.Context, j Job, seen map[*attempt]ticket.Outlook) Job {
	if j.Status.Final() {
		return j
	}
	q.mu.Lock()
	a, l := q.active[j.ID], q.lanes[j.lane()]
	var rest time.Duration
	switch {
	case a != nil:
		j = a.job
	case l != nil && j.seq > l.front.seq:
		ahead := min(int(max(j.place-l.front.place, 1)), l.waiting)
		a, rest = q.active[l.front.ID], q.backlog(j.lane(), ahead)
		j.Why = reason.New(reason.Backlog, "%d jobs for %s are in front of it", ahead-1+l.active, j.Model)
	default: // it has ended since it was read
		q.mu.Unlock()
		if again, _ := find(ctx, q.Reader, "WHERE seq = ?", j.seq); len(again) > 0 {
			return again[0]
		}
		return j
	}
	var t ticket.Ticket
	if a != nil {
		t, rest = a.ticket, rest+max(time.Until(a.until), 0)
	}
	q.mu.Unlock()
	if j.Status.Final() {
		return j
	}
	outlook, known := seen[a]
	if t != nil && !known {
		outlook = t.Outlook()
		seen[a] = outlook
	}
	if j.ETA = outlook.ETA + rest; j.Why == nil {
		j.Why = outlook.Why
	}
	return j
}

// Output returns what a job that is Done has made.
func (q *Queue) Output(ctx context.Context, j Job) (out Output, err error) {
	err = q.Reader.QueryRowContext(ctx, "SELECT content_type, body FROM payloads WHERE seq = ?", j.seq).Scan(&out.ContentType, &out.Body)
	if errors.Is(err, sql.ErrNoRows) {
		err = NotFound(j.ID)
	}
	return out, err
}

// Wait returns the job once it has ended, or as it stands after the longest wait.
func (q *Queue) Wait(ctx context.Context, id string, longest time.Duration) (Job, error) {
	ended := make(chan struct{})
	q.mu.Lock()
	q.waiters[id] = append(q.waiters[id], ended)
	q.mu.Unlock()
	defer func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.waiters[id] = slices.DeleteFunc(q.waiters[id], func(c chan struct{}) bool { return c == ended }); len(q.waiters[id]) == 0 {
			delete(q.waiters, id)
		}
	}()
	if j, err := q.Get(ctx, id); err != nil || j.Status.Final() {
		return j, err
	}
	select {
	case <-ended:
	case <-time.After(longest):
	case <-q.Stopped:
		return Job{}, reason.New(reason.ShuttingDown, "drayman is shutting down; the job goes on at its next start")
	case <-ctx.Done():
		return Job{}, ctx.Err()
	}
	return q.Get(ctx, id)
}

// Filter picks jobs. What is zero picks all.
type Filter struct {
	Owner              *string
	Kind, Model, Group string
	Status             Status
	After              string // the last job of the page before
	OldestFirst        bool
	Limit              int
}

// List returns a page of jobs, the newest first unless the filter says otherwise.
func (q *Queue) List(ctx context.Context, f Filter) ([]Job, error) {
	where, args := []string{"1"}, []any{}
	match := func(condition string, arg any) {
		where, args = append(where, condition), append(args, arg)
	}
	for column, value := range map[string]string{"kind": f.Kind, "model": f.Model, "grp": f.Group} {
		if value != "" {
			match(column+" = ?", value)
		}
	}
	if f.Owner != nil {
		match("owner = ?", *f.Owner)
	}
	const running = "(SELECT value FROM json_each(?))"
	switch f.Status {
	case "":
	case Queued:
		match("status = 'queued' AND id NOT IN "+running, q.running())
	case Running:
		match("status = 'queued' AND id IN "+running, q.running())
	default:
		match("status = ?", f.Status)
	}
	beyond, order := "<", " ORDER BY seq DESC LIMIT ?"
	if f.OldestFirst {
		beyond, order = ">", " ORDER BY seq LIMIT ?"
	}
	if f.After != "" {
		last, err := find(ctx, q.Reader, "WHERE id = ?", f.After)
		if err != nil {
			return nil, err
		} else if len(last) == 0 {
			return nil, NotFound(f.After)
		}
		match("seq "+beyond+" ?", last[0].seq)
	}
	jobs, err := find(ctx, q.Reader, "WHERE "+strings.Join(where, " AND ")+order, append(args, f.Limit)...)
	seen := map[*attempt]ticket.Outlook{}
	for i, j := range jobs {
		jobs[i] = q.live(ctx, j, seen)
	}
	return jobs, err
}

// running returns the ids of the running jobs, as a JSON list.
func (q *Queue) running() string {
	q.mu.Lock()
	defer q.mu.Unlock()
	ids := slices.DeleteFunc(slices.Collect(maps.Keys(q.active)), func(id string) bool { return q.active[id].job.Status != Running })
	return `["` + strings.Join(ids, `","`) + `"]`
}

// Count returns how many of a group's jobs are in each state. Running ones count as queued.
func (q *Queue) Count(ctx context.Context, group string) (map[Status]int, error) {
	return count(ctx, q.Reader, "grp = ?", group)
}

// Bytes returns the size of what a group's jobs have made.
func (q *Queue) Bytes(ctx context.Context, group string) (sum int64, err error) {
	err = q.Reader.QueryRowContext(ctx, "SELECT coalesce(sum(length(body)), 0) FROM jobs JOIN payloads USING (seq) WHERE grp = ?", group).Scan(&sum)
	return sum, err
}

// Ended returns how many jobs are kept in each final state.
func (q *Queue) Ended() map[Status]int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return maps.Clone(q.kept)
}

func count(ctx context.Context, db querier, where string, args ...any) (map[Status]int, error) {
	rows, err := db.QueryContext(ctx, "SELECT status, count(*) FROM jobs WHERE "+where+" GROUP BY status", args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	counts := map[Status]int{}
	for rows.Next() {
		var status Status
		var n int
		if err := rows.Scan(&status, &n); err != nil {
			return nil, err
		}
		counts[status] = n
	}
	return counts, rows.Err()
}

// Watch delivers each job whose state changes, to be read only. The channel is closed if its reader falls
// far behind, and by stop.
func (q *Queue) Watch() (changes <-chan *Job, stop func()) {
	c := make(chan *Job, watchBuffer)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.watches[c] = true
	return c, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.unwatch(c)
	}
}

func (q *Queue) unwatch(c chan *Job) {
	if q.watches[c] {
		delete(q.watches, c)
		close(c)
	}
}

// publish needs the lock, and never waits.
func (q *Queue) publish(j Job) {
	for c := range q.watches {
		select {
		case c <- &j:
		default:
			q.unwatch(c)
		}
	}
}
