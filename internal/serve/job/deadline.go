package job

import (
	"maps"
	"sync"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
)

// mostDeadlines bounds the memory for deadlines. Jobs beyond it are far back in their backlogs.
const mostDeadlines = 1 << 16

// deadlines has, by job, the end of each deadline that this process has admitted. They are not stored, since
// no promise of time outlasts a restart.
type deadlines struct {
	mu      sync.Mutex
	due     map[string]time.Time
	sweptAt time.Time
}

func (d *deadlines) add(job string, due time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// A job that another node has ended is never dropped.
	if now := time.Now(); now.Sub(d.sweptAt) > time.Minute {
		d.sweptAt = now
		maps.DeleteFunc(d.due, func(_ string, due time.Time) bool { return due.Before(now) })
	}
	if d.due == nil {
		d.due = map[string]time.Time{}
	}
	if len(d.due) < mostDeadlines {
		d.due[job] = due
	}
}

func (d *deadlines) drop(job string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.due, job)
}

// left is the time until the job's deadline. It is zero if there is none, or if it has passed.
func (d *deadlines) left(job string) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	return max(time.Until(d.due[job]), 0)
}

// admit gives the scheduler a job's request, with what is left of the job's deadline. A job that can no longer be
// on time still runs.
func (q *Queue) admit(ask ticket.Ask) (ticket.Ticket, error) {
	ask.Deadline = q.deadlines.left(ask.Job)
	t, err := q.Scheduler.Admit(ask)
	if err != nil && reason.Of(err, reason.Internal).Code == reason.DeadlineTooSoon {
		ask.Deadline = 0
		return q.Scheduler.Admit(ask)
	}
	return t, err
}
