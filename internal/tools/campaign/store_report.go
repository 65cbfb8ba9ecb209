package campaign

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"drayman/internal/store"
)

// This file has the queries for reports. The agent's decisions use none of
// them.

// Each visits a campaign's intents, or all if the name is empty, in the order
// of their creation. visit must not use the store.
func (s Store) Each(ctx context.Context, campaign string, visit func(Intent) error) error {
	return s.each(ctx, visit, inCampaign+` ORDER BY seq`, campaign)
}

// ByModel is like Each, but visits each model's intents together, sorted by
// name.
func (s Store) ByModel(ctx context.Context, campaign string, visit func([]Intent) error) error {
	var group []Intent
	err := s.each(ctx, func(i Intent) (err error) {
		if len(group) > 0 && group[0].Model != i.Model {
			err, group = visit(group), nil
		}
		group = append(group, i)
		return err
	}, inCampaign+` ORDER BY repo, model, created_ms, seq`, campaign)
	if err != nil || len(group) == 0 {
		return err
	}
	return visit(group)
}

// Names returns the campaigns that have intents.
func (s Store) Names(ctx context.Context) ([]string, error) {
	return store.Strings(ctx, s.DB, `SELECT DISTINCT campaign FROM campaign_intents ORDER BY campaign`)
}

// Attempt is one submission.
type Attempt struct {
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"` // zero if the agent died first
	Status  Status    `json:"status"`
	Reply   string    `json:"reply"`
}

// Record is an intent with its submissions.
type Record struct {
	Intent
	Submissions []Attempt `json:"submissions"`
}

// About returns all that is known of a model, named as a source or as a report names it.
func (s Store) About(ctx context.Context, campaign, model string) ([]Record, error) {
	repo, path := repoKeys(model)
	intents, err := s.list(ctx, `repo IN ($2, $3) AND `+inCampaign+` ORDER BY created_ms, seq`, campaign, repo, path)
	if err == nil && len(intents) == 0 {
		return nil, fmt.Errorf("no intent is for the model %q: `drayman campaign report` lists the models", model)
	}
	records := make([]Record, len(intents))
	for n, i := range intents {
		r := &records[n]
		r.Intent, r.Submissions = i, []Attempt{}
		err = errors.Join(err, store.EachRow(ctx, s.DB, func(rows *sql.Rows) error {
			var a Attempt
			var started, ended int64
			err := rows.Scan(&started, &ended, &a.Status, &a.Reply)
			a.Started, a.Ended = fromMillis(started), fromMillis(ended)
			r.Submissions = append(r.Submissions, a)
			return err
		}, `SELECT started_ms, ended_ms, status, reply FROM campaign_attempts WHERE intent = $1 ORDER BY number`, i.ID))
	}
	return records, err
}

// Wait is a lane's back-off.
type Wait struct {
	Lane     string    `json:"target"`
	Refusals int       `json:"refusals_in_a_row"`
	Until    time.Time `json:"until"`
}

// Waits returns the back-offs that are delaying some of a campaign's intents.
func (s Store) Waits(ctx context.Context, campaign string, now time.Time) (waits []Wait, err error) {
	err = store.EachRow(ctx, s.DB, func(rows *sql.Rows) error {
		var w Wait
		var until int64
		err := rows.Scan(&w.Lane, &w.Refusals, &until)
		w.Until = fromMillis(until)
		waits = append(waits, w)
		return err
	}, `SELECT lane, refusals, until_ms FROM campaign_holds h WHERE until_ms > $2 AND EXISTS
		(SELECT 1 FROM campaign_intents WHERE lane = h.lane AND `+isWaiting+` AND `+inCampaign+`) ORDER BY lane`, campaign, millis(now))
	return waits, err
}
