package stored

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"drayman/internal/api"
	"drayman/internal/api/jobs"
	"drayman/internal/api/responses"
	"drayman/internal/core/chat"
	"drayman/internal/core/reason"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

const root = string(engine.Responses)

// Routes returns /v1/responses and the routes below it. Every key, even an
// admin key, sees only its own responses.
func (s *Service) Routes() []api.Route {
	const one = root + "/{response}"
	return []api.Route{
		{Pattern: "POST " + root, Serve: s.create},
		{Pattern: "POST " + string(engine.InputTokens), Serve: s.create},
		{Pattern: "GET " + one, Serve: s.withResponse(retrieve)},
		{Pattern: "DELETE " + one, Serve: s.withResponse(s.delete)},
		{Pattern: "POST " + one + "/cancel", Serve: s.withResponse(s.cancel)},
		{Pattern: "GET " + one + "/input_items", Serve: s.withResponse(s.listInput)},
		{Pattern: root + "/compact", Serve: func(*api.Exchange) error {
			return reason.New(reason.UnknownRoute, "drayman does not compact conversations; ask the model for a summary, or set `truncation: auto`")
		}},
		{Pattern: root + "/", Serve: api.NotFound("below a response there are GET input_items and POST cancel")},
	}
}

// withResponse gives a handler the stored response that the path names.
func (s *Service) withResponse(serve func(*api.Exchange, row) error) func(*api.Exchange) error {
	return func(x *api.Exchange) error {
		r, err := s.require(x.R.Context(), key{x.Key.Name, x.R.PathValue("response")})
		if err != nil {
			return err
		}
		return serve(x, r)
	}
}

func retrieve(x *api.Exchange, r row) error {
	if x.R.URL.Query().Get("stream") == "true" {
		return reason.New(reason.BadRequest, "`stream` is not supported for a stored response, whose events are not kept; retrieve it whole")
	}
	if err := x.Hold(int64(len(r.output) + len(r.object))); err != nil {
		return err
	}
	return send(x, r)
}

// create serves POST /v1/responses and its token-counting route.
func (s *Service) create(x *api.Exchange) error {
	call, err := x.ReadCall()
	if err != nil {
		return err
	}
	generates := x.Path == root
	background := generates && gjson.GetBytes(call.Body, "background").Type == gjson.True
	if !background && x.PrefersAsync() {
		return x.Answer(call) // this stores a job, which Do runs later
	}
	r, err := s.prepare(x.R.Context(), call, generates)
	if err != nil {
		return err
	}
	if err := x.Hold(r.storedBytes()); err != nil {
		return err
	}
	switch {
	case background:
		return r.submit(x)
	case r.store || r.changed || r.native != nil || r.truncates():
		return r.serveLive(x)
	}
	return x.Answer(call)
}

// require is like find, but returns a not-found error for a missing response.
// Another key's response gets the same error.
func (s *Service) require(ctx context.Context, k key) (row, error) {
	r, held, err := s.find(ctx, k)
	if err == nil && !held {
		err = reason.New(reason.NotFound, "this key has no response %.80q; it was not stored, has expired or was deleted", k.id)
	}
	return r, err
}

func send(x *api.Exchange, r row) error {
	response, err := r.response()
	if err != nil {
		return err
	}
	body := response.Bytes()
	return x.Send(http.StatusOK, "application/json", int64(len(body)), bytes.NewReader(body))
}

func (r row) inBackground() bool { return gjson.GetBytes(r.object, "background").Bool() }

// cancel leaves a response that has ended as it is.
func (s *Service) cancel(x *api.Exchange, r row) error {
	ctx := x.R.Context()
	if !r.inBackground() {
		return reason.New(reason.BadRequest, "%.80q has ended, and only a response with `background: true` can be canceled; to stop a live one, close its connection", r.id)
	}
	if err := s.Queue.CancelGroup(ctx, r.id); err != nil {
		return err
	}
	r, err := s.require(ctx, r.key)
	if err != nil {
		return err
	}
	return send(x, r)
}

