// Package move copies a state folder's durable work into PostgreSQL.
//
// It uses one transaction, in which everything is read back and compared by
// digest. The folder is only read. The database may be in use, and may hold the
// work of other folders.
package move

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"drayman/internal/store"
	"drayman/internal/text/phrase"
	"drayman/internal/text/progress"
	"drayman/internal/tools/bench/sweep"
)

const (
	filesDir = "files"
	// rowWeight is how many bytes a row counts as in the progress bar.
	rowWeight = 512
	// statementTimeout covers a slow disk here, and the wait for another node's move.
	statementTimeout = 5 * time.Minute
	// The planner's statistics predate the move, so it would scan whole tables
	// for each page. Sequential scans are therefore off, and look-ups are written
	// as subqueries, which it cannot reorder like joins.
	settings = "SET LOCAL idle_in_transaction_session_timeout = %d; SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
)

// Options say what to move.
type Options struct {
	StateDir string // that no server is using
	To       *sql.DB
	DryRun   bool // does everything, and then rolls it back
	Progress progress.Reporter
}

// Report is the outcome. Its JSON form is public.
type Report struct {
	From   string   `json:"from"`
	To     string   `json:"to"`
	Counts []Count  `json:"counts"`
	Bytes  int64    `json:"bytes"` // of the payloads and files that were moved
	Notes  []string `json:"notes"`
	DryRun bool     `json:"dry_run,omitempty"`
}

// Count is the outcome for one kind of record. Found is the sum of the other
// counts.
type Count struct {
	What  string `json:"what"`
	Found int64  `json:"found"`
	Moved int64  `json:"moved"`
	There int64  `json:"already_there"`
	Kept  int64  `json:"other_kept"` // the database has another version, which stays
}

type mover struct {
	Options
	from, to *sql.Tx
	task     progress.Task
	report   Report

	shifts    map[[3]string]int64 // what is added to the queue positions of each model, class and owner
	keysTaken int
}

func (m *mover) note(format string, args ...any) {
	m.report.Notes = append(m.report.Notes, fmt.Sprintf(format, args...))
}

// Run moves everything or nothing.
func Run(ctx context.Context, o Options) (Report, error) {
	m := &mover{Options: o, shifts: map[[3]string]int64{}, report: Report{From: o.StateDir, To: store.Name(o.To), Notes: []string{}, DryRun: o.DryRun}}
	ctx = store.WithTimeout(ctx, statementTimeout)
	source, err := store.ReadOnly(ctx, o.StateDir)
	if err != nil {
		return Report{}, err
	}
	defer source.Close()
	// One snapshot, since a tool may be writing.
	m.from, err = source.BeginTx(ctx, nil)
	if err != nil {
		return Report{}, err
	}
	defer m.from.Rollback() //nolint:errcheck // it has only read
	m.to, err = store.Begin(ctx, o.To, "move")
	if err != nil {
		return Report{}, err
	}
	defer m.to.Rollback() //nolint:errcheck // it fails only after the commit
	if err := m.all(ctx); err != nil {
		return Report{}, fmt.Errorf("nothing was moved: %w", err)
	}
	if o.DryRun {
		return m.report, nil
	}
	if err := m.to.Commit(); err != nil {
		return Report{}, fmt.Errorf("the move may not have been made: %w; run it again, which brings nothing twice", err)
	}
	return m.report, nil
}

