package job

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/store"
	"drayman/internal/text/phrase"
)

// watchBuffer is how far a watcher may fall behind.
const watchBuffer = 4096

// NotFound is also the answer to someone who may not see a job.
func NotFound(id string) error {
	return reason.New(reason.NotFound, "there is no job %.100q; one that has ended is kept only for a time", id)
}

// Get returns a job as it stands, with a live ETA.
func (q *Queue) Get(ctx context.Context, id string) (Job, error) {
	jobs, err := q.storage.find(ctx, "WHERE id = $1", id)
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
	a, l := q.active[j.ID], q.backlogs[j.backlogKey()]
	var rest time.Duration
	ahead, waits := 0, false
	if l != nil {
		ahead, waits = q.dispatcher.position(j, l)
	}
	switch {
	case a != nil && a.job.claim >= j.claim && !a.dropped:
		j = a.job
	case waits:
		ahead = max(min(ahead, l.waiting), 1)
		a, rest = q.active[l.front.ID], q.backlogTime(j.backlogKey(), ahead)
		if a == nil { // no job in front is here, to tell when it will be done
			rest += l.time(l.remote)
		}
		j.Why = reason.New(reason.Backlog, "it is behind %s for %s", phrase.Count(ahead-1+l.active+l.remote, "job"), j.Model)
		j.Why = cmp.Or(l.orphaned, j.Why)
	default:
		q.mu.Unlock()
		return q.dispatcher.describeRemote(ctx, j)
	}
	if o := q.outageOf(j.backlogKey()); o != nil && j.Why != nil && (j.Why.Code == reason.Backlog || l != nil && j.Why == l.orphaned) {
		j.Why = o.why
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
	j.ETA, j.Guess = outlook.ETA+rest, outlook.Guess || outlook.ETA == 0
	j.Bound, j.Doubt = boundBehind(outlook.Bound, rest), outlook.Doubt
	if j.Doubt == reason.Overdue && rest > 0 {
		j.Doubt = "" // one slow job in front says little of a whole backlog
	}
	if j.Why == nil {
		j.Why = outlook.Why
	}
	return j
}

// boundBehind adds a backlog's time to a bound, with a margin of a quarter.
func boundBehind(bound, backlog time.Duration) time.Duration {
	if bound == 0 {
		return 0
	}
	return bound + backlog + backlog/4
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
		q.waiters[id] = slices.DeleteFunc(q.waiters[id], func(c chan struct{}) bool { return c == ended })
		if len(q.waiters[id]) == 0 {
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
	IDs                []string // only these
	Search             string   // a part of the id
	After              string   // the last job of the page before
	OldestFirst        bool
	Limit              int

	past int64 // the seq of the last job of the page before
}

// Past returns the filter for the next page. Unlike After, it works even if the last job has been deleted.
func (f Filter) Past(last Job) Filter {
	f.After, f.past = "", last.seq
	return f
}

// likeEscaper makes the wildcards of SQL's LIKE stand for themselves.
var likeEscaper = strings.NewReplacer("!", "!!", "%", "!%", "_", "!_")

// List returns a page of jobs, the newest first unless the filter says otherwise.
func (q *Queue) List(ctx context.Context, f Filter) ([]Job, error) {
	where, args := []string{"true"}, []any{}
	match := func(condition string, arg any) {
		args = append(args, arg)
		where = append(where, fmt.Sprint(condition, " $", len(args)))
	}
	switch f.Status {
	case "":
	case Queued, Running:
		runs, arg := q.storage.runningCondition()
		if f.Status == Queued {
			runs = "NOT (" + runs + ")"
		}
		where, args = append(where, "status = 'queued'", runs), append(args, arg)
	default:
		match("status =", string(f.Status))
	}
	for _, c := range [][2]string{{"kind =", f.Kind}, {"model =", f.Model}, {"grp =", f.Group}} {
		if c[1] != "" {
			match(c[0], c[1])
		}
	}
	if len(f.IDs) > 0 {
		var places []string
		for _, id := range f.IDs {
			args = append(args, id)
			places = append(places, fmt.Sprint("$", len(args)))
		}
		where = append(where, "id IN ("+strings.Join(places, ", ")+")")
	}
	if f.Search != "" {
		args = append(args, "%"+likeEscaper.Replace(strings.ToLower(f.Search))+"%")
		where = append(where, fmt.Sprintf("id LIKE $%d ESCAPE '!'", len(args)))
	}
	if f.Owner != nil {
		match("owner =", *f.Owner)
	}
	beyond, order := "seq <", " ORDER BY seq DESC"
	if f.OldestFirst {
		beyond, order = "seq >", " ORDER BY seq"
	}
	if f.After != "" {
		last, err := q.storage.find(ctx, "WHERE id = $1", f.After)
		if err != nil {
			return nil, err
		} else if len(last) == 0 {
			return nil, NotFound(f.After)
		}
		f.past = last[0].seq
	}
	if f.past > 0 {
		match(beyond, f.past)
	}
	jobs, err := q.storage.find(ctx, fmt.Sprint("WHERE ", strings.Join(where, " AND "), order, " LIMIT $", len(args)+1), append(args, f.Limit)...)
	seen := map[*attempt]ticket.Outlook{}
	for i, j := range jobs {
		jobs[i] = q.live(ctx, j, seen)
	}
	return jobs, err
}

// Count returns how many of a group's jobs are in each state. Running ones count as queued.
func (q *Queue) Count(ctx context.Context, group string) (_ map[Status]int, err error) {
	ctx, done := q.storage.guard(ctx)
	defer done(&err)
	return count(ctx, q.reader, "grp = $1", group)
}

// Ended returns how many jobs are kept in each final state.
func (q *Queue) Ended() map[Status]int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return maps.Clone(q.kept)
}

// EndedHere returns how many jobs this process has brought to each final state, deleted since or not.
func (q *Queue) EndedHere() map[Status]int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return maps.Clone(q.ends)
}

func count(ctx context.Context, db store.Querier, where string, args ...any) (map[Status]int, error) {
	rows, err := db.QueryContext(ctx, "SELECT status, count(*) FROM jobs WHERE "+where+" GROUP BY status", args...)
	counts := map[Status]int{}
	var status Status
	var n int
	return counts, scan(rows, err, func() { counts[status] = n }, &status, &n)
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

// Unfinished counts each model's jobs that have not ended, in a database that no Queue needs to have open.
func Unfinished(ctx context.Context, db *sql.DB) (map[string]int, error) {
	var model string
	var n int
	counts := map[string]int{}
	rows, err := db.QueryContext(ctx, "SELECT model, count(*) FROM jobs WHERE status = 'queued' GROUP BY model")
	return counts, scan(rows, err, func() { counts[model] = n }, &model, &n)
}

// reread returns a job as it is stored now, or as it was if it cannot be read.
func (q *Queue) reread(ctx context.Context, j Job) Job {
	if again, _ := q.storage.find(ctx, "WHERE seq = $1", j.seq); len(again) > 0 {
		return again[0]
	}
	return j
}
