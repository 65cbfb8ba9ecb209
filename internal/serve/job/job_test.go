package job

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/engine"
)

func TestBacklogStaysOnDiskAndKeepsItsOrderAcrossARestart(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		gate := make(chan struct{})
		r := open(gated(gate))
		all := []Job{r.submit(spec("gate"))}
		r.until("it runs", all[0], running)
		for i := range 100 {
			all = append(all, r.submit(spec(fmt.Sprint(i))))
		}
		r.eventually("they are counted", func() bool { return r.Backlogs()["m"].Open == 101 })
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
			found, err := r.storage.find(t.Context(), "WHERE id = $1", j.ID)
			r.must(err)
			return found[0]
		}
		previous := stored(all[0], "gate")
		for i, j := range all[1:] {
			j = stored(j, fmt.Sprint(i))
			if j.Started.Before(previous.Started) {
				t.Errorf("job %d began before the one in front", i)
			}
			previous = j
		}
	})
}

func TestCancelGivesOneFinalState(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		r := open(gated(nil))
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
		r.eventually("each is counted once", func() bool {
			ended := r.Ended()
			return ended[Done] == 1 && ended[Canceled] == 2 && r.Backlogs()["m"].Open == 0
		})
	})
}

func TestOnlyAJobThatHasNotBegunExpires(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		gate := make(chan struct{})
		r := open(gated(gate))
		begun, waits := spec("gate"), spec("late")
		begun.Expires, waits.Expires, begun.Keep = time.Now().Add(2*time.Second), time.Now().Add(2100*time.Millisecond), time.Second
		first, second := r.submit(begun), r.submit(waits)
		r.ends(second, Expired, "")
		close(gate)
		r.ends(first, Done, "gate")
		r.until("it is deleted", first, func(j Job) bool { return j.ID == "" })
	})
}

func TestIdempotencyKey(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		var runs atomic.Int64
		r := open(func(context.Context, string) (string, error) { return fmt.Sprint(runs.Add(1)), nil })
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
	})
}

func TestWhatCountsAsAnAttempt(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		var tries sync.Map
		r := open(func(_ context.Context, input string) (string, error) {
			n, _ := tries.LoadOrStore(input, new(atomic.Int64))
			switch try := n.(*atomic.Int64).Add(1); {
			case input == probeInput:
			case input == "poison":
				return "", reason.New(reason.WorkerExited, "segmentation fault")
			case input == "bad":
				return "", engine.Refuse(http.StatusBadRequest, reason.BadRequest, "try %d", try)
			case try <= 2:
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
	})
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
	onBoth(t, func(t *testing.T, open opener) {
		r := open(gated(nil))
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
	})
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

func TestListsAndGroups(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		r := open(gated(nil))
		specs := []Spec{spec("first"), spec("gate")}
		for range 2 * sweepStep {
			specs = append(specs, spec("rest"))
		}
		for i := range specs {
			specs[i].Group, specs[i].Once = "g", fmt.Sprint("\x00\xff", i)
		}
		all, err := r.Store(specs...)
		r.must(err)
		if again, err := r.Store(specs[:2]...); err != nil || again[0].ID != "" || again[1].ID != "" {
			t.Errorf("keys that are taken gave %v and %v", again, err)
		}
		r.ends(all[0], Done, "first")
		r.until("it runs", all[1], running)
		nobody := "nobody"
		for _, c := range []struct {
			filter Filter
			want   []Job
		}{
			{Filter{Status: Done}, all[:1]},
			{Filter{Status: Running, Model: "m"}, all[1:2]},
			{Filter{Status: Queued, Group: "g", OldestFirst: true}, all[2:4]},
			{Filter{After: all[1].ID, Kind: "test"}, all[:1]},
			{Filter{After: all[5].ID, OldestFirst: true}, all[6:8]},
			{Filter{Owner: &nobody}, nil},
			{Filter{Model: "\x00\xff"}, nil},
		} {
			c.filter.Limit = 2
			got, err := r.List(t.Context(), c.filter)
			if err != nil || !slices.EqualFunc(got, c.want, func(a, b Job) bool { return a.ID == b.ID }) {
				t.Errorf("%+v gave %v and %v", c.filter, got, err)
			}
		}
		_, err = r.Get(t.Context(), "\x00\xff")
		refusedWith(t, err, reason.NotFound)

		r.must(r.CancelGroup(t.Context(), "g"))
		counts, err := r.Count(t.Context(), "g")
		r.must(err)
		if bytes, err := r.Bytes(t.Context(), "g"); err != nil || bytes != 5 || counts[Done] != 1 || counts[Canceled] != len(all)-1 {
			t.Errorf("got %v with %d bytes, and %v", counts, bytes, err)
		}
		r.must(r.DeleteGroup(t.Context(), "g"))
		var left int
		r.must(r.Reader.QueryRow("SELECT (SELECT count(*) FROM jobs) + (SELECT count(*) FROM payloads)").Scan(&left))
		if left != 0 {
			t.Errorf("%d rows are left", left)
		}
		r.eventually("none is counted", func() bool { return r.Ended()[Done]+r.Ended()[Canceled] == 0 })
	})
}
