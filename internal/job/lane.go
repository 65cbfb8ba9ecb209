package job

import (
	"time"

	"drayman/internal/config"
	"drayman/internal/reason"
	"drayman/internal/size"
	"drayman/internal/ticket"
)

// Beyond what its model runs at once, a preemptible lane shows the scheduler this much of its backlog,
// which is the evidence that a swap will pay.
const (
	lookAhead      = 32
	lookAheadBytes = 8 * size.MiB
)

// evidence is how many jobs of a class the scheduler is shown beyond those that run.
func evidence(cfg *config.Config, class string) int {
	if !cfg.Classes[class].Preemptible {
		return 1
	}
	return max(min(lookAhead, cfg.MaxQueue/4), 1) // the rest of the scheduler's queue is for callers who wait
}

type laneKey struct{ model, class, owner string }

func (j Job) lane() laneKey { return laneKey{j.Model, j.Class, j.Owner} }

// lane is the jobs that take their turns in the order of their arrival. It is guarded by Queue.mu.
type lane struct {
	waiting     int   // on disk only
	active      int   // begun
	activeBytes int64 // of their inputs
	large       int   // jobs that count in Queue.largeBytes
	front       Job   // the last to have begun
	places      int64 // the last Job.place

	width int           // jobs that its model runs at once
	run   time.Duration // that one takes

	// These are of a fleet.
	afar      int           // jobs that other nodes have claimed
	widthAfar int           // jobs that they run at once
	first     int64         // no job that waits has a lower seq
	passed    int64         // the place before that of the first job that waits
	orphaned  *reason.Error // why no node can take its jobs now
	warned    bool          // the log has said so
	servedAt  time.Time     // when this node last claimed from it
}

func (q *Queue) laneOf(key laneKey) *lane {
	if q.lanes[key] == nil {
		q.lanes[key] = &lane{width: 1}
	}
	return q.lanes[key]
}

func (l *lane) learn(f ticket.Forecast) {
	if l.width = max(f.Width, 1); l.run == 0 {
		l.run = f.Run
	}
	l.run += (f.Run - l.run) / 2
}

// room is how many more jobs may begin, going by the number alone.
func (l *lane) room(ahead int) int {
	if l.activeBytes >= lookAheadBytes {
		ahead = 1
	}
	return min(l.width+ahead-l.active, l.waiting)
}

// time is how long the lane needs for so many jobs.
func (l *lane) time(jobs int) time.Duration {
	return time.Duration(jobs) * l.run / time.Duration(max(l.width+l.widthAfar, 1))
}

// backlog is the time that jobs on disk take before one that has so many of its own lane in front.
// The caller holds the lock.
func (q *Queue) backlog(key laneKey, ahead int) time.Duration {
	classes := q.Config().Classes
	var sum time.Duration
	for other, l := range q.lanes {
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
	for key, l := range q.lanes {
		all[key.model] = Backlog{all[key.model].Open + l.waiting + l.active + l.afar, all[key.model].OnDisk + l.waiting}
	}
	return all
}

// OnDisk counts the jobs of one model and class that the scheduler has not seen yet.
func (q *Queue) OnDisk(model, class string) (n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for key, l := range q.lanes {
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
	if l := q.lanes[laneKey{model, class, key}]; l != nil {
		return l.waiting
	}
	return 0
}
