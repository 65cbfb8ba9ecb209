package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/api"
	"drayman/internal/core/reason"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/store/pgtest"
	"drayman/internal/test/testkit/scripted"
)

// fleetNode is a server with a name in a fleet.
type fleetNode struct {
	*server
	name, store, lease string
}

// newNodes returns nodes of one store, each with its own folders and journal. None runs yet.
func newNodes(t *testing.T, names ...string) []*fleetNode {
	first := newServer(t)
	store := pgtest.URL(t)
	var nodes []*fleetNode
	for _, name := range names {
		s := &server{T: t, dir: t.TempDir()}
		s.journal, s.env = s.path("journal"), append(slices.Clone(first.env), "HOME="+s.path("home"))
		nodes = append(nodes, &fleetNode{server: s, name: name, store: store, lease: "5s"})
	}
	return nodes
}

func (n *fleetNode) setUp(models, top object) {
	n.Helper()
	file := object{"store": n.store, "fleet": object{"node": n.name, "lease": n.lease}}
	maps.Copy(file, top)
	n.configure(models, file)
}

func (n *fleetNode) join(models, top object) {
	n.Helper()
	n.setUp(models, top)
	n.start()
}

// hot configures scripted models that are loaded from the start, and fit together.
func (n *fleetNode) hot(names ...string) object {
	return n.models(script{}, object{"hot": true, "memory": "1GiB"}, names...)
}

func (n *fleetNode) sees(other *fleetNode, query string) gjson.Result {
	n.Helper()
	return n.status(fmt.Sprintf("fleet.nodes.#(name==%q).%s", other.name, query))
}

func (n *fleetNode) awaitNode(other *fleetNode, state string) {
	n.Helper()
	n.until(other.name+" is "+state, func() bool { return n.sees(other, "state").Str == state && n.sees(other, "address").Str == other.url })
}

// awaitLoaded waits until each node knows that each has the model ready.
func awaitLoaded(model string, nodes ...*fleetNode) {
	for _, n := range nodes {
		for _, other := range nodes {
			n.until(n.name+" knows that "+other.name+" is ready", func() bool {
				return n.sees(other, fmt.Sprintf("models.#(name==%q).state", model)).Str == "ready"
			})
		}
	}
}

func (n *fleetNode) served(r reply, model string) {
	n.Helper()
	n.answered(r, model)
	n.equal("the node", r.header.Get(api.NodeHeader), n.name)
}

func (n *fleetNode) fleet(wantStatus int, args ...string) string {
	n.Helper()
	status, out := n.run(append([]string{"fleet"}, args...)...)
	if status != wantStatus {
		n.Fatalf("fleet %v: exit status %d, want %d: %s", args, status, wantStatus, out)
	}
	return out
}

