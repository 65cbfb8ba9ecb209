package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
)

// withKeys gives the server the ordinary keys one and two, and an admin's key that the test uses unless it sends another.
func (s *server) withKeys(top object) object {
	s.env, s.key = append(s.env, "BOSS=boss", "ONE=one", "TWO=two"), "boss"
	top["keys"] = object{"boss": object{"env": "BOSS", "scope": "admin"}, "one": object{"env": "ONE"}, "two": object{"env": "TWO"}}
	return top
}

// readAll returns, by route, the lists and the errors that a key can read without knowing a model's name.
func (s *server) readAll(key, typo string) map[string]string {
	seen := map[string]string{}
	for _, path := range []string{
		"/v1/models", "/v1/models/" + typo, "/api/tags", "/api/ps", "/models", "/models/" + typo, "/admit/" + typo, "/capacity", "/ready?hot=1",
		"/benchmark/contract", "/metrics", "/jobs", "/drayman/v1/jobs", "/drayman/v1/status", "/drayman/v1/dashboard/session", "/upstream/" + typo + "/health",
	} {
		seen[path] = s.get(path, bearer(key)).body
	}
	for _, path := range []string{"/v1/chat/completions", "/v1/messages", "/v1/responses", "/v1/embeddings", "/api/chat", "/api/show", "/infer/" + typo} {
		fields := object{"messages": []object{{"role": "user", "content": "Hello"}}, "input": "Hello", "max_tokens": 5}
		seen[path] = s.do(ask{model: typo, path: path, fields: fields, header: bearer(key)}).body
		seen[path+" without a model"] = s.do(ask{path: path, fields: fields, header: bearer(key)}).body
	}
	return seen
}

func (s *server) neverNamed(seen map[string]string, names ...string) {
	s.Helper()
	for route, body := range seen {
		for _, name := range names {
			if i := strings.Index(body, name); i >= 0 {
				s.Errorf("%s names %s: %.200s", route, name, body[max(i-100, 0):])
			}
		}
	}
}

func TestOrdinaryKeyNeverReadsAnUnlistedName(t *testing.T) {
	s := newServer(t)
	s.serve(object{
		"secret":        s.model(script{Name: "secret"}, object{"unlisted": true, "aliases": "secrex", "memory": "6GiB"}),
		"secret-pinned": s.model(script{Name: "pinned"}, object{"unlisted": true, "pinned": true, "memory": "1GiB"}),
		"secret-broken": object{"unlisted": true, "hot": true, "memory": "1MiB", "cmd": "false ${PORT}"},
		"open":          s.model(script{Name: "open"}, object{"memory": "6GiB"}),
		"huge":          s.model(script{Name: "huge"}, object{"memory": "9500MiB"}),
	}, s.withKeys(object{"memory": "10GiB"}))
	held := s.hold("secret")
	job := gjson.Get(s.do(ask{model: "open", header: header{"Authorization": "Bearer one", "Prefer": "respond-async"}}).body, "job_id").Str
	var waiting reply
	s.until("the job waits for the memory", func() bool {
		waiting = s.get("/drayman/v1/jobs/"+job, bearer("one"))
		return gjson.Get(waiting.body, "reason.code").Str == string(reason.NoRoom)
	})
	s.contains(waiting.body, "an unlisted model")

	seen := s.readAll("one", "secrat")
	misfit := s.do(ask{model: "huge", header: bearer("one")})
	s.refused(misfit, http.StatusServiceUnavailable, reason.NeverFits, "an unlisted model")
	seen["the job"], seen["a misfit"] = waiting.body, misfit.body
	s.neverNamed(seen, "secret", "secrex")
	for _, route := range []string{"/v1/chat/completions", "/models", "/metrics", "/benchmark/contract"} {
		s.contains(seen[route], "open")
	}
	for _, route := range []string{"/metrics", "/models", "/api/ps", "/drayman/v1/status"} {
		s.contains(s.get(route, nil).body, "secret") // to the admin
	}
	s.release()
	s.answered(held.wait(), "secret")
}

func TestOrdinaryKeyNeverReadsAnotherNodesUnlistedName(t *testing.T) {
	nodes := newNodes(t, "front", "back")
	front, back := nodes[0], nodes[1]
	front.join(front.models(script{}, nil, "near"), front.withKeys(object{}))
	back.join(object{"secret": back.model(script{Name: "secret"}, object{"unlisted": true, "hot": true}), "open": back.model(script{}, nil)}, nil)
	front.until("the other node's models are known", func() bool { return strings.Contains(front.get("/v1/models", nil).body, `"open"`) })
	seen := front.readAll("one", "secrat")
	front.neverNamed(seen, "secret")
	front.contains(seen["/v1/chat/completions"], "open")
}

func TestOneKeysWaitingRequestsShutOutNoOtherKey(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), s.withKeys(object{"max_queue": 4}))
	calls := []call{s.hold("a")}
	calls = append(calls, s.sendMany(4, ask{model: "a", header: bearer("one")})...)
	s.awaitRequests(5)
	calls = append(calls, s.sendMany(2, ask{model: "a", header: bearer("two")})...)
	s.awaitRequests(7)
	s.refused(s.do(ask{model: "a", header: bearer("one")}), http.StatusTooManyRequests, reason.QueueFull, "4 of those requests are this caller's")
	s.release()
	for _, c := range calls {
		s.answered(c.wait(), "a")
	}
}

func TestOneKeysWaitingBodiesShutOutNoOtherKey(t *testing.T) {
	if testing.Short() {
		t.Skip("the race detector takes seconds to read each of these bodies")
	}
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a", "idle"), s.withKeys(object{"max_body": "16MiB"}))
	s.hold("a")
	large := ask{model: "a", fields: object{"padding": strings.Repeat("x", 15<<20)}, header: bearer("one")}
	const fit = 17 // into 256 MiB
	for i := range fit {
		s.send(large)
		s.awaitRequests(int64(i) + 2)
	}
	if r := s.do(large); r.err == nil { // the refusal may close the connection before the body has been sent
		s.refused(r, http.StatusTooManyRequests, reason.QueueFull)
	}
	s.awaitRequests(fit + 1)
	large.model, large.header = "idle", bearer("two")
	s.answered(s.do(large), "idle")
}
