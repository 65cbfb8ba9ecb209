package job

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/store/pgtest"
)

const shortLease = 500 * time.Millisecond

func database(t *testing.T) string {
	t.Parallel()
	return pgtest.URL(t)
}

// signs answers with a name once the gate is closed, and counts the runs that were stopped.
func signs(name string, gate chan struct{}, stopped *atomic.Int64) workFunc {
	return func(ctx context.Context, _ string) (string, error) {
		select {
		case <-gate:
			return name, nil
		case <-ctx.Done():
			stopped.Add(1)
			return "", ctx.Err()
		}
	}
}

func (r *rig) leased(d time.Duration) *rig { r.lease = d; return r }

func (r *rig) offering(offers map[string]Offer) *rig { r.offered.Store(&offers); return r }

func (r *rig) fleetDispatcher() *fleetDispatcher { return r.dispatcher.(*fleetDispatcher) }

func (r *rig) meets(peers int) {
	r.Helper()
	r.eventually("it knows the others", func() (known bool) {
		m := r.fleetDispatcher()
		m.locked(func() { known = len(m.peers) == peers })
		return known
	})
}

func (r *rig) runsOn(j Job, node string) Job {
	r.Helper()
	return r.until("it runs on "+node, j, func(j Job) bool { return running(j) && j.Node == node })
}

func (r *rig) heldFiles() int {
	files, _ := os.ReadDir(filepath.Join(r.dir, heldFolder))
	return len(slices.DeleteFunc(files, func(f os.DirEntry) bool { return !strings.HasSuffix(f.Name(), heldSuffix) }))
}

func number(t *testing.T, db *sql.DB, query string) (n int) {
	t.Helper()
	if err := db.QueryRow(query).Scan(&n); err != nil {
		t.Fatal(err)
	}
	return n
}

