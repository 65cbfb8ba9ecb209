package edge

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"drayman/internal/api"
	"drayman/internal/api/jobs"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/core/traceparent"
	"drayman/internal/engine"
	"drayman/internal/serve/job"
	"drayman/internal/serve/node"
	"drayman/internal/serve/sched"
	"drayman/internal/text/suggest"
)

// The reasons for which a request runs synchronously or as a job.
const (
	syncAdmitted  = "sync_admitted"
	explicitAsync = "explicit_async"
	taskAsyncOnly = "task_async_only"
	coldStart     = "cold_start_avoided"
	overDeadline  = "eta_over_deadline"
)

// note holds what a job stores of a task besides its input.
type note struct {
	Model   string `json:"model"` // the name that the contract lists
	Reason  string `json:"reason"`
	TraceID string `json:"trace_id"` // the contract's trace id, unrelated to traceparent
	Parent  string `json:"traceparent,omitempty"`
}

// admission is a validated request, with the scheduler's forecast for it.
type admission struct {
	*request
	work     work
	spec     job.Spec
	ask      ticket.Ask
	forecast ticket.Forecast
	facts    node.ModelFacts
	onDisk   int // jobs of its model and class that the scheduler has not seen yet
}

func (t *table) task(name string) (task, error) {
	i := slices.IndexFunc(t.tasks, func(one task) bool { return one.name == name })
	if i < 0 {
		return task{}, engine.Refuse(http.StatusNotFound, "unknown_task", "there is no task %.200q%s; GET /benchmark/contract lists them",
			name, suggest.Hint(name, names(t.tasks)))
	}
	return t.tasks[i], nil
}

// model finds a model by the name under which it is listed, or by any other that it has.
func (t *table) model(name string) (listed, configured string, err error) {
	if t.models[name] != "" {
		return name, t.models[name], nil
	}
	all := slices.Sorted(maps.Keys(t.models))
	if m, _, ok := t.cfg.Resolve(name); ok {
		return all[slices.IndexFunc(all, func(listed string) bool { return t.models[listed] == m.Name })], m.Name, nil
	}
	all = slices.DeleteFunc(all, func(listed string) bool { return t.cfg.Models[t.models[listed]].Unlisted })
	return "", "", reason.New(reason.UnknownModel, "there is no model %.200q%s; GET /models lists them", name, suggest.Hint(name, all))
}

func (s *Service) submit(x *api.Exchange) error {
	t := s.table(x.Config)
	name, async := strings.CutSuffix(x.R.PathValue("task"), ":async")
	one, err := t.task(name)
	if err != nil {
		return err
	}
	if t.models[one.model] == "" {
		return reason.New(reason.ModelUnavailable, "task %s needs a model with the name or the alias %s; add one under `models`", name, one.model)
	}
	body, err := x.ReadBody()
	if err != nil {
		return err
	}
	a, err := s.check(x, t, one, body)
	if a == nil {
		return err
	}
	if async {
		return s.enqueue(x, a, explicitAsync)
	} else if why := a.verdict(); why != syncAdmitted {
		return s.enqueue(x, a, why)
	}
	return s.answer(x, a)
}

// verdict decides whether a request without ":async" runs synchronously. It
// returns syncAdmitted, or the reason why the request becomes a job.
func (a *admission) verdict() string {
	switch {
	case a.task.asyncOnly || a.work.refused:
		return taskAsyncOnly
	case a.facts.State != string(sched.Serving) && a.facts.State != string(sched.Frozen):
		return coldStart
	case a.forecast.ETA > time.Duration(a.task.deadline)*time.Second:
		return overDeadline
	}
	return syncAdmitted
}

// modelTask returns the task to run on routes that name a model instead of a
// task.
func (s *Service) modelTask(t *table, name string) (task, error) {
	listed, configured, err := t.model(name)
	if err != nil {
		return task{}, err
	}
	inv, err := s.Node.Inventory()
	one := t.role(listed, cmp.Or(inv.Models[configured].Kind, t.cfg.Models[configured].Kind))
	if one.op.kind == launch.Chat {
		one = t.tasks[0] // kb.chat.complete, which accepts any messages
	}
	one.model = listed
	return one, err
}

