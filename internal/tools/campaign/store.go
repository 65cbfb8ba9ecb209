package campaign

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"drayman/internal/core/chat"
	"drayman/internal/store"
	"drayman/internal/tools/campaign/screen"
)

// DB is a SQLite or PostgreSQL database.
type DB interface {
	store.Reader // and not Querier, so that every write has to use a transaction
	store.DB
}

// Store keeps intents. Each write is a serialized transaction that is on disk
// when it returns. A status is changed only if it is still the one that the
// writer read.
type Store struct{ DB DB }

// These conditions must match the text of the partial indexes, or the database
// does not use them.
const (
	isWaiting   = `status IN ('queued', 'capacity_deferred')`
	isUnsettled = `status IN ('sending', 'unclear')`
	isRunning   = `status IN ('active', 'recovered_active')`
	columns     = `id, campaign, edition, lane, config, repo, model, card, framework, status, reason, task, seen,
		attempts, failures, created_ms, updated_ms, settled_ms, detail, verdict`
	insertIntent = `INSERT INTO campaign_intents (` + columns + `) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20)`
	// inCampaign matches the campaign named by $1, or every campaign if $1 is
	// empty.
	inCampaign = `($1 = '' OR campaign = $1)`
	pageSize   = 200
)

// These errors mean that another writer got in first.
var (
	errMoved = errors.New("the intent changed meanwhile")
	errYield = errors.New("the intent cannot be sent just now")
)

func millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

func fromMillis(ms int64) time.Time {
	if ms == 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms).UTC()
}

func encode[T any](value *T) string {
	if value == nil {
		return ""
	}
	return string(chat.Marshal(value))
}

func (i Intent) values() []any {
	return []any{
		i.ID, i.Campaign, i.edition, i.lane, i.config, i.repo, i.Model, i.Card, i.Framework, i.Status, i.Reason, i.Task,
		strings.Join(i.seen, " "), i.Attempts, i.failures, millis(i.Created), millis(i.Updated), millis(i.settled),
		encode(&i.Detail), encode(i.Verdict),
	}
}

func scanIntent(rows *sql.Rows) (i Intent, err error) {
	var seen string
	var detail, verdict []byte
	var created, updated, settled int64
	if err := rows.Scan(&i.seq, &i.ID, &i.Campaign, &i.edition, &i.lane, &i.config, &i.repo, &i.Model, &i.Card, &i.Framework,
		&i.Status, &i.Reason, &i.Task, &seen, &i.Attempts, &i.failures, &created, &updated, &settled, &detail, &verdict); err != nil {
		return i, err
	}
	i.seen, i.Created, i.Updated, i.settled = strings.Fields(seen), fromMillis(created), fromMillis(updated), fromMillis(settled)
	err = json.Unmarshal(detail, &i.Detail)
	if err == nil && len(verdict) > 0 {
		err = json.Unmarshal(verdict, &i.Verdict)
	}
	if err != nil {
		return i, fmt.Errorf("stored intent %s: %w", i.ID, err)
	}
	return i, nil
}

func (s Store) each(ctx context.Context, visit func(Intent) error, where string, args ...any) error {
	return eachIntent(ctx, s.DB, visit, where, args...)
}

func eachIntent(ctx context.Context, q store.Reader, visit func(Intent) error, where string, args ...any) error {
	return store.EachRow(ctx, q, func(rows *sql.Rows) error {
		i, err := scanIntent(rows)
		if err != nil {
			return err
		}
		return visit(i)
	}, `SELECT seq, `+columns+` FROM campaign_intents i WHERE `+where, args...)
}

func (s Store) list(ctx context.Context, where string, args ...any) (found []Intent, err error) {
	err = s.each(ctx, func(i Intent) error { found = append(found, i); return nil }, where, args...)
	return found, err
}

func (s Store) first(ctx context.Context, where string, args ...any) (found *Intent, err error) {
	err = s.each(ctx, func(i Intent) error { found = &i; return nil }, where+` LIMIT 1`, args...)
	return found, err
}

// transaction keeps its first error, so that a sequence of writes needs one check.
type transaction struct {
	*sql.Tx
	err error
}

// exec returns how many rows changed.
func (t *transaction) exec(query string, args ...any) (changed int64) {
	if t.err != nil {
		return 0
	}
	var result sql.Result
	result, t.err = t.Exec(query, args...)
	if t.err == nil {
		changed, t.err = result.RowsAffected()
	}
	return changed
}

// write runs change in a transaction. It finishes even if the context has
// ended, so that a signal cannot lose a target's reply.
func (s Store) write(ctx context.Context, change func(*transaction)) error {
	tx, err := store.Begin(context.WithoutCancel(ctx), s.DB, "campaigns")
	if err == nil {
		defer tx.Rollback() //nolint:errcheck // it fails only after the commit
		t := transaction{Tx: tx}
		change(&t)
		if t.err == nil {
			t.err = tx.Commit()
		}
		err = t.err
	}
	if err != nil {
		return fmt.Errorf("writing to the state database: %w", err)
	}
	return nil
}

