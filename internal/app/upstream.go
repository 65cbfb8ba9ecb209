package app

import (
	"net/http"

	"drayman/internal/api"
	"drayman/internal/api/upstream"
)

func (s *server) upstreamRoutes(admin http.Handler) []api.Mount {
	return []api.Mount{upstream.Mount(s.node, admin)}
}
