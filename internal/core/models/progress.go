package models

import (
	"errors"
	"sync"
	"time"

	"drayman/internal/text/progress"
)

// reportEvery is the shortest time between two reports of one task.
const reportEvery = 100 * time.Millisecond

var errUnfinished = errors.New("unfinished")

// Progress is news of one task of a pull, such as a file's download. Its JSON form is public.
type Progress struct {
	// ID counts the tasks of a pull from 1. It is zero for a note, whose text is in Name.
	ID    int    `json:"id,omitempty"`
	Name  string `json:"name"`
	Done  int64  `json:"done_bytes,omitempty"`
	Total int64  `json:"total_bytes,omitempty"` // zero if unknown
	Ended bool   `json:"ended,omitempty"`
	// Failed says that the task ended unfinished. The pull's error tells why.
	Failed bool `json:"failed,omitempty"`
}

// Reporter returns a progress.Reporter that passes its news to report, which may be nil, until stop is called.
func Reporter(report func(Progress)) (_ progress.Reporter, stop func()) {
	if report == nil {
		return progress.Discard, func() {}
	}
	r := &reporter{report: report}
	return r, r.stop
}

func (r *reporter) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.report = func(Progress) {}
}

type reporter struct {
	mu     sync.Mutex
	report func(Progress)
	tasks  int
}

func (r *reporter) Note(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.report(Progress{Name: text})
}

func (r *reporter) Start(name string, done, total int64) progress.Task {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tasks++
	t := &task{reporter: r, state: Progress{ID: r.tasks, Name: name, Done: done, Total: total}}
	r.report(t.state)
	return t
}

type task struct {
	*reporter
	state   Progress
	pending bool // a timer is about to report the state
}

// Add reports after a delay, so that the last bytes before a download stalls are shown too.
func (t *task) Add(bytes int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.state.Done += bytes
	if !t.pending {
		t.pending = true
		time.AfterFunc(reportEvery, t.flush)
	}
}

func (t *task) flush() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pending = false
	if !t.state.Ended {
		t.report(t.state)
	}
}

func (t *task) End(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.state.Ended, t.state.Failed = true, err != nil
	if err == nil {
		t.state.Done = max(t.state.Done, t.state.Total)
	}
	t.report(t.state)
}

// Replay is the reverse of Reporter: it returns a function that shows each Progress on r.
func Replay(r progress.Reporter) func(Progress) {
	type shown struct {
		task progress.Task
		done int64
	}
	tasks := map[int]*shown{}
	return func(p Progress) {
		if p.ID == 0 {
			progress.Note(r, p.Name)
			return
		}
		t := tasks[p.ID]
		if t == nil {
			t = &shown{r.Start(p.Name, p.Done, p.Total), p.Done}
			tasks[p.ID] = t
		}
		t.task.Add(p.Done - t.done)
		t.done = p.Done
		switch {
		case p.Failed:
			t.task.End(errUnfinished)
		case p.Ended:
			t.task.End(nil)
		}
	}
}
