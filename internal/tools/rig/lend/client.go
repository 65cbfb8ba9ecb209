package lend

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"drayman/internal/api"
	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/serve/estimate"
	"drayman/internal/tools/rig"
)

// closeLimit bounds the wait for a guest's worker to exit.
const closeLimit = time.Minute

// Client is a rig.Lender for a running server.
type Client struct {
	Endpoint launch.Endpoint
	// Absent is the error for a server that cannot be reached.
	Absent func(cause error) error
}

// borrowed is an open rig.
type borrowed struct {
	Client
	opened
	hangUp func()
}

// Open returns once the model's files are ready. The rig outlasts ctx.
func (c Client) Open(ctx context.Context, spec rig.Spec) (rig.Rig, error) {
	open, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, hangUp)()
	body, err := c.post(open, root, spec)
	if err != nil {
		hangUp()
		return nil, cmp.Or(ctx.Err(), err)
	}
	b := &borrowed{Client: c, hangUp: hangUp}
	first, err := client.NewEvents(body).Next()
	if err == nil {
		err = json.Unmarshal(first.Data, &b.opened)
	}
	if err != nil {
		hangUp()
		return nil, cmp.Or(ctx.Err(), lostServer(err))
	}
	go func() { _, _ = io.Copy(io.Discard, body); body.Close() }() // only heartbeats follow
	return b, nil
}

func (b *borrowed) About() rig.About { return b.opened.About }

func (b *borrowed) Hold(ctx context.Context, expect time.Duration, step func(context.Context, rig.Worker) error) error {
	held, cancel := context.WithCancel(ctx)
	defer cancel()
	body, err := b.post(held, b.path("hold"), asked{ExpectMs: expect.Milliseconds()})
	if err != nil {
		return err
	}
	defer body.Close()
	// finish ends the running step, if any, and returns its result.
	finish := func() error { return nil }
	for events := client.NewEvents(body); ; {
		event, err := events.Next()
		stepErr := finish()
		finish = func() error { return nil }
		switch {
		case err != nil:
			return cmp.Or(ctx.Err(), lostServer(err))
		case event.Name == eventDone:
			return stepErr
		case event.Name == eventFailed:
			why := &reason.Error{}
			return cmp.Or[error](json.Unmarshal(event.Data, why), why)
		case event.Name == eventGranted:
			var g granted
			if err := json.Unmarshal(event.Data, &g); err != nil {
				return lostServer(err)
			}
			finish = b.begin(held, g, step)
		}
	}
}

// begin starts a step, and returns a function that cuts it short if need be and returns its result.
func (b *borrowed) begin(held context.Context, g granted, step func(context.Context, rig.Worker) error) func() error {
	w := rig.Worker{Endpoint: b.Endpoint, Name: cmp.Or(g.Name, b.About().Model), PID: g.PID}
	w.Endpoint.URL += b.path(fmt.Sprint("turns/", g.Turn))
	ctx, cancel := context.WithCancel(held)
	result := make(chan error, 1)
	go func() {
		err := step(ctx, w)
		client.For(w.Endpoint).Close()
		// If this call fails, the hold's event stream reports the cause.
		_ = b.call(ctx, "release", release{Turn: g.Turn, OK: err == nil}, nil)
		result <- err
	}()
	return func() error { cancel(); return <-result }
}

func (b *borrowed) Receipt(ctx context.Context) (receipt json.RawMessage, err error) {
	err = b.call(ctx, "receipt", nil, &receipt)
	return receipt, err
}

func (b *borrowed) Learn(ctx context.Context, samples []estimate.Sample) error {
	return b.call(ctx, "learn", samples, nil)
}

func (b *borrowed) Log(ctx context.Context, lines int) (log []string, err error) {
	err = b.call(ctx, "log", lines, &log)
	return log, err
}

func (b *borrowed) Close() error {
	defer b.hangUp()
	ctx, cancel := context.WithTimeout(context.Background(), closeLimit)
	defer cancel()
	err := b.call(ctx, "close", nil, nil)
	if why, ok := errors.AsType[*reason.Error](err); ok && (why.Code == reason.NotFound || why.Code == reason.ShuttingDown) {
		return nil // it is closed already
	}
	return err
}

func (b *borrowed) path(verb string) string { return root + "/" + b.ID + "/" + verb }

func (b *borrowed) call(ctx context.Context, verb string, in, out any) error {
	body, err := b.post(ctx, b.path(verb), in)
	if err != nil {
		return err
	}
	defer body.Close()
	reply, err := io.ReadAll(body)
	if err != nil {
		return cmp.Or(ctx.Err(), lostServer(err))
	} else if out == nil {
		return nil
	}
	return json.Unmarshal(reply, out)
}

// post returns the body of a successful reply.
func (c Client) post(ctx context.Context, path string, in any) (io.ReadCloser, error) {
	data, err := json.Marshal(in)
	if err != nil {
		return nil, err
	}
	server := client.For(c.Endpoint)
	req, err := server.NewRequest(ctx, http.MethodPost, path, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	resp, err := server.Do(req)
	if err != nil {
		return nil, cmp.Or[error](ctx.Err(), reason.New(reason.ShuttingDown, "%v", c.Absent(err)))
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	return nil, api.ReadRefusal(c.Endpoint.URL, resp)
}

// lostServer returns an error with the code of a shutdown, so that the model is
// not blamed.
func lostServer(cause error) error {
	return reason.New(reason.ShuttingDown, "the connection to the server was lost (%v); see whether it still runs with `drayman ps`", cause)
}
