package stored

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/api"
	"drayman/internal/api/jobs"
	"drayman/internal/api/responses"
	"drayman/internal/core/chat"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/serve/job"
	"drayman/internal/text/rawjson"
)

const previousField = "previous_response_id"

// request is a call on /v1/responses, with what the store adds to it.
type request struct {
	service  *Service
	call     api.Call
	body     rawjson.Object // as the caller wrote it
	previous string
	store    bool

	own     [][]byte // its own input items, with item references resolved
	items   [][]byte // the input to send in place of the caller's, if changed is set
	changed bool

	// native is the previous response, if an upstream server generated it. That
	// server may have state that the stored items lack, so the first attempt
	// passes previous_response_id on unchanged.
	native *row
	joined bool // the earlier items have taken the place of previous_response_id
}

// prepare resolves a call's item references and previous_response_id. Anything
// malformed or not stored here is left in place, for the decoder or the worker
// to accept or refuse.
func (s *Service) prepare(ctx context.Context, call api.Call, storeByDefault bool) (*request, error) {
	r := &request{service: s, call: call}
	body, err := rawjson.Parse(call.Body)
	if err != nil {
		return r, nil //nolint:nilerr // package api reports the invalid JSON later
	}
	const fewValues = 100_000 // a smaller body cannot exceed CheckJSON's extra limits
	if body.Values() > fewValues {
		if err := api.CheckJSON(call.Body); err != nil {
			return nil, err
		}
	}
	r.body = body
	r.previous = body.Get(previousField).Str
	asked := body.Get("store")
	r.store = s.Config().Responses.Store && (asked.Type == gjson.True || (asked.Type == gjson.Null && storeByDefault))

	switch input := body.Raw("input"); {
	case len(input) == 0 || string(input) == "null":
	case input[0] == '"':
		r.own = [][]byte{slices.Concat([]byte(`{"role":"user","content":`), input, []byte("}"))}
	case input[0] == '[':
		r.own = elements(input)
	default:
		r.store = false
		return r, nil
	}
	if err := r.followReferences(ctx); err != nil {
		return nil, err
	}
	r.items = r.own
	if r.previous == "" {
		return r, nil
	}
	last, held, err := s.find(ctx, key{call.Key, r.previous})
	switch {
	case !responses.IsOwnID(r.previous):
		if held {
			r.native = &last
		}
		return r, nil // the upstream server can continue it even if it is not stored here
	case !held:
		return r, err
	}
	return r, r.join(ctx, last)
}

// storedBytes estimates the memory that items read from the store add to the
// request.
func (r *request) storedBytes() int64 {
	var sum int64
	if r.native != nil {
		sum = r.native.size()
	}
	for _, item := range r.items {
		sum += int64(len(item))
	}
	return max(sum-int64(len(r.body.Raw("input"))), 0)
}

func elements(list []byte) (items [][]byte) {
	rawjson.Elements(list, func(item []byte) { items = append(items, item) })
	return items
}

// followReferences replaces each item_reference with the stored item that it
// names, if there is one.
func (r *request) followReferences(ctx context.Context) error {
	places := map[string][]int{} // the input positions that refer to each item id
	var sources []string
	for i, item := range r.own {
		const longestReference = 512
		if len(item) > longestReference || responses.ItemType(gjson.ParseBytes(item)) != "item_reference" {
			continue
		}
		itemID := gjson.GetBytes(item, "id").Str
		if itemID == "" {
			continue
		}
		if id, ok := responses.ResponseOf(itemID); ok && responses.IsOwnID(id) {
			sources = append(sources, id)
		}
		places[itemID] = append(places[itemID], i)
	}
	slices.Sort(sources)
	room := r.service.Config().MaxBody
	for _, id := range slices.Compact(sources) {
		source, _, err := r.service.get(ctx, key{r.call.Key, id})
		if err != nil {
			return err
		}
		for _, item := range append(listedInput(source), elements(source.output)...) {
			itemID := gjson.GetBytes(item, "id").Str
			for _, i := range places[itemID] {
				room -= int64(len(item))
				if room < 0 {
					return r.service.tooLarge()
				}
				r.own[i] = bytes.Clone(item) // so that the rest of the response can be freed
				r.changed = true
			}
			delete(places, itemID)
		}
	}
	return nil
}

// join puts the conversation that ends with the given response in front of the input.
func (r *request) join(ctx context.Context, last row) error {
	if last.status != completed && last.status != incomplete {
		return reason.New(reason.BadRequest, "`previous_response_id` is %.80q, whose status is %s; only a response that has its output can be continued",
			last.id, last.status)
	}
	chain, err := r.service.conversation(ctx, last)
	if err != nil {
		return err
	}
	var earlier [][]byte
	for _, step := range chain {
		earlier = append(earlier, elements(step.input)...)
		earlier = append(earlier, elements(step.output)...)
	}
	r.items = append(earlier, r.own...)
	r.native = nil
	r.changed = true
	r.joined = true
	return nil
}

