package campaign_test

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"fmt"
	"iter"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"drayman/internal/model/hub"
	"drayman/internal/store"
	"drayman/internal/store/pgtest"
	"drayman/internal/tools/campaign"
	"drayman/internal/tools/campaign/modelhub"
	"drayman/internal/tools/campaign/modelhub/modelhubtest"
	"drayman/internal/tools/campaign/screen"
)

func TestMain(m *testing.M) {
	_ = os.Setenv(modelhub.TokenVar, modelhubtest.Token)
	m.Run()
}

var epoch = time.Date(2026, 10, 18, 12, 0, 0, 0, time.UTC)

// clock jumps to whenever a sleeper wants to wake.
type clock struct{ ms atomic.Int64 }

func (c *clock) Now() time.Time                           { return time.UnixMilli(c.ms.Load()).UTC() }
func (c *clock) Sleep(_ context.Context, until time.Time) { c.ms.Store(until.UnixMilli()) }
func (c *clock) pass(d time.Duration)                     { c.ms.Add(d.Milliseconds()) }

// shelf is a hub whose models all fit, unless fits says otherwise.
type shelf struct {
	models []campaign.Candidate
	fits   func(repo string, t campaign.Settings) bool
	broken map[string]error
	reads  atomic.Int64
}

func (s *shelf) List(context.Context) iter.Seq2[campaign.Candidate, error] {
	return func(yield func(campaign.Candidate, error) bool) {
		for _, c := range s.models {
			if !yield(c, nil) {
				return
			}
		}
	}
}

func (s *shelf) Revision(context.Context, hub.Source) string { return "" }

func (s *shelf) Read(_ context.Context, src hub.Source) (screen.Facts, error) {
	s.reads.Add(1)
	c := s.models[slices.IndexFunc(s.models, func(c campaign.Candidate) bool { return c.Source == src })]
	return screen.Facts{Version: screen.FactsVersion, Revision: c.Revision, Info: hub.Info{Repo: src.Repo}}, s.broken[src.Repo]
}

func (s *shelf) Judge(f screen.Facts, t campaign.Settings) screen.Verdict {
	if s.fits != nil && !s.fits(f.Info.Repo, t) {
		return screen.Verdict{Answer: screen.No, Reason: "it does not fit"}
	}
	return screen.Verdict{Answer: screen.Plausible, WeightBytes: 1 << 30}
}

func model(repo string) campaign.Candidate {
	return campaign.Candidate{Source: hub.Source{Hub: hub.ModelScope, Repo: repo}, Revision: "r1"}
}

func target(card, framework string) campaign.Settings {
	return campaign.Settings{
		Name: card + " " + framework, Kind: campaign.KindModelHub, Card: card, Framework: framework, GPUs: 1, Context: 4096,
		ModelHub: campaign.ModelHub{
			URL: "http://127.0.0.1", Strategy: "s", Settle: 10 * time.Minute, Refusals: modelhubtest.Refusals, Command: []string{"serve"},
			UniquePerCard: true, // or lanes would wait for each other, and move the clock
		},
	}
}

// world is a store, a hub and a service. Nothing in it opens a socket.
type world struct {
	t       *testing.T
	db      *sql.DB
	clock   *clock
	shelf   *shelf
	service *modelhubtest.Service
	wire    http.RoundTripper
	policy  campaign.Policy
	targets []campaign.Settings
	lock    campaign.Lock
}

// migrated is an empty store, which is slow to make under the race detector.
var migrated struct {
	sync.Once
	file []byte
}

// long marks a test that takes a while on one goroutine, and so has nothing for the race detector.
func long(t *testing.T) {
	if t.Parallel(); testing.Short() {
		t.Skip("a long test")
	}
}

// openStore skips the syncs: these tests lose processes, not power.
func openStore(t *testing.T) *sql.DB {
	if strings.HasPrefix(t.Name(), "TestOnPostgreSQL/") {
		return pgtest.Open(t)
	}
	dir := t.TempDir()
	path := filepath.Join(dir, store.FileName)
	migrated.Do(func() {
		db, err := store.Open(t.Context(), dir)
		must(t, err)
		must(t, db.Close())
		migrated.file, err = os.ReadFile(path)
		must(t, err)
	})
	must(t, os.WriteFile(path, migrated.file, 0o600))
	db, err := store.Open(t.Context(), dir)
	must(t, err)
	t.Cleanup(func() { db.Close() })
	_, err = db.Exec("PRAGMA synchronous = OFF")
	must(t, err)
	return db
}

func newWorld(t *testing.T, db *sql.DB, models int, cards ...string) *world {
	var held sync.Map
	w := &world{t: t, db: db, clock: &clock{}, shelf: &shelf{}, service: modelhubtest.New(), policy: campaign.DefaultPolicy()}
	w.clock.ms.Store(epoch.UnixMilli())
	w.wire, w.lock = w.service, func(_ context.Context, lane string) (campaign.Claim, error) {
		if _, taken := held.LoadOrStore(lane, true); taken {
			return nil, nil
		}
		return campaign.Firm(func() { held.Delete(lane) }), nil
	}
	for n := range models {
		w.shelf.models = append(w.shelf.models, model(fmt.Sprint("org/m", n)))
	}
	for _, card := range cards {
		w.targets = append(w.targets, target(card, "vllm"))
	}
	return w
}

func (w *world) store() campaign.Store { return campaign.Store{DB: w.db} }

func (w *world) agent() *campaign.Agent {
	a := &campaign.Agent{
		File:  &campaign.File{Name: "test", Policy: w.policy, Targets: w.targets, Edition: fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, w.policy, w.targets)))},
		Store: w.store(), Scout: w.shelf, Targets: map[string]campaign.Target{}, Lock: w.lock, Clock: w.clock,
		Chance: func() float64 { return 0.5 }, Say: func(string) {},
	}
	for _, t := range w.targets {
		if t.Kind == campaign.KindModelHub {
			var err error
			a.Targets[t.Name], err = modelhub.New(t, w.wire)
			must(w.t, err)
		}
	}
	return a
}

// once is `campaign run`, by a new agent.
func (w *world) once() {
	w.t.Helper()
	must(w.t, w.agent().Run(w.t.Context(), campaign.Once))
}

func (w *world) intents() (all []campaign.Intent) {
	must(w.t, w.store().Each(w.t.Context(), "", func(i campaign.Intent) error { all = append(all, i); return nil }))
	return all
}

// want requires the intents' statuses, in the order of their making, and the number of submissions so far.
func (w *world) want(statuses string, submissions int) {
	w.t.Helper()
	var got []string
	for _, i := range w.intents() {
		got = append(got, string(i.Status))
	}
	if _, sent := w.service.Tasks(); strings.Join(got, " ") != statuses || sent != submissions {
		w.t.Fatalf("got %q after %d submissions\nwant %q after %d", strings.Join(got, " "), sent, statuses, submissions)
	}
}

func (w *world) finishAll() {
	w.service.Change(func(t *modelhubtest.Task) { t.Status = "success" })
}

type wire func(*http.Request) (*http.Response, error)

func (f wire) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