func TestFleetCarriesARequestWhole(t *testing.T) {
	nodes := newNodes(t, "front", "back")
	front, back := nodes[0], nodes[1]
	front.env, front.key = append(front.env, "OWNER=owner-secret", "AGENT=agent-secret"), "owner-secret"
	front.join(front.hot("near"), object{"keys": object{
		"owner": object{"env": "OWNER", "scope": "admin"}, "agent": object{"env": "AGENT", "class": "batch", "max_running": 1},
	}})
	back.join(object{
		"far":    back.model(script{Name: "far"}, object{"aliases": []string{"gpt-*", "distant"}, "slots": 3, "memory": "1GiB"}),
		"near":   back.model(script{Name: "near"}, object{"memory": "1GiB", "variants": object{"near-short": object{"overrides": object{"max_tokens": 2}}}}),
		"slow":   back.model(script{Name: "slow", HoldLoad: true}, object{"memory": "1GiB"}),
		"broken": back.model(script{Name: "broken", ExitMessage: "no such tensor"}, object{"memory": "1GiB"}),
	}, object{"heartbeat": "20ms", "max_body": "1MiB"})
	front.awaitNode(back, "serving")
	front.equal("models", gjson.Get(front.get("/v1/models", nil).body, "data.#.id").Raw, `["broken","far","near","slow","distant","near-short"]`)

	front.served(front.do(ask{model: "near"}), "near")
	whole := front.do(ask{model: "gpt-9", fields: object{"pad": strings.Repeat("a", 300<<10)}})
	back.served(whole, "far")
	front.contains(whole.header.Get("Server-Timing"), "queue;dur=", "load;dur=", "run;dur=")
	front.equal("has an ETA", whole.header.Get("X-Drayman-Eta-Ms") != "", true)
	back.served(front.do(ask{model: "distant", stream: true}), "far")
	front.contains(back.await(scripted.Begin, "far", 1)[0].Trace, "00-"+whole.header.Get("X-Drayman-Trace-Id")+"-")
	front.contains(front.get("/metrics", nil).body, "\ndrayman_fleet_forwarded_total 2\n", `drayman_fleet_nodes{state="serving"} 2`)

	// A variant is served where its parameters are, even by way of a node that has its model.
	varied := front.do(ask{model: "near-short"})
	front.equal("a variant's answer", varied.text, scripted.Text("near", 2))

	front.refused(front.do(ask{model: "fur"}), http.StatusNotFound, reason.UnknownModel, `"far"`)
	front.refused(front.do(ask{model: "far", fields: object{"pad": strings.Repeat("a", 2<<20)}}), http.StatusRequestEntityTooLarge, reason.BodyTooLarge, "node back")
	late := front.do(ask{model: "slow", header: header{"X-Drayman-Deadline": "1ms"}})
	front.refused(late, http.StatusTooManyRequests, reason.DeadlineTooSoon)
	front.equal("has Retry-After", late.header.Get("Retry-After") != "", true)
	broken := front.do(ask{model: "broken", path: "/v1/messages", fields: object{"messages": []object{}}})
	front.refused(broken, http.StatusBadGateway, reason.LoadFailed, "no such tensor")
	front.equal("Anthropic's form", gjson.Get(broken.body, "type").Str, "error")

	// The key's class and cap hold on a node whose file has no such key, and a header claims nothing.
	asAgent := ask{model: "far", user: scripted.Held, stream: true, header: header{
		"Authorization": "Bearer agent-secret", "X-Drayman-Class": "interactive", api.NodeHeader: "front", "X-Drayman-Key": "owner",
	}}
	first := front.send(asAgent)
	<-first.speaking
	second := front.send(asAgent)
	back.served(front.do(ask{model: "far"}), "far")
	back.awaitRequests(1)
	back.equal("request", back.status("requests.0.[class,key]").Raw, `["batch","agent"]`)
	first.leave()
	<-second.speaking
	second.leave()
	back.awaitRequests(0)

	waiting := front.send(ask{model: "slow", stream: true})
	back.until("a heartbeat is due", func() bool { return back.status("requests.0.age_ms").Int() > 200 })
	back.release()
	back.served(waiting.wait(), "slow")
	front.contains(waiting.wait().body, ": keep-alive")

	front.refused(front.get("/drayman/v1/peer", nil), http.StatusForbidden, reason.Forbidden, "no API key")
	for _, command := range []string{"load", "unload", "logs"} {
		_, out := front.run(command, "distant")
		front.contains(out, `"far" is not on this node, but on back (`+back.url)
	}
	_, out := front.run("ps")
	front.contains(out, "Fleet of 2 nodes", "store is up", back.url)
}

func TestFleetChoosesAndDrains(t *testing.T) {
	nodes := newNodes(t, "a", "b", "c")
	a, b, c := nodes[0], nodes[1], nodes[2]
	a.join(a.hot("chat"), nil)
	b.join(b.hot("chat", "own"), nil)
	c.join(c.hot("chat"), nil)
	awaitLoaded("chat", nodes...)

	// A node with a free slot keeps its caller, since none has timed a request yet and so seems quicker.
	burst := []call{a.hold("chat"), b.hold("chat")}
	open := func(n *fleetNode) int64 { return n.status("requests.#").Int() }
	a.equal("requests on each node", fmt.Sprint(open(a), open(b), open(c)), "1 1 0")

	// A full one passes its caller to the free one. If that is slow to answer, it rightly does not, so this tries again.
	a.until("the free node gets a request", func() bool {
		third := a.send(ask{model: "chat", user: scripted.Held, stream: true})
		a.until("it is admitted", func() bool { return open(a)+open(b)+open(c) == 3 })
		if open(c) == 1 {
			<-third.speaking
			burst = append(burst, third)
			return true
		}
		third.leave()
		a.until("it has left", func() bool { return open(a)+open(b) == 2 })
		return false
	})
	a.contains(a.fleet(1, "drain", "B", "--timeout", "200ms"), "b has 1 running")
	a.equal("state", c.sees(b, "state").Str, "draining")
	for _, n := range nodes {
		n.release()
	}
	for _, call := range burst {
		a.answered(call.wait(), "chat")
	}
	a.contains(c.fleet(0, "drain", "b", "--wait"), "drained")

	b.stop(syscall.SIGKILL) // and its name is its own again at once
	b.start()
	a.awaitNode(b, "drained")
	if by := b.do(ask{model: "chat"}).header.Get(api.NodeHeader); by != "a" && by != "c" {
		t.Errorf("a drained node's caller was served by %q", by)
	}
	b.served(b.do(ask{model: "own"}), "own")
	a.refused(a.do(ask{model: "own"}), http.StatusServiceUnavailable, reason.Draining, "fleet resume b")
	a.equal("models", gjson.Get(a.get("/v1/models", nil).body, "data.#.id").Raw, `["chat"]`)
	a.equal("Ollama's tags", gjson.Get(a.get("/api/tags", nil).body, "models.#.name").Raw, `["chat:latest"]`)
	b.fleet(0, "resume", "b")
	b.served(a.do(ask{model: "own"}), "own")

	a.contains(a.fleet(1, "forget", "b"), "stop it first")
	a.contains(a.fleet(1, "drain", "bb"), `no node "bb"`)
	a.fleet(2, "drain")
	b.stop(syscall.SIGTERM)
	a.awaitNode(b, "stopped")
	a.refused(a.do(ask{model: "own"}), http.StatusServiceUnavailable, reason.NodeLost, "b (stopped)")
	a.fleet(0, "forget", "b")
	c.refused(c.do(ask{model: "own"}), http.StatusNotFound, reason.UnknownModel)

	b.name = "a"
	b.setUp(b.hot("chat"), nil)
	status, out := b.run("serve")
	b.equal("a namesake's exit status", status, 1)
	b.contains(out, `live node named "a"`, a.url)
}

