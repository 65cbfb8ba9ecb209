package campaign

// This file is the agent's side of a fleet target. The agent only screens,
// queues and watches: the nodes take the intents from the store.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"drayman/internal/fleet"
	"drayman/internal/store"
	"drayman/internal/text/suggest"
	"drayman/internal/tools/campaign/screen"
)

const (
	fleetLane = "fleet:" // followed by the kind of hardware
	// inFleet is the SQL condition for intents that the fleet's nodes check.
	inFleet    = `lane LIKE '` + fleetLane + `%'`
	watchEvery = time.Second
)

// Order holds the campaign file's settings that a node needs and that the rest
// of the intent lacks.
type Order struct {
	Local     Local `json:"local"`
	MaxTasks  int   `json:"max_tasks,omitempty"`
	MaxPerDay int   `json:"max_per_day,omitempty"`
}

// policy returns a Policy with only the budgets set.
func (o Order) policy() Policy { return Policy{MaxTasks: o.MaxTasks, MaxPerDay: o.MaxPerDay} }

// ownLane reports whether a lane's tasks are drayman's own checks, and not a service's.
func ownLane(lane string) bool { return lane == KindLocal || strings.HasPrefix(lane, fleetLane) }

// OnFleet reports whether the file has a fleet target.
func (f *File) OnFleet() bool {
	return slices.ContainsFunc(f.Targets, func(t Settings) bool { return t.Kind == KindFleet })
}

// targets returns the file's targets, with each fleet target expanded into one
// for each kind of hardware that the fleet has now.
func (a *Agent) targets(ctx context.Context) ([]Settings, error) {
	if !a.File.OnFleet() {
		return a.File.Targets, nil
	}
	kinds, err := a.kinds(ctx)
	if err != nil {
		return nil, err
	}
	for _, k := range kinds {
		if larger, uneven := k.Uneven(); uneven {
			a.Say(fmt.Sprintf("%s: models are screened against %s, which has less memory than %s; `fleet: {kind: NAME}` in a node's file sets it apart",
				k.Name, k.Smallest().Name, larger))
		}
	}
	return spread(a.File.Targets, kinds)
}

func (a *Agent) kinds(ctx context.Context) ([]fleet.Kind, error) {
	if !store.Postgres(a.Store.DB) {
		return nil, errors.New("a fleet target needs the fleet's database: add its `store:` line to drayman.yaml, or name a node's file with -f")
	}
	return fleet.ReadKinds(ctx, a.Store.DB)
}

func spread(targets []Settings, kinds []fleet.Kind) (all []Settings, err error) {
	if len(kinds) == 0 {
		return nil, errors.New("the fleet has no nodes yet: start `drayman serve` with the same `store:` line")
	}
	var names []string
	for _, k := range kinds {
		names = append(names, k.Name)
	}
	for _, t := range targets {
		if t.Kind != KindFleet {
			all = append(all, t)
			continue
		}
		for _, name := range t.Fleet.Only {
			if !slices.Contains(names, name) {
				return nil, fmt.Errorf("target %q: no node is of the kind %.80q%s; the fleet has %s", t.Name, name, suggest.Hint(name, names), strings.Join(names, ", "))
			}
		}
		for _, k := range kinds {
			if len(t.Fleet.Only) == 0 || slices.Contains(t.Fleet.Only, k.Name) {
				room := k.Smallest().Room
				t.Card, t.Fleet.machine = k.Name, &screen.Machine{Budget: room.Budget, GPUs: room.GPUs, Unified: room.Unified}
				all = append(all, t)
			}
		}
	}
	return all, nil
}

// repeats reports whether two targets of a file would make the same intents.
func (t Settings) repeats(other Settings) bool {
	a, b := t.Fleet.Only, other.Fleet.Only
	return t.config() == other.config() && (len(a) == 0 || len(b) == 0 || slices.ContainsFunc(a, func(kind string) bool { return slices.Contains(b, kind) }))
}

// Backlog is a campaign's unfinished work for the nodes of one kind.
type Backlog struct {
	Kind    string `json:"kind"`
	Queued  int    `json:"queued"`
	Active  int    `json:"active"`
	Stalled string `json:"stalled,omitempty"` // why no node is working on it
}

func (b Backlog) String() string {
	if b.Stalled != "" {
		return fmt.Sprintf("%s: %d waiting, as %s", b.Kind, b.Queued+b.Active, b.Stalled)
	}
	return fmt.Sprintf("%s: %d left for its nodes, which go on by themselves", b.Kind, b.Queued+b.Active)
}

