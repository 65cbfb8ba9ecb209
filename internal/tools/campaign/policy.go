package campaign

// This file is the agent's policy. It has no I/O, clock or chance: those are its arguments.

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"drayman/internal/text/size"
	"drayman/internal/tools/campaign/screen"
)

// Policy says which models are wanted, and how hard the targets are pressed. A zero limit is none.
type Policy struct {
	MinAge, MaxAge   time.Duration // since the model last changed
	MinSize, MaxSize int64         // of the weights
	Tasks            []string      // task types
	SkipUnknown      bool          // submits only what screening calls plausible

	MaxTasks  int // for the whole campaign
	MaxPerDay int // submissions in any 24 hours, refused ones included

	Backoff, MaxBackoff time.Duration
	Poll                time.Duration // between looks at running tasks
	Rescan              time.Duration // between readings of the sources, while watching
}

const (
	day = 24 * time.Hour
	// Refusals are what a service minds, and slots there last for many hours, so the wait grows fast. Tries that
	// are saved early on pay for a lower MaxBackoff, which is what bounds how long a freed slot stands empty.
	backoffFactor = 4
	jitter        = 0.2
	// maxCrashes is how often a local model may take the agent with it.
	maxCrashes = 3
	// missingFor is how old a task must be before its absence from the target ends it.
	missingFor = day
	// refusalTakes is ample for a uniqueness refusal, which has been seen to come within 2 s.
	refusalTakes = 5 * time.Second
)

// DefaultPolicy is that of a file without one.
func DefaultPolicy() Policy {
	return Policy{Backoff: 15 * time.Minute, MaxBackoff: 210 * time.Minute, Poll: time.Minute, Rescan: time.Hour}
}

// admit judges a candidate by what its listing says, which costs no request.
func (p Policy) admit(now time.Time, c Candidate) (Status, string) {
	age := now.Sub(c.Modified)
	switch {
	case len(p.Tasks) > 0 && c.Task != "" && !slices.Contains(p.Tasks, strings.ToLower(c.Task)):
		return ScreenedOut, fmt.Sprintf("its task type is %s, and the policy wants %s", c.Task, strings.Join(p.Tasks, " or "))
	case c.Modified.IsZero():
	case p.MinAge > 0 && age < p.MinAge:
		return AgeDeferred, "too new for min_age until " + c.Modified.Add(p.MinAge).UTC().Format("2006-01-02 15:04 UTC")
	case p.MaxAge > 0 && age > p.MaxAge:
		return AgeDeferred, "too old for max_age: last changed " + c.Modified.UTC().Format(time.DateOnly)
	}
	return Queued, ""
}

// accept judges a candidate by its screening for one target.
func (p Policy) accept(s screen.Verdict) (Status, string) {
	switch {
	case s.Answer == screen.No:
		return ScreenedOut, s.Reason
	case p.MaxSize > 0 && s.WeightBytes > p.MaxSize:
		return ScreenedOut, fmt.Sprintf("its weights are %s, over the max_size of %s", size.Format(s.WeightBytes), size.Format(p.MaxSize))
	case s.WeightBytes > 0 && s.WeightBytes < p.MinSize:
		return ScreenedOut, fmt.Sprintf("its weights are %s, under the min_size of %s", size.Format(s.WeightBytes), size.Format(p.MinSize))
	case s.Answer == screen.Unknown && p.SkipUnknown:
		return ScreenedOut, s.Reason + "; the policy skips the unknown"
	}
	return Queued, s.Reason
}

// merge returns what to store of a wanted intent, which has been judged afresh. history is every intent for its repository.
func merge(want Intent, history []Intent) (entries []entry) {
	known := false
	for _, old := range history {
		switch {
		case old.ID == want.ID:
			known = true
			if next := renew(old, want); next.Status != old.Status || next.Reason != old.Reason || next.edition != old.edition {
				entries = append(entries, entry{next, old.Status})
			}
		case old.config == want.config && old.Source == want.Source && old.Status.Unsent() && old.Status != Withdrawn:
			from := old.Status
			old.Status, old.Reason, old.Updated = Withdrawn, "the model has a newer revision", want.Updated
			entries = append(entries, entry{old, from})
		}
	}
	if !known {
		entries = append(entries, entry{Intent: want})
	}
	return entries
}

