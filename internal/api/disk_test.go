package api

import (
	"cmp"
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"drayman/internal/config"
	"drayman/internal/core/models"
)

// countingManager counts the changes that reach it.
type countingManager struct {
	models.Manager
	changes int
}

func (m *countingManager) Pull(context.Context, models.PullRequest, func(models.Progress)) (models.Model, error) {
	m.changes++
	return models.Model{}, nil
}

func (m *countingManager) Remove(context.Context, string) (models.Removed, error) {
	m.changes++
	return models.Removed{}, nil
}

func (m *countingManager) Copy(context.Context, string, string) (models.Model, error) {
	m.changes++
	return models.Model{}, nil
}

func TestWhoMayChangeTheDisk(t *testing.T) {
	t.Setenv("BOSS", "boss")
	t.Setenv("AGENT", "agent")
	const (
		open = "listen: 0.0.0.0:8090\ntrusted_networks: [10.0.0.0/8, 127.0.0.0/8]\nallowed_hosts: [box.example]\n" +
			"allowed_origins: ['*', 'http://localhost:3000', 'https://site.example']\nmodels: {a: {url: 'http://127.0.0.1:1', aliases: ['*']}}\n"
		keyed = open + "keys: {boss: {env: BOSS, scope: admin}, agent: {env: AGENT}}"
	)
	for name, c := range map[string]struct {
		file, peer, host string
		header           [2]string
		control, may     bool
	}{
		"loopback":                 {file: open, may: true},
		"loopback in IPv6":         {file: open, peer: "[::1]:9", host: "[::1]:8090", may: true},
		"OLLAMA_HOST=0.0.0.0":      {file: open, host: "0.0.0.0:8090", may: true},
		"the dashboard":            {file: open, header: [2]string{"Origin", "http://localhost:8090"}, may: true},
		"a local page by name":     {file: open, header: [2]string{"Origin", "http://localhost:3000"}, may: true},
		"a local page by wildcard": {file: open, header: [2]string{"Origin", "http://localhost:4000"}},
		"a foreign page":           {file: open, header: [2]string{"Origin", "https://site.example"}},
		"a trusted network":        {file: open, peer: "10.0.0.2:9"},
		"a proxy that tells":       {file: open, header: [2]string{"X-Forwarded-For", "127.0.0.1"}},
		"a proxy that keeps Host":  {file: open, host: "box.example"},
		"loopback, with keys":      {file: keyed},
		"an inference key":         {file: keyed, header: [2]string{"X-Api-Key", "agent"}},
		"an admin key":             {file: keyed, peer: "192.0.2.1:9", host: "box.example", header: [2]string{"X-Api-Key", "boss"}, may: true},
		"the control socket":       {file: keyed, peer: "@", host: "drayman", control: true, may: true},
	} {
		cfg, err := config.Parse("drayman.yaml", []byte(c.file))
		if err != nil {
			t.Fatal(err)
		}
		manager := &countingManager{}
		o := Options{Config: func() *config.Config { return cfg }, Models: manager, Routes: []Route{{Pattern: "/try", Serve: func(x *Exchange) error {
			if _, err := x.PullModel(models.PullRequest{Model: "A:latest"}, nil); err != nil {
				t.Errorf("%s: the pull of a model that is served: %v", name, err)
			}
			_, pulled := x.PullModel(models.PullRequest{Model: "hf:org/new"}, nil)
			_, removed := x.RemoveModel("a")
			_, copied := x.CopyModel("a", "b")
			for _, err := range []error{pulled, removed, copied} {
				if (err == nil) != c.may || err != nil && Explain(err).Status != http.StatusForbidden {
					t.Errorf("%s: got %v", name, err)
				}
			}
			return x.JSON(http.StatusOK, nil)
		}}}}
		r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/try", nil)
		r.RemoteAddr, r.Host = cmp.Or(c.peer, "127.0.0.1:9"), cmp.Or(c.host, "localhost:8090")
		if c.header[0] != "" {
			r.Header.Set(c.header[0], c.header[1])
		}
		h, w := New(o), httptest.NewRecorder()
		if c.control {
			h = NewControl(o)
		}
		h.ServeHTTP(w, r)
		if w.Code != http.StatusOK || (manager.changes == 4) != c.may || (manager.changes == 0) == c.may {
			t.Errorf("%s: status %d and %d changes: %s", name, w.Code, manager.changes, w.Body)
		}
	}
}