// Holds reports whether an intent is part of the backlog.
func (b Backlog) Holds(i Intent) bool {
	return i.lane == fleetLane+b.Kind && (i.Status.Waiting() || i.Status.Open())
}

// Backlogs returns the kinds for which a campaign, or any if the name is empty, has work left.
func (s Store) Backlogs(ctx context.Context, campaign string) (all []Backlog, err error) {
	if !store.Postgres(s.DB) {
		return nil, nil
	}
	all, err = s.countBacklogs(ctx, campaign)
	if err != nil || len(all) == 0 {
		return nil, err
	}
	kinds, err := fleet.ReadKinds(ctx, s.DB)
	for n, b := range all {
		var kind fleet.Kind
		if at := slices.IndexFunc(kinds, func(k fleet.Kind) bool { return k.Name == b.Kind }); at >= 0 {
			kind = kinds[at]
		}
		all[n].Stalled = kind.Stalled()
		if all[n].Stalled == "" && b.Active == 0 && err == nil {
			_, all[n].Stalled, err = s.nextInLine(ctx, campaign, fleetLane+b.Kind)
		}
	}
	return all, err
}

// watcher reports the nodes' progress on a campaign.
type watcher struct {
	*Agent
	since   time.Time         // on the database's clock, which is the one that nodes write
	stalled map[string]string // the last reason printed for each kind
}

// watcher returns a watcher, or nil if the file has no fleet target. It fails
// if the fleet lacks the hardware that a target names.
func (a *Agent) watcher(ctx context.Context) (*watcher, error) {
	if !a.File.OnFleet() {
		return nil, nil
	}
	kinds, err := a.kinds(ctx)
	if err == nil {
		_, err = spread(a.File.Targets, kinds)
	}
	if err != nil {
		return nil, err
	}
	now, err := databaseNow(ctx, a.Store.DB)
	return &watcher{a, now, map[string]string{}}, err
}

// run reports progress until the mode says to stop. In Once mode it returns at
// once, since the nodes carry on without an agent.
func (w *watcher) run(ctx context.Context, mode Mode) error {
	for faults := 0; mode != Once && ctx.Err() == nil; {
		done, err := w.look(ctx)
		wait := min(watchEvery, w.File.Policy.Poll)
		w.note(KindFleet, err)
		if err == nil {
			faults = 0
		} else {
			faults++
			if mode == UntilDone && faults >= maxFaults {
				return fmt.Errorf("watching the fleet: %w", err)
			}
			wait = min(w.File.Policy.Poll, watchEvery<<min(2*faults, 10))
			if ctx.Err() == nil {
				w.Say(fmt.Sprintf("watching the fleet: %v; trying again in %s", err, wait))
			}
		}
		if done && err == nil && mode == UntilDone {
			break
		}
		w.Clock.Sleep(ctx, w.Clock.Now().Add(wait))
	}
	return nil
}

func (w *watcher) look(ctx context.Context) (done bool, err error) {
	left, err := w.Store.Backlogs(ctx, w.File.Name)
	if err != nil {
		return false, err
	}
	// Read these after the backlog, so that the last verdict is printed before
	// the run ends.
	news, err := w.Store.list(ctx, `campaign = $1 AND `+inFleet+` AND attempts > 0 AND updated_ms > $2 ORDER BY updated_ms`, w.File.Name, millis(w.since))
	if err != nil {
		return false, err
	}
	for _, i := range news {
		text := fmt.Sprintf("%s: %s: %s", i.Card, i.Model, i.Status)
		if i.Verdict != nil && i.Verdict.Node != "" {
			text += " on " + i.Verdict.Node
		}
		w.Say(strings.TrimSuffix(text+": "+i.Reason, ": "))
		w.since = i.Updated
	}
	used, err := readSpent(ctx, w.Store.DB, w.File.Name, w.File.Policy, w.Clock.Now())
	budget, renewed := w.File.Policy.afford(used)
	done = true
	for _, b := range left {
		if b.Stalled != w.stalled[b.Kind] && b.Stalled != "" {
			w.Say(b.Kind + ": " + b.Stalled)
		}
		w.stalled[b.Kind], done = b.Stalled, done && b.Active == 0 && budget != "" && renewed.IsZero()
	}
	return done, err
}
