package job

import (
	"time"

	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/text/size"
)

// A preemptible backlog admits this many jobs beyond those that its model runs at once, so that the scheduler can
// see that a swap would pay.
const (
	lookAhead      = 32
	lookAheadBytes = 8 * size.MiB
)

// lookAheadFor is how many jobs of a class the scheduler is shown beyond those that run.
func lookAheadFor(cfg *config.Config, class string) int {
	if !cfg.Classes[class].Preemptible {
		return 1
	}
	return max(min(lookAhead, cfg.MaxQueue/4), 1) // the rest of the scheduler's queue is for callers who wait
}

type backlogKey struct{ model, class, owner string }

func (j Job) backlogKey() backlogKey { return backlogKey{j.Model, j.Class, j.Owner} }

// backlog is the jobs that run in the order of their arrival. It is guarded by Queue.mu.
type backlog struct {
	waiting      int   // on disk only
	active       int   // begun
	activeBytes  int64 // of their inputs
	large        int   // jobs that count in Queue.largeBytes
	front        Job   // the last to have begun
	lastPosition int64 // the last Job.place

	width int           // jobs that its model runs at once
	run   time.Duration // that one takes

	// These are of a fleet.
	remote      int           // jobs that other nodes have claimed
	remoteWidth int           // jobs that they run at once
	first       int64         // no job that waits has a lower seq
	passed      int64         // the place before that of the first job that waits
	orphaned    *reason.Error // why no node can take its jobs now
	warned      bool          // the log has said so
	servedAt    time.Time     // when this node last claimed from it
}

func (q *Queue) backlogOf(key backlogKey) *backlog {
	if q.backlogs[key] == nil {
		q.backlogs[key] = &backlog{width: 1}
	}
	return q.backlogs[key]
}

func (l *backlog) learn(f ticket.Forecast) {
	l.width = max(f.Width, 1)
	if l.run == 0 {
		l.run = f.Run
	}
	l.run += (f.Run - l.run) / 2
}

// room is how many more jobs may begin, going by the number alone.
func (l *backlog) room(ahead int) int {
	if l.activeBytes >= lookAheadBytes {
		ahead = 1
	}
	return min(l.width+ahead-l.active, l.waiting)
}

// time is how long the backlog needs for so many jobs.
func (l *backlog) time(jobs int) time.Duration {
	return time.Duration(jobs) * l.run / time.Duration(max(l.width+l.remoteWidth, 1))
}

// backlogTime is the time that jobs on disk take before one that has so many of its own backlog in front.
// The caller holds the lock.
func (q *Queue) backlogTime(key backlogKey, ahead int) time.Duration {
	classes := q.Config().Classes
	var sum time.Duration
	for other, l := range q.backlogs {
		switch {
		case other == key:
			sum += l.time(ahead)
		case classes[other.class].Priority > classes[key.class].Priority:
			sum += l.time(l.waiting)
		case other.class == key.class && other.model == key.model:
			sum += l.time(min(l.waiting, ahead)) // owners take turns
		}
	}
	return sum
}

// Backlog counts the jobs that have not ended, and those of them that only the disk knows of.
type Backlog struct{ Open, OnDisk int }

// Backlogs returns each model's, over all nodes. It never waits for the database.
func (q *Queue) Backlogs() map[string]Backlog {
	q.mu.Lock()
	defer q.mu.Unlock()
	all := map[string]Backlog{}
	for key, l := range q.backlogs {
		all[key.model] = Backlog{all[key.model].Open + l.waiting + l.active + l.remote, all[key.model].OnDisk + l.waiting}
	}
	return all
}

// OnDisk counts the jobs of one model and class that the scheduler has not seen yet.
func (q *Queue) OnDisk(model, class string) (n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for key, l := range q.backlogs {
		if key.model == model && key.class == class {
			n += l.waiting
		}
	}
	return n
}

// OwnOnDisk is OnDisk for the jobs of one key.
func (q *Queue) OwnOnDisk(model, class, key string) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	if l := q.backlogs[backlogKey{model, class, key}]; l != nil {
		return l.waiting
	}
	return 0
}
