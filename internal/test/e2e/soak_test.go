package e2e

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/engine/checkpoint"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/sys/sleep"
)

const (
	soakClients = 10
	// soakLimit is the time in which an interactive request must have its answer or its error.
	soakLimit = 2 * time.Minute
	// succeeded is the outcome of a request that got the right answer, and of a fault that had its effect.
	succeeded = "ok"
)

// soak is one server under a mix of requests and faults. The seed fixes what each client and each fault does in
// turn, but not how they interleave.
type soak struct {
	*server
	seed    uint64
	length  time.Duration
	pace    time.Duration // about the time between two faults of a kind
	weights map[string]string
	ownDisk bool
	client  *http.Client
	ledger  ledger

	editing sync.Mutex
	edition edition

	mu       sync.Mutex
	tallies  map[string]*tally
	jobs     map[string]string // the text that each must give, if known
	batches  map[string]int    // lines
	failures int
}

type tally struct {
	outcomes map[string]int
	longest  time.Duration
}

// TestSoakOfEveryKind takes a few seconds, or with DRAYMAN_SOAK_ROUNDS most of a second for each round.
// DRAYMAN_SOAK_SEED repeats a run.
func TestSoakOfEveryKind(t *testing.T) {
	k := newSoak(t)
	k.Logf("seed %d, for %v; a disk of its own: %v", k.seed, k.length, k.ownDisk)
	k.weights = map[string]string{"x": gguftest.Chat(t), "y": gguftest.File(t, gguftest.Spec{Seed: 2}), "vectors": gguftest.Embedder(t)}
	k.weights["mapped"] = k.path("mapped")
	k.write("mapped", "")
	k.must(os.Truncate(k.weights["mapped"], 256<<20))
	k.edit(func(*edition) {})
	k.startWith("serve")
	before := k.inventory()
	stopWatching := k.watchJobs()

	memory := k.endure()
	k.settleJobs()
	stopWatching()
	k.Log("\n" + k.table())
	k.judgeMix()
	k.recovers()

	var leaks []string
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		k.unloadAll()
		leaks = k.inventory().beyond(before)
		if len(leaks) == 0 {
			break
		}
	}
	if len(leaks) > 0 {
		k.Errorf("these have leaked:\n%s\n\n%.20000s", strings.Join(leaks, "\n"), k.probe().Stacks)
	}
	summary, grown := growth(memory)
	k.Log(summary)
	if grown && k.length >= time.Minute { // a shorter run is all warming up
		k.Error("memory is not flat")
	}
	if _, after, found := strings.Cut(k.log(), "panic"); found {
		k.Errorf("the log has a panic%.3000s", after)
	}
}

func newSoak(t *testing.T) *soak {
	if testing.Short() {
		t.Skip("too slow for -short")
	}
	k := &soak{
		server: newServer(t), seed: 1, length: 2 * time.Second, pace: 400 * time.Millisecond,
		client:  &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: soakClients}},
		ledger:  ledger{endings: map[string]string{}, events: map[string]int{}},
		tallies: map[string]*tally{}, jobs: map[string]string{}, batches: map[string]int{},
	}
	if text := os.Getenv("DRAYMAN_SOAK_ROUNDS"); text != "" {
		rounds, err := strconv.Atoi(text)
		k.must(err)
		k.seed, k.length, k.pace = rand.Uint64N(1e6), time.Duration(rounds)*900*time.Millisecond, 4*time.Second
	}
	var err error
	k.seed, err = strconv.ParseUint(cmp.Or(os.Getenv("DRAYMAN_SOAK_SEED"), fmt.Sprint(k.seed)), 10, 64)
	k.must(err)
	k.env = append(k.env, probeVar+"="+k.path("probe"))
	k.prepareDisk()
	return k
}

// endure runs the clients and the faults, and returns the server's memory over that time.
func (k *soak) endure() (memory []probe) {
	ctx, cancel := context.WithTimeout(k.Context(), k.length)
	defer cancel()
	var all sync.WaitGroup
	for i := range soakClients {
		all.Go(func() { k.visit(ctx, k.dice(i)) })
	}
	// The mix mostly waits for swaps. These bring the numbers that make a small leak in each request show. They
	// rest half of the time, since without a lull the lower classes have only a tenth of the machine.
	for i := range 2 {
		all.Go(func() {
			for d, began := k.dice(50+i), time.Now(); sleep.For(ctx, d.upTo(5*time.Millisecond)); {
				if time.Since(began)/k.pace%2 == 1 {
					continue
				}
				v := k.newVisitor(d)
				k.try("chat, quick", func() string { return v.scriptedChat("tools", d.oneIn(2)) })
			}
		})
	}
	for i, f := range soakFaults {
		all.Go(func() {
			for d := k.dice(100 + i); sleep.For(ctx, d.upTo(2*k.pace*time.Duration(f.rarity))); {
				k.try(f.name, func() string { return f.strike(k, d) })
			}
		})
	}
	all.Go(func() { k.watchBudget(ctx) })
	defer k.watchCheckpoints()()
	for sleep.For(ctx, k.length/min(60, k.length/time.Second+2)) {
		memory = append(memory, k.probe())
	}
	all.Wait()

	k.catchUp()
	return memory
}

