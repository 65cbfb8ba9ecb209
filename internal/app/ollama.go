package app

import (
	"net/http"

	"drayman/internal/api"
	"drayman/internal/api/ollama"
)

func (s *server) ollamaRoutes() []api.Mount {
	return []api.Mount{ollama.New(s.node, s.Version).Mount()}
}

// withRoot returns the handler of the options, which also answers / and nothing else below it.
func withRoot(o api.Options) http.Handler {
	rest := api.New(o)
	o.Mounts = []api.Mount{ollama.Root()}
	root := api.New(o)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/" {
			root.ServeHTTP(w, r)
		} else {
			rest.ServeHTTP(w, r)
		}
	})
}