// delete also removes a background response's job, which has copies of its input and its output.
func (s *Service) delete(x *api.Exchange, r row) error {
	ctx := x.R.Context()
	if r.inBackground() {
		if err := s.Queue.CancelGroup(ctx, r.id); err != nil {
			return err
		}
		if err := s.Queue.DeleteGroup(ctx, r.id); err != nil {
			return err
		}
	}
	if err := s.remove(ctx, r.key); err != nil {
		return err
	}
	return x.JSON(http.StatusOK, map[string]any{"id": r.id, "object": "response", "deleted": true})
}

// listInput answers with a page of the conversation that led to a response.
func (s *Service) listInput(x *api.Exchange, r row) error {
	const usualPage = 20
	limit, err := jobs.Limit(x, usualPage)
	if err != nil {
		return err
	}
	chain, err := s.conversation(x.R.Context(), r)
	if err != nil {
		return err
	}
	var held int64
	for _, step := range chain {
		held += step.size()
	}
	if err := x.Hold(held); err != nil {
		return err
	}
	items := listedConversation(chain)
	idOf := func(item json.RawMessage) string { return gjson.GetBytes(item, "id").Str }
	query := x.R.URL.Query()
	switch order := query.Get("order"); order {
	case "", "desc":
		slices.Reverse(items)
	case "asc":
	default:
		return reason.New(reason.BadRequest, "`order` is %.40q; use asc or desc", order)
	}
	if after := query.Get("after"); after != "" {
		i := slices.IndexFunc(items, func(item json.RawMessage) bool { return idOf(item) == after })
		if i < 0 {
			return reason.New(reason.BadRequest, "`after` is %.80q, which is not an item of this list; use a page's `last_id`", after)
		}
		items = items[i+1:]
	}
	page := items[:min(limit, len(items))]
	list := map[string]any{"object": "list", "data": page, "has_more": len(items) > limit, "first_id": nil, "last_id": nil}
	if len(page) > 0 {
		list["first_id"] = idOf(page[0])
		list["last_id"] = idOf(page[len(page)-1])
	}
	return x.JSON(http.StatusOK, list)
}

// listedConversation returns all items before the last response's output. It
// makes their ids unique, because a client that pages with `after` would
// otherwise loop forever.
func listedConversation(chain []row) []json.RawMessage {
	items := []json.RawMessage{}
	seen := map[string]bool{"": true}
	for n, step := range chain {
		own := listedInput(step)
		if n < len(chain)-1 {
			own = append(own, elements(step.output)...)
		}
		for i, item := range own {
			if seen[gjson.GetBytes(item, "id").Str] {
				item = withField(item, "id", inputID(step, i))
			}
			seen[gjson.GetBytes(item, "id").Str] = true
			items = append(items, item)
		}
	}
	return items
}

// inputID returns the id of an input item that came without one, as JSON text.
func inputID(r row, position int) string {
	return rawjson.Quote(responses.ItemID("item", r.id, "in"+strconv.Itoa(position)))
}

// listedInput returns a response's own input in the full form: each item has an id and a type, and each message
// a list of parts.
func listedInput(r row) [][]byte {
	items := elements(r.input)
	for i, text := range items {
		item, err := rawjson.Parse(text)
		if err != nil {
			continue
		}
		kind := responses.ItemType(gjson.ParseBytes(text))
		edits := []rawjson.Edit{
			{Key: "type", Value: rawjson.Quote(kind)},
			{Key: "status", Value: rawjson.Quote(cmp.Or(item.Get("status").Str, completed))},
		}
		if item.Get("id").Str == "" {
			edits = append(edits, rawjson.Edit{Key: "id", Value: inputID(r, i)})
		}
		if content := item.Raw("content"); kind == "message" && bytes.HasPrefix(content, []byte(`"`)) {
			part := `[{"type":"input_text","text":`
			if item.Get("role").Str == chat.Assistant {
				part = `[{"type":"output_text","annotations":[],"text":`
			}
			edits = append(edits, rawjson.Edit{Key: "content", Value: part + string(content) + "}]"})
		}
		items[i] = item.With(edits...)
	}
	return items
}
