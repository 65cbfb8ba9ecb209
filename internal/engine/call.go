package engine

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"

	"drayman/internal/core/client"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/text/rawjson"
)

// maxWhole is the largest JSON reply that is buffered before any of it is sent. A buffered reply can be retried if the
// worker dies, and its usage can be read.
const maxWhole = 32 << 20

// Call is a worker's successful reply, still to be read. Close it.
type Call struct {
	req  *Request
	resp *http.Response
	sink Sink
	pace pace
}

// Post sends the request to the turn's worker, under the name by which the worker knows the model.
// The edits apply to a JSON body.
func Post(ctx context.Context, req *Request, turn ticket.Turn, sink Sink, edits ...rawjson.Edit) (*Call, error) {
	body, err := req.body(req.NameFor(turn.Launch), edits)
	if err != nil {
		return nil, Refuse(http.StatusBadRequest, reason.BadRequest, "the form cannot be passed on: %v", err)
	}
	if !req.Route.Generates() {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Got1xxResponse: func(status int, _ textproto.MIMEHeader) error {
			if status == http.StatusProcessing { // a worker's way to report progress on a reply that comes whole
				sink.Progress()
			}
			return nil
		}})
	}
	worker := client.For(turn.Endpoint)
	call := &Call{req: req, sink: sink, pace: newPace(sink)}
	post, err := worker.NewRequest(ctx, http.MethodPost, string(req.Route), bytes.NewReader(body))
	if err == nil {
		maps.Copy(post.Header, req.Header)
		call.resp, err = worker.Do(post) //nolint:bodyclose // Close does
	}
	if err != nil {
		return nil, err
	}
	if call.resp.StatusCode/100 != 2 {
		defer call.Close()
		return nil, refused(req, call.resp)
	}
	return call, nil
}

func (r *Request) body(model string, edits []rawjson.Edit) ([]byte, error) {
	if r.Form != nil {
		return r.Form.withModel(model)
	}
	return r.JSON.With(append(edits, rawjson.Edit{Key: "model", Value: rawjson.Quote(model)})...), nil
}

// Close hangs up, unless the reply was read to its end. It may be called during a read, and again.
func (c *Call) Close() { c.resp.Body.Close() }

// Pass hands the reply on as it is.
func (c *Call) Pass() (Ending, error) {
	kind := strings.ToLower(c.resp.Header.Get("Content-Type"))
	if c.req.Stream && (c.req.Route.Generates() || strings.HasPrefix(kind, "text/event-stream")) {
		return c.Events(func(e client.Event, _ rawjson.Object) error { return c.sink.Event(e) })
	}
	return c.passBody()
}

// passBody hands on a reply that is not a stream of events.
func (c *Call) passBody() (Ending, error) {
	head := Head{Status: c.resp.StatusCode, Header: replyHeader(c.resp.Header), Length: c.resp.ContentLength}
	var body io.Reader = progressReader{c.resp.Body, c.sink}
	if c.IsJSON() {
		whole := bytes.NewBuffer(make([]byte, 0, min(max(head.Length, 0), maxWhole)+bytes.MinRead))
		if _, err := whole.ReadFrom(io.LimitReader(body, maxWhole)); err != nil {
			return Ending{}, err
		}
		if whole.Len() < maxWhole {
			end, err := wholeReply(head, whole.Bytes())
			c.pace.settle(&end.Result)
			return end, err
		}
		body = io.MultiReader(whole, body)
	}
	// Wait for the first byte before sending the head, so that an early failure can still get an error status.
	rest := bufio.NewReader(body)
	if _, err := rest.Peek(1); err != nil && !errors.Is(err, io.EOF) {
		return Ending{}, err
	}
	if err := c.sink.Begin(head); err != nil {
		return Ending{}, err
	}
	_, err := rest.WriteTo(c.sink)
	return Ending{Result: ticket.Result{Outcome: ticket.Answered}}, err
}

// IsJSON reports whether the reply is labelled as JSON.
func (c *Call) IsJSON() bool {
	return strings.HasPrefix(strings.ToLower(c.resp.Header.Get("Content-Type")), "application/json")
}

// JSON reads a reply that is one JSON object. The Ending has only its Result.
func (c *Call) JSON() (rawjson.Object, Ending, error) {
	body, err := io.ReadAll(io.LimitReader(progressReader{c.resp.Body, c.sink}, maxWhole))
	if err != nil {
		return rawjson.Object{}, Ending{}, err
	}
	reply, err := rawjson.Parse(body)
	if err != nil {
		return reply, Ending{}, Refuse(http.StatusBadGateway, reason.WorkerError,
			"the worker of model %q answered %s with something other than JSON (%v); see `drayman logs`", c.req.Model, c.req.Route, err)
	}
	end := Ending{Result: ticket.Result{Outcome: ticket.Answered}}
	measure(&end.Result, reply.Get)
	c.pace.settle(&end.Result)
	return reply, end, nil
}

func wholeReply(head Head, body []byte) (Ending, error) {
	reply, err := rawjson.Parse(body)
	if errors.Is(err, rawjson.ErrTorn) {
		return Ending{}, errCut
	}
	end := Ending{Result: ticket.Result{Outcome: ticket.Answered}, Head: &head, Body: body}
	measure(&end.Result, reply.Get)
	return end, nil
}

// replyHeader keeps only the headers that describe the body, and the worker's X- headers other than X-Drayman-.
func replyHeader(h http.Header) http.Header {
	maps.DeleteFunc(h, func(name string, _ []string) bool {
		own := strings.HasPrefix(name, "X-") && !strings.HasPrefix(name, "X-Drayman-")
		return !own && name != "Content-Type" && name != "Content-Disposition" && name != "Content-Encoding"
	})
	return h
}

type progressReader struct {
	r    io.Reader
	sink Sink
}

func (p progressReader) Read(b []byte) (int, error) {
	n, err := p.r.Read(b)
	if n > 0 {
		p.sink.Progress()
	}
	return n, err
}
