package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/model/hub/hubtest"
	"drayman/internal/test/testkit/scripted"
)

// fleetCampaign returns a machine that is no node, with a campaign over some repositories, and the nodes. None runs yet.
func fleetCampaign(t *testing.T, repos map[string]gguftest.Spec, target string, names ...string) (desk *fleetNode, nodes []*fleetNode) {
	slowWithStore(t)
	all := newNodes(t, append(names, "desk")...)
	desk, h, sources := all[len(names)], hubtest.Start(t), ""
	for repo, spec := range repos {
		h.Commit(repo, hubtest.Files{"model-F32.gguf": desk.weights(spec)})
		sources += "hf:" + repo + ", "
	}
	for _, n := range all {
		n.env = append(n.env, "HF_HUB_OFFLINE=0", "HF_ENDPOINT="+h.URL)
	}
	desk.write("drayman.yaml", "store: "+desk.store)
	desk.write("campaign.yaml", "sources: ["+sources+"]\ntargets: {fleet: "+target+"}\n")
	return desk, all[:len(names)]
}

// joinAs starts a node that has an engine, and a scripted chat.
func (n *fleetNode) joinAs(kind, memory string, folders ...string) {
	n.Helper()
	folders = append([]string{}, folders...)
	n.join(
		object{"real": n.llama(gguftest.Chat(n), nil), "chat": n.model(script{Name: "chat"}, object{"memory": "1MiB", "class": "batch"})},
		object{"memory": memory, "fleet": object{"node": n.name, "kind": kind, "lease": n.lease, "trust": object{"folders": folders}}},
	)
	n.awaitNode(n, "serving")
}

func (n *fleetNode) campaign(args ...string) string {
	n.Helper()
	status, out := n.run(append([]string{"campaign"}, args...)...)
	if status != 0 {
		n.Fatalf("campaign %v: exit status %d: %s", args, status, out)
	}
	return out
}

func TestEachKindOfAFleetGivesItsOwnVerdict(t *testing.T) {
	desk, nodes := fleetCampaign(t, map[string]gguftest.Spec{"org/short": {Seed: 1, Context: 128}, "org/long": {Seed: 2, Context: 1 << 18}},
		"{context: 262144, args: --threads 1}", "large-1", "large-2", "small-1")
	resting, large, small := nodes[0], nodes[1], nodes[2]
	status, out := desk.run("campaign", "run")
	desk.equal("a run before any node", status, 1)
	desk.contains(out, "no nodes yet")

	resting.joinAs("large", "10GiB")
	large.joinAs("large", "10GiB")
	small.joinAs("small", "200MiB")
	resting.fleet(0, "drain", resting.name, "--wait")
	small.fleet(0, "drain", small.name, "--wait")
	desk.contains(desk.campaign("plan"), "fleet/small", "fleet/large", "would submit 3 of 4")
	desk.contains(desk.campaign("run"), "small: 1 waiting", "small-1 is drained")
	small.fleet(0, "resume", small.name)
	desk.campaign("run", "--wait")

	report := desk.campaign("report", "--json")
	desk.equal("the columns", gjson.Get(report, "hardware.#.card").Raw, `["large","small"]`)
	desk.equal("the matrix", gjson.Get(report, "matrix.#.cells.#.status").Raw, `[["passed","screened_out"],["passed","passed"]]`)
	desk.equal("the nodes", gjson.Get(report, "matrix.#.cells.#.verdict.node").Raw, `[["large-2"],["large-2","small-1"]]`)
	desk.contains(gjson.Get(report, "matrix.0.cells.1.reason").Str, "in the budget of ram")
	desk.contains(desk.campaign("status", "--model", "org/long"), "large-2", "fingerprint  v1-")
	page := small.get("/drayman/v1/dashboard/pages/campaigns", nil)
	desk.contains(page.body, "large / llama.cpp", "small / llama.cpp", "on small-1")

	// From a node as from anywhere, a second run finds nothing to do.
	small.write("campaign.yaml", desk.read("campaign.yaml"))
	small.contains(small.campaign("run", "--wait"), "0 newly queued", "3 attempts made 3 tasks")
}

