package e2e

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/store/pgtest"
)

// audit has the database itself note each change of a job's node or status.
const audit = `CREATE TABLE audit (id text, was_on text, is_on text, was text, status text, lost bool);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
	INSERT INTO audit VALUES (NEW.id, OLD.node, NEW.node, OLD.status, NEW.status, NEW.lost > OLD.lost); RETURN NULL;
END $$;
CREATE TRIGGER audit AFTER UPDATE OF node, status ON jobs FOR EACH ROW EXECUTE FUNCTION audit()`

const (
	tokenTime = 2 * time.Millisecond
	// A pilot is a job that is still running on its second node when the first comes back.
	pilotTokens = 450
)

// ordeal is three nodes, each behind a line that can fail, and clients that keep submitting and reading.
type ordeal struct {
	*server
	nodes    []*fleetNode
	lines    map[*fleetNode]*pgtest.Proxy
	postgres *pgtest.Server
	db       *sql.DB
	client   *http.Client
	pilots   int

	mu       sync.Mutex
	urls     [3]string
	victim   *fleetNode
	accepted map[string]string // idempotency key to job
	order    []string          // the jobs
	results  map[string]string // job to the first result that anyone read
	refusals atomic.Int64      // because the database was down
}

func TestFleetLosesNoJob(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits out leases")
	}
	newOrdeal(t).endure(1, 600)
}

func TestFleetSoakLosesNoJob(t *testing.T) {
	if os.Getenv("DRAYMAN_SOAK_ROUNDS") == "" {
		t.Skip("DRAYMAN_SOAK_ROUNDS is not set")
	}
	newOrdeal(t).endure(8, 10_000)
}

func newOrdeal(t *testing.T) *ordeal {
	o := &ordeal{
		nodes: newNodes(t, "n0", "n1", "n2"), lines: map[*fleetNode]*pgtest.Proxy{}, accepted: map[string]string{}, results: map[string]string{},
		client: &http.Client{Timeout: time.Second, Transport: &http.Transport{MaxIdleConnsPerHost: 8}},
	}
	t.Cleanup(o.client.CloseIdleConnections)
	var url string
	o.postgres, url = pgtest.Own(t, pgtest.Options{Durable: true})
	o.server, o.db = o.nodes[0].server, pgtest.Connect(t, url)
	_, err := o.db.Exec(audit)
	o.must(err)
	for _, n := range o.nodes {
		o.lines[n] = pgtest.Through(t, url)
		n.store, n.lease = o.lines[n].URL, "800ms"
		// On a loaded machine so short a lease is also lost by chance, which must not use up a job.
		n.setUp(object{"m": n.model(script{Name: n.name, Interval: tokenTime, Stamp: true}, object{"slots": 4, "hot": true})}, object{"jobs": object{"attempts": 100}})
		o.launch(n)
	}
	return o
}

func (o *ordeal) launch(n *fleetNode) {
	n.start()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.urls[slices.Index(o.nodes, n)] = n.url
}

// endure has every fault happen once in each round, in a seeded order, with its share of the jobs under way.
func (o *ordeal) endure(rounds, jobs int) {
	faults := []func(){o.killForGood, o.killBriefly, o.freeze, o.cut, o.blackHole, o.restartDatabase, o.crashDatabase}
	ctx, stop := context.WithCancel(o.Context())
	var submitters, readers sync.WaitGroup
	defer func() { stop(); submitters.Wait(); readers.Wait() }()
	keys := make(chan string, jobs)
	for i := range uint64(6) {
		submitters.Go(func() { o.submitAll(ctx, rand.New(rand.NewPCG(1, i)), keys) })
	}
	for i := range uint64(2) {
		readers.Go(func() { o.readAll(ctx, rand.New(rand.NewPCG(2, i))) })
	}
	random, sent := rand.New(rand.NewPCG(3, 0)), 0
	for round := range rounds {
		for i, f := range random.Perm(len(faults)) {
			first, share := sent, jobs*(round*len(faults)+i+1)/(rounds*len(faults))
			submitters.Go(func() { // spread over the time that a fault lasts
				for n := first; n < share && ctx.Err() == nil; n++ {
					keys <- fmt.Sprint("k", n)
					time.Sleep(time.Second / time.Duration(share-first))
				}
			})
			sent = share
			time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
			faults[f]()
			o.until("its share is accepted", func() bool { o.mu.Lock(); defer o.mu.Unlock(); return len(o.accepted) == sent+o.pilots })
		}
	}
	o.until("all have ended", func() bool { return o.count("SELECT count(*) FROM jobs WHERE status = 'queued'") == 0 })
	stop()
	readers.Wait()
	o.judge(jobs + o.pilots)
}

