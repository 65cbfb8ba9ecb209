package stored

import (
	"context"
	"net/http"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/api"
	"drayman/internal/api/jobs"
	"drayman/internal/api/responses"
	"drayman/internal/core/chat"
	"drayman/internal/core/reason"
	"drayman/internal/engine"
	"drayman/internal/serve/job"
	"drayman/internal/text/rawjson"
)

// submit answers a request with `background: true` by storing a job. The job
// gets a copy of the whole conversation, so deleting earlier responses does not
// affect it.
func (r *request) submit(x *api.Exchange) error {
	ctx, s := x.R.Context(), r.service
	spec, err := jobs.Once(x, r.call.Path, r.call.Body)
	if err != nil {
		return err
	}
	if earlier, found, err := s.Queue.Earlier(ctx, spec); found || err != nil {
		return s.answerWithJob(x, earlier, err)
	}
	call, err := r.backgroundCall(ctx)
	if err != nil {
		return err
	}
	spec, err = jobs.ForCall(x, spec, call)
	if err != nil {
		return err
	}
	waiting, err := r.queuedRow(x, call, spec.Ask.Model)
	if err != nil {
		return err
	}
	spec.Group = waiting.id
	// The row comes first, so that the job always has one to write its result to.
	if err := s.admit(waiting); err != nil {
		return err
	}
	if err := s.insert(ctx, waiting); err != nil {
		return err
	}
	j, err := s.Queue.Submit(ctx, spec)
	if err != nil || j.Group != waiting.id { // refused, or a request with the same Idempotency-Key got in first
		_ = s.remove(context.WithoutCancel(ctx), waiting.key) // if this fails, the row expires, and no caller knows its id
		return s.answerWithJob(x, j, err)
	}
	api.SetETA(x.W.Header(), j.ETA, j.Bound, j.Guess)
	return send(x, waiting)
}

// answerWithJob answers a repeated Idempotency-Key with the response of its
// existing job. If err is not nil, it returns that instead.
func (s *Service) answerWithJob(x *api.Exchange, j job.Job, err error) error {
	if err != nil {
		return err
	}
	if jobs.ResponseOf(j) == "" {
		return reason.New(reason.Conflict, "this Idempotency-Key belongs to %s, which is not a background response; use a new key", j.ID)
	}
	r, err := s.require(x.R.Context(), key{j.Owner, j.Group})
	if err != nil {
		return err
	}
	return send(x, r)
}

// backgroundCall returns the call that the job is to make.
func (r *request) backgroundCall(ctx context.Context) (api.Call, error) {
	var conflict string
	switch {
	case !r.service.Config().Responses.Store:
		conflict = "needs stored responses, and `responses.store` is off on this server; use `Prefer: respond-async` in its place"
	case r.body.Get("store").Type == gjson.False:
		conflict = "needs the response to be stored; leave out `store: false`"
	case r.body.Get("stream").Bool():
		conflict = "cannot be combined with `stream`; poll GET /v1/responses/{id}, or stream without `background`"
	}
	if conflict != "" {
		return api.Call{}, reason.New(reason.BadRequest, "`background` %s", conflict)
	}
	if r.native != nil {
		if err := r.join(ctx, *r.native); err != nil {
			return api.Call{}, err
		}
	}
	r.body = r.body.Without(func(key string) bool { return key == "background" })
	r.call.Body = r.body.Bytes()
	return r.outgoing()
}

// queuedRow validates the call while its caller can still be told what is
// wrong, and returns the row of its queued response.
func (r *request) queuedRow(x *api.Exchange, call api.Call, model string) (row, error) {
	body, err := rawjson.Parse(call.Body)
	if err != nil {
		return row{}, err
	}
	text, ignored, err := responses.Queued(body, model)
	if err != nil {
		return row{}, err
	}
	if len(ignored) > 0 {
		x.W.Header().Add(api.IgnoredHeader, strings.Join(ignored, ", "))
	}
	response, err := rawjson.Parse(text)
	if err != nil {
		return row{}, err
	}
	return r.row(asBackground(response, chat.NewID(responses.IDPrefix))), nil
}

func asBackground(response rawjson.Object, id string) rawjson.Object {
	return response.Edited(
		rawjson.Edit{Key: "id", Value: rawjson.Quote(id)},
		rawjson.Edit{Key: "background", Value: "true"},
		rawjson.Edit{Key: "store", Value: "true"},
	)
}

// finishBackground stores the reply of a background job, under the response id
// that its caller was given at submission.
func (s *Service) finishBackground(ctx context.Context, j job.Job, body []byte) ([]byte, error) {
	response, err := rawjson.Parse(renamed(body, gjson.GetBytes(body, "id").Str, j.Group))
	if status := response.Get("status").Str; err != nil || (status != completed && status != incomplete && status != failed) {
		return nil, engine.Refuse(http.StatusBadGateway, reason.WorkerError, "the worker of model %q did not answer with a finished response", j.Model)
	}
	response = asBackground(response, j.Group).Edited(rawjson.Edit{Key: "created_at", Value: strconv.FormatInt(j.Created.Unix(), 10)})
	// If this write fails, find takes the response from the job.
	s.report(s.settle(ctx, row{key: key{j.Owner, j.Group}}.with(response)))
	return response.Bytes(), nil
}

// find is like get, but brings a background response up to date from its job.
// If the job ended without writing the row, as when it failed or was canceled,
// find writes it.
func (s *Service) find(ctx context.Context, k key) (r row, held bool, err error) {
	r, held, err = s.get(ctx, k)
	if !held || r.status != queued {
		return r, held, err
	}
	response, err := s.responseOfJob(ctx, r)
	if err != nil {
		return row{}, false, err
	}
	r = r.with(response)
	if r.status == queued || r.status == inProgress || s.settle(ctx, r) != nil {
		return r, true, nil
	}
	return s.get(ctx, k) // another writer may have been first
}

func (s *Service) jobOf(ctx context.Context, k key) (j job.Job, exists bool, err error) {
	found, err := s.Queue.List(ctx, job.Filter{Group: k.id, Owner: &k.owner, Limit: 1})
	if err != nil || len(found) == 0 {
		return job.Job{}, false, err
	}
	return found[0], true, nil
}

func (s *Service) responseOfJob(ctx context.Context, r row) (rawjson.Object, error) {
	response, err := r.response()
	if err != nil {
		return response, err
	}
	j, exists, err := s.jobOf(ctx, r.key)
	if err != nil {
		return response, err
	}
	withStatus := func(status string) rawjson.Object {
		return response.Edited(rawjson.Edit{Key: "status", Value: rawjson.Quote(status)})
	}
	switch {
	case !exists:
		j.Failure = api.Explain(reason.New(reason.Expired, "its job ended without a result, and was deleted after `jobs.keep`"))
	case j.Status == job.Done:
		out, err := s.Queue.Output(ctx, j)
		if err != nil {
			return response, err
		}
		return rawjson.Parse(out.Body)
	case j.Status == job.Canceled:
		return withStatus(cancelled), nil
	case j.Status == job.Running:
		return withStatus(inProgress), nil
	case !j.Status.Final():
		return response, nil
	}
	failure := gjson.GetBytes(api.ErrorBody(j.Failure), "error").Raw
	return withStatus(failed).Edited(rawjson.Edit{Key: "error", Value: failure}), nil
}
