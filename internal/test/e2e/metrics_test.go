package e2e

import (
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"drayman/internal/core/reason"
	"drayman/internal/test/testkit/scripted"
)

// samples returns /metrics by series, without the prefix of their names.
func (s *server) samples() map[string]float64 {
	s.Helper()
	all := map[string]float64{}
	for line := range strings.Lines(s.get("/metrics", nil).body) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		cut := strings.LastIndexByte(line, ' ')
		series, own := strings.CutPrefix(line[:max(cut, 0)], "drayman_")
		value, err := strconv.ParseFloat(strings.TrimSpace(line[cut+1:]), 64)
		if _, twice := all[series]; twice || !own || err != nil {
			s.Fatalf("bad sample: %s", line)
		}
		all[series] = value
	}
	return all
}

// counts waits for the lines "SERIES VALUE", since a request is counted a moment after its reply.
func (s *server) counts(lines ...string) {
	s.Helper()
	for _, line := range lines {
		s.until("/metrics has "+line, func() bool { return strings.Contains(s.get("/metrics", nil).body, "\ndrayman_"+line+"\n") })
	}
}

func TestMetricsFollowTheWork(t *testing.T) {
	s := newServer(t)
	models := s.models(script{}, nil, "a", `b"\`)
	models["e"] = s.model(script{Name: "e"}, object{"kind": "embedding"})
	s.serve(models, nil)
	s.counts(`loads_total{model="a"} 0`, `config_last_reload_successful 1`, `ready 1`, `pool_budget_bytes{pool="ram"} 1.073741824e+10`)

	held := s.hold("a")
	timely := s.send(ask{model: "a", header: header{"X-Drayman-Deadline": "1h"}})
	leaving := s.send(ask{model: "a"})
	job := s.submit(ask{model: "a"})
	s.awaitRequests(4)
	s.counts(`requests_running{model="a"} 1`, `requests_waiting{model="a"} 3`, `jobs_open{model="a"} 1`, `workers{model="a"} 1`,
		`queue_length{class="interactive",model="a"} 2`, `queue_length{class="batch",model="a"} 1`,
		`pool_reserved_bytes{pool="ram"} 6.442450944e+09`, `worker_reserved_bytes{model="a",pool="ram"} 6.442450944e+09`)
	s.until("the worker is measured", func() bool { return s.samples()[`worker_used_bytes{model="a",pool="ram"}`] > 1<<20 })
	s.equal("the oldest has waited", s.samples()[`queue_oldest_seconds{class="interactive",model="a"}`] > 0, true)
	leaving.leave()
	s.awaitRequests(3)
	s.release()
	s.answered(held.wait(), "a")
	s.answered(timely.wait(), "a")
	s.ended(job, "done")
	s.chat(`b"\`)
	s.refused(s.do(ask{model: "a", header: header{"X-Drayman-Deadline": "1ms"}}), http.StatusTooManyRequests, reason.DeadlineTooSoon)
	s.refused(s.do(ask{model: "e"}), http.StatusBadRequest, reason.WrongKind)
	s.counts(`requests_total{class="interactive",model="a",outcome="answered"} 2`, `requests_total{class="batch",model="a",outcome="answered"} 1`,
		`requests_total{class="interactive",model="a",outcome="abandoned"} 1`, `requests_total{class="interactive",model="a",outcome="refused"} 1`,
		`request_errors_total{model="e",reason="wrong_model_kind"} 1`, `http_errors_total{status="429"} 1`,
		`deadlines_total{class="interactive",model="a",result="met"} 1`, `deadlines_total{class="interactive",model="a",result="refused"} 1`,
		`wait_seconds_count{class="interactive",model="a"} 2`, `eta_ratio_count{class="interactive",model="a"} 2`,
		`tokens_total{model="b\"\\",type="output"} 5`, `swaps_total{model="a"} 1`, `load_seconds_count{model="a"} 1`, `jobs_kept{status="done"} 1`)

	before := len(s.samples())
	s.do(ask{model: "minted"})
	s.do(ask{model: "a@minted"})
	s.do(ask{model: "a", header: header{"X-Drayman-Class": "minted"}})
	s.get("/minted", nil)
	s.equal("a caller's text is a label", strings.Contains(s.get("/metrics", nil).body, "minted"), false)
	s.equal("new series, for 404", len(s.samples())-before, 1)

	s.write("drayman.yaml", "models: [")
	s.counts(`config_last_reload_successful 0`)
	delete(models, "a")
	s.configure(models, nil)
	s.counts(`config_last_reload_successful 1`, `tokens_total{model="b\"\\",type="output"} 5`)
	s.equal("series of a removed model", strings.Contains(s.get("/metrics", nil).body, `model="a"`), false)
}

func TestMetricsOfPreemptionsAndFaults(t *testing.T) {
	s := newServer(t)
	models := s.models(script{}, nil, "a", "b")
	models["huge"] = s.model(script{}, object{"memory": "20GiB"})
	models["dies"] = s.model(script{Name: "dies", DieAfter: 2}, nil)
	s.serve(models, nil)
	batch := s.send(ask{model: "a@batch", user: scripted.Held})
	s.await(scripted.Begin, "a", 1)
	s.chat("a")
	s.await(scripted.Begin, "a", 3)
	s.counts(`preemptions_total{kind="slot",model="a"} 1`, `preemptions_total{kind="eviction",model="a"} 0`)
	s.chat("b")
	s.release()
	s.answered(batch.wait(), "a")
	s.counts(`preemptions_total{kind="eviction",model="a"} 1`, `interruptions_total{model="a"} 2`, `wait_seconds_count{class="batch",model="a"} 1`)

	// The worker has the trace on each turn, and so has each line of the log.
	id, turns := batch.wait().header.Get(traceHeader), 0
	for _, e := range s.events().Of(scripted.Begin, "a") {
		if e.User == scripted.Held && len(id) == 32 && strings.HasPrefix(e.Trace, "00-"+id) {
			turns++
		}
	}
	s.equal("turns with the trace id", turns, 3)
	s.until("the log has its admission, turns, interruptions and end", func() bool { return strings.Count(s.log(), "trace_id="+id) == 7 })

	s.brokeOff(s.do(ask{model: "dies", stream: true, header: header{"X-Drayman-Deadline": "1h"}}))
	s.counts(`requests_total{class="interactive",model="dies",outcome="failed"} 1`, `requests_total{class="interactive",model="dies",outcome="abandoned"} 0`,
		`worker_stops_total{model="dies",reason="worker_exited"} 1`, `deadlines_total{class="interactive",model="dies",result="missed"} 1`,
		`preemptions_total{kind="slot",model="dies"} 0`, `model_available{model="dies"} 1`, `model_available{model="huge"} 0`)
}

// A worker that stalls is killed, and the other request in it starts again.
func TestMetricsOfAStallAndItsBystander(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{HangFirstRun: true}, object{"slots": 2, "stall_timeout": "4s"}, "a"), nil)
	first := s.send(ask{model: "a"})
	s.until("the first is halfway to its stall", func() bool {
		return len(s.events().Of(scripted.Begin, "a")) > 0 && s.status("requests.0.age_ms").Int() > 2000
	})
	second := s.do(ask{model: "a"})
	s.refused(first.wait(), http.StatusGatewayTimeout, reason.WorkerStalled)
	s.answered(second, "a")
	s.equal("attempts", len(s.events().Of(scripted.Begin, "a")), 3)
	s.counts(`request_errors_total{model="a",reason="worker_stalled"} 1`, `requests_total{class="interactive",model="a",outcome="answered"} 1`,
		`wait_seconds_count{class="interactive",model="a"} 2`, `preemptions_total{kind="slot",model="a"} 0`)
	s.until("the log has the lost turn", regexpIn(s, `msg="request interrupted".*`+second.header.Get(traceHeader)+` reason=worker_stalled`))
}

func regexpIn(s *server, pattern string) func() bool {
	return func() bool { return regexp.MustCompile(pattern).MatchString(s.log()) }
}