func (o *ordeal) judge(jobs int) {
	early := len(o.results)
	random := rand.New(rand.NewPCG(4, 0))
	for key, id := range o.accepted {
		var j gjson.Result
		o.until(id+" can be read", func() bool { j = o.read(random, id); return j.Exists() })
		if want := fmt.Sprintf("cmpl-%s %s ", j.Get("node").Str, key); j.Get("status").Str != "done" || !strings.HasPrefix(j.Get("outputs.id").Str, want) {
			o.Fatalf("want a result that begins with %q, got %s", want, j.Raw)
		}
	}
	o.equal("jobs", o.count("SELECT count(*) FROM jobs"), jobs)
	o.equal("final states written", o.count("SELECT count(*) FROM audit WHERE status != 'queued'"), jobs)
	o.equal("results of a node that had lost the job", o.count("SELECT count(*) FROM audit WHERE status != 'queued' AND was_on != is_on"), 0)
	o.equal("claims on a job that another had", o.count("SELECT count(*) FROM audit WHERE status = 'queued' AND was_on != is_on"), 0)
	o.equal("counted as done", o.count("SELECT sum(n) FROM job_counts WHERE state = 'done'"), jobs)
	o.equal("counted as open", o.count("SELECT sum(n) FROM job_counts WHERE state != 'done'"), 0)
	o.equal("some were read during the faults", early > 0, true)
	o.equal("some were refused while the database was down", o.refusals.Load() > 0, true)
	o.Logf("%d jobs, %d takeovers, %d refusals, %d results read during the faults",
		jobs, o.count("SELECT count(*) FROM audit WHERE lost"), o.refusals.Load(), early)
}

// count waits for the database.
func (o *ordeal) count(query string, args ...any) int {
	o.Helper()
	var n sql.NullInt64
	o.until(query, func() bool { return o.db.QueryRow(query, args...).Scan(&n) == nil })
	return int(n.Int64)
}

// call asks a node that is picked by chance. The status is zero without a whole reply.
func (o *ordeal) call(random *rand.Rand, method, path, body, key string) (int, gjson.Result) {
	o.mu.Lock()
	i := random.IntN(len(o.urls))
	if o.nodes[i] == o.victim && random.IntN(20) > 0 { // or all clients would soon be waiting for it, and the others idle
		i = (i + 1) % len(o.urls)
	}
	url := o.urls[i]
	o.mu.Unlock()
	req, _ := http.NewRequest(method, url+path, strings.NewReader(body)) // its parts are valid
	req.Header = http.Header{"Prefer": {"respond-async"}, "Idempotency-Key": {key}, "Content-Type": {"application/json"}}
	resp, err := o.client.Do(req)
	if err != nil {
		return 0, gjson.Result{}
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if err != nil {
		return 0, gjson.Result{}
	}
	v := gjson.ParseBytes(reply)
	if resp.StatusCode == http.StatusServiceUnavailable && v.Get("error.code").Str == "store_unavailable" && resp.Header.Get("Retry-After") != "" {
		o.refusals.Add(1)
	} else if resp.StatusCode >= http.StatusBadRequest {
		o.Errorf("%s %s: %s: %s", method, path, resp.Status, reply)
	}
	return resp.StatusCode, v
}

// submitOne tries once, and returns the job if it was accepted.
func (o *ordeal) submitOne(random *rand.Rand, key string, tokens int) string {
	body := fmt.Sprintf(`{"model": "m", "user": %q, "max_tokens": %d, "messages": [{"role": "user", "content": "Hello"}]}`, key, tokens)
	status, reply := o.call(random, http.MethodPost, "/v1/chat/completions", body, key)
	if status != http.StatusAccepted {
		return ""
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.accepted[key], o.order = reply.Get("job_id").Str, append(o.order, reply.Get("job_id").Str)
	return o.accepted[key]
}

func (o *ordeal) submitAll(ctx context.Context, random *rand.Rand, keys <-chan string) {
	for ctx.Err() == nil {
		select {
		case key := <-keys:
			for tokens := 1 + random.IntN(20); o.submitOne(random, key, tokens) == "" && ctx.Err() == nil; {
				time.Sleep(10 * time.Millisecond)
			}
		case <-ctx.Done():
		}
	}
}

// readAll mostly reads the latest jobs, whose results a late node would overwrite.
func (o *ordeal) readAll(ctx context.Context, random *rand.Rand) {
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		o.mu.Lock()
		latest := o.order[max(len(o.order)-300, 0):]
		o.mu.Unlock()
		if len(latest) > 0 {
			o.read(random, latest[random.IntN(len(latest))])
		}
	}
}

// read requires that a job which was seen to have ended looks the same ever after.
func (o *ordeal) read(random *rand.Rand, id string) gjson.Result {
	o.mu.Lock()
	before := o.results[id]
	o.mu.Unlock()
	status, j := o.call(random, http.MethodGet, jobsPath+"/"+id, "", "")
	if status != http.StatusOK {
		return gjson.Result{}
	}
	now := j.Get("[status,node,outputs]").Raw
	if before != "" && now != before {
		o.Errorf("job %s had ended with %s, and now has %s", id, before, now)
	} else if before == "" && j.Get("ended_at").Exists() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.results[id] = now
	}
	return j
}

