package e2e

import (
	"net/http"
	"os"
	"testing"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/test/testkit"
	"drayman/internal/test/testkit/scripted"
)

func TestDriftedLaunchEvictsNothing(t *testing.T) {
	engine := testkit.LlamaServer(t)
	s := newServer(t)
	weights := s.path("chat.gguf")
	s.must(gguftest.Write(weights, gguftest.Spec{}))
	s.serve(object{
		"resident": s.model(script{Name: "resident"}, nil),
		"held":     object{"source": weights, "engine_path": engine, "args": []string{"--threads", "1"}, "memory": "6GiB", "expect": "held.json"},
	}, nil)
	accept := func() {
		receipt, err := s.command("inspect", "held", "--json").Output()
		s.must(err)
		s.write("held.json", string(receipt))
	}
	refused := func(parts ...string) {
		t.Helper()
		s.chat("resident")
		exits := len(s.events().Of(scripted.Exit, "resident"))
		s.refused(s.do(ask{model: "held"}), http.StatusServiceUnavailable, reason.ModelUnavailable, parts...)
		status, checked := s.run("check")
		s.equal("check's status", status, 3)
		s.contains(checked, parts...)
		s.equal("the resident's state", s.about("resident", "state").Str, "ready")
		s.equal("its exits", len(s.events().Of(scripted.Exit, "resident")), exits)
	}
	loads := func() {
		t.Helper()
		reply := s.do(ask{model: "held", fields: object{"max_tokens": 1}})
		s.equal("status", reply.status, http.StatusOK)
	}
	flip := func() { // one bit of a weight, with the file's time put back
		info, err := os.Stat(weights)
		s.must(err)
		data := []byte(s.read("chat.gguf"))
		data[len(data)-64] ^= 1
		s.must(os.WriteFile(weights, data, 0o600))
		s.must(os.Chtimes(weights, time.Time{}, info.ModTime()))
	}

	s.contains(s.log(), "will not be loaded", "does not exist")
	refused("does not exist", "drayman inspect held --json")
	accept() // of the launch
	loads()
	accept() // of the running worker
	flip()
	refused("has drifted", "chat.gguf changed from sha256:")
	flip()
	loads()
	status, checked := s.run("check")
	s.equal("check's status: "+checked, status, 0)
}
