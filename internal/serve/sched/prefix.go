package sched

import "time"

// Work with a common prefix runs together, so that the worker finds the prefix in its cache. This only changes
// the order of one key's requests in a preemptible class, and only of those that came at about the same time.

const (
	// leastSharedPrompt is the size, in tokens, of a prompt whose prefix may be worth keeping.
	leastSharedPrompt = 256
	// groupWindow is how soon after the first of a group a request must come to join it. It bounds how many can pass a waiter.
	groupWindow = 10 * time.Second
	// groupReach is how many waiters it may pass. It bounds the search.
	groupReach = 64
)

// opensLike reports whether both conversations go on from the same tools and first message.
func opensLike(a, b []uint64) bool { return len(a) > 1 && len(b) > 1 && a[0] == b[0] }

// joinGroup moves an arrival up behind its own key's last waiter that has the same opening.
func (r *request) joinGroup() {
	q := r.model.lane(r.class).queue(r.key)
	if q == nil || !r.class.Preemptible || r.Deadline > 0 || r.Prompt < leastSharedPrompt {
		return
	}
	waiter := q.back
	for range groupReach {
		if waiter == nil || waiter.Deadline > 0 || waiter.Measurement || r.startBy.Sub(waiter.startBy) > groupWindow {
			return
		}
		if opensLike(r.Conversation, waiter.Conversation) {
			if waiter != q.back {
				r.startBy = waiter.startBy
			}
			return
		}
		waiter = waiter.prev
	}
}
