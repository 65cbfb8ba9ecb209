package e2e

import (
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/test/testkit/scripted"
)

func TestEvictionMidRequest(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a", "b"), object{"classes": object{"interactive": object{"max_wait": "100ms"}}})
	a := s.hold("a")
	b := s.send(ask{model: "b"})
	s.until("b is overdue", func() bool { return s.status(`requests.#(model=="b").age_ms`).Int() > 500 })
	s.release()
	s.answered(a.wait(), "a")
	s.answered(b.wait(), "b")
	s.equal("story", s.story(scripted.Start, scripted.End, scripted.Exit), "start a, end a, exit a, start b, end b")
}

func TestSwapThrash(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{HoldLoad: true}, nil, "a", "b", "c"), object{"classes": object{"interactive": object{"max_wait": "5m"}}})
	order := []string{"a", "b", "a", "a", "c", "a", "b", "c"}
	var calls []call
	for i, model := range order {
		calls = append(calls, s.send(ask{model: model, header: header{"X-Drayman-Deadline": "10m"}}))
		s.awaitRequests(int64(i + 1))
	}
	s.release()
	for i, c := range calls {
		s.answered(c.wait(), order[i])
	}
	s.equal("loads", len(s.events().Of(scripted.Start, "")), 3)
}

func TestStarvation(t *testing.T) {
	// Each limit must work alone, so the other is out of reach.
	for name, c := range map[string]struct{ maxWait, deadline string }{"deadline": {"1h", "10s"}, "max_wait": {"500ms", "1h"}} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			s.serve(s.models(script{Interval: 10 * time.Millisecond}, object{"slots": 2}, "a", "b"),
				object{"classes": object{"interactive": object{"max_wait": c.maxWait}}})
			s.chat("b", "a")
			var over atomic.Bool
			var clients sync.WaitGroup
			for range 4 {
				clients.Go(func() {
					for !over.Load() && !t.Failed() {
						s.chat("a")
					}
				})
			}
			s.await(scripted.End, "a", 8)
			s.answered(s.do(ask{model: "b", header: header{"X-Drayman-Deadline": c.deadline}}), "b")
			over.Store(true)
			clients.Wait()
			s.equal("requests cut short", s.story(scripted.Cancelled), "nothing")
		})
	}
}

func TestAgentsThrash(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{LoadDelay: 700 * time.Millisecond}, nil, "a", "b", "c"), nil)
	var agents sync.WaitGroup
	for _, model := range []string{"a", "b", "c"} {
		agents.Go(func() {
			for range 5 {
				s.chat(model)
				time.Sleep(30 * time.Millisecond)
			}
		})
	}
	agents.Wait()
	if loads := len(s.events().Of(scripted.Start, "")); loads > 7 {
		t.Errorf("%d loads for 15 turns", loads)
	}
}

// cutIn queues n requests behind a held one and then one more, and returns how many of the n went before it.
func (s *server) cutIn(n int, bulk, late ask) int {
	held := s.hold(bulk.model)
	calls := append(s.sendMany(n, bulk), held)
	s.awaitRequests(int64(n + 1))
	late.user = "late"
	calls = append(calls, s.send(late))
	s.until("the last request has come", func() bool { return s.status("requests.#").Int() == int64(n+2) || s.turn("late") >= 0 })
	s.release()
	for _, c := range calls {
		s.answered(c.wait(), bulk.model)
	}
	return s.turn("late") - 1
}

func TestBulkBlocksChat(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), nil)
	s.equal("background calls that went first", s.cutIn(200, ask{model: "a", header: header{"X-Drayman-Class": "background"}}, ask{model: "a"}), 0)
}

func TestCallerFairness(t *testing.T) {
	s := newServer(t)
	s.key, s.env = "first-secret", append(s.env, "ONE=first-secret", "TWO=second-secret")
	s.serve(s.models(script{}, nil, "a"), object{"keys": object{"one": object{"env": "ONE", "scope": "admin"}, "two": object{"env": "TWO"}}})
	if before := s.cutIn(100, ask{model: "a"}, ask{model: "a", header: bearer("second-secret")}); before > 3 {
		t.Errorf("the second key waited for %d calls of the first", before)
	}
}

