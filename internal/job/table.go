package job

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"drayman/internal/engine"
	"drayman/internal/reason"
)

// querier is a database or a transaction.
type querier interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

// find returns the jobs that the rest of a query picks.
func find(ctx context.Context, db querier, rest string, args ...any) ([]Job, error) {
	rows, err := db.QueryContext(ctx, `SELECT seq, id, kind, route, owner, model, class, grp, note, place, size, status, failures, failure,
		created_ms, started_ms, ended_ms, ended_seq, keep_ms, due_ms FROM jobs `+rest, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var jobs []Job
	for rows.Next() {
		var j Job
		var group, failure sql.NullString
		var created, started, ended, sequence, keep, due sql.NullInt64
		if err := rows.Scan(&j.seq, &j.ID, &j.Kind, &j.Route, &j.Owner, &j.Model, &j.Class, &group, &j.Note, &j.place, &j.size,
			&j.Status, &j.Failures, &failure, &created, &started, &ended, &sequence, &keep, &due); err != nil {
			return nil, err
		}
		j.Group, j.Failure, j.Sequence, j.Keep = group.String, decodeFailure(failure.String), sequence.Int64, time.Duration(keep.Int64)*time.Millisecond
		j.Created, j.Started, j.Ended, j.Due = moment(created), moment(started), moment(ended), moment(due)
		jobs = append(jobs, j)
	}
	return jobs, rows.Err()
}

func insert(tx *sql.Tx, j *Job, s Spec) error {
	result, err := tx.Exec(`INSERT INTO jobs (id, kind, route, owner, model, class, grp, note, once, digest, place, size, status,
		created_ms, keep_ms, due_ms) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'queued', ?, ?, ?)`,
		j.ID, j.Kind, j.Route, j.Owner, j.Model, j.Class, orNull(j.Group), j.Note, orNull(s.Once), orNull(s.Digest), j.place, j.size,
		millis(j.Created), j.Keep.Milliseconds(), millis(j.Due))
	if err != nil {
		return err
	}
	if j.seq, err = result.LastInsertId(); err != nil {
		return err
	}
	_, err = tx.Exec("INSERT INTO payloads (seq, body) VALUES (?, coalesce(?, x''))", j.seq, s.Input)
	return err
}

// conclude writes a job's final state, and reports false if it already has one. Its input is dropped.
func conclude(tx *sql.Tx, j Job, out Output) (bool, error) {
	result, err := tx.Exec(`UPDATE jobs SET status = ?, failures = ?, failure = ?, started_ms = ?, ended_ms = ?, ended_seq = ?, due_ms = ?
		WHERE seq = ? AND status = 'queued'`,
		j.Status, j.Failures, encodeFailure(j.Failure), millis(j.Started), millis(j.Ended), j.Sequence, millis(j.Due), j.seq)
	if err != nil {
		return false, err
	}
	if n, err := result.RowsAffected(); n == 0 {
		return false, err
	}
	_, err = tx.Exec("UPDATE payloads SET content_type = ?, body = coalesce(?, x'') WHERE seq = ?", out.ContentType, out.Body, j.seq)
	return err == nil, err
}

func remove(tx *sql.Tx, j Job) error {
	if _, err := tx.Exec("DELETE FROM payloads WHERE seq = ?", j.seq); err != nil {
		return err
	}
	_, err := tx.Exec("DELETE FROM jobs WHERE seq = ?", j.seq)
	return err
}

// storedFailure is the stored form of a refusal.
type storedFailure struct {
	Status  int         `json:"status"`
	Code    reason.Code `json:"code"`
	Message string      `json:"message"`
	Detail  string      `json:"detail,omitempty"`
}

func encodeFailure(f *engine.Refusal) any {
	if f == nil {
		return nil
	}
	text, _ := json.Marshal(storedFailure{f.Status, f.Reason.Code, f.Reason.Message, f.Detail}) // strings always encode
	return string(text)
}

func decodeFailure(text string) *engine.Refusal {
	var f storedFailure
	if json.Unmarshal([]byte(text), &f) != nil {
		return nil
	}
	return &engine.Refusal{Status: f.Status, Reason: &reason.Error{Code: f.Code, Message: f.Message}, Detail: f.Detail}
}

func orNull(s string) any {
	if s == "" {
		return nil
	}
	return s
}

func millis(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.UnixMilli()
}

func moment(ms sql.NullInt64) time.Time {
	if !ms.Valid {
		return time.Time{}
	}
	return time.UnixMilli(ms.Int64)
}