// renew returns a stored intent as it is to be now. One that an export brought from another store becomes ours.
func renew(old, want Intent) Intent {
	// An edit of the file may have raised the time limit or the disk budget.
	again := old.Status == Inconclusive && ownLane(old.lane) && old.edition != want.edition
	switch {
	case old.Status.Waiting() && want.Status == Queued:
		old.Detail = want.Detail
	case old.Status.Unsent(), again:
		return want
	}
	old.Campaign, old.edition, old.lane, old.config = want.Campaign, want.edition, want.lane, want.config
	old.Target, old.Source, old.Order, old.Journal = want.Target, want.Source, want.Order, nil
	return old
}

// needless returns what becomes of an intent that is not to be sent after all, and why. Otherwise why is empty.
// history is every intent for its repository.
func needless(i Intent, t Settings, targets []Settings, history []Intent) (to Status, why string) {
	if t.own() {
		return "", ""
	} else if old, refused := remembered(i, t, targets, history); refused {
		return old.Status, fmt.Sprintf("not sent: it was refused for %s on %s", old.Card, old.Updated.Format(time.DateOnly))
	}
	// A service knows a model by its name, whichever hub has it, and each hub has revisions of its own.
	for _, h := range history {
		if h.config == i.config && h.Task != "" && h.Screening.File == i.Screening.File && (h.Revision == i.Revision || h.source().Hub != i.source().Hub) {
			return Duplicate, fmt.Sprintf("not sent: task %s is for the same model, as %s", h.Task, h.Source)
		}
	}
	return "", ""
}

// remembered returns an earlier refusal that holds for i too.
func remembered(i Intent, t Settings, targets []Settings, history []Intent) (Intent, bool) {
	// An imported refusal names no revision or config of ours, so it gives way to any change that we have seen.
	changed := t.Round > 0 || slices.ContainsFunc(history, func(h Intent) bool {
		return h.ID != i.ID && h.lane == i.lane && h.Framework == i.Framework && h.Status.Refused()
	})
	for _, h := range history {
		if !h.Status.Refused() || h.Attempts == 0 {
			continue
		}
		anyCard := h.Status == UniquenessRejected && !t.ModelHub.UniquePerCard
		if h.Imported() {
			same := strings.EqualFold(h.Card, i.Card) && h.Framework == i.Framework && (h.Context == 0 || h.Context == i.Context)
			if (same || anyCard) && !changed && !i.Modified.After(h.Updated) {
				return h, true
			}
		} else if anyCard && h.Revision == i.Revision && h.lane != i.lane && slices.ContainsFunc(targets, func(other Settings) bool {
			return other.config() == h.config && other.ModelHub.URL == t.ModelHub.URL
		}) {
			return h, true
		}
	}
	return Intent{}, false
}

// overtaken reports whether another lane is hearing, or has just heard, whether the model is unique. Lanes take
// the models in the same order, so without a short wait for that answer each would be refused for itself.
func overtaken(now time.Time, t Settings, before, latest []Intent) bool {
	if t.ModelHub.UniquePerCard || !slices.ContainsFunc(t.ModelHub.Refusals, func(r Refusal) bool { return r.Status == UniquenessRejected }) {
		return false
	}
	return slices.ContainsFunc(latest, func(h Intent) bool {
		news := !slices.ContainsFunc(before, func(old Intent) bool { return old.ID == h.ID && old.Status == h.Status })
		return h.Status == UniquenessRejected && news || h.Status == Sending && now.Sub(h.Updated).Abs() < refusalTakes
	})
}

// unclaimed returns the newest of a target's tasks for a model that may be i's, since no other intent accounts for it.
func unclaimed(tasks []string, i Intent, history []Intent) (string, bool) {
	for _, task := range tasks {
		if !slices.ContainsFunc(history, func(h Intent) bool {
			// An exported intent would have become ours if it were of this revision and config.
			other := h.Imported() && (h.Framework != "" && h.Framework != i.Framework || h.Revision != "" && h.Status.Ended())
			return (h.lane == i.lane || other) && (h.Task == task || slices.Contains(h.seen, task))
		}) {
			return task, true
		}
	}
	return "", false
}

