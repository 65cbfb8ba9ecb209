package campaign

// This file is the agent's policy. It does no I/O, and takes the time and
// random numbers as arguments.

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"drayman/internal/text/size"
	"drayman/internal/tools/campaign/screen"
)

// Policy says which models are wanted, and how often the targets are called. A
// limit of zero means no limit.
type Policy struct {
	MinAge, MaxAge   time.Duration // since the model last changed
	MinSize, MaxSize int64         // of the weights
	Tasks            []string      // task types
	SkipUnknown      bool          // submits only what screening calls plausible

	MaxTasks  int // for the whole campaign
	MaxPerDay int // submissions in any 24 hours, refused ones included

	Backoff, MaxBackoff time.Duration
	Poll                time.Duration // between polls of running tasks
	Rescan              time.Duration // between readings of the sources, while watching
}

const (
	day = 24 * time.Hour
	// The back-off grows fast, because a service objects to refused submissions
	// and its slots stay taken for hours. Making fewer early attempts allows a
	// lower MaxBackoff, which bounds how long a freed slot stays empty.
	backoffFactor = 4
	jitter        = 0.2
	// maxCrashes is how often a model may crash the agent or a node before it is
	// given up.
	maxCrashes = 3
	// missingFor is how old a task must be before it is given up when the target
	// no longer lists it.
	missingFor = day
	// refusalTakes is how long to wait for another lane's uniqueness refusal.
	// Those have been seen to come within 2 s.
	refusalTakes = 5 * time.Second
)

// DefaultPolicy is the policy of a file that has no `policy`.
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

// merge returns the entries to store for a newly judged intent, including the
// withdrawal of unsent intents for other revisions. history is every intent for
// its repository.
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

// renew updates a stored intent from its newly judged version. One that was
// exported from another store becomes this campaign's own.
func renew(old, want Intent) Intent {
	// Retry an inconclusive check after an edit of the file, which may have
	// raised the time limit or the disk budget.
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

// needless decides whether an intent can be skipped, because it would be
// refused or repeat a task. It returns the status to give it and the reason, or
// an empty reason if it should be sent. history is every intent for its
// repository.
func needless(i Intent, t Settings, targets []Settings, history []Intent) (to Status, why string) {
	if t.own() {
		return "", ""
	} else if old, refused := remembered(i, t, targets, history); refused {
		return old.Status, fmt.Sprintf("not sent: it was refused for %s on %s", old.Card, old.Updated.Format(time.DateOnly))
	}
	// A service identifies a model by name, whichever hub it is on, and the
	// revisions of different hubs cannot be compared.
	for _, h := range history {
		if h.config == i.config && h.Task != "" && h.Screening.File == i.Screening.File && (h.Revision == i.Revision || h.source().Hub != i.source().Hub) {
			return Duplicate, fmt.Sprintf("not sent: task %s is for the same model, as %s", h.Task, h.Source)
		}
	}
	return "", ""
}

// remembered returns an earlier refusal that applies to i too.
func remembered(i Intent, t Settings, targets []Settings, history []Intent) (Intent, bool) {
	// An imported refusal has no revision or config to compare, so any known
	// change overrides it.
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

// overtaken reports whether another lane is submitting the same model, or has
// just had a uniqueness refusal for it. Lanes take models in the same order, so
// without a short wait for that answer every lane would get the same refusal.
func overtaken(now time.Time, t Settings, before, latest []Intent) bool {
	if t.ModelHub.UniquePerCard || !slices.ContainsFunc(t.ModelHub.Refusals, func(r Refusal) bool { return r.Status == UniquenessRejected }) {
		return false
	}
	return slices.ContainsFunc(latest, func(h Intent) bool {
		news := !slices.ContainsFunc(before, func(old Intent) bool { return old.ID == h.ID && old.Status == h.Status })
		return h.Status == UniquenessRejected && news || h.Status == Sending && now.Sub(h.Updated).Abs() < refusalTakes
	})
}

// unclaimed returns the newest of a model's tasks that belongs to no other
// intent, and so may be i's.
func unclaimed(tasks []string, i Intent, history []Intent) (string, bool) {
	for _, task := range tasks {
		if !slices.ContainsFunc(history, func(h Intent) bool {
			// An imported intent of this revision and config would have been renewed,
			// so one that is still imported is for another.
			other := h.Imported() && (h.Framework != "" && h.Framework != i.Framework || h.Revision != "" && h.Status.Ended())
			return (h.lane == i.lane || other) && (h.Task == task || slices.Contains(h.seen, task))
		}) {
			return task, true
		}
	}
	return "", false
}

// hold is a lane's back-off. It is stored, so a restart does not shorten it.
type hold struct {
	refusals int // in a row
	until    time.Time
}

// answered returns the intent and its lane's back-off as they are after a
// reply. chance is a random number from 0 to 1, for jitter.
func (p Policy) answered(now time.Time, i Intent, h hold, r Reply, settle time.Duration, chance float64) (Intent, hold) {
	i.Status, i.Reason, i.Task = r.Status, r.Reason, r.Task
	switch {
	case r.Status == Active:
		i.failures = 0
		return i, hold{}
	case r.Status.Refused(), r.Status == Queued:
		return i, h
	case r.Status != CapacityDeferred:
		// The unknown reply may mean that the target is full, or concern only this
		// model. Back off, and try another model next.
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
	tasks  int       // that exist or may exist
	today  int       // submissions in the last 24 hours
	oldest time.Time // of those
}

// afford names the budget, if any, that forbids another submission. until is
// when it allows one again, or zero if it never will.
func (p Policy) afford(s spent) (why string, until time.Time) {
	switch {
	case p.MaxTasks > 0 && s.tasks >= p.MaxTasks:
		return fmt.Sprintf("max_tasks (%d) is used up", p.MaxTasks), time.Time{}
	case p.MaxPerDay > 0 && s.today >= p.MaxPerDay:
		return fmt.Sprintf("max_submissions_per_day (%d) is used up", p.MaxPerDay), s.oldest.Add(day)
	}
	return "", time.Time{}
}

// view is a snapshot of one lane, taken under its lock.
type view struct {
	unsettled, next *Intent
	running         int // capped at maxActive, or at 1 if that is zero
	maxActive       int
	hold            hold
	spent           spent
	asked, polled   time.Time // when this agent last looked for the unsettled intent, and last polled the running tasks
}

type verb int

const (
	rest verb = iota
	// orphan handles an intent that is still Sending. Its sender held the lock
	// that this agent has now, so that sender must have stopped.
	orphan
	reconcile
	follow
	send
)

type action struct {
	verb verb
	// These are set only for rest.
	until time.Time // zero if nothing is left to wait for
	why   string    // why a queued intent is not being sent
}

// decide returns a lane's next step. Nothing is sent while the outcome of a
// submission is unknown: a task on the target names only its model and card, so
// two submissions could not be told apart.
func (p Policy) decide(now time.Time, v view) action {
	a := action{verb: rest}
	wake := func(t time.Time) bool {
		if !t.IsZero() && (a.until.IsZero() || t.Before(a.until)) {
			a.until = t
		}
		return !t.After(now)
	}
	if u := v.unsettled; u != nil {
		if u.Status == Sending || u.settled.IsZero() { // an exported intent has no settle time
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
