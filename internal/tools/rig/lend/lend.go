// Package lend has the HTTP routes through which a tool borrows a launch, and
// their client.
//
// A rig lasts as long as the request that opened it, and a hold as long as the
// request that asked for it, so a tool that dies leaves nothing behind. A step
// reaches the worker through this server, which can therefore cut it off.
package lend

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"drayman/internal/api"
	"drayman/internal/core/client"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/estimate"
	"drayman/internal/tools/rig"
)

const (
	root = "/drayman/v1/rigs"
	// heartbeat keeps a proxy between the tool and the server from closing a quiet stream.
	heartbeat = 15 * time.Second
)

// Options are what the routes need.
type Options struct {
	// Open prepares a launch. The function that it returns ends a guest, and waits for its worker to exit.
	Open     func(context.Context, rig.Spec) (rig.About, func(), error)
	Admitter ticket.Admitter
	Learn    func(model string, samples []estimate.Sample) error
	Log      func(model string, lines int) ([]string, error)
	Receipt  func(ctx context.Context, model string) (any, error)
	// Patience is how long a step may keep the machine without calling the worker.
	Patience time.Duration
}

// Service holds the open rigs.
type Service struct {
	Options
	loans sync.Map // *loan by id
}

// loan is one open rig.
type loan struct {
	model, class string
	ended        context.Context
	end          func() // may be called again, and always waits

	mu    sync.Mutex
	turn  *attempt // nil between steps
	turns int
	// launch is the fingerprint in the first turn, to detect a reload that
	// changes the launch.
	launch string
}

// opened is the first event of a rig's stream.
type opened struct {
	ID    string    `json:"id"`
	About rig.About `json:"about"`
}

// Routes returns the routes. Only the control socket is trusted with guests, which name files and flags.
func (s *Service) Routes(trusted bool) []api.Route {
	onRig := func(method, path string, serve func(*api.Exchange, *loan) error) api.Route {
		return api.Route{Pattern: method + root + "/{rig}/" + path, Access: api.AdminKey, Serve: func(x *api.Exchange) error {
			id := x.R.PathValue("rig")
			l, ok := s.loans.Load(id)
			if !ok {
				return reason.New(reason.NotFound, "rig %.40q is not open: it ends with the request that opened it", id)
			}
			return serve(x, l.(*loan))
		}}
	}
	const post, anyMethod = "POST ", ""
	return []api.Route{
		{Pattern: post + root, Access: api.AdminKey, Serve: func(x *api.Exchange) error { return s.open(x, trusted) }},
		onRig(post, "hold", s.hold),
		onRig(post, "release", func(x *api.Exchange, l *loan) error {
			var r release
			return answer(x, &r, func() (any, error) { l.release(r); return nil, nil })
		}),
		onRig(post, "learn", func(x *api.Exchange, l *loan) error {
			var samples []estimate.Sample
			return answer(x, &samples, func() (any, error) { return nil, s.Learn(l.model, samples) })
		}),
		onRig(post, "log", func(x *api.Exchange, l *loan) error {
			var lines int
			return answer(x, &lines, func() (any, error) { return s.Log(l.model, lines) })
		}),
		onRig(post, "receipt", s.receipt),
		onRig(post, "close", func(x *api.Exchange, l *loan) error {
			return answer(x, &struct{}{}, func() (any, error) { l.end(); return nil, nil })
		}),
		onRig(anyMethod, "turns/{turn}/{path...}", forward),
		onRig(anyMethod, "{unknown...}", func(x *api.Exchange, _ *loan) error {
			return reason.New(reason.UnknownRoute, "a rig has no route %.80q", x.R.PathValue("unknown"))
		}),
	}
}

func (s *Service) open(x *api.Exchange, trusted bool) error {
	var spec rig.Spec
	if err := decode(x, &spec); err != nil {
		return err
	}
	if spec.Guest != nil && !trusted {
		return reason.New(reason.Forbidden, "only a configured model can be measured over the network; run this on the server's own machine, without --server")
	}
	class, err := api.ChooseClass(x.Config, x.Key, spec.Class)
	if err != nil {
		return err
	}
	about, dismiss, err := s.Open(x.R.Context(), spec)
	if err != nil {
		return reason.Of(err, reason.ModelUnavailable)
	}
	if !trusted {
		about.Command, about.Weights = nil, nil
	}
	ended, cancel := context.WithCancel(x.R.Context())
	id, l := rand.Text(), &loan{model: about.Model, class: class, ended: ended}
	l.end = sync.OnceFunc(func() { cancel(); dismiss(); s.loans.Delete(id) })
	s.loans.Store(id, l)
	defer l.end()

	if x.BeginEvents() != nil || send(x, "opened", opened{id, about}) != nil {
		return nil //nolint:nilerr // the tool has left
	}
	for {
		select {
		case <-ended.Done():
			return nil
		case <-time.After(heartbeat):
			_ = x.Heartbeat() // a failure ends the request's context
		}
	}
}

func (s *Service) receipt(x *api.Exchange, l *loan) error {
	return answer(x, &struct{}{}, func() (any, error) {
		if t := l.current(0); t != nil {
			defer t.busy()()
		}
		return s.Receipt(x.R.Context(), l.model)
	})
}

// answer reads a POST's body into in, and replies with what do returns.
func answer(x *api.Exchange, in any, do func() (any, error)) error {
	if err := decode(x, in); err != nil {
		return err
	}
	out, err := do()
	if err != nil {
		return err
	}
	return x.JSON(http.StatusOK, out)
}

func decode(x *api.Exchange, into any) error {
	body, err := x.ReadBody()
	if err != nil {
		return err
	}
	if err := api.CheckJSON(body); err != nil {
		return err
	}
	if err := json.Unmarshal(body, into); err != nil {
		return reason.New(reason.BadRequest, "the request's body is not what %.80q takes: %v", x.Path, err)
	}
	return nil
}

func send(x *api.Exchange, name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return x.Event(client.Event{Name: name, Data: data})
}
