package peer

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"drayman/internal/api"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/relay"
	"drayman/internal/text/size"
)

// readTimeout bounds the arrival of one request, and an idle link. The node that dialled closes an idle one long before.
const readTimeout = 10 * time.Minute

// serve upgrades a connection to a link, and answers the requests on it until it closes.
func (s *Service) serve(x *api.Exchange) error {
	conn, err := s.accept(x)
	if conn == nil {
		return err
	}
	routes := http.NewServeMux()
	routes.Handle("POST "+helloRoute, answerWith(func(ctx context.Context, g greeting) any {
		if g.Refresh {
			s.Member.Refresh(ctx)
		}
		return s.Member.Own()
	}))
	routes.Handle("POST "+quoteRoute, answerWith(func(_ context.Context, a ticket.Ask) any {
		o := s.quote(a)
		return quotation{Option: o, Refuses: o.LastResort}
	}))
	routes.HandleFunc("POST "+runRoute, s.serveOrder)

	conns := make(listener, 1)
	conns <- conn
	server := http.Server{
		Handler: routes, ReadTimeout: readTimeout,
		ErrorLog:    slog.NewLogLogger(s.Member.Log.Handler(), slog.LevelError),
		BaseContext: func(net.Listener) context.Context { return x.R.Context() },
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				close(conns)
			}
		},
	}
	_ = server.Serve(conns) // it ends when the link does, and by then the caller can be told nothing
	return nil
}

// listener is a net.Listener for connections that are already open.
type listener chan net.Conn

func (l listener) Accept() (net.Conn, error) {
	if conn, open := <-l; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (listener) Close() error   { return nil }
func (listener) Addr() net.Addr { return &net.TCPAddr{} }

// answerWith makes a route that takes JSON and gives JSON.
func answerWith[Question any](answer func(context.Context, Question) any) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var q Question
		if err := json.NewDecoder(r.Body).Decode(&q); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(w).Encode(answer(r.Context(), q)) // the other node notices a broken link
	}
}

// serveOrder runs a request for another node. That node closes the link if its caller leaves, which ends the context.
func (s *Service) serveOrder(w http.ResponseWriter, r *http.Request) {
	// Keep-alives begin at once, since a large request on a slow network takes a while to arrive.
	_ = http.NewResponseController(w).EnableFullDuplex() // every HTTP/1.1 response of net/http supports it
	out := newSender(w)
	defer out.stop()
	o, err := readOrder(r, s.Options.Config().MaxBody)
	if err != nil {
		s.Member.Log.Debug("a forwarded request did not arrive whole", "error", err)
		panic(http.ErrAbortHandler)
	}
	s.received.Add(1)
	s.open.Add(1)
	defer s.open.Add(-1)
	out.end(s.run(r.Context(), o, out))
}

// readOrder reads an order with its body. A body that is larger than maxBody is left nil.
func readOrder(r *http.Request, maxBody int64) (o order, err error) {
	start := json.NewDecoder(r.Body)
	if err := start.Decode(&o); err != nil {
		return o, err
	}
	if length := r.ContentLength - start.InputOffset(); 0 <= length && length <= maxBody {
		o.Call.Body = make([]byte, length)
		if _, err := io.ReadFull(io.MultiReader(start.Buffered(), r.Body), o.Call.Body); err != nil {
			return o, err
		}
	}
	_, err = io.Copy(io.Discard, r.Body) // net/http watches for a closed connection only once the body is read
	return o, err
}

// run serves a forwarded request under this node's own configuration and scheduler.
func (s *Service) run(ctx context.Context, o order, out *sender) *failure {
	req, err := s.request(o)
	if err != nil {
		f := failureOf(err)
		f.Elsewhere = true // the sender found nothing wrong with it
		return f
	}
	out.sent = s.Member.Traffic.Send(s.Member.Name, req.Model)
	defer out.sent.End(false)
	if o.MaxRunning > 0 && s.Options.Config().Keys[o.Call.Key].MaxRunning == 0 {
		release, err := s.caps.await(ctx, req, o.MaxRunning, out)
		if err != nil {
			return failureOf(err)
		}
		defer release()
	}
	tell := func() {
		s.admitted(out.sent, &req.Ask)
		_ = out.send(frame{Admitted: true}) // a broken link ends the context
	}
	if err := relay.Carry(ctx, admitter{s.Scheduler, tell}, req, out); err != nil {
		return failureOf(err)
	}
	return nil
}

func (s *Service) request(o order) (*relay.Request, error) {
	cfg, name := s.Options.Config(), s.Member.Name
	if s.Member.Draining() {
		return nil, reason.New(reason.Draining, "node %s takes no new work from the fleet", name)
	} else if o.Call.Body == nil {
		return nil, reason.New(reason.BodyTooLarge, "the request is larger than %s, the `max_body` of node %s", size.Format(cfg.MaxBody), name)
	}
	// The name that the caller used may select a variant here. If it leads to another model or to none, use the model
	// that the forwarding node resolved.
	req, err := o.Call.Request(cfg)
	if err != nil || req.Model != o.Model {
		o.Call.Model = o.Model
		req, err = o.Call.Request(cfg)
	}
	if err != nil {
		why := *reason.Of(err, reason.Internal)
		why.Message = "on node " + name + ", " + why.Message
		return nil, &why
	}
	return req, nil
}