func TestAnyNodeAcceptsShowsAndCancels(t *testing.T) {
	url := database(t)
	var stopped atomic.Int64
	front := newNode(t, url, "front", nil).offering(nil).start()
	back := newNode(t, url, "back", signs("back", nil, &stopped)).start()
	front.meets(1)
	front.eventually("both listen", func() bool {
		return number(t, front.Reader, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%' AND state = 'idle'") == 2
	})
	events, stop := front.Watch()
	defer stop()
	s := spec("a")
	s.Once = "key"
	j := front.submit(s)
	if again := back.submit(s); again.ID != j.ID {
		t.Errorf("the key gave %s and %s", j.ID, again.ID)
	}
	j = front.runsOn(j, "back")
	if j.ETA <= 0 || j.Started.IsZero() {
		t.Errorf("got %+v", j)
	}
	if all, err := front.List(t.Context(), Filter{Status: Running, Limit: 5}); err != nil || len(all) != 1 {
		t.Errorf("%d are running, and %v", len(all), err)
	}
	expect := func(want Status) {
		t.Helper()
		select {
		case e := <-events:
			if e == nil || e.Status != want || e.ID != j.ID {
				t.Errorf("got the event %+v, want %s", e, want)
			}
		case <-time.After(patience):
			t.Fatalf("no event says %s", want)
		}
	}
	expect(Queued)
	expect(Running)
	_, err := front.Cancel(t.Context(), j.ID)
	front.must(err)
	expect(Canceled)
	back.ends(j, Canceled, "")
	back.eventually("its worker is freed", func() bool { return stopped.Load() == 1 })
}

func TestANodeWithoutTheModelForecastsFromTheOthers(t *testing.T) {
	url := database(t)
	var stopped atomic.Int64
	front := newNode(t, url, "front", nil).offering(nil).start()
	nodes := []*rig{
		newNode(t, url, "seasoned", signs("seasoned", nil, &stopped)).start(),
		newNode(t, url, "untimed", signs("untimed", nil, &stopped)).offering(map[string]Offer{"m": {Loaded: true, Width: 1}}).start(),
	}
	for _, n := range append(nodes, front) {
		n.meets(2)
	}
	for _, input := range []string{"a", "b"} {
		j := front.submit(spec(input))
		front.until("it runs", j, running)
	}
	// Two jobs are in front of it, on two slots, and each takes a second.
	front.until("its ETA allows for them", front.submit(spec("c")), func(j Job) bool { return j.Node == "" && j.ETA == 1500*time.Millisecond })
}

func TestNodeThatWasCutOffCannotEndAJobThatAnotherTook(t *testing.T) {
	url := database(t)
	var stopped atomic.Int64
	line, early, late := pgtest.Through(t, url), make(chan struct{}), make(chan struct{})
	a := newNode(t, line.URL, "a", signs("a", early, &stopped)).leased(shortLease).start()
	j := a.runsOn(a.submit(spec("x")), "a")
	line.Cut()
	b := newNode(t, url, "b", signs("b", late, &stopped)).start()
	close(early)
	a.eventually("it holds its result", func() bool { return a.heldFiles() == 1 })
	b.runsOn(j, "b")
	line.Heal()
	a.eventually("it has tried to deliver", func() bool { return a.heldFiles() == 0 })
	close(late)
	j = b.ends(j, Done, "b")
	if j.Node != "b" || j.Failures != 0 {
		t.Errorf("got %+v", j)
	}
}

func TestNodeStopsWorkThatItHasLost(t *testing.T) {
	url := database(t)
	var stopped atomic.Int64
	line := pgtest.Through(t, url)
	a := newNode(t, line.URL, "a", signs("a", nil, &stopped)).leased(shortLease).start()
	j := a.runsOn(a.submit(spec("x")), "a")
	line.BlackHole()
	newNode(t, url, "b", signs("b", nil, new(atomic.Int64))).leased(shortLease).start().runsOn(j, "b")
	line.Heal()
	a.eventually("it stops", func() bool { return stopped.Load() > 0 })
}

// The times are set by hand: what counts is how they stand to each other.
func TestOnlyASteadyNodeTakesOver(t *testing.T) {
	r := newNode(t, database(t), "me", gated(nil)).offering(nil)
	db := pgtest.Connect(t, r.url)
	for _, c := range []struct {
		what                  string
		silent, missed, since int // seconds since the other's renewal, since mine, and since I am steady
		want                  bool
	}{
		{"a lease that has run out", 11, 0, 11, true},
		{"a lease that has not", 9, 0, 100, false},
		{"an outage that both have seen", 100, 100, 1000, false},
		{"the grace after it", 100, 0, 9, false},
	} {
		_, err := db.Exec(fmt.Sprintf(`DELETE FROM jobs; DELETE FROM job_leases;
			INSERT INTO jobs (id, kind, route, owner, model, class, note, place, size, status, created_ms, keep_ms, node)
				VALUES ('j', '', '', '', 'm', '', '', 1, 1, 'queued', 1, 1, 'other');
			INSERT INTO job_leases VALUES ('other', '10s', now() - interval '%ds', now(), ''), ('me', '10s', now() - interval '%ds', now() - interval '%ds', '')`,
			c.silent, c.missed, c.since))
		r.must(err)
		_, err = db.Exec(renewLease, "me", time.Minute.Milliseconds(), "")
		r.must(err)
		result, err := db.Exec(takeOver, "me", true, suspectAt)
		r.must(err)
		if n, _ := result.RowsAffected(); (n == 1) != c.want {
			t.Errorf("%s: %d jobs were taken over", c.what, n)
		}
	}
}

func TestRestartTakesClaimsBackAndAJobThatKillsNodesFails(t *testing.T) {
	url := database(t)
	db := pgtest.Connect(t, url)
	var j Job
	for deaths := 0; ; deaths++ {
		line := pgtest.Through(t, url)
		r := newNode(t, line.URL, "a", func(ctx context.Context, _ string) (string, error) {
			line.Cut() // as good as dead: it writes nothing more
			<-ctx.Done()
			return "", ctx.Err()
		})
		if r.start(); deaths == 0 {
			j, _ = r.Submit(t.Context(), spec("poison"))
		}
		r.eventually("it dies or gives up", func() bool {
			return r.fleetDispatcher().db.down() != nil || number(t, db, "SELECT count(*) FROM jobs WHERE status = 'error'") == 1
		})
		if r.fleetDispatcher().db.down() == nil {
			j = r.ends(j, Failed, "")
			if j.Failure.Reason.Code != reason.NodeLost || deaths != suspectAt+r.cfg.Jobs.Attempts {
				t.Errorf("after %d deaths: %v", deaths, j.Failure)
			}
			return
		}
		if r.stop(); deaths > 10 {
			t.Fatal("it goes on for ever")
		}
	}
}

func TestDrainAndStopGiveClaimsBack(t *testing.T) {
	url := database(t)
	gate := make(chan struct{})
	a := newNode(t, url, "a", gated(gate)).start()
	claimed := func(n int) {
		t.Helper()
		a.eventually(fmt.Sprint(n, " are claimed"), func() bool { return number(t, a.Reader, "SELECT count(node) FROM jobs WHERE status = 'queued'") == n })
	}
	first := a.runsOn(a.submit(spec("gate")), "a")
	second, third := a.submit(spec("second")), a.submit(spec("gate"))
	claimed(3)
	a.drained.Store(true)
	claimed(1)
	close(gate)
	a.ends(first, Done, "gate")
	b := newNode(t, url, "b", gated(nil)).start()
	second = a.ends(second, Done, "second")
	if second.Node != "b" {
		t.Errorf("it ran on %s", second.Node)
	}
	a.runsOn(third, "b")
	b.stop()
	third, _ = a.Get(t.Context(), third.ID)
	if third.Status != Queued || third.Node != "" || third.lost != 0 {
		t.Errorf("after the stop: %+v", third)
	}
}

func TestLongJobsSpreadOverTheNodes(t *testing.T) {
	url := database(t)
	a := newNode(t, url, "a", gated(nil)).start()
	all, err := a.Store(spec("gate"), spec("gate"), spec("gate"))
	a.must(err)
	a.runsOn(all[0], "a") // alone, it claims them all
	newNode(t, url, "b", gated(nil)).start().runsOn(all[1], "b")
	a.until("the third is nobody's", all[2], func(j Job) bool { return j.Node == "" })
}

func TestKeysTakeTurnsAndAHigherClassIsClaimedAtOnce(t *testing.T) {
	url := database(t)
	var mu sync.Mutex
	var order []string
	r := newNode(t, url, "a", func(_ context.Context, input string) (string, error) {
		mu.Lock()
		defer mu.Unlock()
		order = append(order, input)
		return "", nil
	})
	r.drained.Store(true)
	r.cfg.MaxQueue = 4 // so that it claims two at a time
	specs := slices.Repeat([]Spec{spec("bulk")}, 30)
	other, urgent := spec("other key"), spec("urgent")
	other.Ask.Key, urgent.Ask.Class = "other", config.Interactive
	all, err := r.start().Store(append(specs, other, urgent)...)
	r.must(err)
	r.drained.Store(false)
	for _, j := range all {
		r.ends(j, Done, "")
	}
	if slices.Index(order, "other key") > 15 || slices.Index(order, "urgent") > 15 {
		t.Errorf("the order was %q", order)
	}
}

// loseReply lets a write of a payload commit, and cuts the line before its reply has come.
func loseReply(db *sql.DB, r *rig, line *pgtest.Proxy, write func(), made string) {
	tx, err := db.Begin()
	r.must(err)
	_, err = tx.Exec("SELECT pg_advisory_xact_lock(1)")
	r.must(err)
	var writer sync.WaitGroup
	writer.Go(write)
	r.eventually("the write waits", func() bool {
		return number(r.T, db, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'") > 0
	})
	line.BlackHole()
	r.must(tx.Commit())
	r.eventually(made, func() bool { return number(r.T, db, "SELECT count(*) FROM jobs WHERE "+made) == 1 })
	line.Cut()
	writer.Wait()
}

func TestCommitWhoseReplyIsLost(t *testing.T) {
	url := database(t)
	db, line, gate := pgtest.Connect(t, url), pgtest.Through(t, url), make(chan struct{})
	var runs atomic.Int64
	r := newNode(t, line.URL, "a", func(ctx context.Context, input string) (string, error) {
		runs.Add(1)
		return gated(gate)(ctx, input)
	}).start()
	heal := func() {
		line.Heal()
		r.eventually("the database is back", func() bool { return r.fleetDispatcher().db.down() == nil && r.Reader.Ping() == nil })
	}
	j := r.submit(spec("gate"))
	r.eventually("it runs", func() bool { return runs.Load() == 1 })
	r.drained.Store(true)
	_, err := db.Exec(`CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;
		CREATE TRIGGER stall AFTER INSERT OR UPDATE ON payloads EXECUTE FUNCTION stall()`)
	r.must(err)

	loseReply(db, r, line, func() { _, err := r.Store(spec("nobody knows of it")); refusedWith(t, err, reason.StoreDown) }, "seq > 1")
	r.eventually("the node knows", func() bool { return r.fleetDispatcher().db.down() != nil })
	heal()
	r.eventually("the job of a caller who was refused is canceled", func() bool {
		return number(t, db, "SELECT count(*) FROM jobs WHERE status = 'canceled'") == 1
	})

	loseReply(db, r, line, func() { close(gate) }, "status = 'done'")
	r.eventually("it holds the result", func() bool { return r.heldFiles() == 1 && r.fleetDispatcher().db.down() != nil })
	heal()
	r.eventually("it lets go of it", func() bool { return r.heldFiles() == 0 })
	if r.ends(j, Done, "gate"); runs.Load() != 1 {
		t.Errorf("it ran %d times", runs.Load())
	}
}

func TestDamagedResultRunsItsJobAgain(t *testing.T) {
	url := database(t)
	line, gate := pgtest.Through(t, url), make(chan struct{})
	var runs atomic.Int64
	r := newNode(t, line.URL, "a", func(ctx context.Context, input string) (string, error) {
		run := runs.Add(1)
		_, err := gated(gate)(ctx, input)
		return fmt.Sprint("run ", run), err
	}).start()
	j := r.runsOn(r.submit(spec("gate")), "a")
	line.Cut()
	close(gate)
	r.eventually("it holds its result", func() bool { return r.heldFiles() == 1 })
	r.stop()
	r.must(os.Truncate(filepath.Join(r.dir, heldFolder, fmt.Sprint(j.seq, heldSuffix)), 10))
	line.Heal()
	r.start().ends(j, Done, "run 2")
}

// The statistics are from before the backlog, or from before a part of it, as when a batch has just come.
func TestNoPlanReadsTheBacklog(t *testing.T) {
	db := pgtest.Connect(t, database(t))
	fill := func(model string, n int) {
		_, err := db.Exec(`WITH added AS (INSERT INTO jobs (id, kind, route, owner, model, class, note, place, size, status, created_ms, keep_ms)
			SELECT $1::text || n, '', '', '', $1, 'batch', '', n, 1, 'queued', 1, 1 FROM generate_series(1, $2::int) n RETURNING seq)
			INSERT INTO payloads SELECT seq, '', '' FROM added`, model, n)
		if err != nil {
			t.Fatal(err)
		}
	}
	one, text := []int64{1}, []string{""}
	statements := map[string][]any{
		claimJobs:  {"me", []string{"last"}, []string{"batch"}, text, one, []int64{4}, []int64{4}, one, one},
		countJobs:  {},
		renewLease: {"me", 1000, ""},
		takeOver:   {"me", true, suspectAt},
		giveBack:   {one, false, suspectAt, one, "me"},
		finishJobs: {one, "me", []string{"few1"}, []int64{0}, []string{"done"}, one, text, one, one, one, text, [][]byte{nil}, one, one, [][]byte{{0}}},
		insertJobs: {[]string{"new"}, text, text, text, []string{"bulk"}, []string{"batch"}, text, text, text, text, one, one, one, one, [][]byte{nil}},
	}
	fill("few", 10)
	for _, step := range []func(){func() { fill("bulk", 3000); fill("last", 3000) }, func() { _, _ = db.Exec("ANALYZE") }} {
		if _, err := db.Exec("ANALYZE"); err != nil {
			t.Fatal(err)
		}
		step()
		for statement, args := range statements {
			var plan string
			if err := (replanning{db}).QueryRowContext(t.Context(), "EXPLAIN (ANALYZE, FORMAT JSON) "+statement, args...).Scan(&plan); err != nil {
				t.Fatal(err)
			}
			if rows := mostRows(gjson.Get(plan, "0.Plan")); rows > 100 {
				t.Errorf("a step reads %.0f rows: %s\n%s", rows, statement, plan)
			}
		}
	}
}

func mostRows(step gjson.Result) float64 {
	most := (step.Get("Actual Rows").Num + step.Get("Rows Removed by Filter").Num) * step.Get("Actual Loops").Num
	for _, below := range step.Get("Plans").Array() {
		most = max(most, mostRows(below))
	}
	return most
}
