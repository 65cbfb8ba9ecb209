package job

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"drayman/internal/config"
	"drayman/internal/engine"
	"drayman/internal/reason"
	"drayman/internal/store"
	"drayman/internal/ticket"
)

const patience = 30 * time.Second

// slots is a scheduler with one slot, which it gives out in the order of admission.
type slots struct {
	mu       sync.Mutex
	last     chan struct{}
	admitted atomic.Int64
}

type slot struct {
	ticket.Ticket
	turns chan ticket.Turn
	done  chan struct{}
}

func (s *slots) Forecast(ticket.Ask) (ticket.Forecast, error) {
	return ticket.Forecast{ETA: time.Second, Run: time.Second, Width: 1}, nil
}

func (s *slots) Admit(ticket.Ask) (ticket.Ticket, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.admitted.Add(1)
	t, before, after := &slot{turns: make(chan ticket.Turn, 1), done: make(chan struct{})}, s.last, make(chan struct{})
	s.last = after
	go func() {
		if before != nil {
			<-before
		}
		t.turns <- ticket.Turn{}
		<-t.done
		close(after)
	}()
	return t, nil
}

func (t *slot) Turns() <-chan ticket.Turn { return t.turns }
func (t *slot) Close(ticket.Result)       { close(t.done) }
func (t *slot) Outlook() ticket.Outlook   { return ticket.Outlook{ETA: time.Second} }

// rig is a queue whose jobs do what work says with their input.
type rig struct {
	*testing.T
	*Queue
	dir   string
	cfg   *config.Config
	slots *slots
	work  func(ctx context.Context, input string) (string, error)
	stop  func()
}

func newRig(t *testing.T, work func(context.Context, string) (string, error)) *rig {
	t.Parallel()
	r := &rig{T: t, dir: t.TempDir(), work: work}
	var err error
	r.cfg, err = config.Parse("test.yaml", []byte("jobs: {min_free: 0B, max_queued: 500}"))
	r.must(err)
	r.start()
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) start() {
	ctx, cancel := context.WithCancel(context.Background())
	db, err := store.Open(ctx, r.dir)
	r.must(err)
	reader, err := store.Reader(r.dir)
	r.must(err)
	r.slots = &slots{}
	q, err := Open(ctx, Options{
		DB: db, Reader: reader, Dir: r.dir, Config: func() *config.Config { return r.cfg }, Scheduler: r.slots, Stopped: ctx.Done(),
		Log: slog.New(slog.DiscardHandler), Explain: func(err error) *engine.Refusal {
			if f, ok := errors.AsType[*engine.Refusal](err); ok {
				return f
			}
			return &engine.Refusal{Status: http.StatusBadGateway, Reason: reason.Of(err, reason.Internal)}
		},
	})
	r.must(err)
	stopping := ctx.Err
	q.Handle("test", Kind{Run: func(ctx context.Context, _ Job, input []byte, admitter ticket.Admitter) (Output, error) {
		t, _ := admitter.Admit(ticket.Ask{})
		defer t.Close(ticket.Result{})
		select {
		case <-t.Turns():
		case <-ctx.Done():
			return Output{}, ctx.Err()
		}
		if stopping() != nil { // the real scheduler gives no waiter the slot that a shutdown frees
			return Output{}, reason.New(reason.ShuttingDown, "drayman is shutting down")
		}
		text, err := r.work(ctx, string(input))
		return Output{Body: []byte(text)}, err
	}})
	go func() { _ = q.Run(ctx) }()
	r.Queue, r.stop = q, sync.OnceFunc(func() { cancel(); <-q.closed; db.Close(); reader.Close() })
	r.Cleanup(r.stop)
}

func spec(input string) Spec {
	return Spec{Kind: "test", Ask: ticket.Ask{Model: "m", Class: config.Batch}, Input: []byte(input), Keep: time.Hour}
}

func (r *rig) submit(s Spec) Job {
	r.Helper()
	j, err := r.Submit(r.Context(), s)
	r.must(err)
	return j
}

func (r *rig) ends(j Job, want Status, output string) Job {
	r.Helper()
	j, err := r.Wait(r.Context(), j.ID, patience)
	r.must(err)
	out, err := r.Output(r.Context(), j)
	r.must(err)
	if j.Status != want || string(out.Body) != output {
		r.Errorf("got %s with %.40q and %v, want %s with %.40q", j.Status, out.Body, j.Failure, want, output)
	}
	return j
}

