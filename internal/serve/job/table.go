package job

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/engine"
	"drayman/internal/store"
)

// The beginnings of the queries that find can read. SQLite has no claims.
const (
	columns = `seq, id, kind, route, owner, model, class, grp, note, place, size, status, failures, failure,
		created_ms, started_ms, ended_ms, ended_seq, keep_ms, due_ms, `
	sqliteColumns = "SELECT " + columns + "NULL, 0, 0 FROM jobs "
	claimColumns  = columns + "node, claim, lost"
)

// scan calls row for each row of a query, once it has been read into the targets.
func scan(rows *sql.Rows, err error, row func(), targets ...any) error {
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		row()
	}
	return rows.Err()
}

// find returns the jobs of a query.
func find(ctx context.Context, db store.Querier, query string, args ...any) ([]Job, error) {
	var jobs []Job
	err := store.EachRow(ctx, db, func(rows *sql.Rows) error {
		var j Job
		var group, failure, node sql.NullString
		var created, started, ended, sequence, keep, due sql.NullInt64
		if err := rows.Scan(&j.seq, &j.ID, &j.Kind, &j.Route, &j.Owner, &j.Model, &j.Class, &group, &j.Note, &j.position, &j.size,
			&j.Status, &j.Failures, &failure, &created, &started, &ended, &sequence, &keep, &due, &node, &j.claim, &j.lost); err != nil {
			return err
		}
		j.Group, j.Failure, j.Sequence, j.Keep = group.String, decodeFailure(failure.String), sequence.Int64, time.Duration(keep.Int64)*time.Millisecond
		j.Created, j.Started, j.Ended, j.Due = moment(created), moment(started), moment(ended), moment(due)
		j.Node = node.String
		if j.Status == Queued && started.Valid {
			j.Status = Running
		}
		jobs = append(jobs, j)
		return nil
	}, query, args...)
	return jobs, err
}

// storedFailure is the stored form of a refusal.
type storedFailure struct {
	Status  int         `json:"status"`
	Code    reason.Code `json:"code"`
	Message string      `json:"message"`
	Detail  string      `json:"detail,omitempty"`
}

func encodeFailure(f *engine.Refusal) string {
	if f == nil {
		return ""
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

// orNull stores a zero value as NULL.
func orNull[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}

// millis is zero for the zero time.
func millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

func moment(ms sql.NullInt64) time.Time {
	if !ms.Valid {
		return time.Time{}
	}
	return time.UnixMilli(ms.Int64)
}
