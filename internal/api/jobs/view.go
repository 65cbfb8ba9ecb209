package jobs

import (
	"encoding/json"
	"time"

	"drayman/internal/api/responses"
	"drayman/internal/core/reason"
	"drayman/internal/serve/job"
)

// View is a job as drayman's own routes give it. Its JSON form is public.
type View struct {
	JobID    string     `json:"job_id"`
	Status   job.Status `json:"status"`
	Route    string     `json:"route"`
	Model    string     `json:"model"`
	Class    string     `json:"class"`
	Key      string     `json:"key,omitempty"` // its name
	Batch    string     `json:"batch_id,omitempty"`
	Response string     `json:"response_id,omitempty"` // of a background response
	Node     string     `json:"node,omitempty"`        // set only in a fleet

	EtaMs          *int64        `json:"eta_ms,omitempty"` // from now
	EtaBoundMs     int64         `json:"eta_bound_ms,omitempty"`
	EtaGuess       bool          `json:"eta_guess,omitempty"`
	EtaDoubt       reason.Doubt  `json:"eta_doubt,omitempty"`
	Reason         *reason.Error `json:"reason,omitempty"` // why it waits
	FailedAttempts int           `json:"failed_attempts"`

	CreatedAt time.Time `json:"created_at"`
	StartedAt time.Time `json:"started_at,omitzero"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	KeptUntil time.Time `json:"kept_until,omitzero"`

	Error   *Failure        `json:"error,omitempty"`
	Outputs json.RawMessage `json:"outputs,omitempty"`
}

// Failure is why a job has ended without an output.
type Failure struct {
	reason.Error
	Status int `json:"status"` // the HTTP status that the route would have answered with
}

// List is a page of jobs.
type List struct {
	Jobs    []View `json:"jobs"`
	HasMore bool   `json:"has_more"`
}

// ResponseOf returns the id of a job's background response, or "" if it has
// none. The id is stored as the job's group.
func ResponseOf(j job.Job) string {
	if responses.IsOwnID(j.Group) {
		return j.Group
	}
	return ""
}

// batchOf returns the id of a job's batch, or "" if it is not a line of one.
func batchOf(j job.Job) string {
	if ResponseOf(j) != "" {
		return ""
	}
	return j.Group
}

// viewOf returns a job's view, without its outputs.
func viewOf(j job.Job) View {
	stamp := func(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }
	v := View{
		JobID: j.ID, Status: j.Status, Route: j.Route, Model: j.Model, Class: j.Class, Key: j.Owner, Node: j.Node,
		Batch: batchOf(j), Response: ResponseOf(j),
		FailedAttempts: j.Failures, CreatedAt: stamp(j.Created), StartedAt: stamp(j.Started), EndedAt: stamp(j.Ended),
	}
	if !j.Status.Final() {
		v.EtaMs, v.Reason, v.ExpiresAt = new(j.ETA.Milliseconds()), j.Why, stamp(j.Due)
		v.EtaBoundMs, v.EtaGuess, v.EtaDoubt = j.Bound.Milliseconds(), j.Guess, j.Doubt
		return v
	}
	v.KeptUntil = stamp(j.Due)
	if j.Failure != nil {
		v.Error = &Failure{*j.Failure.Reason, j.Failure.Status}
	}
	return v
}
