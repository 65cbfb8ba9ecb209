package campaign

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// grace is how long a submission may go on after a signal. Hosts commonly allow 30 s in all.
	grace = 10 * time.Second
	// lockRetry is how soon a lane that another agent holds is tried again.
	lockRetry = 250 * time.Millisecond
)

// dispatcher runs the policy for one lane: the targets that share one set of
// task slots. One goroutine owns it.
type dispatcher struct {
	*Agent
	name, label   string
	settings      []Settings
	asked, polled time.Time
}

// pause is a lane's wait before its next step.
type pause struct {
	action
	busy bool // it only waits for another lane or agent, which is brief
}

// step does one thing under the lane's lock. It returns nil if there may be more to do at once.
func (l *dispatcher) step(ctx context.Context) (*pause, error) {
	claim, err := l.Lock(ctx, l.name)
	if err != nil {
		return nil, err
	} else if claim == nil {
		return &pause{action{until: l.Clock.Now().Add(lockRetry), why: "another agent is at work here"}, true}, nil
	}
	defer claim.Release()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(claim.Context(), stop)()
	p, err := l.act(ctx, claim)
	if lost := context.Cause(claim.Context()); lost != nil {
		return nil, lost
	}
	return p, err
}

func (l *dispatcher) act(ctx context.Context, claim Claim) (_ *pause, err error) {
	now := l.Clock.Now()
	v := view{asked: l.asked, polled: l.polled}
	for _, t := range l.settings {
		if t.MaxActive > 0 && (v.maxActive == 0 || t.MaxActive < v.maxActive) {
			v.maxActive = t.MaxActive
		}
	}
	if err := l.Store.look(ctx, l.File, l.name, now, &v); err != nil {
		return nil, err
	}
	switch a := l.File.Policy.decide(now, v); a.verb {
	case orphan:
		err = l.orphan(ctx, *v.unsettled)
	case reconcile:
		err = l.reconcile(ctx, *v.unsettled)
	case follow:
		err = l.followAll(ctx, v.hold)
	case send:
		err = l.send(ctx, claim, *v.next, v.hold)
	default:
		return &pause{action: a}, nil
	}
	if errors.Is(err, errYield) {
		return &pause{action{until: l.Clock.Now().Add(lockRetry)}, true}, nil
	} else if errors.Is(err, errMoved) {
		err = nil
	}
	return nil, err
}

// target returns an intent's target. If that was removed from the file, it
// returns the lane's first, so that the task can still be followed.
func (l *dispatcher) target(i Intent) (Settings, Target) {
	t := l.settings[max(0, slices.IndexFunc(l.settings, func(t Settings) bool { return t.config() == i.config }))]
	return t, l.Targets[t.Name]
}

func (l *dispatcher) move(ctx context.Context, i Intent, to Status, reason string, h *hold) error {
	from := i.Status
	i.Status, i.Reason, i.Updated = to, reason, l.Clock.Now()
	if err := l.Store.move(ctx, i, from, h); err != nil {
		return err
	}
	l.tell(i)
	return nil
}

func (l *dispatcher) tell(i Intent) {
	text := fmt.Sprintf("%s: %s: %s", i.Target, i.Model, i.Status)
	if i.Task != "" && l.name != KindLocal {
		text += ", task " + i.Task
	}
	if i.Reason != "" {
		text += ": " + i.Reason
	}
	l.Say(text)
}

func (l *dispatcher) orphan(ctx context.Context, i Intent) error {
	t, _ := l.target(i)
	i.settled, l.asked = l.Clock.Now().Add(t.ModelHub.Settle), time.Time{}
	return l.move(ctx, i, Unclear, "the agent stopped before it had a reply", nil)
}

// adopt looks on the target for a task of this model that belongs to no intent,
// and assigns it to i. It reports whether there was one.
func (l *dispatcher) adopt(ctx context.Context, i Intent, history []Intent, reason string, h *hold) (bool, error) {
	_, target := l.target(i)
	tasks, err := target.Find(ctx, i.request())
	if err != nil {
		return false, fmt.Errorf("looking for tasks of %s: %w", i.Model, err)
	}
	task, found := unclaimed(tasks, i, history)
	if !found {
		return false, nil
	}
	i.Task, i.seen, l.polled = task, tasks, time.Time{}
	return true, l.move(ctx, i, RecoveredActive, reason, h)
}

func (l *dispatcher) reconcile(ctx context.Context, i Intent) error {
	history, err := l.Store.history(ctx, i.repo)
	if err != nil {
		return err
	}
	// Take the time before asking, so that the target's answer is at least this
	// recent.
	asked := l.Clock.Now()
	if found, err := l.adopt(ctx, i, history, "the submission had arrived", &hold{}); found || err != nil {
		return err
	}
	l.asked = asked
	if asked.Before(i.settled) {
		return nil
	}
	return l.move(ctx, i, Queued, "no task came of it ("+i.Reason+")", nil)
}