func (m *mover) all(ctx context.Context) (err error) {
	s, err := survey(ctx, m.from, m.StateDir)
	if err != nil {
		return err
	}
	m.task = m.Progress.Start("moving to "+m.report.To, 0, m.weight(ctx, s))
	defer func() { m.task.End(err) }()
	if _, err := m.to.ExecContext(ctx, fmt.Sprintf(settings, statementTimeout.Milliseconds())); err != nil {
		return err
	}
	for i, t := range tables() {
		c := &s.counts[i]
		if c.Found == 0 {
			continue
		}
		if err := m.table(ctx, t, c); err != nil {
			return fmt.Errorf("%s: %w", c.What, err)
		} else if n := c.Moved + c.There + c.Kept; n != c.Found {
			return fmt.Errorf("%s: %d of %d are accounted for", c.What, n, c.Found)
		}
	}
	for _, own := range s.baselines {
		if err := m.baseline(ctx, own, &s.counts[len(s.counts)-1]); err != nil {
			return fmt.Errorf("baselines: %w", err)
		}
	}
	m.report.Counts = s.counts
	if m.keysTaken > 0 {
		m.note("%s had an idempotency key that another job in the database has, and came without it", phrase.Count(m.keysTaken, "job"))
	}
	m.noteKeyless(ctx)
	_, err = m.to.ExecContext(ctx, "INSERT INTO moves (outline) VALUES ($1) ON CONFLICT DO NOTHING", s.outline)
	return err
}

// noteKeyless warns about work that was made without an API key. Joining a
// fleet usually adds keys, and then only admins can see it.
func (m *mover) noteKeyless(ctx context.Context) {
	var found bool // stays false for an old file that lacks these tables
	_ = m.from.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM jobs WHERE owner = '') OR EXISTS (SELECT 1 FROM files WHERE owner = '')
		OR EXISTS (SELECT 1 FROM batches WHERE owner = '')`).Scan(&found)
	if found {
		m.note("some jobs, files or batches were made without an API key; once there are `keys`, only one with `scope: admin` sees them")
	}
}

// weight estimates the bytes to move, for the progress bar. It ignores errors.
func (m *mover) weight(ctx context.Context, s state) (bytes int64) {
	_ = m.from.QueryRowContext(ctx, "SELECT coalesce(sum(length(body)), 0) FROM payloads").Scan(&bytes)
	for _, c := range s.counts {
		bytes += c.Found * rowWeight
	}
	files, _ := os.ReadDir(filepath.Join(m.StateDir, filesDir))
	for _, f := range files {
		if info, err := f.Info(); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}

// state is what a folder has to move.
type state struct {
	counts    []Count // one for each table, and one for the baselines
	baselines []sweep.Baseline
	outline   string // a digest that changes when any of it does
}

func survey(ctx context.Context, db store.Querier, stateDir string) (s state, err error) {
	var present []any // a file of an earlier format lacks some
	if err := each(ctx, db, func(v []any) error { present = append(present, v[0]); return nil }, "SELECT name FROM sqlite_schema WHERE type = 'table'"); err != nil {
		return s, err
	}
	var marks []any
	for _, t := range tables() {
		c, last, changed := Count{What: t.what}, "", 0.0
		if slices.Contains(present, any(t.name)) {
			query := fmt.Sprintf("SELECT count(*), coalesce(max(%s), ''), total(%s) FROM %s", strings.Fields(t.columns)[0], t.changed, t.name)
			if err := db.QueryRowContext(ctx, query).Scan(&c.Found, &last, &changed); err != nil {
				return s, err
			}
		}
		s.counts, marks = append(s.counts, c), append(marks, c.Found, last, changed)
	}
	s.baselines, err = sweep.OwnBaselines(stateDir)
	for _, own := range s.baselines {
		marks = append(marks, own.Card, own.Metric, own.Content())
	}
	s.counts, s.outline = append(s.counts, Count{What: "baselines", Found: int64(len(s.baselines))}), digest(marks...)
	return s, err
}

// Unmoved summarizes what a state folder holds, or returns "" if it is empty or
// was moved in its present state. from is the folder's database.
func Unmoved(ctx context.Context, stateDir string, from, to *sql.DB) (string, error) {
	s, err := survey(ctx, from, stateDir)
	var found []string
	for _, c := range s.counts {
		if c.Found > 0 {
			found = append(found, fmt.Sprintf("%s: %d", c.What, c.Found))
		}
	}
	if err != nil || len(found) == 0 {
		return "", err
	}
	var moved bool
	if err := to.QueryRowContext(ctx, "SELECT EXISTS (SELECT FROM moves WHERE outline = $1)", s.outline).Scan(&moved); err != nil || moved {
		return "", err
	}
	return strings.Join(found, ", "), nil
}