func TestFleetOutlivesItsNodes(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for a frozen node")
	}
	nodes := newNodes(t, "a", "b")
	a, b := nodes[0], nodes[1]
	a.lease = "2s"
	a.join(a.hot("chat"), nil)
	b.join(b.hot("chat", "far"), nil)
	awaitLoaded("chat", a, b)

	// A request that waits on a node when it freezes is served by another.
	held := a.hold("far")
	a.contains(a.fleet(1, "drain", "a", "--timeout", "1ms"), "1 passed on")
	held.leave()
	a.fleet(0, "drain", "a", "--wait")
	b.awaitRequests(0)
	held = a.hold("chat")
	waiting := a.send(ask{model: "chat", stream: true})
	b.awaitRequests(2)
	b.must(b.cmd.Process.Signal(syscall.SIGSTOP))
	defer b.cmd.Process.Signal(syscall.SIGCONT) //nolint:errcheck // it has been killed, unless the test failed
	a.served(waiting.wait(), "chat")
	a.refused(held.wait(), http.StatusOK, reason.NodeLost, "node b", "stopped answering")
	b.must(b.cmd.Process.Signal(syscall.SIGCONT))
	b.awaitRequests(0)

	held = a.hold("far")
	b.stop(syscall.SIGKILL)
	a.refused(held.wait(), http.StatusOK, reason.NodeLost, "node b")
	a.served(a.do(ask{model: "chat"}), "chat")
	a.refused(a.do(ask{model: "far"}), http.StatusServiceUnavailable, reason.NodeLost)
}

func TestFleetForwardsWithoutItsStore(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for a lease to pass")
	}
	nodes := newNodes(t, "a", "b")
	a, b := nodes[0], nodes[1]
	line := pgtest.Through(t, a.store)
	for _, n := range nodes {
		n.store, n.lease = line.URL, "2s"
		n.join(n.hot(n.name), nil)
	}
	a.awaitNode(b, "serving")
	b.awaitNode(a, "serving")
	line.Cut()
	a.until("the store has been down for a lease", func() bool { return a.status("fleet.store.age_ms").Int() > 2100 })
	a.equal("the store", a.status("fleet.store.state").Str, "down")
	b.served(a.do(ask{model: "b"}), "b")
	a.served(b.do(ask{model: "a", stream: true}), "a")
	a.contains(a.fleet(1, "drain", "b"), "out of reach")
	b.stop(syscall.SIGTERM) // a node also starts without it
	b.start()
	b.equal("ready", b.get("/readyz", nil).status, http.StatusOK)
	b.served(b.do(ask{model: "b"}), "b")
	line.Heal()
	a.awaitNode(b, "serving")
	b.served(a.do(ask{model: "b"}), "b")
	a.equal("the store", a.status("fleet.store.state").Str, "up")
}

