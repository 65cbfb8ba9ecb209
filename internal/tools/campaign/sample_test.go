package campaign_test

import (
	"bytes"
	"context"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/tools/campaign"
	"drayman/internal/tools/campaign/report"
)

// sample imports a real agent's journal, which is kept outside the repository.
func sample(t *testing.T) *world {
	data, err := os.ReadFile("../../../../shared/samples/recovery-intents.txt")
	if os.IsNotExist(err) {
		t.Skip("the sample journal is not here")
	} else if err != nil {
		t.Fatal(err)
	}
	w := newWorld(t, openStore(t), 0)
	for _, want := range []int{310, 0} {
		result, err := w.store().Import(t.Context(), "sample", "sample", bytes.NewReader(data), false)
		if must(t, err); result.Intents != 310 || result.Added != want || result.Updated != 0 {
			t.Fatalf("got %+v, want %d added", result, want)
		}
	}
	return w
}

func TestSampleImport(t *testing.T) {
	long(t)
	s, err := report.Summarise(t.Context(), sample(t).store(), "", epoch)
	must(t, err)
	want := map[campaign.Status]int{
		campaign.CapacityDeferred: 253, campaign.AgeDeferred: 35, campaign.RecoveredActive: 10, campaign.UniquenessRejected: 10, campaign.Duplicate: 2,
	}
	if s.Intents != 310 || s.Pairs != 114 || s.Models != 104 || !maps.Equal(s.Statuses, want) ||
		s.Waste.Tasks != 10 || s.Waste.Repeats != 196 || s.Waste.MostTried[0].Attempts != 68 {
		t.Errorf("%+v", s)
	}
}

// replay shows each candidate to the agent when the journal first has it, and frees a slot whenever the journal
// got a task. A slot stays free until it is taken. The journal's own refusals are given, and the policy is the default.
func replay(t *testing.T, journal []campaign.Intent, seed uint64) (attempts int, longest time.Duration) {
	type event struct {
		at time.Time
		campaign.Intent
		slot bool
	}
	var events []event
	w, ctx := newWorld(t, openStore(t), 0), context.Background()
	young, pairs := map[string]bool{}, map[string]bool{}
	for _, i := range journal {
		if name := target(i.Card, i.Framework).Name; !slices.ContainsFunc(w.targets, func(t campaign.Settings) bool { return t.Name == name }) {
			w.targets = append(w.targets, target(i.Card, i.Framework))
			w.targets[len(w.targets)-1].ModelHub.UniquePerCard = false
		}
		young[i.Model] = young[i.Model] || i.Status != campaign.AgeDeferred
		events = append(events, event{i.Created, i, false})
		if i.Task != "" {
			completed, err := time.Parse(time.RFC3339, gjson.GetBytes(i.Journal, "completedAt").Str)
			must(t, err)
			events = append(events, event{completed.Truncate(time.Millisecond), i, true})
		}
		if message := map[campaign.Status]string{campaign.Duplicate: "already submitted", campaign.UniquenessRejected: "not unique"}[i.Status]; message != "" {
			w.service.Refuse(i.Model, message)
		}
	}
	slices.SortStableFunc(events, func(a, b event) int { return a.at.Compare(b.at) })
	w.policy.MaxAge, w.policy.Poll = 30*24*time.Hour, time.Hour // no task ends, so polling only costs the test time
	w.shelf.fits = func(repo string, t campaign.Settings) bool { return pairs[repo+t.Name] }
	a := w.agent()
	a.Chance = rand.New(rand.NewPCG(seed, 0)).Float64
	lanes, freed, taken := a.Steps(), map[string][]time.Time{}, 0
	for now, end := events[0].at, events[len(events)-1].at; !now.After(end); {
		w.clock.Sleep(ctx, now)
		w.shelf.models = nil
		for ; len(events) > 0 && !events[0].at.After(now); events = events[1:] {
			e, c := events[0], model(events[0].Model)
			if pair := e.Model + target(e.Card, e.Framework).Name; e.slot {
				w.service.Free(e.Card, 1)
				freed[e.Card] = append(freed[e.Card], now)
			} else if !pairs[pair] {
				if !young[e.Model] {
					c.Modified = epoch.AddDate(-1, 0, 0)
				}
				pairs[pair], w.shelf.models = true, append(w.shelf.models, c)
			}
		}
		next := end.Add(time.Second)
		if len(events) > 0 {
			next = events[0].at
		}
		if len(w.shelf.models) > 0 {
			must(t, a.Discover(ctx))
		}
		for _, step := range lanes {
			for {
				rested, until, err := step(ctx)
				if must(t, err); !until.IsZero() && until.Before(next) {
					next = until
				}
				if rested {
					break
				}
			}
		}
		tasks, _ := w.service.Tasks()
		for ; taken < len(tasks); taken++ {
			card := tasks[taken].Card
			longest, freed[card] = max(longest, now.Sub(freed[card][0])), freed[card][1:]
		}
		now = next
	}
	_, attempts = w.service.Tasks()
	if taken != 10 || attempts > 310/5 {
		t.Errorf("seed %d: %d of 10 slots were used, with %d attempts", seed, taken, attempts)
	}
	return attempts, longest
}

func replays(t *testing.T, seeds uint64) {
	// A line that only repeats an attempt changes nothing, but the last one ends the replay.
	journal, seen := sample(t).intents(), map[string]bool{}
	slices.SortStableFunc(journal, func(a, b campaign.Intent) int { return a.Created.Compare(b.Created) })
	last := journal[len(journal)-1].ID
	journal = slices.DeleteFunc(journal, func(i campaign.Intent) bool {
		key := i.Model + i.Card + i.Framework + string(i.Status)
		defer func() { seen[key] = true }()
		return seen[key] && i.ID != last
	})
	var attempts []int
	var waits []time.Duration
	for seed := range seeds {
		n, wait := replay(t, journal, seed)
		attempts, waits = append(attempts, n), append(waits, wait.Round(time.Minute))
	}
	slices.Sort(attempts)
	slices.Sort(waits)
	t.Logf("%d seeds: %d to %d attempts, median %d; the longest that a slot stood free: %s to %s, median %s",
		seeds, attempts[0], attempts[seeds-1], attempts[seeds/2], waits[0], waits[seeds-1], waits[seeds/2])
}

func TestSampleReplay(t *testing.T) {
	long(t)
	replays(t, 1)
}

func TestSoakSampleReplay(t *testing.T) {
	if os.Getenv("DRAYMAN_SOAK_ROUNDS") == "" {
		t.Skip("50 seeds are for `make soak`")
	}
	replays(t, 50)
}