// hold is how long a lane is left alone. It is stored, so a restart does not shorten it.
type hold struct {
	refusals int // in a row
	until    time.Time
}

// answered returns an intent and its lane's hold after a reply. chance is from 0 to 1.
func (p Policy) answered(now time.Time, i Intent, h hold, r Reply, settle time.Duration, chance float64) (Intent, hold) {
	i.Status, i.Reason, i.Task = r.Status, r.Reason, r.Task
	switch {
	case r.Status == Active:
		i.failures = 0
		return i, hold{}
	case r.Status.Refused(), r.Status == Queued:
		return i, h
	case r.Status != CapacityDeferred:
		// It may be a full target in words that we do not know, or this one model: back off, and try another next.
		i.Status, i.Task, i.settled = Unclear, "", now.Add(settle)
		i.failures++
	}
	wait := p.Backoff
	for n := 0; n < h.refusals && wait < p.MaxBackoff; n++ {
		wait *= backoffFactor
	}
	wait = time.Duration(float64(min(wait, p.MaxBackoff)) * (1 + jitter*(2*chance-1)))
	return i, hold{h.refusals + 1, now.Add(max(wait, min(r.RetryAfter, day)))}
}

// spent is what a campaign has used of its budgets.
type spent struct {
	tasks  int       // that exist, or may
	today  int       // submissions in the last 24 hours
	oldest time.Time // of those
}

// afford returns the budget that forbids one more submission, if any, and when that may change.
func (p Policy) afford(s spent) (why string, until time.Time) {
	switch {
	case p.MaxTasks > 0 && s.tasks >= p.MaxTasks:
		return fmt.Sprintf("max_tasks (%d) is used up", p.MaxTasks), time.Time{}
	case p.MaxPerDay > 0 && s.today >= p.MaxPerDay:
		return fmt.Sprintf("max_submissions_per_day (%d) is used up", p.MaxPerDay), s.oldest.Add(day)
	}
	return "", time.Time{}
}

// view is one lane, as the holder of its lock sees it.
type view struct {
	unsettled, next *Intent
	running         int // counted no further than maxActive, or than 1 without one
	maxActive       int
	hold            hold
	spent           spent
	asked, polled   time.Time // when this agent last looked for the unsettled intent, and at the running tasks
}

type verb int

const (
	rest verb = iota
	// Whoever was sending held the lock, so an intent that is still being sent has lost its agent.
	orphan
	reconcile
	follow
	send
)

type action struct {
	verb verb
	// For rest:
	until time.Time // zero if nothing is left to wait for
	why   string    // that something which is in line is not sent
}

// decide returns a lane's next step. Nothing is sent while one submission's fate is unknown: a task on the
// target names only its model and card, so it could not be told from a neighbour's.
func (p Policy) decide(now time.Time, v view) action {
	a := action{verb: rest}
	wake := func(t time.Time) bool {
		if !t.IsZero() && (a.until.IsZero() || t.Before(a.until)) {
			a.until = t
		}
		return !t.After(now)
	}
	if u := v.unsettled; u != nil {
		if u.Status == Sending || u.settled.IsZero() { // an export does not say how long to wait
			return action{verb: orphan}
		} else if wake(v.asked.Add(p.Poll)) || wake(u.settled) {
			return action{verb: reconcile}
		}
	}
	if v.running > 0 && wake(v.polled.Add(p.Poll)) {
		return action{verb: follow}
	}
	budget, renewed := p.afford(v.spent)
	switch {
	case v.unsettled != nil:
		a.why = "an unclear submission may still become a task"
	case v.next == nil:
	case budget != "":
		wake(renewed)
		a.why = budget
	case v.maxActive > 0 && v.running >= v.maxActive:
		a.why = fmt.Sprintf("max_active (%d) is reached", v.maxActive)
	case !wake(v.hold.until):
		a.why = "backing off until " + v.hold.until.UTC().Format("2006-01-02 15:04:05 UTC")
	default:
		return action{verb: send}
	}
	return a
}