func TestFleetTrustsOnlyItsOwn(t *testing.T) {
	nodes := newNodes(t, "a", "misplaced", "secure", "stranger")
	a, misplaced, secure, stranger := nodes[0], nodes[1], nodes[2], nodes[3]
	stranger.store = pgtest.URL(t)
	stranger.join(stranger.hot("far"), nil)
	a.lease = "1500ms"
	a.join(a.hot("near"), nil)

	// A node with `tls` is reached with no authority, and by a name that its certificate lacks.
	cert, key := secure.selfSigned(1, 1000*time.Hour)
	secure.write("cert.pem", cert)
	secure.write("key.pem", key)
	secure.join(secure.hot("safe"), object{"tls": tlsFiles["tls"], "fleet": object{"node": "secure", "advertise": "localhost"}})

	// What sits at a member's address is not believed without the member's key.
	misplaced.join(misplaced.hot("far"), object{"fleet": object{"node": "misplaced", "advertise": stranger.url}})
	misplaced.until("it is told", func() bool { return strings.Contains(misplaced.log(), "node a cannot reach this one at "+stranger.url) })
	a.contains(a.sees(misplaced, "warning").Str, "its key is not", "fleet.advertise")
	a.refused(a.do(ask{model: "far"}), http.StatusServiceUnavailable, reason.NodeLost)
	stranger.equal("requests at the stranger", stranger.story(scripted.Begin), "nothing")

	a.until("a knows the secure node", func() bool { return strings.HasPrefix(a.sees(secure, "address").Str, "https://localhost:") })
	secure.served(a.do(ask{model: "safe", stream: true}), "safe")

	// Nor is a caller from another fleet, whose own table has been given a's row.
	var public []byte
	var report string
	a.must(pgtest.Connect(t, a.store).QueryRow(`SELECT key, report FROM nodes WHERE name = 'a'`).Scan(&public, &report))
	_, err := pgtest.Connect(t, stranger.store).Exec(
		`INSERT INTO nodes (name, place, key, lease_ms, seen_at, report) VALUES ('a', '', $1, 600000, now(), $2)`, public, report)
	a.must(err)
	stranger.awaitNode(a, "serving")
	stranger.refused(stranger.do(ask{model: "near"}), http.StatusServiceUnavailable, reason.NodeLost)
	a.equal("requests at a", a.story(scripted.Begin), "nothing")
}

func TestFleetKeepsAConversationWithItsCache(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs llama-server twice")
	}
	nodes := newNodes(t, "a", "b")
	weights := gguftest.File(t, gguftest.Spec{Context: 4096})
	for _, n := range nodes {
		n.join(object{"chat": n.llama(weights, object{"hot": true})}, nil)
	}
	awaitLoaded("chat", nodes...)
	messages := []object{{"role": "user", "content": strings.Repeat("Tell me more. ", 40)}}
	var home string
	var before int64
	for turn := range 3 {
		n := nodes[turn%2]
		r := n.do(ask{model: "chat", fields: object{"messages": messages, "max_tokens": 4}})
		if turn == 0 {
			home = r.header.Get(api.NodeHeader)
		}
		n.equal(fmt.Sprint("the node of turn ", turn), r.header.Get(api.NodeHeader), home)
		if cached := gjson.Get(r.body, "timings.cache_n").Int(); r.status != http.StatusOK || cached < before-1 {
			t.Fatalf("turn %d reused %d of the %d tokens of the last prompt: %v", turn, cached, before, r)
		}
		before = gjson.Get(r.body, "usage.prompt_tokens").Int()
		if before < 100 {
			t.Fatalf("the prompt is too short to tell: %v", r)
		}
		messages = append(messages, object{"role": "assistant", "content": r.text}, object{"role": "user", "content": "And then?"})
	}
}

// Eight nodes share one node's callers, while the others are killed and started in turn.
func TestForwardingSoak(t *testing.T) {
	rounds, _ := strconv.Atoi(os.Getenv("DRAYMAN_SOAK_ROUNDS"))
	if rounds == 0 {
		t.Skip("set DRAYMAN_SOAK_ROUNDS")
	}
	nodes := newNodes(t, strings.Split("abcdefgh", "")...)
	for _, n := range nodes {
		n.join(n.models(script{Interval: 40 * time.Millisecond}, object{"hot": true, "slots": 2}, "chat"), nil)
	}
	awaitLoaded("chat", nodes...)
	for _, n := range nodes {
		n.chat("chat") // so that each knows its speed
	}
	front, served := nodes[0], map[string]int{}
	for round := range min(rounds, 40) {
		calls, victim := front.sendMany(32, ask{model: "chat"}), nodes[1+round%7]
		time.Sleep(100 * time.Millisecond) // about half of a request
		victim.stop(syscall.SIGKILL)
		for _, call := range calls {
			front.answered(call.wait(), "chat")
			served[call.wait().header.Get(api.NodeHeader)]++
		}
		victim.start()
		front.awaitNode(victim, "serving")
	}
	t.Log(served)
	for name, n := range served {
		if n > min(rounds, 40)*32/3 {
			t.Errorf("node %s served more than a third: %v", name, served)
		}
	}
}
