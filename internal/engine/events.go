package engine

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/client"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/text/rawjson"
)

// linger is how long to wait for the end of the body after the last event. Reading to the end lets the connection be
// reused.
const linger = 50 * time.Millisecond

const done = "[DONE]"

var (
	errCut = errors.New("the worker ended its reply before it was complete")
	// errEarlyDone marks a [DONE] on a route that has an end of its own, which has not come.
	errEarlyDone = errors.New("the stream is over")
)

// Events reads the reply as server-sent events, and calls visit for each except the last, which is returned in the
// Ending. The object is the event's data, or empty if that is not JSON. Both are valid only during the visit.
// A stream that ends too early is an error.
func (c *Call) Events(visit func(client.Event, rawjson.Object) error) (end Ending, err error) {
	s := &stream{route: c.req.Route, result: ticket.Result{Outcome: ticket.Answered}, choices: map[int64]bool{}}
	end.Last, err = c.events(s, visit)
	if err == nil {
		end.Result = s.result
	}
	c.pace.settle(&end.Result)
	return end, err
}

// events reads the stream to its end, and returns the last event if there is one to send.
func (c *Call) events(s *stream, visit func(client.Event, rawjson.Object) error) (*client.Event, error) {
	body := bufio.NewReaderSize(c.resp.Body, client.EventBuffer)
	first, err := body.Peek(1)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if string(first) == "{" {
		return nil, Refuse(http.StatusBadGateway, reason.WorkerError,
			"the worker of model %q answered a streaming request with plain JSON; ask without `stream`", c.req.Model)
	}
	events := client.NewEvents(body)
	for {
		e, err := events.Next()
		if err != nil {
			return s.ended(err)
		}
		last, err := c.event(s, e, visit)
		switch {
		case errors.Is(err, errEarlyDone):
			return s.ended(io.EOF)
		case err != nil:
			return nil, err
		case last:
			defer time.AfterFunc(linger, c.Close).Stop()
			_, _ = io.CopyN(io.Discard, c.resp.Body, 4096)
			return new(e), nil
		}
	}
}

// event checks one event, and visits it unless it is the last.
func (c *Call) event(s *stream, e client.Event, visit func(client.Event, rawjson.Object) error) (last bool, err error) {
	data, err := s.parser.Parse(e.Data)
	if errors.Is(err, rawjson.ErrTorn) {
		return false, errCut
	}
	kind := cmp.Or(data.Get("type").Str, e.Name)
	if failure := data.Get("error"); kind == "error" || failure.IsObject() || failure.Str != "" {
		return false, refusalOf(eventStatus(failure), e.Data)
	}
	if kind == "ping" || kind == "keepalive" || len(e.Data) == 0 {
		return false, nil // no sign of work, and the caller has drayman's own heartbeats
	}
	c.sink.Progress()
	if string(bytes.TrimSpace(e.Data)) == done && (s.route == Messages || s.route == Responses || s.route.IsLlamaNative()) {
		return false, errEarlyDone
	}
	if s.isLast(kind, e, data) {
		return true, nil
	}
	if s.route.Generates() {
		c.pace.note(data)
	}
	return false, visit(e, data)
}

// eventStatus is the status that an error event stands for, if nothing has been sent yet.
func eventStatus(failure gjson.Result) int {
	if code := int(failure.Get("code").Int()); code >= http.StatusBadRequest && code < 600 && code != http.StatusUnauthorized {
		return code
	}
	return http.StatusBadGateway
}

// stream tracks a reply's events, to tell a complete reply from a truncated one.
type stream struct {
	route    Route
	parser   rawjson.Parser
	result   ticket.Result
	choices  map[int64]bool // by index, whether each has had its finish_reason
	finished bool           // at least one choice or item has ended
	typed    bool           // events name their type, so one of them should name the end
	any      bool
}

func (s *stream) isLast(kind string, e client.Event, data rawjson.Object) bool {
	measure(&s.result, data.Get)
	s.any, s.typed = true, s.typed || kind != ""
	switch s.route {
	case Messages:
		if kind == "message_start" {
			measure(&s.result, data.Get("message").Get)
		}
		return kind == "message_stop"
	case Completion, Infill: // each of several prompts has its own end, so only that of the stream is the last
		stopped := string(data.Raw("stop")) != "false" // `response_fields` may leave it out of the last event
		s.choices[data.Get("index").Int()], s.finished = stopped, s.finished || stopped
		return false
	case Responses:
		last := kind == "response.completed" || kind == "response.incomplete" || kind == "response.failed"
		if last {
			measure(&s.result, data.Get("response").Get)
		}
		if kind == "response.failed" {
			s.result.Outcome = ticket.Rejected
		}
		return last
	}
	data.Elements("choices", func(choice []byte) {
		index, finished := gjson.GetBytes(choice, "index").Int(), gjson.GetBytes(choice, "finish_reason").Str != ""
		s.choices[index] = s.choices[index] || finished
		s.finished = s.finished || finished
	})
	s.finished = s.finished || strings.HasSuffix(kind, ".done") || strings.HasSuffix(kind, ".completed")
	return string(bytes.TrimSpace(e.Data)) == done
}

// ended decides whether a stream that stopped without its usual last event is complete all the same. It returns the
// event to send in that one's place, if any.
func (s *stream) ended(err error) (*client.Event, error) {
	switch {
	case errors.Is(err, client.ErrEventTooLarge):
		return nil, Refuse(http.StatusBadGateway, reason.WorkerError, "%v", err)
	case !errors.Is(err, io.EOF):
		return nil, err
	case slices.Contains(slices.Collect(maps.Values(s.choices)), false):
		return nil, errCut
	case s.finished && s.route.Generates() && !s.route.IsLlamaNative(): // some servers leave out [DONE]
		return &client.Event{Data: []byte(done)}, nil
	case s.finished || (s.any && !s.typed && !s.route.Generates()):
		return nil, nil
	}
	return nil, errCut
}

// Measure returns the token counts and timings in a reply or an event.
func Measure(data rawjson.Object) (r ticket.Result) {
	measure(&r, data.Get)
	return r
}

// measure notes the figures of a `usage` in OpenAI's or Anthropic's form, and of llama.cpp's `timings`.
func measure(r *ticket.Result, get func(string) gjson.Result) {
	if usage := get("usage"); usage.IsObject() {
		n := func(path string) int {
			if key, _, _ := strings.Cut(path, "."); !strings.Contains(usage.Raw, key) { // most are missing, and this is far quicker
				return 0
			}
			return int(max(usage.Get(path).Int(), 0))
		}
		read := n("cache_read_input_tokens") // which Anthropic leaves out of input_tokens
		r.PromptTokens = cmp.Or(n("prompt_tokens"), n("input_tokens")+read+n("cache_creation_input_tokens"), r.PromptTokens)
		r.CachedTokens = cmp.Or(n("prompt_tokens_details.cached_tokens"), n("input_tokens_details.cached_tokens"), read, r.CachedTokens)
		r.OutputTokens = cmp.Or(n("completion_tokens"), n("output_tokens"), r.OutputTokens)
	}
	if timings := get("timings"); timings.IsObject() && timings.Get("prompt_n").Int() > 0 {
		n := func(path string) int { return int(max(timings.Get(path).Int(), 0)) }
		ms := func(path string) time.Duration { return time.Duration(max(timings.Get(path).Float(), 0) * 1e6) }
		r.CachedTokens, r.PromptTokens, r.OutputTokens = n("cache_n"), n("cache_n")+n("prompt_n"), n("predicted_n")
		r.Prefill, r.Decode = ms("prompt_ms"), ms("predicted_ms")
	}
}
