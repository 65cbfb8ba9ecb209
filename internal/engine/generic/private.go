package generic

import (
	"context"
	"errors"

	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/engine/checkpoint"
)

// server is what has been found out about a worker in order to keep the prompts of API keys apart.
type server struct {
	engine  engine.Engine // nil if it is none that drayman knows
	session ticket.Session
}

// identify asks the worker once what it is. Each of the known servers names itself as the owner of its models.
func (s *session) identify(ctx context.Context, byOwner func(string) engine.Engine) (*server, error) {
	if known := s.server.Load(); known != nil {
		return known, nil
	}
	list, err := engine.Get(ctx, s.worker.Endpoint, "/v1/models")
	if err != nil && !engine.Declined(err) {
		if _, answered := errors.AsType[checkpoint.DeclinedError](err); answered { // it may tell the next time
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