// move writes the fields of an intent that a lane owns. It fails with errMoved
// if the status is no longer from.
func (t *transaction) move(i Intent, from Status) {
	if t.exec(`UPDATE campaign_intents SET status = $1, reason = $2, task = $3, seen = $4, attempts = $5, failures = $6,
		updated_ms = $7, settled_ms = $8, verdict = $9 WHERE id = $10 AND status = $11`,
		i.Status, i.Reason, i.Task, strings.Join(i.seen, " "), i.Attempts, i.failures,
		millis(i.Updated), millis(i.settled), encode(i.Verdict), i.ID, from) == 0 && t.err == nil {
		t.err = errMoved
	}
}

func (t *transaction) setHold(lane string, h hold) {
	t.exec(`INSERT INTO campaign_holds VALUES ($1, $2, $3)
		ON CONFLICT (lane) DO UPDATE SET refusals = excluded.refusals, until_ms = excluded.until_ms`, lane, h.refusals, millis(h.until))
}

// move changes an intent, and its lane's hold unless that is nil.
func (s Store) move(ctx context.Context, i Intent, from Status, h *hold) error {
	return s.write(ctx, func(t *transaction) {
		t.move(i, from)
		if h != nil {
			t.setHold(i.lane, *h)
		}
	})
}

// begin records that an intent is about to be sent. The same transaction checks
// what other lanes and agents can change: the budgets, and whether the
// repository's other intents make this one wait.
func (s Store) begin(ctx context.Context, i Intent, from Status, p Policy, yields func(history []Intent) bool) error {
	return s.write(ctx, func(t *transaction) {
		used, err := readSpent(ctx, t, i.Campaign, p, i.Updated)
		var history []Intent
		err2 := eachIntent(ctx, t, func(h Intent) error { history = append(history, h); return nil }, `repo = $1`, i.repo)
		why, _ := p.afford(used)
		t.err = errors.Join(err, err2)
		if t.err == nil && (why != "" || yields(history)) {
			t.err = errYield
		}
		t.move(i, from)
		t.exec(`INSERT INTO campaign_attempts VALUES ($1, $2, $3, $4, 0, 'unclear', '')`, i.ID, i.Attempts, i.Campaign, millis(i.Updated))
	})
}

// end records a submission's reply.
func (s Store) end(ctx context.Context, i Intent, raw string, h hold) error {
	return s.write(ctx, func(t *transaction) {
		t.move(i, Sending)
		t.setHold(i.lane, h)
		t.exec(`UPDATE campaign_attempts SET ended_ms = $1, status = $2, reply = $3 WHERE intent = $4 AND number = $5`,
			millis(i.Updated), i.Status, raw, i.ID, i.Attempts)
	})
}

func readSpent(ctx context.Context, q store.Reader, campaign string, p Policy, now time.Time) (s spent, err error) {
	if p.MaxTasks > 0 {
		err = q.QueryRowContext(ctx, `SELECT count(*) FROM campaign_intents
			WHERE campaign = $1 AND attempts > 0 AND (task <> '' OR `+isUnsettled+`)`, campaign).Scan(&s.tasks)
	}
	if p.MaxPerDay > 0 && err == nil {
		var oldest int64
		err = q.QueryRowContext(ctx, `SELECT count(*), coalesce(min(started_ms), 0) FROM campaign_attempts
			WHERE campaign = $1 AND started_ms > $2`, campaign, millis(now.Add(-day))).Scan(&s.today, &oldest)
		s.oldest = fromMillis(oldest)
	}
	return s, err
}

// look reads a lane's state into v. Its cost does not grow with the backlog.
func (s Store) look(ctx context.Context, f *File, lane string, now time.Time, v *view) (err error) {
	var until int64
	if err := s.DB.QueryRowContext(ctx, `SELECT coalesce(max(refusals), 0), coalesce(max(until_ms), 0),
		(SELECT count(*) FROM (SELECT 1 FROM campaign_intents WHERE lane = $1 AND `+isRunning+` LIMIT $2) r)
		FROM campaign_holds WHERE lane = $3`, lane, max(v.maxActive, 1), lane).Scan(&v.hold.refusals, &until, &v.running); err != nil {
		return err
	}
	v.hold.until = fromMillis(until)
	v.unsettled, err = s.first(ctx, `lane = $1 AND `+isUnsettled+` ORDER BY seq`, lane)
	if err != nil || v.unsettled != nil {
		return err
	}
	// Skip a model that has a task running on this card, since a second would be
	// a duplicate. The || keeps the query off the lane's index, which matches
	// many more rows than the repository's.
	v.next, err = s.first(ctx, `lane = $1 AND edition = $2 AND `+isWaiting+` AND NOT EXISTS
		(SELECT 1 FROM campaign_intents WHERE repo = i.repo AND lane || '' = i.lane AND `+isRunning+`)
		ORDER BY failures, seq`, lane, f.Edition)
	if err != nil || v.next == nil {
		return err
	}
	v.spent, err = readSpent(ctx, s.DB, f.Name, f.Policy, now)
	return err
}

