package edge

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/api"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/core/traceparent"
	"drayman/internal/engine"
	"drayman/internal/serve/job"
	"drayman/internal/serve/node"
	"drayman/internal/text/size"
)

// maxReply is the 16 MiB that the contract's client reads, less room for the
// fields around the outputs.
const maxReply = 16*size.MiB - 64*size.KiB

// float always has a decimal point in JSON, as the contract's measurements do.
type float float64

func (f float) MarshalJSON() ([]byte, error) {
	text := strconv.FormatFloat(float64(f), 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return []byte(text), nil
}

// millis converts a duration to milliseconds. A negative one, which two nodes'
// clocks can produce, becomes zero.
func millis(d time.Duration) float { return float(max(d, 0).Microseconds()) / 1000 }

// runner makes a task's inference calls, and sums their timings and token
// counts.
type runner struct {
	*request
	service  *Service
	ctx      context.Context
	ask      ticket.Ask
	admitter ticket.Admitter
	facts    node.ModelFacts
	pid      atomic.Int64

	queued, loaded, ran  time.Duration
	prefill, decode      float
	prompt, made, cached int64
	limit                int
	generation           int64
	finish, cut, profile string
	prefix               []byte // the last prompt without its final message, for the cache key
}

// Admit implements ticket.Admitter, and records the process id of each call's
// worker.
func (r *runner) Admit(ask ticket.Ask) (ticket.Ticket, error) {
	t, err := r.admitter.Admit(ask)
	if err != nil {
		return nil, err
	}
	return ticket.Follow(t, func(turn ticket.Turn) { r.pid.Store(int64(turn.PID)) }), nil
}

func (r *runner) send(route engine.Route, contentType string, body []byte) (api.Reply, error) {
	call := api.Call{
		Path: string(route), Header: http.Header{"Content-Type": {contentType}}, Body: body, Model: r.ask.Model, Class: r.ask.Class, Key: r.ask.Key,
	}
	if r.suspension.Save != nil { // a task may make several calls, so a digest marks which one the state belongs to
		digest := sha256.Sum256(body)
		call.Suspend = func(state []byte) { r.suspension.Save(append(digest[:], state...)) }
		if state, same := bytes.CutPrefix(r.suspension.State, digest[:]); same {
			call.Resume = state
		}
	}
	reply, err := api.Do(r.ctx, r.cfg, r, call)
	r.queued, r.loaded, r.ran = r.queued+reply.Timing.Queued, r.loaded+reply.Timing.Loaded, r.ran+reply.Timing.Ran
	return reply, err
}

// post makes a call with a JSON body, and adds up its token usage.
func (r *runner) post(route engine.Route, request object) (api.Reply, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return api.Reply{}, err
	}
	reply, err := r.send(route, "application/json", body)
	if err == nil && route != engine.Speech {
		usage := gjson.GetBytes(reply.Body, "usage")
		r.prompt, r.made = r.prompt+usage.Get("prompt_tokens").Int(), r.made+usage.Get("completion_tokens").Int()
		r.cached += usage.Get("prompt_tokens_details.cached_tokens").Int()
	}
	return reply, err
}

// badReply returns the error for a worker's reply that succeeded but is
// unusable.
func (r *runner) badReply(format string, args ...any) error {
	return reason.New(reason.WorkerError, "the reply of model %q %s", r.ask.Model, fmt.Sprintf(format, args...))
}

// run does the work, and returns the fields that a sync reply and a finished job share.
func (s *Service) run(ctx context.Context, req *request, w work, ask ticket.Ask, admitter ticket.Admitter) (object, error) {
	inv, err := s.Node.Inventory()
	if err != nil {
		return nil, err
	}
	r := &runner{request: req, service: s, ctx: ctx, ask: ask, admitter: admitter, facts: inv.Models[ask.Model], finish: "stop"}
	made, err := w.run(r)
	if err != nil {
		return nil, err
	}
	outputs, err := json.Marshal(made)
	if err != nil {
		return nil, r.badReply("cannot be passed on: %v", err)
	} else if int64(len(outputs)) > maxReply {
		return nil, engine.Refuse(http.StatusUnprocessableEntity, outputTooLarge,
			"the output is larger than the contract's 16 MiB; send less at a time, as for a smaller physical batch size")
	}
	telemetry := r.telemetry()
	fields := maps.Clone(telemetry)
	telemetry["queue_ms"] = millis(r.queued)
	maps.Copy(fields, object{"outputs": json.RawMessage(outputs), "device_used": deviceOf(r.facts), "queue_wait_ms": millis(r.queued), "telemetry": telemetry})
	return fields, nil
}

func (r *runner) telemetry() object {
	hash := fnv.New64a()
	hash.Write(append([]byte(r.ask.Model), r.prefix...))
	key, residency := fmt.Sprintf("fnv1a64:%016x", hash.Sum64()), "hot_resident"
	if r.loaded > 0 {
		residency = "cold_start"
	}
	if r.finish == "length" {
		r.cut = "length"
	} else {
		r.finish = "stop" // the contract has only "stop" and "length"
	}
	t := object{
		"latency_ms": millis(r.ran), "prefill_ms": r.prefill, "decode_ms": r.decode,
		"startup_wait_ms": millis(r.loaded), "cold_start_wait_ms": millis(r.loaded), "startup_state": residency, "model_residency": residency,
		"prompt_tokens": r.prompt, "output_tokens": r.made, "cached_tokens": r.cached, "max_output_tokens": r.limit,
		"cache_hit": r.cached > 0, "cache_hit_source": "scheduler_prefix_hint", "cache_key": key, "prompt_cache_key": key,
		"cache_revision": cmp.Or(r.generation, r.service.generations.Load()), "finish_reason": r.finish, "truncated": r.cut != "",
		"backend": adapterOf(r.cfg.Models[r.ask.Model].Engine), "trace_id": r.TraceID,
		"worker_pid": r.pid.Load(), "worker_id": fmt.Sprintf("%s@%s:%d", r.task.model, deviceOf(r.facts), r.pid.Load()),
	}
	if r.cut != "" {
		t["truncation_reason"] = r.cut
	}
	if r.profile != "" {
		t["answer_profile"] = r.profile
	}
	return t
}

func (s *Service) runJob(ctx context.Context, j job.Job, input []byte, admitter ticket.Admitter) (job.Output, error) {
	t, n := s.table(s.Config()), noteOf(j)
	one, err := t.task(j.Route)
	if err != nil { // the task was there when the job was accepted, and may be put back
		return job.Output{}, reason.New(reason.ModelUnavailable, "the task %q is no longer configured; put it back, or cancel the job", j.Route)
	}
	one.model = n.Model
	req, w, err := prepare(t.cfg, one, j.Model, input)
	if err != nil {
		return job.Output{}, err
	}
	req.TraceID, req.suspension = n.TraceID, j.Suspension
	fields, err := s.run(traceparent.Resume(ctx, n.Parent), req, w, ticket.Ask{Model: j.Model, Class: j.Class, Key: j.Owner}, admitter)
	if err != nil {
		return job.Output{}, err
	}
	body, err := json.Marshal(fields)
	return job.Output{ContentType: "application/json", Body: body}, err
}

// onLlama reports whether the model's server is llama-server.
func (r *runner) onLlama() bool { return r.cfg.Models[r.ask.Model].Engine == launch.LlamaCpp }