func (l *dispatcher) send(ctx context.Context, claim Claim, i Intent, h hold) error {
	t, target := l.target(i)
	history, err := l.Store.history(ctx, i.repo)
	if err != nil {
		return err
	}
	if to, why := needless(i, t, l.File.Targets, history); why != "" {
		return l.move(ctx, i, to, why, nil)
	}
	if overtaken(l.Clock.Now(), t, history, history) {
		return errYield
	}
	// The task may exist already, submitted by hand, from another machine, or
	// before the state folder was lost.
	if found, err := l.adopt(ctx, i, history, "the target already had this task, whose revision and config it does not tell", nil); found || err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	from := i.Status
	i.Status, i.Attempts, i.Updated = Sending, i.Attempts+1, l.Clock.Now()
	yields := func(latest []Intent) bool { return overtaken(i.Updated, t, history, latest) }
	if err := l.Store.begin(ctx, i, from, l.File.Policy, yields); err != nil {
		return err
	}
	if err := claim.Confirm(); err != nil {
		return err
	}

	reply := submit(ctx, claim, target, i.request())
	i.Updated, l.asked = l.Clock.Now(), time.Time{}
	i, h = l.File.Policy.answered(i.Updated, i, h, reply, t.ModelHub.Settle, l.Chance())
	if err := l.Store.end(ctx, i, reply.Raw, h); err != nil {
		return err
	}
	if i.Status == Queued {
		return fmt.Errorf("submitting %s: %s", i.Model, i.Reason)
	}
	l.tell(i)
	if l.name == KindLocal && i.Status == Active {
		return l.runHere(ctx, i)
	}
	return nil
}

// submit sends a request. It continues for a grace period after ctx ends,
// because a reply saves the next run from having to reconcile. It stops at once
// if the lock is lost, because another agent then takes over.
func submit(ctx context.Context, claim Claim, target Target, r Request) Reply {
	longer, cancel := context.WithCancel(claim.Context())
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })()
	r.Confirm = claim.Confirm
	return target.Submit(longer, r)
}

func (l *dispatcher) followAll(ctx context.Context, h hold) error {
	for after := int64(0); ; {
		page, err := l.Store.running(ctx, l.name, after)
		if err != nil {
			return err
		}
		for _, i := range page {
			after = i.seq
			if l.name == KindLocal {
				err = l.runHere(ctx, i)
			} else {
				err = l.follow(ctx, i, h)
			}
			if err != nil {
				return err
			}
		}
		if len(page) < pageSize {
			l.polled = l.Clock.Now()
			return nil
		}
	}
}

func (l *dispatcher) follow(ctx context.Context, i Intent, h hold) error {
	_, target := l.target(i)
	verdict, err := target.Follow(ctx, i.request(), i.Task)
	switch missing := errors.Is(err, ErrNoTask); {
	case missing && l.Clock.Now().Sub(i.Updated) > missingFor:
		verdict = &Verdict{Status: Inconclusive, Cause: "the target no longer lists the task"}
	case err != nil && !missing:
		return fmt.Errorf("following task %s: %w", i.Task, err)
	case verdict == nil:
		return nil
	}
	// The task's slot is free now, so end the back-off. Keep the count of
	// refusals, in case someone else takes the slot first.
	return l.conclude(ctx, i, verdict, &hold{refusals: h.refusals})
}

// runHere runs a local task in this process. It records a crash beforehand and
// undoes that afterwards, so that a model which kills the agent is given up
// after maxCrashes.
func (l *dispatcher) runHere(ctx context.Context, i Intent) error {
	if i.edition != l.File.Edition {
		i.Task = ""
		return l.move(ctx, i, Queued, "its agent stopped, and this campaign file does not ask for it", nil)
	} else if i.failures >= maxCrashes {
		return l.conclude(ctx, i, &Verdict{Status: Inconclusive, Cause: fmt.Sprintf("the agent died %d times while validating it", i.failures)}, nil)
	}
	counted := i
	counted.failures++
	if err := l.Store.move(ctx, counted, i.Status, nil); err != nil {
		return err
	}
	_, target := l.target(i)
	verdict, err := target.Follow(ctx, i.request(), i.Task)
	if err == nil && verdict != nil {
		return l.conclude(ctx, i, verdict, nil)
	}
	if err != nil {
		err, l.polled = fmt.Errorf("validating %s: %w", i.Model, err), time.Time{}
	}
	return cmp.Or(l.Store.move(ctx, i, i.Status, nil), err)
}

func (l *dispatcher) conclude(ctx context.Context, i Intent, v *Verdict, h *hold) error {
	i.Verdict = v
	return l.move(ctx, i, v.Status, v.Cause, h)
}