// infer serves the deprecated route /infer/{model}. Its callers cannot poll a
// job, so without ":async" it answers synchronously even if the model has to
// load.
func (s *Service) infer(x *api.Exchange) error {
	t := s.table(x.Config)
	name, async := strings.CutSuffix(x.R.PathValue("model"), ":async")
	one, err := s.modelTask(t, name)
	if err != nil {
		return err
	}
	if kind := one.op.kind; !async && (kind == launch.OCR || kind == launch.Speech || kind == launch.Transcription) {
		return engine.Refuse(http.StatusConflict, asyncRequired, "model %s runs only as a job; post to /infer/%[1]s:async", one.model)
	}
	body, err := x.ReadBody()
	if err != nil {
		return err
	}
	var outer, inner map[string]json.RawMessage
	if err := api.Decode(body, &outer); err != nil {
		return err
	}
	if json.Unmarshal(outer["inputs"], &inner) != nil || inner == nil {
		return invalid(`the body needs "inputs", an object with the model's input, such as "messages"`)
	}
	delete(outer, "inputs")
	maps.Copy(outer, inner)
	body, err = json.Marshal(outer)
	if err != nil {
		return err
	}
	a, err := s.check(x, t, one, body)
	if a == nil {
		return err
	} else if async {
		return s.enqueue(x, a, explicitAsync)
	}
	return s.answer(x, a)
}

// admit reports how a request for a model would be scheduled, without running
// it.
func (s *Service) admit(x *api.Exchange) error {
	t, name := s.table(x.Config), x.R.PathValue("model")
	one, err := s.modelTask(t, name)
	if err != nil {
		return err
	}
	a := &admission{request: &request{cfg: t.cfg, task: one, model: t.models[one.model]}}
	if err := s.forecast(x, t, a); err != nil {
		return err
	}
	reply := a.trace(x, a.verdict(), a.forecast.ETA, a.forecast.Bound)
	reply["schema_version"] = "kb_task_admit.v2"
	return x.JSON(http.StatusOK, reply)
}

// check validates a request and forecasts it. The admission is nil if the
// request is refused, or has already been answered with the existing job of its
// Idempotency-Key.
func (s *Service) check(x *api.Exchange, t *table, one task, body []byte) (a *admission, err error) {
	a = &admission{}
	a.spec, err = jobs.Once(x, one.name, body)
	if err != nil {
		return nil, err
	}
	if j, found, err := s.Queue.Earlier(x.R.Context(), a.spec); err != nil {
		return nil, err
	} else if found {
		return nil, accepted(x, j, object{})
	}
	a.request, a.work, err = prepare(t.cfg, one, t.models[one.model], body)
	if err != nil {
		return nil, err
	}
	a.TraceID = cmp.Or(a.TraceID, job.NewID("trace_"))
	if err := s.forecast(x, t, a); err != nil {
		return nil, err
	}
	return a, nil
}

// forecast asks the scheduler how long the request would take.
func (s *Service) forecast(x *api.Exchange, t *table, a *admission) (err error) {
	a.ask = ticket.Ask{Model: cmp.Or(a.work.model, a.model), Key: x.Key.Name, Kind: a.task.op.kind, PromptTokens: a.work.size, MaxTokens: a.work.output}
	a.ask.Class, err = api.ChooseClass(t.cfg, x.Key, x.R.Header.Get("X-Drayman-Class"), t.classOf(a.task))
	if err != nil {
		return err
	}
	a.ask.Deadline, err = api.ParseDeadline(x.R.Header.Get("X-Drayman-Deadline"))
	if err != nil {
		return err
	}
	a.forecast, err = s.Node.Forecast(a.ask)
	if err != nil {
		return err
	}
	inv, err := s.Node.Inventory()
	if err != nil {
		return err
	}
	a.facts, a.onDisk = inv.Models[a.ask.Model], s.Queue.OnDisk(a.ask.Model, a.ask.Class)
	if why := a.facts.Reason; why != nil && why.Code == reason.Quarantined {
		return why
	}
	if own := s.Queue.OwnOnDisk(a.ask.Model, a.ask.Class, a.ask.Key); own >= t.cfg.MaxQueue {
		return reason.New(reason.QueueFull, "%d %s jobs of this caller are waiting for %s, which is the `max_queue` limit; try later", own, a.ask.Class, a.task.model)
	}
	return nil
}

