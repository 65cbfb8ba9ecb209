package e2e

import (
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"drayman/internal/core/reason"
	"drayman/internal/test/testkit/scripted"
)

func TestFleetKeepsANodesModelsUntilItIsForgotten(t *testing.T) {
	nodes := newNodes(t, "small", "large")
	small, large := nodes[0], nodes[1]
	small.join(object{"big": small.model(script{}, object{"memory": "20GiB"})}, nil)
	large.join(large.models(script{}, nil, "big", "only"), object{"memory": "30GiB"})
	awaitLeases(nodes...)

	// A change to its file reaches the others.
	large.setUp(object{"big": large.model(script{}, nil), "only": large.model(script{}, object{"unlisted": true})}, object{"memory": "30GiB"})
	large.must(large.cmd.Process.Signal(syscall.SIGHUP))
	small.until("the model is unlisted", func() bool { return !strings.Contains(small.get("/v1/models", nil).body, `"only"`) })

	large.stop(syscall.SIGTERM)
	status, out := large.run("serve", "--listen", strings.TrimPrefix(small.url, "http://"))
	large.equal("the exit status on a port that is taken", status, 1)
	large.contains(out, "is taken")
	small.until("the failed start shows", func() bool {
		return small.sees(large, "address").Str == "" && small.sees(large, "state").Str == "stopped"
	})
	small.submit(ask{model: "only"})
	big := small.submit(ask{model: "big"})

	small.fleet(0, "forget", "large")
	small.until("the job waits for a larger budget", func() bool { return small.job(big).Get("reason.code").Str == string(reason.NeverFits) })
	small.refused(small.do(async(ask{model: "only"})), http.StatusNotFound, reason.UnknownModel)
}

func TestFleetRunsNoJobWithoutItsVariant(t *testing.T) {
	nodes := newNodes(t, "plain", "varied")
	plain, varied := nodes[0], nodes[1]
	short := func(name string) object {
		return object{"variants": object{name: object{"overrides": object{"max_tokens": 2}}}}
	}
	plain.join(plain.models(script{}, nil, "both"), nil)
	varied.join(object{
		"both": varied.model(script{Name: "both"}, short("both-short")), "own": varied.model(script{Name: "own"}, short("own-short")),
	}, nil)
	awaitLeases(nodes...)
	for _, n := range nodes {
		n.refused(n.do(async(ask{model: "both-short@batch"})), http.StatusConflict, reason.Conflict, "node plain")
	}
	done := plain.ended(plain.submit(ask{model: "own-short"}), "done")
	plain.equal("text", done.Get("outputs.choices.0.message.content").Str, scripted.Text("own", 2))
}

func TestFleetNodeThatStopsFinishesWhatItPassedOn(t *testing.T) {
	nodes := newNodes(t, "front", "back")
	front, back := nodes[0], nodes[1]
	front.join(front.models(script{}, nil, "near"), object{"drain_limit": "off"})
	back.join(back.hot("far"), nil)
	front.awaitNode(back, "serving")
	held := front.hold("far")
	front.must(front.cmd.Process.Signal(syscall.SIGTERM))
	front.until("it takes no new callers", func() bool {
		conn, err := net.Dial("tcp", strings.TrimPrefix(front.url, "http://"))
		if err == nil {
			conn.Close()
		}
		return err != nil
	})
	back.awaitNode(front, "draining")
	back.release()
	back.served(held.wait(), "far")
	back.awaitNode(front, "stopped")
}