// catchUp goes on with whatever has yet to succeed, so that a slow machine covers as much as a quick one.
func (k *soak) catchUp() {
	ctx, cancel := context.WithTimeout(k.Context(), soakLimit)
	defer cancel()
	var all sync.WaitGroup
	insist := func(name string, d dice, do func(dice) string) {
		all.Go(func() {
			for pause := time.Duration(0); k.count(name, succeeded) == 0 && !k.Failed() && sleep.For(ctx, pause); pause += 50 * time.Millisecond {
				k.forgive()
				k.try(name, func() string { return do(d) })
			}
		})
	}
	for i, f := range soakFaults {
		insist(f.name, k.dice(200+i), func(d dice) string { return f.strike(k, d) })
	}
	all.Wait()
	k.edit(func(e *edition) { *e = edition{y: e.y} })
	for i, kind := range soakKinds {
		insist(kind.name, k.dice(300+i), func(d dice) string { return kind.send(&visitor{soak: k, dice: d}) })
	}
	all.Wait()
}

type dice struct{ *rand.Rand }

func (k *soak) dice(stream int) dice { return dice{rand.New(rand.NewPCG(k.seed, uint64(stream)))} }

func (d dice) oneIn(n int) bool                       { return d.IntN(n) == 0 }
func (d dice) pick(choices ...string) string          { return choices[d.IntN(len(choices))] }
func (d dice) upTo(limit time.Duration) time.Duration { return time.Duration(d.Int64N(int64(limit))) }

func (k *soak) try(name string, do func() string) {
	began := time.Now()
	outcome := do()
	k.note(name, outcome, time.Since(began))
}

func (k *soak) note(name, outcome string, took time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	t := cmp.Or(k.tallies[name], &tally{outcomes: map[string]int{}})
	t.outcomes[outcome]++
	t.longest, k.tallies[name] = max(t.longest, took), t
}

func (k *soak) count(name, outcome string) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return cmp.Or(k.tallies[name], &tally{}).outcomes[outcome]
}

// broken fails the test for a broken promise, and returns that as an outcome.
func (k *soak) broken(format string, args ...any) string {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.failures++
	if k.failures <= 20 {
		k.Errorf("%s %s", time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
	}
	return "BROKEN"
}

// watchBudget requires that the four large models are never awake at once, which no edition has room for.
func (k *soak) watchBudget(ctx context.Context) {
	for sleep.For(ctx, 50*time.Millisecond) {
		awake := 0
		for _, m := range k.status("models").Array() {
			name := m.Get("name").Str
			for _, state := range m.Get("workers.#.state").Array() {
				if state.Str == "sleeping" {
					k.note("seen asleep", name, 0)
				} else if slices.Contains([]string{"a", "b", "x", "y"}, name) && state.Str != "stopping" {
					awake++
				}
			}
		}
		if awake > 3 {
			k.broken("%d large workers are awake", awake)
		}
	}
}

// watchCheckpoints counts the files that come, until the result is called.
func (k *soak) watchCheckpoints() (stop func()) {
	ctx, cancel := context.WithCancel(k.Context())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for seen := map[string]bool{}; sleep.For(ctx, 10*time.Millisecond); {
			files, _ := os.ReadDir(checkpoint.Dir(k.state()))
			for _, f := range files {
				if kind, _, _ := strings.Cut(f.Name(), "-"); !seen[f.Name()] {
					seen[f.Name()] = true
					k.note("files: checkpoints", kind, 0)
				}
			}
		}
	})
	return func() { cancel(); watcher.Wait() }
}

// watchJobs fills the ledger from the stream of events. The result requires one last event of each job.
func (k *soak) watchJobs() (stop func()) {
	ctx, cancel := context.WithCancel(k.Context())
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, k.url+"/drayman/v1/events", nil)
	k.must(err)
	resp, err := httpClient.Do(req)
	k.must(err)
	var reader sync.WaitGroup
	reader.Go(func() {
		defer resp.Body.Close()
		eachEvent(resp.Body, func(j gjson.Result) { k.ledger.saw(k.server, j, true) })
	})
	return func() {
		defer reader.Wait()
		defer cancel()
		for id := range k.jobs {
			k.until("the end of "+id+" is announced", func() bool {
				k.ledger.mu.Lock()
				defer k.ledger.mu.Unlock()
				return k.ledger.events[id] > 0
			})
		}
	}
}