// running returns a page of a lane's tasks.
func (s Store) running(ctx context.Context, lane string, after int64) ([]Intent, error) {
	return s.list(ctx, `lane = $1 AND `+isRunning+` AND seq > $2 ORDER BY seq LIMIT $3`, lane, after, pageSize)
}

// history returns every intent for a repository.
func (s Store) history(ctx context.Context, repo string) ([]Intent, error) {
	return s.list(ctx, `repo = $1`, repo)
}

// entry is an intent to store after a pass over the sources. from is its
// earlier status, or empty if it is new.
type entry struct {
	Intent
	from Status
}

// enter stores entries and newly read facts. It keeps the status of an intent
// that a lane or another agent has changed meanwhile.
func (s Store) enter(ctx context.Context, entries []entry, read []screen.Facts) error {
	if len(entries)+len(read) == 0 {
		return nil
	}
	return s.write(ctx, func(t *transaction) {
		for _, f := range read {
			t.exec(`INSERT INTO campaign_facts VALUES ($1, $2) ON CONFLICT (source) DO UPDATE SET facts = excluded.facts`, f.Source, encode(&f))
		}
		for _, e := range entries {
			if e.from == "" {
				t.exec(insertIntent+` ON CONFLICT (id) DO NOTHING`, e.values()...)
				continue
			}
			t.exec(`UPDATE campaign_intents SET campaign = $1, edition = $2, lane = $3, config = $4, detail = $5 WHERE id = $6`,
				e.Campaign, e.edition, e.lane, e.config, encode(&e.Detail), e.ID)
			if e.Status == e.from && (e.from.Waiting() || !e.from.Unsent()) {
				continue // its lane owns the other fields
			}
			t.exec(`UPDATE campaign_intents SET status = $1, reason = $2, task = $3, verdict = $4, updated_ms = $5 WHERE id = $6 AND status = $7`,
				e.Status, e.Reason, e.Task, encode(e.Verdict), millis(e.Updated), e.ID, e.from)
		}
	})
}

// facts returns what was last read of a model, or nil.
func (s Store) facts(ctx context.Context, source string) (f *screen.Facts, err error) {
	var data []byte
	if err := s.DB.QueryRowContext(ctx, `SELECT facts FROM campaign_facts WHERE source = $1`, source).Scan(&data); errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if json.Unmarshal(data, &f) != nil || f.Version != screen.FactsVersion {
		f = nil // the caller then reads them from the hub again
	}
	return f, nil
}

// withdraw ends the unsent intents that a full reading of the file's sources did not ask for.
func (s Store) withdraw(ctx context.Context, f *File, now time.Time) error {
	return s.write(ctx, func(t *transaction) {
		t.exec(`UPDATE campaign_intents SET status = 'withdrawn', reason = 'the campaign file no longer asks for it', updated_ms = $1
			WHERE campaign = $2 AND edition <> $3 AND lane <> '' AND (`+isWaiting+` OR status IN ('age_policy_deferred', 'screened_out'))`,
			millis(now), f.Name, f.Edition)
	})
}

// Release ends the back-off of a file's targets.
func (s Store) Release(ctx context.Context, f *File) error {
	return s.write(ctx, func(t *transaction) {
		for _, target := range f.Targets {
			t.setHold(target.lane(), hold{})
		}
	})
}

// record stores a journal's intents, all or none. A known one changes only if it too was imported, and is older.
func (s Store) record(ctx context.Context, each func(put func(Intent)) error) (added, updated int, err error) {
	err = s.write(ctx, func(t *transaction) {
		err := each(func(i Intent) {
			if t.exec(insertIntent+` ON CONFLICT (id) DO NOTHING`, i.values()...) > 0 {
				added++
				return
			}
			detail := encode(&i.Detail)
			updated += int(t.exec(`UPDATE campaign_intents SET status = $1, reason = $2, task = $3, attempts = $4, updated_ms = $5,
				detail = $6, verdict = $7 WHERE id = $8 AND lane = '' AND updated_ms <= $9 AND detail <> $10`,
				i.Status, i.Reason, i.Task, i.Attempts, millis(i.Updated), detail, encode(i.Verdict), i.ID, millis(i.Updated), detail))
		})
		t.err = errors.Join(t.err, err)
	})
	return added, updated, err
}
