package campaign

// This file is how nodes take a fleet's intents. A claim is a lease timed by
// the database's clock. The attempt number is its fencing token: a node's
// writes are refused once another node has taken its claim over.

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"drayman/internal/store"
	"drayman/internal/tools/campaign/screen"
)

// ErrTakenOver means that another node has taken over this node's claim.
var ErrTakenOver = errors.New("another node has taken the check over")

// Checker identifies a node that takes intents.
type Checker struct {
	Node, Kind string
	Lease      time.Duration
}

// Assignment is an intent that a node has claimed.
type Assignment struct {
	Request  Request
	Settings Settings // as those of a local target

	store  Store
	by     Checker
	intent Intent
}

// unclaimedNow is true of an intent without a live claim. $2 is the lease in
// milliseconds. Claims cannot be renewed while the database is down, so each is
// valid for one more lease after the database starts.
const unclaimedNow = `NOT EXISTS (SELECT 1 FROM campaign_claims WHERE intent = i.id
	AND greatest(until_at, pg_postmaster_start_time() + $2 * interval '1 millisecond') > clock_timestamp())`

func databaseNow(ctx context.Context, q store.Reader) (now time.Time, err error) {
	err = q.QueryRowContext(ctx, `SELECT clock_timestamp()`).Scan(&now)
	return now, err
}

// Take claims the next intent for the node's kind, or returns nil if there is none. It writes nothing unless there is one.
func (s Store) Take(ctx context.Context, by Checker) (*Assignment, error) {
	for {
		i, err := s.nextFor(ctx, by)
		if i == nil || err != nil {
			return nil, err
		}
		a := &Assignment{Request: i.request(), store: s, by: by, intent: *i}
		a.Settings = Settings{Name: i.Target, Kind: KindLocal, Framework: i.Framework, GPUs: i.GPUs, Context: i.Context, Local: i.Order.Local}
		switch err := s.write(ctx, a.claim); {
		case errors.Is(err, errMoved): // another node came first
		case err != nil:
			return nil, err
		case a.intent.Status == Active:
			return a, nil
		}
	}
}

// nextFor returns the next intent for a node. A running one whose claim has
// expired comes before the queued ones.
func (s Store) nextFor(ctx context.Context, by Checker) (*Intent, error) {
	lane := fleetLane + by.Kind
	i, err := s.first(ctx, `lane = $1 AND `+isRunning+` AND `+unclaimedNow+` ORDER BY seq`, lane, by.Lease.Milliseconds())
	if i != nil || err != nil {
		return i, err
	}
	i, _, err = s.nextInLine(ctx, "", lane)
	return i, err
}

// nextInLine returns a lane's next waiting intent, skipping campaigns that have
// used up a budget. If only those remain, it names the budget.
func (s Store) nextInLine(ctx context.Context, campaign, lane string) (i *Intent, budget string, err error) {
	for spent := []string{}; ; spent = append(spent, i.Campaign) {
		i, err = s.first(ctx, inCampaign+` AND lane = $2 AND `+isWaiting+` AND campaign <> ALL ($3) ORDER BY failures, seq`, campaign, lane, spent)
		if i == nil || err != nil {
			return nil, budget, err
		}
		_, budget, err = i.overBudget(ctx, s.DB)
		if budget == "" || err != nil {
			return i, "", err
		}
	}
}

// overBudget names the budget, if any, that forbids the intent's campaign
// another task. It also returns the database's time.
func (i Intent) overBudget(ctx context.Context, q store.Reader) (now time.Time, budget string, err error) {
	now, err = databaseNow(ctx, q)
	if err != nil {
		return now, "", err
	}
	used, err := readSpent(ctx, q, i.Campaign, i.Order.policy(), now)
	budget, _ = i.Order.policy().afford(used)
	return now, budget, err
}

