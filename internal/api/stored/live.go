package stored

import (
	"bytes"
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/api"
	"drayman/internal/api/responses"
	"drayman/internal/core/client"
	"drayman/internal/core/reason"
	"drayman/internal/engine"
	"drayman/internal/serve/relay"
	"drayman/internal/text/rawjson"
	"drayman/internal/text/size"
)

// serveLive serves a request that is not in the background.
func (r *request) serveLive(x *api.Exchange) error {
	w := &writer{Writer: x.Writer(), request: r}
	err := r.run(x.R.Context(), func(call api.Call) (delivered bool, err error) {
		w.continues = w.sent > 0
		err = x.Carry(call, w)
		return w.delivered, err
	})
	switch {
	case w.failure != nil:
		return w.failure
	case err != nil || w.head == nil:
		return err
	}
	body := r.finishBody(w.body)
	w.head.Length = int64(len(body))
	w.Writer.Begin(w.head, w.timing)
	if w.Writer.Write(body) != nil {
		return relay.ErrGone
	}
	return nil
}

// writer is the relay.Writer for all attempts of one request. It forwards a
// stream as it arrives, and buffers a non-streamed reply until that has been
// stored.
type writer struct {
	relay.Writer
	request *request

	head    *engine.Head // nil unless the reply is non-streamed
	timing  relay.Timing
	body    []byte
	failure error

	streams   bool
	sent      int    // the number of events sent
	delivered bool   // the reply has gone beyond keep-alives, so it cannot be retried
	id        string // the response id that the caller has seen

	// continues is set if an earlier attempt sent keep-alive events. This
	// attempt's events then keep their response id and continue their sequence
	// numbers.
	continues bool
	attemptID string
}

func (w *writer) Begin(head *engine.Head, t relay.Timing) {
	switch {
	case head != nil && w.streams:
		w.failure = reason.New(reason.WorkerError, "the worker sent a whole reply where a stream was asked for")
	case head != nil:
		w.head = new(*head)
		w.timing = t
		w.delivered = true
	case !w.streams:
		w.streams = true
		w.Writer.Begin(nil, t)
	}
}

// Ran implements relay.Timer.
func (w *writer) Ran(d time.Duration) { w.timing.Ran = d }

func (w *writer) Write(p []byte) error {
	if len(w.body)+len(p) > api.MaxReply {
		w.failure = reason.New(reason.BodyTooLarge, "the reply is larger than %s; ask for less, or for a stream", size.Format(api.MaxReply))
	}
	if w.failure == nil {
		w.body = append(w.body, p...)
	}
	return w.failure
}

func (w *writer) Event(e client.Event) error {
	kind := e.Name
	if kind == "" {
		kind = gjson.GetBytes(e.Data, "type").Str
	}
	if kind == "response.created" {
		w.attemptID = gjson.GetBytes(e.Data, "response.id").Str
		w.id = cmp.Or(w.id, w.attemptID)
		if w.continues {
			return nil
		}
	}
	if w.continues {
		e.Data = withField(renamed(e.Data, w.attemptID, w.id), "sequence_number", strconv.Itoa(w.sent))
	}
	switch kind {
	case "response.created", "response.in_progress":
		e.Data = withResponse(e.Data, func(o rawjson.Object) rawjson.Object { return w.request.stamp(o, w.request.store) })
	case "response.completed", "response.incomplete":
		e.Data = withResponse(e.Data, w.request.finish)
		w.delivered = true
	default:
		w.delivered = true
	}
	w.sent++
	return w.Writer.Event(e)
}

// renamed replaces a response id that drayman generated, also inside the ids of
// its items. It leaves another server's ids alone.
func renamed(data []byte, from, to string) []byte {
	if !responses.IsOwnID(from) {
		return data
	}
	random := func(id string) []byte { return []byte(strings.TrimPrefix(id, responses.IDPrefix)) }
	return bytes.ReplaceAll(data, random(from), random(to))
}

func withField(data []byte, name, value string) []byte {
	event, err := rawjson.Parse(data)
	if err != nil {
		return data
	}
	return event.With(rawjson.Edit{Key: name, Value: value})
}

// withResponse edits the response that an event carries.
func withResponse(data []byte, edit func(rawjson.Object) rawjson.Object) []byte {
	response, err := rawjson.Parse([]byte(gjson.GetBytes(data, "response").Raw))
	if err != nil {
		return data
	}
	return withField(data, "response", string(edit(response).Bytes()))
}
