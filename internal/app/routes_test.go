package app

import (
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/tidwall/gjson"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/fleet/peer"
)

// A path that is not at or below one in these lists must need an admin key, so that none is opened by oversight.
var (
	needNoKey = strings.Fields("/health /healthz /readyz /ui /drayman/v1/openapi.json")
	needAKey  = strings.Fields(`/v1 /v2 /api /metrics /completion /completions /infill /tokenize /detokenize /apply-template /rerank /reranking
		/drayman/v1/jobs /drayman/v1/events /drayman/v1/dashboard/session
		/kb /jobs /events /infer /admit /models /capacity /benchmark /ready`)
)

func under(roots []string, path string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return strings.HasPrefix(path+"/", root+"/") })
}

// publicOptions returns those of a real server's public port. The server is closed, so its handlers cannot be called.
func publicOptions(t *testing.T) api.Options {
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
	return routes
}

func TestEveryRouteNeedsItsScope(t *testing.T) {
	routes := publicOptions(t)
	paths := []string{"/drayman/v1/jobs-and-more", "/admin//x", "/admin/../health"}
	for _, route := range api.Table(routes) {
		_, path := route.Split()
		paths = append(paths, "/"+strings.Trim(strings.TrimSuffix(path, "{$}"), "/"))
	}
	for i := range routes.Routes {
		routes.Routes[i].Serve = func(*api.Exchange) error { return nil }
	}
	handler := api.New(routes)

	callers := []struct{ key, from string }{{"", "127.0.0.1:1"}, {"wrong", "127.0.0.1:1"}, {"", "10.0.0.1:1"}, {"inference", "127.0.0.1:1"}, {"admin", "127.0.0.1:1"}}
	for _, path := range paths {
		want := []int{401, 401, 401, 403, 0}
		if path == "/" || under(needNoKey, path) {
			want = []int{0, 0, 0, 0, 0}
		} else if under(needAKey, path) {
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

// pathShape leaves out what the table and the document spell differently: the names of wildcards, and a suffix such
// as ":async", which a handler reads from its wildcard.
func pathShape(path string) string {
	return regexp.MustCompile(`\{[\w.]+\}(:\w+)?`).ReplaceAllString(strings.TrimSuffix(path, "{$}"), "{}")
}

func TestOpenAPIMatchesTheRouteTable(t *testing.T) {
	options := publicOptions(t)
	options.Routes = append(options.Routes, new(peer.Service).Routes()...) // which only a node in a fleet has
	document := must(yaml.YAMLToJSON(must(os.ReadFile("../api/openapi/openapi.yaml"))(t)))(t)
	documented := map[string]api.Access{} // by method and path
	for path, item := range gjson.GetBytes(document, "paths").Map() {
		for method, operation := range item.Map() {
			access := api.AnyKey
			if security := operation.Get("security"); security.Get("0.bearer.0").Str == "admin" {
				access = api.AdminKey
			} else if security.Exists() {
				access = api.NoKey
			}
			if method != "parameters" {
				documented[strings.ToUpper(method)+" "+pathShape(path)] = access
			}
		}
	}
	// These only explain a wrong path, or are /drayman/v1/models/{model} for a model called "pull".
	undocumented := []string{
		"/v1/responses/compact", "/kb/tasks", "/infer", "/admit", "/drayman/v1/rigs/{rig}/{unknown...}",
		"GET /drayman/v1/models/pull", "DELETE /drayman/v1/models/pull",
	}
	unserved := maps.Clone(documented)
	for _, route := range api.Table(options) {
		if strings.HasSuffix(route.Pattern, "/") || slices.Contains(undocumented, route.Pattern) {
			continue // a pattern that ends in a slash takes what the other routes leave
		}
		method, path := route.Split()
		path, found := pathShape(path), false
		for operation, access := range documented {
			if operation == method+" "+path || method == "" && strings.HasSuffix(operation, " "+path) {
				found = true
				delete(unserved, operation)
				if access != route.Access {
					t.Errorf("%s: the table and openapi.yaml differ on who may call it", route.Pattern)
				}
			}
		}
		if !found {
			t.Errorf("%s is served, but is not in openapi.yaml", route.Pattern)
		}
	}
	for operation := range unserved {
		t.Errorf("%s is in openapi.yaml, but is not served", operation)
	}
}