// forgive ends every back-off, which would otherwise keep a model out of the mix for minutes.
func (k *soak) forgive() { k.post("/admin/unquarantine/accelerator", nil, nil) }

// settleJobs requires an end of every job and batch that was accepted.
func (k *soak) settleJobs() {
	deadline := time.Now().Add(soakLimit)
	await := func(path, ended string) gjson.Result {
		for {
			j := gjson.Parse(k.get(path, nil).body)
			if j.Get(ended).Raw != "[]" {
				return j
			} else if time.Now().After(deadline) {
				k.Fatalf("%s has not ended: %s\n%s\n%s", path, j.Raw, k.status("@this").Raw, k.table())
			}
			k.forgive()
			time.Sleep(20 * time.Millisecond)
		}
	}
	for id, text := range k.jobs {
		j := await(jobsPath+"/"+id, "[ended_at]")
		k.ledger.saw(k.server, j, false)
		outcome := cmp.Or(j.Get("error.code").Str, succeeded)
		// No job here has a fault of its own. Only the edge contract's jobs fail when their model does not start.
		mayFail := j.Get("route").Str != chatPath && outcome != "internal_error" || outcome == "canceled"
		if got := j.Get("outputs.choices.0.message.content").Str; outcome != succeeded && !mayFail || outcome == succeeded && text != "" && got != text {
			outcome = k.broken("a job ended as %.600s", j.Raw)
		}
		k.note("ends: jobs", outcome, 0)
	}
	for id, lines := range k.batches {
		b := await("/v1/batches/"+id, `[status,status].#(%"*ed")#`)
		k.note("ends: batches", b.Get("status").Str, 0)
		results, ids := 0, map[string]bool{}
		for _, file := range b.Get("[output_file_id,error_file_id]").Array() {
			if file.Str != "" {
				for _, r := range k.results(file.Str) {
					results, ids[r.Get("custom_id").Str] = results+1, true
				}
			}
		}
		if status := b.Get("status").Str; results != len(ids) || status != "cancelled" && results != lines {
			k.broken("a batch of %d lines has %d results for %d of them: %s", lines, results, len(ids), b.Raw)
		}
	}
}

// judgeMix requires that the run was what it claims to be.
func (k *soak) judgeMix() {
	good, all := 0, 0
	for _, kind := range soakKinds {
		k.equal(kind.name+" has succeeded", k.count(kind.name, succeeded) > 0, true)
		for outcome, n := range cmp.Or(k.tallies[kind.name], &tally{}).outcomes {
			if outcome != vanished {
				all += n
			}
		}
		good += k.count(kind.name, succeeded)
	}
	for _, f := range soakFaults {
		k.equal(f.name+" has had its effect", k.count(f.name, succeeded) > 0, true)
	}
	totals := map[string]float64{}
	for series, value := range k.samples() {
		name, _, _ := strings.Cut(series, "{")
		totals[name] += value
	}
	k.Logf("%d of %d requests succeeded, beside %v loads, %v swaps and %v interruptions",
		good, all, totals["loads_total"], totals["swaps_total"], totals["interruptions_total"])
	k.equal("a healthy share succeeded", 2*good > all || k.length < time.Minute && 3*good > all, true)
	k.equal("there were swaps and interruptions", totals["swaps_total"] > 0 && totals["interruptions_total"] > 0, true)
}

// recovers requires that the faults have left no model unable to serve.
func (k *soak) recovers() {
	k.forgive()
	k.chat("a", "b", "tools", "liar")
	k.generate("x")
	k.generate("y")
}

func (k *soak) unloadAll() {
	k.client.CloseIdleConnections()
	for _, name := range k.status(`models.#(workers.#>0)#.name`).Array() {
		k.post("/drayman/v1/models/"+name.Str+"/unload", nil, nil)
	}
}

// state is the state folder as the server sees it.
func (k *soak) state() string {
	return filepath.Join("/proc", strconv.Itoa(k.cmd.Process.Pid), "root", k.path("state"))
}

func (k *soak) table() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "KIND\tOK\tLONGEST\tOTHER OUTCOMES")
	for _, name := range slices.Sorted(maps.Keys(k.tallies)) {
		t := k.tallies[name]
		var others []string
		for _, outcome := range slices.Sorted(maps.Keys(t.outcomes)) {
			if outcome != succeeded {
				others = append(others, fmt.Sprint(t.outcomes[outcome], " ", outcome))
			}
		}
		fmt.Fprintf(w, "%s\t%d\t%.1fs\t%s\n", name, t.outcomes[succeeded], t.longest.Seconds(), strings.Join(others, ", "))
	}
	k.must(w.Flush())
	return text.String()
}
