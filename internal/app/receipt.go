package app

import (
	"cmp"
	"context"

	"drayman/internal/core/reason"
	"drayman/internal/core/receipt"
	"drayman/internal/serve/resolve"
	"drayman/internal/tools/inspect"
	"drayman/internal/tools/inspect/capture"
)

// resolverOf returns the resolver of a configured model or of a tool's guest.
func (s *server) resolverOf(model string) (*resolve.Resolver, error) {
	s.applying.Lock()
	defer s.applying.Unlock()
	r := cmp.Or(s.guests[model], &s.setup).Resolvers[model]
	if r == nil {
		return nil, reason.New(reason.UnknownModel, "model %q was removed from the configuration", model)
	}
	return r, nil
}

func (s *server) inspector() inspect.Inspector {
	return inspect.Inspector{Hasher: s.digests.Hasher, Host: s.machine.Host, StateDir: s.config.Load().StateDir}
}

// receipt inspects a model's oldest worker, or else what would run. It loads nothing, and keeps nothing loaded.
func (s *server) receipt(ctx context.Context, model string, rehash bool) (*receipt.Receipt, error) {
	running, err := s.node.Running(model)
	if err != nil {
		return nil, err
	}
	in := s.inspector()
	in.Hashing.Again = rehash
	in.Profiles, err = inspect.ProfilesBeside(s.ConfigPath)
	if err != nil {
		return nil, err
	}
	if len(running.Workers) > 0 {
		return capture.Loaded(ctx, in, model, running)
	}
	r, err := s.resolverOf(model)
	if err != nil {
		return nil, err
	}
	return capture.Planned(ctx, in, r)
}