func TestACheckOutlivesItsNode(t *testing.T) {
	desk, nodes := fleetCampaign(t, map[string]gguftest.Spec{"org/chat": {Seed: 1, Context: 128}}, "{args: --threads 1}", "a", "b")
	a, b := nodes[0], nodes[1]
	a.lease = "1s"
	a.joinAs("one", "10GiB")
	// This keeps the check waiting for its turn. A person's chat would hold up the pull too, and for long.
	chat := a.hold("chat")
	desk.campaign("run")
	guests := func(n int64) {
		a.until(fmt.Sprint("it has ", n, " guests"), func() bool { return a.status("models.#").Int() == 2+n })
	}
	guests(1)
	a.run("fleet", "drain", "a", "--timeout", "1ms")
	guests(0)
	desk.until("the model is in line again", func() bool { return desk.cell("org/chat").Get("status").Str == "queued" })
	a.fleet(0, "resume", "a")
	guests(1)

	a.stop(syscall.SIGKILL)
	chat.wait()
	desk.until("the wait has its reason", func() bool {
		return desk.cell("org/chat").Get("reason").Str == "no node of this kind takes work: a is lost"
	})
	b.joinAs("one", "10GiB")
	desk.contains(desk.campaign("run", "--wait"), "1 passed")
	desk.equal("the node", desk.cell("org/chat").Get("verdict.node").Str, "b")
}

func TestANodeChecksOnlyTheFileThatWasScreened(t *testing.T) {
	desk, nodes := fleetCampaign(t, nil, "{}", "a")
	a := nodes[0]
	a.joinAs("one", "10GiB", desk.dir)
	a.fleet(0, "drain", "a", "--wait")
	desk.write("campaign.yaml", "sources: [./kept.gguf, ./swapped.gguf]\ntargets: {fleet: {args: --threads 1}}\n")
	for _, name := range []string{"kept.gguf", "swapped.gguf"} {
		desk.write(name, desk.weights(gguftest.Spec{Seed: 1, Context: 128}))
	}
	desk.campaign("run")
	desk.write("swapped.gguf", desk.weights(gguftest.Spec{Seed: 2, Context: 128}))
	a.fleet(0, "resume", "a")
	// No agent runs meanwhile.
	desk.until("both have a verdict", func() bool { return desk.cell("swapped.gguf").Get("verdict").Exists() })
	desk.equal("the file that stayed", desk.cell("kept.gguf").Get("status").Str, "passed")
	desk.contains(desk.cell("swapped.gguf").Raw, "inconclusive", "not the same files")
}

func TestANodeTakesNoPathOrFlagFromTheDatabaseAlone(t *testing.T) {
	desk, nodes := fleetCampaign(t, map[string]gguftest.Spec{"org/chat": {Seed: 1, Context: 128}}, "{args: --log-file taken.log}", "a")
	a := nodes[0]
	a.joinAs("one", "10GiB")
	desk.campaign("run", "--wait")
	desk.contains(desk.cell("org/chat").Raw, "inconclusive", "--log-file taken.log", "fleet.trust.args")

	desk.write("private.gguf", desk.weights(gguftest.Spec{Seed: 1, Context: 128}))
	desk.write("campaign.yaml", "sources: [./private.gguf]\ntargets: fleet\n")
	desk.campaign("run", "--wait")
	desk.contains(desk.cell("private.gguf").Raw, "inconclusive", "fleet.trust.folders")

	desk.write("recipe.yaml", "{recipe_version: 1, id: mine, engine: llama.cpp, model: tiny, args: --log-file taken.log}\n")
	status, out := desk.run("recipe", "import", "recipe.yaml")
	desk.equal(out, status, 0)
	model, _ := json.Marshal(desk.llama(gguftest.Chat(t), object{"recipe": "mine"}))
	file := fmt.Sprintf("listen: 127.0.0.1:0\nstore: %s\nmodels: {m: %s}\n", desk.store, model)
	desk.write("drayman.yaml", file)
	status, out = desk.run("check")
	desk.equal(out, status, 3)
	desk.contains(out, "fleet.trust.recipes")
	desk.write("drayman.yaml", file+"fleet: {trust: {recipes: "+regexp.MustCompile(`r-\w{32}`).FindString(out)+"}}\n")
	status, out = desk.run("check")
	desk.equal(out, status, 0)
}

func TestAStoppingNodeSeesForwardedRequestsOut(t *testing.T) {
	slowWithStore(t)
	nodes := newNodes(t, "front", "back")
	front, back := nodes[0], nodes[1]
	front.join(front.hot("near"), nil)
	back.join(back.hot("far"), nil)
	front.awaitNode(back, "serving")
	held := front.hold("far")
	front.must(front.cmd.Process.Signal(syscall.SIGTERM))
	front.await(scripted.Exit, "near", 1)
	time.Sleep(1500 * time.Millisecond) // longer than a server that has no work left gives its last replies
	back.release()
	r := held.wait()
	front.equal("status", r.status, http.StatusOK)
	back.served(r, "far")
	front.until("it has stopped", func() bool { return !front.running() })
}