func (r *rig) until(what string, j Job, done func(Job) bool) Job {
	r.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if j, _ := r.Get(r.Context(), j.ID); done(j) {
			return j
		}
	}
	r.Fatalf("gave up waiting until %s", what)
	return j
}

func running(j Job) bool { return j.Status == Running }

func refusedWith(t *testing.T, err error, code reason.Code) {
	t.Helper()
	if err == nil || reason.Of(err, "").Code != code {
		t.Errorf("got %v, want %s", err, code)
	}
}

// gated echoes its input, and holds the job "gate" until the channel is closed.
func gated(gate chan struct{}) func(context.Context, string) (string, error) {
	return func(ctx context.Context, input string) (string, error) {
		if input == "gate" {
			select {
			case <-gate:
			case <-ctx.Done():
				return "", ctx.Err()
			}
		}
		return input, nil
	}
}

func TestBacklogStaysOnDiskAndKeepsItsOrderAcrossARestart(t *testing.T) {
	gate := make(chan struct{})
	r := newRig(t, gated(gate))
	all := []Job{r.submit(spec("gate"))}
	r.until("it runs", all[0], running)
	for i := range 100 {
		all = append(all, r.submit(spec(fmt.Sprint(i))))
	}
	if last, err := r.Get(t.Context(), all[100].ID); err != nil || last.Why.Code != reason.Backlog || last.ETA < time.Minute || all[100].ETA < time.Minute {
		t.Errorf("the last was promised %s, and now stands at %+v, %v", all[100].ETA, last, err)
	}
	if n := r.slots.admitted.Load(); n > 1+lookAhead {
		t.Errorf("%d jobs are in the scheduler", n)
	}
	r.stop()
	close(gate)
	r.start()
	// A job that has only just ended comes from memory, with a finer time than the disk keeps.
	stored := func(j Job, output string) Job {
		r.ends(j, Done, output)
		found, err := find(t.Context(), r.Reader, "WHERE id = ?", j.ID)
		r.must(err)
		return found[0]
	}
	previous := stored(all[0], "gate")
	for i, j := range all[1:] {
		if j = stored(j, fmt.Sprint(i)); j.Started.Before(previous.Started) {
			t.Errorf("job %d began before the one in front", i)
		}
		previous = j
	}
}

func TestCancelGivesOneFinalState(t *testing.T) {
	r := newRig(t, gated(nil))
	first, second, third := r.submit(spec("gate")), r.submit(spec("gate")), r.submit(spec("third"))
	r.until("it runs", first, running)
	for _, j := range []Job{second, first, first} {
		if j, err := r.Cancel(t.Context(), j.ID); err != nil || j.Status != Canceled {
			t.Errorf("got %s and %v", j.Status, err)
		}
	}
	r.ends(third, Done, "third")
	_, err := r.Cancel(t.Context(), third.ID)
	r.must(err)
	r.ends(third, Done, "third")
	if ended := r.Ended(); ended[Done] != 1 || ended[Canceled] != 2 {
		t.Errorf("counted %v", ended)
	}
}

func TestOnlyAJobThatHasNotBegunExpires(t *testing.T) {
	gate := make(chan struct{})
	r := newRig(t, gated(gate))
	begun, waits := spec("gate"), spec("late")
	begun.Expires, waits.Expires, begun.Keep = time.Now().Add(2*time.Second), time.Now().Add(2100*time.Millisecond), time.Second
	first, second := r.submit(begun), r.submit(waits)
	r.ends(second, Expired, "")
	close(gate)
	r.ends(first, Done, "gate")
	r.until("it is deleted", first, func(j Job) bool { return j.ID == "" })
}

