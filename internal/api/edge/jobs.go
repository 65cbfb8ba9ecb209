package edge

import (
	"encoding/json"
	"maps"
	"net/http"
	"strings"
	"time"

	"drayman/internal/api"
	"drayman/internal/api/jobs"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/serve/job"
)

func noteOf(j job.Job) (n note) {
	_ = json.Unmarshal([]byte(j.Note), &n) // this package wrote it
	return n
}

// jobFields returns the fields that both the 202 reply and a job's status have.
func jobFields(j job.Job) object {
	n := noteOf(j)
	return object{
		"job_id": j.ID, "task": j.Route, "model": n.Model, "service_class": j.Class, "scheduled_as": "async", "reason": n.Reason, "trace_id": n.TraceID,
	}
}

// jobStatus returns a job's status, without its outputs and the revision
// fields.
func jobStatus(j job.Job) object {
	status := jobFields(j)
	maps.Copy(status, object{
		"schema_version": "job_status.v2", "source": "kb_task", "status": j.Status, "recoverable": false, "ttl_ms": j.Keep.Milliseconds(),
		"cancel_mode": "immediate",
	})
	if j.Status.Final() {
		maps.Copy(status, object{"phase": "done", "terminal_age_ms": millis(time.Since(j.Ended)), "terminal_sequence": j.Sequence})
		if j.Failure != nil {
			f := translate(j.Failure)
			// If "error" is present, the client reads no other field, so it holds
			// both the code and the message.
			maps.Copy(status, object{"error": f.code + ": " + f.detail, "error_code": f.code, "error_reason": f.reason, "detail": f.detail, "recoverable": f.recoverable()})
		}
		return status
	}
	telemetry := object{"eta_ms": j.ETA.Milliseconds(), "startup_attempt": j.Failures + 1, "queue_ms": millis(time.Since(j.Created))}
	status["phase"], status["eta_ms"], status["telemetry"] = "scheduler_queue", j.ETA.Milliseconds(), telemetry
	if j.Bound > 0 {
		telemetry["eta_bound_ms"] = j.Bound.Milliseconds()
	}
	if j.Guess {
		telemetry["eta_guess"] = true
	}
	if j.Why != nil {
		telemetry["wait_reason"], telemetry["wait_detail"] = j.Why.Code, j.Why.Message
	}
	if j.Status == job.Running {
		status["phase"], telemetry["worker_pid"], telemetry["queue_ms"] = "worker_infer", j.PID, millis(j.Started.Sub(j.Created))
	} else if j.Why != nil && j.Why.Code == reason.Backlog {
		status["phase"] = "not_started"
	}
	return status
}

// job shows or cancels a job. It checks the method itself, since a pattern cannot match the suffix ":cancel".
func (s *Service) job(x *api.Exchange) error {
	t := s.table(x.Config)
	id, cancels := strings.CutSuffix(x.R.PathValue("job"), ":cancel")
	methods := []string{http.MethodGet, http.MethodDelete}
	if cancels {
		methods = []string{http.MethodPost}
	}
	if err := x.Allow(methods...); err != nil {
		return err
	}
	if j, err := jobs.Find(x, s.Queue, id); err != nil {
		return err
	} else if j.Kind != jobKind {
		return reason.New(reason.NotFound, "%s is not a job of this contract; see /drayman/v1/jobs/%[1]s", j.ID)
	}
	j, err := jobs.Act(x, s.Queue, id)
	if err != nil {
		return err
	}
	status := jobStatus(j)
	large, err := s.addOutputs(x, t, j, status)
	if err != nil {
		return err
	}
	_, revision, err := s.survey(t)
	if err != nil {
		revision = s.lastRevision() // a job can be read while the scheduler shuts down
	}
	maps.Copy(status, revision.block())
	if large != nil {
		return jobs.SendMerged(x, status, large)
	}
	return x.JSON(http.StatusOK, status)
}

// addOutputs adds a job's outputs to its status. A large result is returned instead, to be streamed.
func (s *Service) addOutputs(x *api.Exchange, t *table, j job.Job, status object) (large *job.Result, err error) {
	if one, err := t.task(j.Route); err == nil && j.Status == job.Failed && one.op.kind == launch.OCR {
		status["outputs"] = object{
			"schema_version": ocrSchema, "task": j.Route, "status": "error", "error": object{"code": status["error_code"], "detail": status["detail"]},
		}
	}
	if j.Status != job.Done {
		return nil, nil
	}
	result, err := s.Queue.OpenResult(x.R.Context(), j)
	if err != nil || result.Large() {
		return result, err
	}
	var fields map[string]json.RawMessage
	if err := json.NewDecoder(result).Decode(&fields); err != nil {
		return nil, err
	}
	for name, value := range fields {
		status[name] = value
	}
	return nil, nil
}

func (s *Service) listJobs(x *api.Exchange) error {
	page, more, err := jobs.Page(x, s.Queue, jobKind)
	if err != nil {
		return err
	}
	list := []object{}
	for _, j := range page {
		list = append(list, jobStatus(j))
	}
	return x.JSON(http.StatusOK, object{"schema_version": "jobs.v2", "jobs": list, "has_more": more})
}

func (s *Service) events(x *api.Exchange) error {
	return jobs.Events(x, s.Queue, func(j job.Job) any {
		if j.Kind != jobKind {
			return nil
		}
		status := jobStatus(j)
		delete(status, "eta_ms") // events carry no ETA
		delete(status, "telemetry")
		return status
	})
}
