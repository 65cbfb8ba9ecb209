package app

import (
	"net/http"

	"drayman/internal/api"
	"drayman/internal/api/ollama"
)

func (s *server) openOllama() *ollama.Service {
	return ollama.New(s.node, func(model string) (ollama.Afar, bool) {
		if s.member.fleet == nil {
			return ollama.Afar{}, false
		}
		m, served := s.member.fleet.Describe(model)
		return ollama.Afar{Context: m.Context, RawVectors: m.RawVectors}, served
	}, s.Version)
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