// outgoing returns the call to send, with the rewritten input if there is one.
func (r *request) outgoing() (api.Call, error) {
	call := r.call
	if !r.changed {
		return call, nil
	}
	body := r.body.Without(func(key string) bool { return r.joined && key == previousField })
	call.Body = body.With(rawjson.Edit{Key: "input", Value: string(rawjson.Array(r.items...))})
	if int64(len(call.Body)) > r.service.Config().MaxBody {
		return call, r.service.tooLarge()
	}
	return call, nil
}

// maxAttempts bounds how often a request is changed and sent again.
const maxAttempts = 6

// run sends the request, and retries it after two kinds of refusal: with fewer
// items if the prompt was too long, and with the stored conversation if an
// upstream server rejects previous_response_id. It never retries once the
// caller has received output.
func (r *request) run(ctx context.Context, send func(api.Call) (delivered bool, err error)) error {
	began := time.Now()
	for attempt := 1; ; attempt++ {
		call, err := r.outgoing()
		if err != nil {
			return err
		}
		if call.Deadline > 0 && attempt > 1 {
			call.Deadline = max(call.Deadline-time.Since(began), time.Millisecond)
		}
		delivered, err := send(call)
		if err == nil || delivered || attempt == maxAttempts {
			return err
		}
		refusal := api.Explain(err)
		prompt, limit, overflowed := refusal.Overflow()
		_, ofWorker := errors.AsType[*engine.Refusal](err)
		switch {
		case overflowed:
			if !r.truncates() || !r.truncate(prompt, limit) {
				return err
			}
		case r.native != nil && (refusal.Reason.Code == reason.BadRequest || (ofWorker && refusal.Status == http.StatusNotFound)):
			if err := r.join(ctx, *r.native); err != nil {
				return err
			}
		default:
			return err
		}
	}
}

func (r *request) truncates() bool {
	return r.call.Path == string(engine.Responses) && r.body.Get("truncation").Str == "auto"
}

// stamp sets `previous_response_id` and `store`, which the response's encoder
// could not know. An upstream server's response is changed only if its
// conversation was filled in here.
func (r *request) stamp(response rawjson.Object, stored bool) rawjson.Object {
	var edits []rawjson.Edit
	if r.joined {
		edits = append(edits, rawjson.Edit{Key: previousField, Value: rawjson.Quote(r.previous)})
	}
	if responses.IsOwnID(response.Get("id").Str) {
		edits = append(edits, rawjson.Edit{Key: "store", Value: string(chat.Marshal(stored))})
	}
	return response.Edited(edits...)
}

// row returns the row of a response to this request.
func (r *request) row(response rawjson.Object) row {
	return row{key: key{r.call.Key, response.Get("id").Str}, parent: r.previous, input: rawjson.Array(r.own...)}.with(response)
}

// finish stores a response that has ended, if it is to be stored, and returns it as the caller is to see it.
func (r *request) finish(response rawjson.Object) rawjson.Object {
	const longestID = 200
	id, status := response.Get("id").Str, response.Get("status").Str
	if r.store && id != "" && len(id) <= longestID && len(r.previous) <= longestID && (status == completed || status == incomplete) {
		if stamped := r.stamp(response, true); r.service.save(r.row(stamped)) {
			return stamped
		}
	}
	return r.stamp(response, false)
}

// finishBody calls finish on the body of a non-streamed reply.
func (r *request) finishBody(body []byte) []byte {
	response, err := rawjson.Parse(body)
	if err != nil || r.call.Path != string(engine.Responses) {
		return body
	}
	return r.finish(response).Bytes()
}

// Do runs a job's call like api.Do, and adds stored responses on the Responses
// routes.
func (s *Service) Do(ctx context.Context, j job.Job, call api.Call, admitter ticket.Admitter) (reply api.Reply, err error) {
	if call.Path != string(engine.Responses) && call.Path != string(engine.InputTokens) {
		return api.Do(ctx, s.Config(), admitter, call)
	}
	// A batch's line is stored only if it says `store: true`, because a large
	// batch would otherwise evict its owner's conversations.
	r, err := s.prepare(ctx, call, j.Group == "")
	if err != nil {
		return reply, err
	}
	if r.truncates() { // after a restart the prompt may be truncated differently, so a partial reply cannot be resumed
		r.call.Suspend = nil
		r.call.Resume = nil
	}
	err = r.run(ctx, func(call api.Call) (delivered bool, err error) {
		reply, err = api.Do(ctx, s.Config(), admitter, call)
		return false, err
	})
	switch {
	case err != nil:
	case jobs.ResponseOf(j) != "":
		reply.Body, err = s.finishBackground(ctx, j, reply.Body)
	default:
		reply.Body = r.finishBody(reply.Body)
	}
	return reply, err
}