// strike does harm to a node that runs a long job, and mends it once that job has been taken from it. It
// tries again if the job ended before the harm, so that no fault goes by without a takeover.
func (o *ordeal) strike(harm, mend func(*fleetNode)) {
	random := rand.New(rand.NewPCG(5, uint64(o.pilots)))
	for taken, tries := false, 0; !taken; tries++ {
		if tries == 10 {
			o.Fatal("no job was taken from a node that had failed")
		}
		o.pilots++
		var id, node, status string
		var claim int
		o.until("a pilot is accepted", func() bool { id = o.submitOne(random, fmt.Sprint("pilot", o.pilots), pilotTokens); return id != "" })
		look := func() (started bool) {
			_ = o.db.QueryRow("SELECT coalesce(node, ''), status, claim, started_ms IS NOT NULL FROM jobs WHERE id = $1", id).Scan(&node, &status, &claim, &started)
			return started // false while the database is down
		}
		o.until("the pilot runs", look)
		first, victim := claim, o.nodes[slices.IndexFunc(o.nodes, func(n *fleetNode) bool { return n.name == node })]
		func() {
			o.avoid(victim)
			defer o.avoid(nil)
			harm(victim)
			defer mend(victim)
			o.until("the pilot is taken over", func() bool { return look() && (claim > first || status != "queued") })
		}()
		taken = claim > first && o.count("SELECT count(*) FROM audit WHERE id = $1 AND was_on = $2 AND lost", id, victim.name) > 0
	}
}

func (o *ordeal) avoid(n *fleetNode) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.victim = n
}

func (o *ordeal) kill(n *fleetNode) {
	n.stop(syscall.SIGKILL)
	o.equal("its end", n.cmd.ProcessState.String(), "signal: killed")
}

func (o *ordeal) killForGood() { o.strike(o.kill, o.launch) }

func (o *ordeal) killBriefly() {
	o.strike(func(n *fleetNode) { o.kill(n); o.launch(n) }, func(*fleetNode) {})
}

func (o *ordeal) freeze() {
	o.strike(func(n *fleetNode) { o.must(n.cmd.Process.Signal(syscall.SIGSTOP)) }, func(n *fleetNode) { o.must(n.cmd.Process.Signal(syscall.SIGCONT)) })
}

func (o *ordeal) heal(n *fleetNode) { o.lines[n].Heal() }
func (o *ordeal) cut()              { o.strike(func(n *fleetNode) { o.lines[n].Cut() }, o.heal) }
func (o *ordeal) blackHole()        { o.strike(func(n *fleetNode) { o.lines[n].BlackHole() }, o.heal) }

func (o *ordeal) restartDatabase() { o.outage(o.postgres.Stop, "database system was shut down at") }
func (o *ordeal) crashDatabase()   { o.outage(o.postgres.Crash, "automatic recovery in progress") }

func (o *ordeal) outage(stop func(), trace string) {
	before, refusals := strings.Count(o.postgres.Log(), trace), o.refusals.Load()
	stop()
	o.until("a client is refused", func() bool { return o.refusals.Load() > refusals })
	o.must(o.postgres.Resume())
	o.equal("times that the database said "+trace, strings.Count(o.postgres.Log(), trace), before+1)
}
