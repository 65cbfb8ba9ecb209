package app

import "drayman/internal/api"

func (s *server) ollamaRoutes() []api.Mount { return nil }
