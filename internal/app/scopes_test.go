package app

import (
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"drayman/internal/api"
	"drayman/internal/config"
)

// A mount's path that is in neither list needs an admin key, so a new one cannot be opened by oversight.
var (
	needNoKey = strings.Fields("/ /health /healthz /readyz /ui /drayman/v1/openapi.json")
	needAKey  = strings.Fields(`/v1/models /v1/chat/completions /v1/responses /v1/files /v1/batches /api /metrics /completion /infill /tokenize
		/drayman/v1/jobs /drayman/v1/events /drayman/v1/dashboard/session
		/kb /jobs /events /infer /admit /models /capacity /benchmark /ready`)
)

func TestEveryRouteNeedsItsScope(t *testing.T) {
	t.Setenv("USER_KEY", "inference")
	t.Setenv("ADMIN_KEY", "admin")
	dir := t.TempDir()
	cfg := must(config.Parse(filepath.Join(dir, "drayman.yaml"), []byte(`{state_dir: state, data_dir: data, models: {}, trusted_networks: [10.0.0.0/8],
  keys: {user: {env: USER_KEY}, admin: {env: ADMIN_KEY, scope: admin}}}`)))(t)
	s := &server{ServeOptions: ServeOptions{Stderr: io.Discard}}
	var routes api.Options
	err := s.open(t.Context(), cfg, func() error {
		closeStores := must(s.openStores(t.Context(), cfg))(t)
		defer closeStores()
		s.durable = must(s.openDurable(t.Context(), cfg.StateDir))(t)
		routes, _ = s.routes()
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	paths := slices.Concat(needNoKey, needAKey, []string{"/drayman/v1/status", "/drayman/v1/logs", "/drayman/v1/jobs-and-more"})
	routes.Admin = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	for i, m := range routes.Mounts {
		paths = slices.Concat(paths, m.Paths, m.Open, m.Admin)
		routes.Mounts[i].Serve = func(*api.Exchange) error { return nil }
	}
	handler := api.New(routes)

	callers := []struct{ key, from string }{{"", "127.0.0.1:1"}, {"wrong", "127.0.0.1:1"}, {"", "10.0.0.1:1"}, {"inference", "127.0.0.1:1"}, {"admin", "127.0.0.1:1"}}
	for _, path := range paths {
		want := []int{401, 401, 401, 403, 0}
		if slices.Contains(needNoKey, path) {
			want = []int{0, 0, 0, 0, 0}
		} else if slices.Contains(needAKey, path) {
			want = []int{401, 401, 0, 0, 0}
		}
		spellings := []string{path, path + "/"}
		if path == "/" {
			spellings = spellings[:1]
		} else if want[3] != 0 {
			spellings = append(spellings, path+"/below")
		}
		for _, spelling := range spellings {
			var got []int // zero passed the check
			for _, caller := range callers {
				w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodDelete, "http://localhost"+spelling, nil)
				r.RemoteAddr = caller.from
				r.Header.Set("X-Api-Key", caller.key)
				if handler.ServeHTTP(w, r); w.Code != http.StatusUnauthorized && w.Code != http.StatusForbidden {
					w.Code = 0
				}
				got = append(got, w.Code)
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s answers %v to %v, want %v", spelling, got, callers, want)
			}
		}
	}
}
