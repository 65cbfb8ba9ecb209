package campaign

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"drayman/internal/fleet"
	"drayman/internal/model/hub"
	"drayman/internal/store/pgtest"
	"drayman/internal/tools/campaign/screen"
)

// queue stores intents for some models on a kind.
func queue(t *testing.T, s Store, f *File, kind string, models ...string) {
	t.Helper()
	var entries []entry
	for _, name := range models {
		c := Candidate{Source: hub.Source{Hub: hub.HuggingFace, Repo: "org/" + name}}
		entries = append(entries, entry{Intent: newIntent(f, Settings{Kind: KindFleet, Card: kind}, c, time.Now())})
	}
	if err := s.enter(t.Context(), entries, []screen.Facts{}); err != nil {
		t.Fatal(err)
	}
}

// take requires that a node of the kind "k" gets that model, or none if it is empty.
func take(t *testing.T, s Store, node, want string) *Assignment {
	t.Helper()
	a, err := s.Take(t.Context(), Checker{Node: node, Kind: "k", Lease: time.Millisecond})
	got := ""
	if a != nil {
		got, a.by.Lease = strings.TrimPrefix(a.Request.Source.Repo, "org/"), time.Hour
		err = a.Renew(t.Context())
	}
	if err != nil || got != want {
		t.Fatalf("%s took %q, want %q: %v", node, got, want, err)
	}
	return a
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestNodesTakeEachIntentOnce(t *testing.T) {
	s, ctx := Store{pgtest.Open(t)}, t.Context()
	queue(t, s, &File{Name: "c"}, "k", strings.Fields("a b c d e f g h i j k l")...)
	queue(t, s, &File{Name: "c"}, "other", "a")
	var nodes sync.WaitGroup
	for n := range 4 {
		nodes.Go(func() {
			for {
				a, err := s.Take(ctx, Checker{Node: fmt.Sprint(n), Kind: "k", Lease: time.Hour})
				if a != nil {
					err = a.Conclude(ctx, Verdict{Status: Passed})
				}
				if err != nil {
					t.Error(err)
				}
				if a == nil || err != nil {
					return
				}
			}
		})
	}
	nodes.Wait()
	wantError(t, s.Each(ctx, "c", func(i Intent) error {
		if mine := i.Card == "k"; mine && (i.Status != Passed || i.Attempts != 1 || i.Verdict.Node == "") || !mine && i.Status != Queued {
			t.Errorf("%s on %s is %s after %d attempts", i.Model, i.Card, i.Status, i.Attempts)
		}
		return nil
	}), nil)
}

func TestANodeThatWasTakenOverWritesNothing(t *testing.T) {
	s, ctx := Store{pgtest.Open(t)}, t.Context()
	queue(t, s, &File{Name: "c"}, "k", "a")
	first := take(t, s, "one", "a")
	take(t, s, "two", "")
	wantError(t, first.Abandon(ctx), nil)
	second := take(t, s, "two", "a")
	wantError(t, first.Renew(ctx), ErrTakenOver)
	wantError(t, first.Conclude(ctx, Verdict{Status: Failed}), ErrTakenOver)
	wantError(t, first.GiveBack(ctx, "", false), ErrTakenOver)
	wantError(t, second.Conclude(ctx, Verdict{Status: Passed}), nil)
	wantError(t, first.Conclude(ctx, Verdict{Status: Failed}), ErrTakenOver)
	if got, err := s.About(ctx, "c", "org/a"); err != nil || got[0].Status != Passed || got[0].Verdict.Node != "two" {
		t.Fatalf("%+v, %v", got, err)
	}
}

func TestOneModelHoldsUpNoKind(t *testing.T) {
	s, ctx := Store{pgtest.Open(t)}, t.Context()
	queue(t, s, &File{Name: "c"}, "k", "faulty", "deadly")
	wantError(t, take(t, s, "n", "faulty").GiveBack(ctx, "drained", false), nil)
	wantError(t, take(t, s, "n", "faulty").GiveBack(ctx, "the hub is down", true), nil)
	for range maxCrashes {
		wantError(t, take(t, s, "n", "deadly").Abandon(ctx), nil)
	}
	take(t, s, "n", "faulty")
	if got, err := s.About(ctx, "c", "org/deadly"); err != nil || got[0].Status != Inconclusive {
		t.Fatalf("%+v, %v", got, err)
	}
}

func TestNodesKeepEachCampaignsBudget(t *testing.T) {
	s, ctx := Store{pgtest.Open(t)}, t.Context()
	total := &File{Name: "total", Policy: Policy{MaxTasks: 1}}
	queue(t, s, total, "k", "a", "b")
	queue(t, s, &File{Name: "daily", Policy: Policy{MaxPerDay: 1}}, "k", "c", "d")
	queue(t, s, &File{Name: "free"}, "k", "e")
	for _, model := range []string{"a", "c", "e"} {
		wantError(t, take(t, s, "n", model).Conclude(ctx, Verdict{Status: Passed}), nil)
	}
	take(t, s, "n", "")
	if _, why, err := s.nextInLine(ctx, "daily", fleetLane+"k"); err != nil || !strings.Contains(why, "per_day (1) is used up") {
		t.Errorf("it waits as %q: %v", why, err)
	}
	w := &watcher{&Agent{File: total, Store: s, Clock: WallClock{}, Say: func(string) {}}, time.Time{}, map[string]string{}}
	if done, err := w.look(ctx); !done || err != nil {
		t.Fatalf("--wait would go on after max_tasks: %v", err)
	}
	wantError(t, s.withdrawKinds(ctx, total, nil, time.Now()), nil)
	if left, err := s.Backlogs(ctx, ""); err != nil || len(left) != 1 || left[0].Queued != 1 || !strings.Contains(left[0].Stalled, "has none") {
		t.Fatalf("%+v, %v", left, err)
	}
}

func TestAFleetTargetSpreadsOverKinds(t *testing.T) {
	kinds := []fleet.Kind{{Name: "a100", Nodes: make([]fleet.Node, 2)}, {Name: "l4", Nodes: make([]fleet.Node, 1)}}
	for targets, want := range map[string]string{
		"Fleet":                            "fleet:a100 fleet:l4",
		"[local, fleet]":                   "local fleet:a100 fleet:l4",
		"\n  fleet:\n":                     "fleet:a100 fleet:l4",
		"{x: {only: L4}, y: {only: a100}}": "fleet:l4 fleet:a100",
		"{x: {kind: fleet, only: [a10]}}":  `target "x": no node is of the kind "a10" (did you mean "a100"?); the fleet has a100, l4`,
	} {
		f, err := load(t, t.TempDir(), "sources: hf:a/b\ntargets: "+targets)
		wantError(t, err, nil)
		var got []string
		all, err := spread(f.Targets, kinds)
		if err != nil {
			got = []string{err.Error()}
		}
		for _, target := range all {
			got = append(got, target.lane())
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q gives %q, want %q", targets, got, want)
		}
	}
}
