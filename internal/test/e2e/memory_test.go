package e2e

import (
	"fmt"
	"net/http"
	"strconv"
	"syscall"
	"testing"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/test/testkit/scripted"
	"drayman/internal/text/size"
)

func TestHandWrittenFitRules(t *testing.T) {
	s := newServer(t)
	s.serve(object{
		"six":   s.model(script{Name: "six"}, nil),
		"three": s.model(script{Name: "three"}, object{"memory": "3GiB"}),
		"five":  s.model(script{Name: "five"}, object{"memory": "5GiB"}),
	}, nil)
	s.chat("six", "three", "five")
	s.equal("lives", s.lives(), "start six, start three, exit six, start five")
	s.equal("why six left", s.about("six", "reason.code").Str, string(reason.Evicted))
}

func TestWrongEstimate(t *testing.T) {
	for name, atRequest := range map[string]bool{"at load": false, "at request": true} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			s.serve(object{
				"a": s.model(script{Name: "a", AllocMB: 64, OOMIfUp: "b", OOMAtRequest: atRequest}, object{"memory": "32MiB"}),
				"b": s.model(script{Name: "b"}, nil),
			}, nil)
			s.chat("b", "a")
			const retried = "start b, start a, exit a, exit b, start a"
			s.equal("lives", s.lives(), retried)
			s.until("a counts as what it took", func() bool { return s.about("a", "memory_bytes.ram").Int() >= 64<<20 })
			s.chat("b", "a")
			s.equal("lives, without a second failure", s.lives(), retried+", exit a, start b, exit b, start a")
		})
	}
}

func TestPageCacheCountedAsUsed(t *testing.T) {
	s := newServer(t)
	s.write("host/proc/self/cgroup", "0::/\n")
	s.write("host/sys/fs/cgroup/memory.max", fmt.Sprintln(8*size.GiB))
	s.write("host/sys/fs/cgroup/memory.current", fmt.Sprintln(7*size.GiB))
	s.write("host/sys/fs/cgroup/memory.stat", fmt.Sprintln("inactive_file", 6*size.GiB))
	s.serve(object{
		"four": s.model(script{Name: "four"}, object{"memory": "4GiB"}),
		"nine": s.model(script{Name: "nine"}, object{"memory": "9GiB"}),
	}, object{"memory": object{}})
	s.chat("four")
	s.refused(s.do(ask{model: "nine"}), http.StatusServiceUnavailable, reason.NeverFits,
		size.Format(9*size.GiB), size.Format(s.status("pools.0.budget_bytes").Int()))
	s.equal("lives", s.lives(), "start four")
}

func TestPinning(t *testing.T) {
	s := newServer(t)
	models := s.models(script{}, nil, "a", "b")
	models["pin"] = s.model(script{Name: "pin"}, object{"memory": "2GiB", "pinned": true})
	models["huge"] = s.model(script{Name: "huge"}, object{"memory": "9GiB"})
	s.serve(models, nil)
	s.awaitState("pin", "ready")
	s.chat("a", "b", "a", "pin")
	s.refused(s.do(ask{model: "huge"}), http.StatusServiceUnavailable, reason.NeverFits, "pinned")
	s.equal("lives", s.lives(), "start pin, start a, exit a, start b, exit b, start a")
}

func TestHotModelComesBack(t *testing.T) {
	s := newServer(t)
	s.serve(object{"hot": s.model(script{Name: "hot"}, object{"hot": true}), "b": s.model(script{Name: "b"}, nil)}, nil)
	s.awaitState("hot", "ready")
	s.chat("b")
	s.await(scripted.Ready, "hot", 2)
	s.equal("lives", s.lives(), "start hot, exit hot, start b, exit b, start hot")
}

func TestUnloadAfter(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{Interval: 100 * time.Millisecond}, object{"unload_after": "200ms"}, "a"), nil)
	s.chat("a") // which takes longer than unload_after
	s.awaitState("a", "unloaded")
	s.equal("why", s.about("a", "reason.code").Str, string(reason.Idle))
	s.equal("reserved", s.status("pools.0.reserved_bytes").Int(), int64(0))
	s.chat("a")
	s.equal("loads", s.story(scripted.Start), "start a, start a")
}

func TestGPUPools(t *testing.T) {
	s := newServer(t)
	s.write("bin/nvidia-smi", `#!/bin/sh
case "$1" in --query-gpu=*) printf '0, GPU-a, 8192, 8192, Card\n1, GPU-b, 8192, 8192, Card\n';; esac
`)
	s.env = append(s.env, "CUDA_VISIBLE_DEVICES=0,1")
	on := func(name, pool, need string) object {
		return s.model(script{Name: name}, object{"memory": object{"ram": "1GiB", pool: need}})
	}
	s.serve(object{"a": on("a", "gpu0", "6GiB"), "b": on("b", "gpu1", "6GiB"), "c": on("c", "gpu1", "6GiB"), "huge": on("huge", "gpu0", "9GiB")}, nil)
	s.chat("a", "b", "c")
	s.refused(s.do(ask{model: "huge"}), http.StatusServiceUnavailable, reason.NeverFits, "gpu0")
	s.equal("lives", s.lives(), "start a, start b, exit b, start c")
	s.equal("reserved on gpu1", s.status(`pools.#(name=="gpu1").reserved_bytes`).Int(), int64(6<<30))
}

func TestPeaksAndTimingsSurviveARestart(t *testing.T) {
	s := newServer(t)
	const load, peak = 400 * time.Millisecond, 64 << 20
	models := s.models(script{AllocMB: peak >> 20, LoadDelay: load}, object{"memory": "1MiB"}, "a", "untried")
	models["b"] = s.model(script{Name: "b"}, object{"memory": "10200MiB"}) // leaves room for what a declares, but not for its peak
	s.serve(models, nil)
	s.chat("a")
	s.until("a is measured", func() bool { return s.about("a", "memory_bytes.ram").Int() >= peak })
	s.stop(syscall.SIGTERM)

	s.start()
	if got := s.about("a", "memory_bytes.ram").Int(); got < peak {
		t.Errorf("after the restart, a counts as %d bytes", got)
	}
	eta := func(model string) int64 {
		ms, _ := strconv.ParseInt(s.do(ask{model: model, header: header{"X-Drayman-Deadline": "1ms"}}).header.Get("X-Drayman-Eta-Ms"), 10, 64)
		return ms
	}
	if known, guess := eta("a"), eta("untried"); known < load.Milliseconds() || known == guess {
		t.Errorf("the ETA is %d ms, and %d ms for a model that never ran", known, guess)
	}
	s.chat("b", "a")
	s.equal("lives", s.lives(), "start a, exit a, start b, exit b, start a")
}
