package sched

import "time"

// The functions here answer two questions for the rest of the package: what a worker holds, and how soon a
// model can serve. Decisions and forecasts go through them, and do not look at a worker's stage in life.

// keeps is what the worker will hold once the changes that are under way have ended.
func (w *worker) keeps() amount {
	if w.leaving() {
		return nil
	}
	return w.size
}

// usable reports whether the worker takes work now, or will once it has started.
func (w *worker) usable() bool { return w.retire == nil && (w.starting() || w.state == Serving) }

// starting reports whether the worker has its room, and is not ready yet.
func (w *worker) starting() bool { return w.state == Loading }

// leaving reports whether the worker's room will come free without anyone asking.
func (w *worker) leaving() bool { return w.retire != nil || w.state == Stopping }

// loadTook is how long the worker's load took, or is expected to take.
func (w *worker) loadTook() time.Duration {
	if w.state == Loading {
		return w.model.Load
	}
	return w.loadedAt.Sub(w.startedAt)
}

// backIn is the time that it costs to displace the worker and to bring it back.
func (w *worker) backIn() time.Duration { return w.loadTook() }

// backIn is the same for whichever worker the model has then.
func (m *model) backIn() time.Duration { return m.Load }

// readyIn is how long the model takes to have one more worker ready, once it has the room.
func (m *model) readyIn() time.Duration { return m.Load }

// lacks is the room that the model needs for that.
func (m *model) lacks() amount { return m.need }
