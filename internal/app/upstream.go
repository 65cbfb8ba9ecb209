package app

import "drayman/internal/api"

func (s *server) upstreamRoutes() []api.Mount { return nil }