// claim begins an attempt. An intent whose claim has expired maxCrashes times
// ends as inconclusive instead, so that it cannot crash every node.
func (a *Assignment) claim(t *transaction) {
	ctx, i := context.Background(), &a.intent
	now, budget, err := i.overBudget(ctx, t)
	t.err = err
	if err != nil {
		return
	}
	from, deaths := i.Status, 0
	t.err = t.QueryRowContext(ctx, `INSERT INTO campaign_claims
		SELECT id, attempts + 1, 0, clock_timestamp() + $2 * interval '1 millisecond' FROM campaign_intents i
		WHERE id = $1 AND attempts = $3 AND `+unclaimedNow+`
		ON CONFLICT (intent) DO UPDATE SET attempt = excluded.attempt, until_at = excluded.until_at, deaths = campaign_claims.deaths + 1
		RETURNING deaths`, i.ID, a.by.Lease.Milliseconds(), i.Attempts).Scan(&deaths)
	if errors.Is(t.err, sql.ErrNoRows) || t.err == nil && from.Waiting() && budget != "" {
		t.err = errMoved
	}
	i.Updated = now
	if deaths >= maxCrashes {
		i.Verdict = &Verdict{Status: Inconclusive, Cause: fmt.Sprintf("a node or its check died %d times while validating it", deaths)}
		i.Status, i.Reason = Inconclusive, i.Verdict.Cause
		t.exec(`DELETE FROM campaign_claims WHERE intent = $1`, i.ID)
		t.move(*i, from)
		return
	}
	i.Status, i.Reason, i.Task, i.Attempts = Active, "on "+a.by.Node, i.ID, i.Attempts+1
	t.move(*i, from)
	t.exec(`INSERT INTO campaign_attempts VALUES ($1, $2, $3, $4, 0, 'unclear', $5)`, i.ID, i.Attempts, i.Campaign, millis(now), i.Reason)
}

// Renew extends the claim by a lease.
func (a *Assignment) Renew(ctx context.Context) error { return a.extend(ctx, a.by.Lease) }

// Abandon lets the claim expire at once, which counts as a crash.
func (a *Assignment) Abandon(ctx context.Context) error { return a.extend(ctx, 0) }

func (a *Assignment) extend(ctx context.Context, by time.Duration) error {
	err := a.store.DB.QueryRowContext(ctx, `UPDATE campaign_claims SET until_at = clock_timestamp() + $3 * interval '1 millisecond'
		WHERE intent = $1 AND attempt = $2 RETURNING attempt`, a.intent.ID, a.intent.Attempts, by.Milliseconds()).Scan(new(int))
	if errors.Is(err, sql.ErrNoRows) {
		return ErrTakenOver
	}
	return err
}

// Conclude records the verdict as this node's.
func (a *Assignment) Conclude(ctx context.Context, v Verdict) error {
	i := a.intent
	v.Node = a.by.Node
	i.Status, i.Reason, i.Verdict = v.Status, v.Cause, &v
	return a.end(ctx, i, "on "+a.by.Node)
}

// GiveBack requeues the intent. After a fault it goes behind the others, since
// the fault may be specific to this model.
func (a *Assignment) GiveBack(ctx context.Context, why string, fault bool) error {
	i := a.intent
	i.Status, i.Reason, i.Task = Queued, screen.OneLine(a.by.Node+" gave it back: "+why), ""
	if fault {
		i.failures++
	}
	return a.end(ctx, i, i.Reason)
}

func (a *Assignment) end(ctx context.Context, i Intent, reply string) error {
	return a.store.write(ctx, func(t *transaction) {
		i.Updated, t.err = databaseNow(context.WithoutCancel(ctx), t)
		if t.exec(`DELETE FROM campaign_claims WHERE intent = $1 AND attempt = $2`, i.ID, i.Attempts) == 0 && t.err == nil {
			t.err = ErrTakenOver
		}
		t.move(i, Active)
		t.exec(`UPDATE campaign_attempts SET ended_ms = $1, status = $2, reply = $3 WHERE intent = $4 AND number = $5`,
			millis(i.Updated), i.Status, reply, i.ID, i.Attempts)
	})
}

func (s Store) countBacklogs(ctx context.Context, campaign string) (all []Backlog, err error) {
	err = store.EachRow(ctx, s.DB, func(rows *sql.Rows) error {
		var b Backlog
		err := rows.Scan(&b.Kind, &b.Queued, &b.Active)
		all = append(all, b)
		return err
	}, `SELECT card, count(*) FILTER (WHERE `+isWaiting+`), count(*) FILTER (WHERE `+isRunning+`) FROM campaign_intents
		WHERE `+inCampaign+` AND `+inFleet+` AND (`+isWaiting+` OR `+isRunning+`) GROUP BY card ORDER BY card`, campaign)
	return all, err
}

// withdrawKinds withdraws the intents that wait for a kind of hardware that the
// fleet no longer has.
func (s Store) withdrawKinds(ctx context.Context, f *File, targets []Settings, now time.Time) error {
	lanes := []string{}
	for _, t := range targets {
		lanes = append(lanes, t.lane())
	}
	return s.write(ctx, func(t *transaction) {
		t.exec(`UPDATE campaign_intents SET status = 'withdrawn', reason = 'the fleet no longer has this kind', updated_ms = $1
			WHERE campaign = $2 AND `+inFleet+` AND lane <> ALL ($3) AND `+isWaiting, millis(now), f.Name, lanes)
	})
}