func TestIdempotencyKey(t *testing.T) {
	var runs atomic.Int64
	r := newRig(t, func(context.Context, string) (string, error) { return fmt.Sprint(runs.Add(1)), nil })
	s := spec("a")
	s.Once, s.Digest = "key", "a"
	ids := make(chan string)
	for range 20 {
		go func() { j, _ := r.Submit(t.Context(), s); ids <- j.ID }()
	}
	id := <-ids
	for range 19 {
		if other := <-ids; other != id || id == "" {
			t.Errorf("got %q and %q", id, other)
		}
	}
	r.ends(Job{ID: id}, Done, "1")
	s.Digest = "b"
	_, err := r.Submit(t.Context(), s)
	refusedWith(t, err, reason.Conflict)
	s.Ask.Key = "someone else"
	r.ends(r.submit(s), Done, "2")
}

func TestWhatCountsAsAnAttempt(t *testing.T) {
	var tries sync.Map
	r := newRig(t, func(_ context.Context, input string) (string, error) {
		n, _ := tries.LoadOrStore(input, new(atomic.Int64))
		switch try := n.(*atomic.Int64).Add(1); {
		case input == "poison":
			return "", reason.New(reason.WorkerExited, "segmentation fault")
		case input == "bad":
			return "", engine.Refuse(http.StatusBadRequest, reason.BadRequest, "try %d", try)
		case try <= 3:
			return "", engine.Refuse(http.StatusTooManyRequests, reason.WorkerError, "later")
		}
		return input, nil
	})
	poison, bad, patient := r.submit(spec("poison")), r.submit(spec("bad")), r.submit(spec("patient"))
	if j := r.ends(poison, Failed, ""); j.Failures != 3 || !strings.Contains(j.Failure.Error(), "segmentation fault") {
		t.Errorf("failed %d times with %v", j.Failures, j.Failure)
	}
	if j := r.ends(bad, Failed, ""); j.Failure.Error() != "try 1" || j.Failure.Status != http.StatusBadRequest {
		t.Errorf("failed with %v", j.Failure)
	}
	if j := r.ends(patient, Done, "patient"); j.Failures != 0 || j.Failure != nil {
		t.Errorf("waiting counted as %d failures", j.Failures)
	}
}

func TestFullDiskRefusesNewJobsAndLosesNone(t *testing.T) {
	gate, large := make(chan struct{}), strings.Repeat("x", 1<<20)
	r := newRig(t, func(ctx context.Context, input string) (string, error) {
		_, err := gated(gate)(ctx, input)
		return large, err
	})
	accepted := r.submit(spec("gate"))
	limit := func(pages int) { // SQLite then fails as it does on a full disk
		_, err := r.DB.Exec(fmt.Sprint("PRAGMA max_page_count = ", pages))
		r.must(err)
	}
	limit(100)
	_, err := r.Submit(t.Context(), spec(large))
	refusedWith(t, err, reason.DiskFull)
	close(gate)
	r.until("its result is held", accepted, func(j Job) bool { return j.Why != nil && j.Why.Code == reason.DiskFull })
	limit(1 << 20)
	r.ends(accepted, Done, large)
	if all, err := r.List(t.Context(), Filter{Limit: 10}); err != nil || len(all) != 1 {
		t.Errorf("got %d jobs and %v", len(all), err)
	}
}

func TestRefusals(t *testing.T) {
	r := newRig(t, gated(nil))
	specs := make([]Spec, 499)
	for i := range specs {
		specs[i] = spec("gate")
	}
	_, err := r.Store(specs...)
	r.must(err)
	hasty := spec("a")
	hasty.Ask.Deadline = 5 * time.Second
	for deadline := time.Now().Add(patience); r.slots.admitted.Load() < 2 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	_, err = r.Submit(t.Context(), hasty)
	refusedWith(t, err, reason.DeadlineTooSoon)
	r.submit(spec("the last"))
	_, err = r.Submit(t.Context(), spec("one too many"))
	refusedWith(t, err, reason.QueueFull)
}

func TestDeletedJobsGiveTheirRoomBack(t *testing.T) {
	r := newRig(t, func(context.Context, string) (string, error) { return strings.Repeat("x", 20<<20), nil })
	s := spec("a")
	s.Group = "g"
	_, err := r.Wait(t.Context(), r.submit(s).ID, patience)
	r.must(err)
	r.must(r.DeleteGroup(t.Context(), "g"))
	var pages int
	if err := r.DB.QueryRow("PRAGMA page_count").Scan(&pages); err != nil || pages > 100 {
		t.Errorf("%d pages are left, and %v", pages, err)
	}
}
