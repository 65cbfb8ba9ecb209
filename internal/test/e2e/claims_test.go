package e2e

import (
	"net/http"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/store/pgtest"
	"drayman/internal/test/testkit/scripted"
)

// awaitLeases waits until the nodes have all offered to take jobs.
func awaitLeases(nodes ...*fleetNode) {
	db := pgtest.Connect(nodes[0].T, nodes[0].store)
	nodes[0].until("each node has a lease", func() bool {
		var n int
		return db.QueryRow("SELECT count(*) FROM job_leases WHERE offer::json->>'closed' IS NULL").Scan(&n) == nil && n == len(nodes)
	})
	for _, n := range nodes {
		for _, other := range nodes {
			n.awaitNode(other, "serving")
		}
	}
}

func TestFleetDoesNotSwapInStep(t *testing.T) {
	nodes := newNodes(t, "one", "two")
	for _, n := range nodes {
		n.join(n.models(script{LoadDelay: 300 * time.Millisecond, Interval: 2 * time.Millisecond}, nil, "a", "b"), nil)
	}
	awaitLeases(nodes...)
	var ids []string
	for i := range 120 {
		ids = append(ids, nodes[i/2%2].submit(ask{model: []string{"a", "b"}[i%2]}))
	}
	for _, id := range ids {
		nodes[0].ended(id, "done")
	}
	// Each loads one model. On a slow machine, the first to finish may then rightly help the other.
	if loads := len(nodes[0].events().Of(scripted.Start, "")) + len(nodes[1].events().Of(scripted.Start, "")); loads > 3 {
		t.Errorf("%d loads: %s; and %s", loads, nodes[0].lives(), nodes[1].lives())
	}
	first := func(n *fleetNode) string { return n.await(scripted.Start, "", 1)[0].Name }
	if first(nodes[0]) == first(nodes[1]) {
		t.Errorf("both began with the same model: %s; and %s", nodes[0].lives(), nodes[1].lives())
	}
}

func TestFleetJobGoesWhereItsModelCanRun(t *testing.T) {
	nodes := newNodes(t, "a-small", "large")
	small, large := nodes[0], nodes[1]
	small.join(object{
		"big": small.model(script{}, object{"memory": "20GiB"}), "ill": small.model(script{ExitMessage: "no such tensor"}, nil),
	}, nil)
	large.join(large.models(script{}, nil, "big", "ill", "only"), object{"memory": "30GiB"})
	awaitLeases(nodes...)
	for _, model := range []string{"ill", "big", "only"} {
		j := small.ended(small.submit(ask{model: model}), "done")
		small.equal("node", j.Get("node").Str, "large")
		small.equal("text", j.Get("outputs.choices.0.message.content").Str, scripted.Text(model, 5))
	}
	_, table := small.run("jobs")
	small.contains(table, "NODE", "large")

	// A node that is down for a while does not cost its jobs.
	large.stop(syscall.SIGTERM)
	id := small.submit(ask{model: "big"})
	small.until("it says why it waits", func() bool { return small.job(id).Get("reason.code").Str == string(reason.ModelUnavailable) })
	large.start()
	small.ended(id, "done")
}

func TestFleetRidesOutAnOutage(t *testing.T) {
	n := newNodes(t, "one")[0]
	line := pgtest.Through(t, n.store)
	n.store = line.URL
	n.join(n.models(script{}, object{"slots": 2}, "a"), nil)
	id := n.submit(ask{model: "a", user: scripted.Held})
	n.await(scripted.Begin, "a", 1)

	line.Cut()
	r := n.do(async(ask{model: "a"}))
	n.refused(r, http.StatusServiceUnavailable, reason.StoreDown, "database")
	n.equal("Retry-After", r.header.Get("Retry-After"), "1")
	n.equal("open jobs", n.status("jobs.a").Int(), int64(1))
	n.equal("/metrics", n.get("/metrics", nil).status, http.StatusOK)
	n.release()
	n.chat("a")
	n.until("the result is on the node's disk", func() bool {
		files, _ := filepath.Glob(n.path("home/.local/state/drayman/held/*.result"))
		return len(files) == 1
	})
	n.stop(syscall.SIGKILL)
	n.start()
	n.chat("a")

	line.Heal()
	n.until("the result is delivered", func() bool { return n.job(id).Get("status").Str == "done" })
	n.answered(n.get(jobsPath+"/"+id+"/result", nil), "a")
	runs := 0
	for _, e := range n.events().Of(scripted.Begin, "a") {
		if e.User == scripted.Held {
			runs++
		}
	}
	n.equal("runs", runs, 1)
	n.equal("jobs", gjson.Get(n.get(jobsPath, nil).body, "jobs.#").Int(), int64(1))
}
