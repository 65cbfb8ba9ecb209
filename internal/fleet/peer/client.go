package peer

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"drayman/internal/fleet"
)

// destination is the context key for the fleet.Peer that a request is for.
type destination struct{}

// dial opens a link for the transport.
func (s *Service) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, s.patience())
	defer cancel()
	return s.Identity.dial(ctx, ctx.Value(destination{}).(fleet.Peer))
}

// post sends a node a message in JSON, followed by a body. The exchange fails with os.ErrDeadlineExceeded
// if the node is silent for too long. Close the reply.
func (s *Service) post(ctx context.Context, to fleet.Peer, route string, message any, body []byte) (*reply, error) {
	start, err := json.Marshal(message)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(context.WithValue(ctx, destination{}, to))
	r := &reply{limit: s.patience(), cancel: cancel}
	r.silence = time.AfterFunc(r.limit, func() { cancel(os.ErrDeadlineExceeded) })
	// The transport pools links by host. With the key as the host, a link is reused only for the node that proved that key.
	url := "http://" + hex.EncodeToString([]byte(to.Key)) + route
	content := io.MultiReader(bytes.NewReader(start), bytes.NewReader(body))
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, content)
	if err != nil {
		r.Close()
		return nil, err
	}
	req.Host, req.ContentLength = "localhost", int64(len(start)+len(body))
	resp, err := s.transport.RoundTrip(req) //nolint:bodyclose // reply.Close does
	if err != nil {
		r.Close()
		return nil, err
	}
	r.body = resp.Body
	if resp.StatusCode != http.StatusOK {
		r.Close()
		return nil, fmt.Errorf("it answered %s with %s", route, resp.Status)
	}
	return r, nil
}

// call is post for a route that gives one answer in JSON.
func (s *Service) call(ctx context.Context, to fleet.Peer, route string, question, into any) error {
	reply, err := s.post(ctx, to, route, question, nil)
	if err != nil {
		return err
	}
	defer reply.Close()
	answer, err := io.ReadAll(reply)
	if err != nil {
		return err
	}
	return json.Unmarshal(answer, into)
}

// reply is the body of a node's answer. Its timer runs only during a read, so a slow caller does not time the node out.
type reply struct {
	body    io.ReadCloser
	silence *time.Timer
	limit   time.Duration
	cancel  context.CancelCauseFunc
}

func (r *reply) Read(p []byte) (int, error) {
	r.silence.Reset(r.limit)
	defer r.silence.Stop()
	return r.body.Read(p)
}

// Close also closes the link, unless the reply has been read to its end.
func (r *reply) Close() {
	r.silence.Stop()
	r.cancel(nil)
	if r.body != nil {
		r.body.Close()
	}
}