func (s *Service) enqueue(x *api.Exchange, a *admission, why string) error {
	stored, _ := json.Marshal(note{a.task.model, why, a.TraceID, x.R.Header.Get(traceparent.Header)}) // strings always encode
	spec := a.spec
	spec.Kind, spec.Note, spec.Ask, spec.Reads, spec.Expires, spec.Keep = jobKind, string(stored), a.ask, a.fileBytes, time.Now().Add(ttl), ttl
	j, err := s.Queue.Submit(x.R.Context(), spec)
	if err != nil {
		return err
	}
	return accepted(x, j, object{"admission_trace": a.trace(x, why, j.ETA, j.Bound)})
}

func accepted(x *api.Exchange, j job.Job, reply object) error {
	maps.Copy(reply, jobFields(j))
	// Strict clients require "queued" here, even for a repeated request whose job
	// has already started.
	maps.Copy(reply, object{"schema_version": "kb_task.v1", "status": "queued", "eta_ms": j.ETA.Milliseconds()})
	api.SetETA(x.W.Header(), j.ETA, j.Bound, j.Guess)
	x.W.Header().Set("Location", "/jobs/"+j.ID)
	return x.JSON(http.StatusAccepted, reply)
}

func (s *Service) answer(x *api.Exchange, a *admission) error {
	if late := a.forecast.TooLate; late != nil {
		late.Message += ", or post the task with :async"
		return late
	}
	reply, err := s.run(x.R.Context(), a.request, a.work, a.ask, s.Node)
	if err != nil {
		return err
	}
	maps.Copy(reply, object{
		"schema_version": "kb_task.v1", "task": a.task.name, "model": a.task.model, "service_class": a.ask.Class, "scheduled_as": "sync",
		"admission_trace": a.trace(x, syncAdmitted, a.forecast.ETA, a.forecast.Bound),
	})
	return x.JSON(http.StatusOK, reply)
}

func (a *admission) trace(x *api.Exchange, why string, eta, bound time.Duration) object {
	mode, source := "async", "static"
	if why == syncAdmitted {
		mode = "sync"
	}
	if a.facts.Run > 0 {
		source = "measured"
	}
	held, depth := resourceOf(a.cfg, a.facts), a.facts.Waiting+a.onDisk
	return object{
		"schema_version": "openai_scheduler_unified_admission.v1", "admission": "accepted", "api_surface": "scheduler",
		"route": x.R.Method + " " + x.Path, "normalized_task": a.task.name, "model": a.task.model,
		"service_class": a.ask.Class, "priority": a.cfg.Classes[a.ask.Class].Priority, "scheduled_as": mode, "reason": why,
		"deadline_ms": a.task.deadline * 1000, "eta_ms": eta.Milliseconds(), "eta_bound_ms": bound.Milliseconds(), "eta_guess": a.forecast.Guess,
		"estimated_runtime_ms":    a.forecast.Run.Milliseconds(),
		"runtime_estimate_source": source, "runtime_estimate_samples": len(a.facts.Latencies),
		"queue_depth": depth, "queue_capacity": a.cfg.MaxQueue, "resource_key": held.key, "resource_domain": held.domain,
		"resource_queue_depth": depth, "resource_queue_capacity": a.cfg.MaxQueue, "resource_queue_oldest_wait_ms": a.facts.OldestWait.Milliseconds(),
	}
}