func TestBurstsRejected(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{Interval: 5 * time.Millisecond}, object{"slots": 2}, "a"), nil)
	embed := ask{model: "a", path: "/v1/embeddings", fields: object{"input": "text"}}
	s.equal("status", s.do(embed).status, http.StatusOK)
	s.hold("a")
	s.hold("a")
	calls := s.sendMany(100, embed)
	s.awaitRequests(102)

	embed.header = header{"X-Drayman-Deadline": "1ms"}
	r := s.do(embed)
	s.refused(r, http.StatusTooManyRequests, reason.DeadlineTooSoon)
	s.contains(r.body, "eta_ms")
	if r.header.Get("Retry-After") == "" || r.header.Get("X-Drayman-Eta-Ms") == "" {
		t.Errorf("no Retry-After or ETA in %v", r.header)
	}
	s.release()
	for _, c := range calls {
		s.equal("status", c.wait().status, http.StatusOK)
	}
	s.equal("most at once", s.mostAtOnce(), 2)
}

func TestFullQueue(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), object{"max_queue": 2})
	calls := append([]call{s.hold("a")}, s.sendMany(2, ask{model: "a"})...)
	s.awaitRequests(3)
	r := s.do(ask{model: "a"})
	s.refused(r, http.StatusTooManyRequests, reason.QueueFull, "max_queue")
	s.equal("has Retry-After", r.header.Get("Retry-After") != "", true)
	s.release()
	for _, c := range calls {
		s.answered(c.wait(), "a")
	}
}

// mostAtOnce is the most requests that ever ran together, in all workers.
func (s *server) mostAtOnce() (most int) {
	running := 0
	for _, e := range s.events() {
		switch e.Kind {
		case scripted.Begin:
			running++
		case scripted.End, scripted.Cancelled:
			running--
		}
		most = max(most, running)
	}
	return most
}

func TestNoQueueVisibility(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, object{"unload_after": "300ms", "memory": "1GiB"}, "a", "b"), nil)
	calls := append([]call{s.hold("a")}, s.sendMany(5, ask{model: "a"})...)
	s.awaitRequests(6)
	s.equal("running and waiting", s.about("a", "[running,waiting]").Raw, "[1,5]")
	s.equal("waiting for a slot", s.status(`requests.#(reason.code=="slots_busy")#|#`).Int(), int64(5))
	s.counts(`requests_running{model="a"} 1`, `requests_waiting{model="a"} 5`, `workers{model="b"} 0`)
	_, table := s.run("ps")
	s.contains(table, "1/1", "slots_busy")
	s.release()
	for _, c := range calls {
		s.answered(c.wait(), "a")
	}
	s.until("a is unloaded, although it is watched all the while", func() bool {
		return s.samples()[`workers{model="a"}`] == 0 && s.about("a", "state").Str == "unloaded"
	})
	s.equal("lives", s.lives(), "start a, exit a")
}

func TestReplicas(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, object{"replicas": 2, "memory": "4GiB"}, "a"), nil)
	calls := []call{s.hold("a"), s.hold("a"), s.send(ask{model: "a"})}
	s.awaitRequests(3)
	s.equal("reserved", s.status("pools.0.reserved_bytes").Int(), int64(8<<30))
	s.release()
	for _, c := range calls {
		s.answered(c.wait(), "a")
	}
	began := s.events().Of(scripted.Begin, "a")
	s.equal("in different processes", began[0].PID != began[1].PID, true)
	s.equal("lives", s.lives(), "start a, start a")
}

func TestExclusiveLease(t *testing.T) {
	s := newServer(t)
	models := s.models(script{}, object{"memory": "1GiB", "leases": []string{"npu"}}, "a", "b")
	models["c"] = s.model(script{Name: "c"}, nil)
	s.serve(models, object{"leases": object{"npu": "exclusive"}})
	s.chat("c", "a", "b")
	s.equal("lives", s.lives(), "start c, start a, exit a, start b")
}

func TestCountingLease(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, object{"memory": "1GiB", "slots": 4, "leases": []string{"link"}}, "a", "b"), object{"leases": object{"link": 2}})
	a, b := s.hold("a"), s.hold("b")
	third := s.send(ask{model: "a"})
	s.awaitRequests(3)
	s.equal("why it waits", s.status(`requests.#(state=="waiting").reason.code`).Str, string(reason.LeaseBusy))
	s.release()
	s.answered(a.wait(), "a")
	s.answered(b.wait(), "b")
	s.answered(third.wait(), "a")
	s.equal("most at once", s.mostAtOnce(), 2)
}
