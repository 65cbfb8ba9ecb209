package job

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
)

// deadlineField is the queue's own field in a job's note. It has the deadline in milliseconds from the job's creation,
// so that the deadline holds after a restart and on every node of a fleet.
const deadlineField = "job_deadline_ms"

// noteWithDeadline returns the note to store for a spec.
func noteWithDeadline(s Spec) (string, error) {
	if s.Ask.Deadline <= 0 {
		return s.Note, nil
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal([]byte(cmp.Or(s.Note, "{}")), &fields); err != nil {
		return "", fmt.Errorf("add the deadline to a job's note: %w", err)
	}
	fields[deadlineField] = fmt.Append(nil, s.Ask.Deadline.Milliseconds())
	note, err := json.Marshal(fields)
	return string(note), err
}

// timeLeft is the time until the job's deadline. It is zero if there is none, or if it has passed.
func (j Job) timeLeft() time.Duration {
	deadline := time.Duration(gjson.Get(j.Note, deadlineField).Int()) * time.Millisecond
	if deadline == 0 {
		return 0
	}
	return max(time.Until(j.Created.Add(deadline)), 0)
}

// admit gives the scheduler a job's request. A job that can no longer be on time still runs, without its deadline.
func (q *Queue) admit(ask ticket.Ask) (ticket.Ticket, error) {
	t, err := q.Scheduler.Admit(ask)
	if err != nil && reason.Of(err, reason.Internal).Code == reason.DeadlineTooSoon {
		ask.Deadline = 0
		return q.Scheduler.Admit(ask)
	}
	return t, err
}
