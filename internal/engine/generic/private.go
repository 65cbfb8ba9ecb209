package generic

import (
	"context"
	"errors"

	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/engine/checkpoint"
)

// server identifies the kind of server behind a worker, so that its engine can keep the prompts of API keys apart.
type server struct {
	engine  engine.Engine // nil if it is none that drayman knows
	session ticket.Session
}

// identify finds out which server the worker is, and remembers the answer. Each known server gives its own name as
// `owned_by` in /v1/models.
func (s *session) identify(ctx context.Context, byOwner func(string) engine.Engine) (*server, error) {
	if known := s.server.Load(); known != nil {
		return known, nil
	}
	list, err := engine.Get(ctx, s.worker.Endpoint, "/v1/models")
	if err != nil && !engine.Declined(err) {
		if _, answered := errors.AsType[checkpoint.DeclinedError](err); answered { // a server error; ask again next time
			return &server{}, nil
		}
		return nil, err
	}
	found := &server{engine: byOwner(list.Get("data.0.owned_by").Str)}
	if found.engine != nil {
		found.session = found.engine.Attach(ctx, s.worker)
	}
	s.server.CompareAndSwap(nil, found)
	return s.server.Load(), nil
}
