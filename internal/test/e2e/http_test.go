package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/test/testkit/scripted"
)

func TestSilenceTripsProxies(t *testing.T) {
	const idle = 2 * time.Second
	for name, c := range map[string]struct {
		heartbeat, exit string
		check           func(*server, reply)
	}{
		"slow load": {"100ms", "", func(s *server, r reply) { s.answered(r, "a") }},
		"failing load": {"100ms", "error: bad weights", func(s *server, r reply) {
			s.refused(r, http.StatusOK, reason.LoadFailed, "bad weights")
		}},
		"no heartbeat": {"off", "", func(s *server, r reply) { s.equal("the proxy gave up", r.status, http.StatusGatewayTimeout) }},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			s.serve(s.models(script{LoadDelay: idle * 3 / 2, ExitMessage: c.exit}, nil, "a"), object{"heartbeat": c.heartbeat})
			c.check(s, s.do(ask{model: "a", stream: true, via: s.impatientProxy(idle)}))
		})
	}
}

func TestKeepAlivesBreakClients(t *testing.T) {
	for heartbeat, comments := range map[string]bool{"100ms": true, "off": false} {
		t.Run(heartbeat, func(t *testing.T) {
			s := newServer(t)
			s.serve(s.models(script{LoadDelay: 500 * time.Millisecond, Comments: true}, nil, "a", "b"), object{"heartbeat": heartbeat})
			text, err := s.sdkStream(sdkChat("a", "Hello", 5))
			s.must(err)
			s.equal("text", text, scripted.Text("a", 5))
			r := s.do(ask{model: "b", stream: true})
			s.answered(r, "b")
			s.equal("has comments", strings.Contains("\n"+r.body, "\n:"), comments)
		})
	}
}

func TestCancelIsIgnored(t *testing.T) {
	t.Run("queued", func(t *testing.T) {
		s := newServer(t)
		s.serve(s.models(script{}, nil, "a", "b"), nil)
		a, b := s.hold("a"), s.send(ask{model: "b"})
		s.awaitRequests(2)
		b.leave()
		s.awaitRequests(1)
		s.release()
		s.answered(a.wait(), "a")
		s.chat("a")
		s.equal("lives", s.lives(), "start a")
	})
	for name, c := range map[string]struct {
		hang, stream bool
	}{"before the first byte": {true, true}, "mid-stream": {false, true}, "not streamed": {false, false}} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			s.serve(s.models(script{Hang: c.hang}, nil, "a"), nil)
			first := s.send(ask{model: "a", user: scripted.Held, stream: c.stream})
			s.await(scripted.Begin, "a", 1)
			if c.stream && !c.hang {
				<-first.speaking
			}
			s.send(ask{model: "a"})
			s.awaitRequests(2)
			first.leave()
			s.await(scripted.Cancelled, "a", 1)
			s.await(scripted.Begin, "a", 2) // its slot went to the next
			s.equal("lives", s.lives(), "start a")
		})
	}
}

func TestBrowserExposure(t *testing.T) {
	s := newServer(t)
	const friend = "https://chat.example.org"
	s.serve(s.models(script{}, nil, "a"), object{"allowed_origins": []string{friend}})
	s.refused(s.do(ask{model: "a", header: header{"Origin": "https://other.example"}}), http.StatusForbidden, reason.Forbidden, "allowed_origins")
	s.refused(s.do(ask{model: "a", header: header{"Host": "other.example"}}), http.StatusForbidden, reason.Forbidden, "allowed_hosts")
	s.refused(s.get("/drayman/v1/status", header{"Host": "other.example"}), http.StatusForbidden, reason.Forbidden)
	s.equal("lives", s.lives(), "nothing")
	r := s.do(ask{model: "a", header: header{"Origin": friend}})
	s.answered(r, "a")
	s.equal("CORS", r.header.Get("Access-Control-Allow-Origin"), friend)
}

func TestMissingAPIs(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, object{"memory": "1GiB"}, "chat", "embed", "rank"), nil)
	s.chat("chat")
	r := s.do(ask{model: "embed", path: "/v1/embeddings", fields: object{"input": []string{"one", "two"}}})
	s.equal("vectors", gjson.Get(r.body, "data.#.embedding.#").Raw, "[4,4]")
	r = s.do(ask{model: "rank", path: "/v1/rerank", fields: object{"query": "cart", "documents": []string{"a horse", "a cart"}}})
	s.equal("ranks", gjson.Get(r.body, "results.#.index").Raw, "[1,0]")
	s.equal("models", gjson.Get(s.get("/v1/models", nil).body, "data.#.id").Raw, `["chat","embed","rank"]`)
	s.contains(gjson.Get(s.get("/api/tags", nil).body, "models.#.name").Raw, "chat", "embed")
	s.refused(s.get("/v1/tags", nil), http.StatusNotFound, reason.UnknownRoute, "/v1/tags")
}

func TestKeysAndScopes(t *testing.T) {
	s := newServer(t)
	s.env = append(s.env, "BOSS=boss-secret", "AGENT=agent-secret", "COPY=agent-secret", "PLAIN=inherited")
	s.serve(object{"a": object{"memory": "1GiB", "cmd": s.wrapped("env > seen", script{Name: "a"})}},
		object{"keys": object{"boss": object{"env": "BOSS", "scope": "admin"}, "agent": object{"env": "AGENT", "class": "batch"}}})
	s.equal("health", s.get("/health", nil).status, http.StatusOK)
	s.refused(s.do(ask{model: "a"}), http.StatusUnauthorized, reason.Unauthorized)
	s.refused(s.do(ask{model: "a", header: bearer("wrong")}), http.StatusUnauthorized, reason.Unauthorized)
	s.refused(s.get("/drayman/v1/status", bearer("agent-secret")), http.StatusForbidden, reason.Forbidden, "admin")
	s.equal("lives", s.lives(), "nothing")

	c := s.send(ask{model: "a@interactive", user: scripted.Held, stream: true, header: bearer("agent-secret")})
	<-c.speaking
	r := s.get("/drayman/v1/status", bearer("boss-secret"))
	s.equal("key and class", gjson.Get(r.body, "requests.0.[key,class]").Raw, `["agent","batch"]`)
	s.release()
	s.answered(c.wait(), "a")

	status, _ := s.run("ps")
	s.equal("ps through the control socket, without a key", status, 0)
	status, _ = s.run("ps", "--server", s.url)
	s.equal("ps through the port, without a key", status, 1)
	s.env = append(s.env, "DRAYMAN_API_KEY=boss-secret")
	status, _ = s.run("ps", "--server", s.url)
	s.equal("ps through the port, with a key", status, 0)

	s.contains(s.read("seen"), "PLAIN=inherited")
	s.equal("the worker sees a key", strings.Contains(s.read("seen"), "-secret"), false)
	s.equal("the log has a key or a prompt", strings.Contains(s.log(), "-secret") || strings.Contains(s.log(), "Hello"), false)
}
