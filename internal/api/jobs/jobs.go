// Package jobs is the HTTP side of durable jobs: `Prefer: respond-async` on the inference routes, and
// /drayman/v1/jobs and /drayman/v1/events. Batches, background responses and edge tasks reuse its functions.
package jobs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"time"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/job"
)

// Kind is the kind of job that makes one call on an inference route. The name
// is stored in the database.
const Kind = "call"

const maxOnce = 255

// Service serves the jobs of one queue.
type Service struct {
	// Batches must be set before the routes are served.
	Batches Batches
	// Do makes the call of a job. It is api.Do unless it is replaced before the queue runs.
	Do func(context.Context, job.Job, api.Call, ticket.Admitter) (api.Reply, error)

	queue *job.Queue
}

// note holds what a job stores of a call besides its route and body.
type note struct {
	Header http.Header `json:"header,omitempty"`
}

// New returns the service, and registers it with the queue as the runner of jobs of this Kind.
func New(queue *job.Queue, cfg func() *config.Config) *Service {
	s := &Service{queue: queue}
	s.Do = func(ctx context.Context, _ job.Job, call api.Call, admitter ticket.Admitter) (api.Reply, error) {
		return api.Do(ctx, cfg(), admitter, call)
	}
	queue.Handle(Kind, job.Kind{Run: s.run, Suspends: true})
	return s
}

func (s *Service) run(ctx context.Context, j job.Job, input []byte, admitter ticket.Admitter) (job.Output, error) {
	var n note
	if err := json.Unmarshal([]byte(j.Note), &n); err != nil {
		return job.Output{}, err
	}
	call := api.Call{Path: j.Route, Header: n.Header, Body: input, Model: j.Model, Class: j.Class, Key: j.Owner}
	call.Suspend, call.Resume = j.Suspension.Save, j.Suspension.State
	reply, err := s.Do(ctx, j, call, admitter)
	// A large result is streamed into the JSON of its job unchecked, so a wrong JSON content type is corrected here.
	if len(reply.Body) > job.PartSize && isJSON(reply.ContentType) && !json.Valid(reply.Body) {
		reply.ContentType = "application/octet-stream"
	}
	return job.Output{ContentType: reply.ContentType, Body: reply.Body}, err
}

// Accept stores a call as a job and answers 202. It is used as
// api.Options.Async.
func (s *Service) Accept(x *api.Exchange, call api.Call) error {
	spec, err := Once(x, call.Path, call.Body)
	if err != nil {
		return err
	}
	spec, err = ForCall(x, spec, call)
	if err != nil {
		return err
	}
	j, err := s.queue.Submit(x.R.Context(), spec)
	if err != nil {
		return err
	}
	h := x.W.Header()
	h.Set("Location", jobsPath+"/"+j.ID)
	h.Set("Preference-Applied", "respond-async")
	api.SetETA(h, j.ETA, j.Bound, j.Guess)
	return x.JSON(http.StatusAccepted, viewOf(j))
}

// ForCall validates a call, and completes a spec from Once into the job that
// will make that call.
func ForCall(x *api.Exchange, spec job.Spec, call api.Call) (job.Spec, error) {
	call.Async = true
	ask, err := call.Ask(x.FleetConfig())
	if err != nil {
		return spec, err
	}
	stored, _ := json.Marshal(note{call.HeadersToStore()}) // strings always encode
	spec.Kind, spec.Note, spec.Ask, spec.Input, spec.Keep = Kind, string(stored), ask, call.Body, x.Config.Jobs.Keep
	spec.Reads = Reads(x.Config, call.Path, call.Body)
	if after := x.Config.Jobs.ExpireAfter; after > 0 {
		spec.Expires = time.Now().Add(after)
	}
	return spec, nil
}

// Once begins a job's spec with its route, its input and the request's
// Idempotency-Key. If there is a key it adds a digest, by which a repeated
// request is told from another one with the same key.
func Once(x *api.Exchange, route string, input []byte) (job.Spec, error) {
	spec := job.Spec{Route: route, Input: input, Ask: ticket.Ask{Key: x.Key.Name}, Once: x.R.Header.Get("Idempotency-Key")}
	if len(spec.Once) > maxOnce {
		return spec, reason.New(reason.BadRequest, "the Idempotency-Key is longer than %d bytes; use a UUID", maxOnce)
	}
	if spec.Once != "" {
		// Leave the multipart boundary out of the digest, because a client picks a
		// new one each time.
		if _, params, _ := mime.ParseMediaType(x.R.Header.Get("Content-Type")); params["boundary"] != "" {
			input = bytes.ReplaceAll(input, []byte("--"+params["boundary"]), nil)
		}
		spec.Digest = fmt.Sprintf("%s %x", route, sha256.Sum256(input))
	}
	return spec, nil
}

// sees reports whether the caller may see a job: its own, or any if it is an
// admin.
func sees(x *api.Exchange, j job.Job) bool { return x.Admin || j.Owner == x.Key.Name }

// Find returns one of the caller's jobs.
func Find(x *api.Exchange, queue *job.Queue, id string) (job.Job, error) {
	j, err := queue.Get(x.R.Context(), id)
	if err == nil && !sees(x, j) {
		return job.Job{}, job.NotFound(id)
	}
	return j, err
}
