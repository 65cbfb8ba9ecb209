package job

import (
	"context"
	"fmt"
	"hash/fnv"
	"strconv"
	"strings"
	"time"

	"drayman/internal/sys/sleep"
)

// Notices tell the other nodes of changes sooner than their polls would. Nothing else depends on one.
//
// A commit with a NOTIFY holds a lock that all others of its sort wait for, until it is on disk. So notices
// never ride on the writes. They follow in statements of their own, which write nothing, many at a time.
const (
	channel = "drayman_jobs"
	// noticeGap is the least time between two statements, were the nodes to take turns. Each wakes them all.
	noticeGap = 5 * time.Millisecond
	// noticeBytes keeps a payload within PostgreSQL's limit of 8,000.
	noticeBytes = 7800
	// mostNotices bounds those that are kept while they cannot be sent.
	mostNotices = 4 * watchBuffer
	// changed stands in the place of a status when the node's status is the news.
	changed Status = "node"
)

// tag is a short name for a backlog. Two that share one only cost a notice its haste.
func (key backlogKey) tag() string {
	sum := fnv.New32a()
	fmt.Fprintf(sum, "%q%q%q", key.model, key.class, key.owner)
	return strconv.FormatUint(uint64(sum.Sum32()), 36)
}

// queueNotice needs the lock. A payload is the node's name and then a line for each notice: a status, a job's id,
// and for a new job the tag of its backlog.
func (m *fleetDispatcher) queueNotice(status Status, id string) {
	if len(m.notices) < mostNotices {
		m.notices = append(m.notices, string(status)+" "+id)
	}
	signal(m.outbox)
}

func (m *fleetDispatcher) sendLoop(ctx context.Context) {
	for {
		select {
		case <-m.outbox:
		case <-ctx.Done():
			return
		}
		var pause time.Duration
		m.locked(func() { pause = min(noticeGap*time.Duration(2+m.livePeers()), reconnectPause) })
		if m.sendNotices(ctx) != nil {
			pause = reconnectPause
			signal(m.outbox)
		}
		sleep.For(ctx, pause)
	}
}

// sendNotices stores which jobs have begun, and then sends the notices.
func (m *fleetDispatcher) sendNotices(ctx context.Context) error {
	var notices, payloads []string
	m.locked(func() { notices = m.notices })
	if err := m.db.markRunning(ctx, m.db.unmarked()); err != nil || len(notices) == 0 {
		return err
	}
	for rest := notices; len(rest) > 0; {
		payload := []byte(m.Fleet.Node)
		for ; len(rest) > 0 && len(payload) < noticeBytes; rest = rest[1:] {
			payload = append(append(payload, '\n'), rest[0]...)
		}
		payloads = append(payloads, string(payload))
	}
	err := m.db.notify(ctx, payloads)
	if err == nil {
		m.locked(func() { m.notices = append([]string(nil), m.notices[len(notices):]...) })
	}
	return err
}

func (m *fleetDispatcher) listen(ctx context.Context) {
	for again := false; ; again = true {
		_ = m.db.subscribe(ctx, func() { m.catchUp(again) }, m.handleNotices) // run reports an outage
		if !sleep.For(ctx, reconnectPause) {
			return
		}
	}
}

// catchUp follows a time without notices. Watchers have missed events, and learn so from their channels.
func (m *fleetDispatcher) catchUp(missed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.markStale(staleNow)
	signal(m.db.maintenance)
	for c := range m.watches {
		if missed {
			m.unwatch(c)
		}
	}
}

// handleNotices acts on one payload of notices.
func (m *fleetDispatcher) handleNotices(ctx context.Context, payload string) {
	from, lines, _ := strings.Cut(payload, "\n")
	if from == m.Fleet.Node {
		return
	}
	notices := strings.Split(lines, "\n")
	var events []Job
	m.locked(func() {
		long := map[string]bool{} // one more job at the back of these changes nothing soon
		for key, l := range m.backlogs {
			if l.waiting > lookAhead {
				long[key.tag()] = true
			}
		}
		for _, notice := range notices {
			word, rest, _ := strings.Cut(notice, " ")
			id, backlogTag, _ := strings.Cut(rest, " ")
			status, a := Status(word), m.active[id]
			if status == retried {
				m.lastEnds.forget(id)
				status = Queued
			}
			if status == changed || status == Queued && !long[backlogTag] {
				m.markStale(staleNow)
			}
			m.markStale(staleSoon)
			if status == changed {
				continue
			}
			if status.Final() {
				m.release(id)
			}
			if a != nil { // canceled, or taken from this node
				m.recheck = true
				m.wakeDispatcher()
			}
			if len(m.watches) > 0 {
				events = append(events, Job{ID: id, Status: status})
			}
		}
	})
	if len(events) > 0 {
		m.publishRemote(ctx, events)
	}
}

// publishRemote publishes changes that other nodes have made. Their jobs may have moved on since.
func (m *fleetDispatcher) publishRemote(ctx context.Context, events []Job) {
	jobs, err := m.db.findByID(ctx, column(events, func(j Job) string { return j.ID }))
	if err != nil {
		m.catchUp(true)
		return
	}
	byID := map[string]Job{}
	for _, j := range jobs {
		byID[j.ID] = j
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range events {
		j, found := byID[e.ID]
		switch {
		case !found, m.lastEnds.has(e.ID): // notices of two nodes can cross
			continue
		case e.Status.Final():
			m.lastEnds.add(e.ID)
		case j.Status.Final():
			j.Ended, j.Due, j.Failure, j.Sequence = time.Time{}, time.Time{}, nil, 0
		}
		j.Status = e.Status
		if j.Status == Queued {
			j.Started, j.Node = time.Time{}, ""
		}
		m.publish(j)
	}
}

// recent remembers at least the last watchBuffer ids.
type recent struct{ newer, older map[string]bool }

func (r *recent) add(id string) {
	if r.newer == nil || len(r.newer) >= watchBuffer {
		r.newer, r.older = map[string]bool{}, r.newer
	}
	r.newer[id] = true
}

func (r *recent) forget(id string) {
	delete(r.newer, id)
	delete(r.older, id)
}

func (r *recent) has(id string) bool { return r.newer[id] || r.older[id] }

// The methods below make the dispatcher the store's writeListener.

func (m *fleetDispatcher) jobsInserted(jobs []Job) {
	for _, j := range jobs {
		if j.ID != "" {
			l := m.backlogs[j.backlogKey()]
			l.first = min(l.first, j.seq)
			m.queueNotice(Queued, j.ID+" "+j.backlogKey().tag())
		}
	}
	m.markStale(staleSoon) // a survey that is under way may not have seen them
	m.wakeDispatcher()
}

func (m *fleetDispatcher) jobsRequeued(jobs []Job) {
	for _, j := range jobs {
		m.lastEnds.forget(j.ID)
		m.queueNotice(retried, j.ID)
	}
	m.markStale(staleNow)
}

func (m *fleetDispatcher) jobEnded(j Job) {
	m.lastEnds.add(j.ID)
	m.queueNotice(j.Status, j.ID)
	m.markStale(staleSoon)
}

func (m *fleetDispatcher) jobsDeleted() { m.markStale(staleSoon) }
