package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"drayman/internal/store"
	"drayman/internal/test/testkit/browser"
	"drayman/internal/tools/bench/sweep"
)

// storeSweeps stores a run that passes its gate, and then one that fails it.
func (s *server) storeSweeps(model string) {
	db, err := store.Open(s.Context(), s.path("state"))
	s.must(err)
	defer db.Close()
	for i, rate := range []float64{100, 50} {
		s.must((&sweep.Store{DB: db}).Put(s.Context(), &sweep.Result{
			Protocol: sweep.Protocol, Status: sweep.Done, Card: hostile,
			Prefill: sweep.Keyed[sweep.Prefill]{"512": {Summary: sweep.Summary{Median: rate, Min: rate, Max: rate, N: 1, All: []float64{rate}}}},
			Decode:  sweep.Keyed[sweep.Decode]{},
			Gates:   sweep.Keyed[sweep.Gate]{"prefill_512": {Value: rate, BestKnown: new(100.0), Pass: new(rate == 100)}},
			Drayman: &sweep.Provenance{Version: 1, ID: fmt.Sprint("run", 2-i), Origin: sweep.Origin{Model: model}},
		}))
	}
}

func (s *server) storeCampaign() {
	var journal strings.Builder
	for i, status := range []string{"submitted", "failed"} {
		s.must(json.NewEncoder(&journal).Encode(object{
			"intentId": fmt.Sprint("intent", i), "repoId": "org/model", "targetGpu": fmt.Sprint("card", i), "framework": "vllm",
			"status": status, "reason": hostile, "createdAt": "2026-01-02T03:04:05+00:00",
		}))
	}
	s.write("journal.jsonl", journal.String())
	if status, out := s.run("campaign", "import", "journal.jsonl"); status != 0 {
		s.Fatal(out)
	}
}

func TestDashboardPagesOfTheTools(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a", hostile), object{"state_dir": s.path("state")})
	b := s.dashboard()
	b.Click(`nav [href="#/bench"]`)
	b.Shows("main", "No result is stored yet", "drayman bench run")
	b.Click(`nav [href="#/campaigns"]`)
	b.Shows("main", "No campaign has run yet")

	s.storeSweeps(hostile)
	b.Click(`nav [href="#/bench"]`)
	b.Shows("tbody tr", "Run 1", "pass", hostile)
	b.Shows("tbody tr", "Run 2", "fail", "Failed at prefill_512")
	b.Until("document.querySelector('.narrow svg').getBBox().height > 100 && /Run 2 .*: 50, fail/.test(document.querySelector('.narrow svg').textContent)")
	s.sound(b)
	b.Click("tbody a")
	b.Shows(".report", "Speed of "+hostile, "prefill_512", "-50.0%", "FAIL")
	s.sound(b)

	s.storeCampaign()
	b.Click(`nav [href="#/campaigns"]`)
	b.Shows(".report", "Models by hardware", "org/model", "card0", "card1", "failed", hostile)
	s.sound(b)

	b.Click(`nav [href="#/recipes"]`)
	b.Click("[type=search]")
	b.Type("GPT-OSS h200")
	b.Until("[...document.querySelectorAll('tbody tr')].every(row => /gpt-oss.*H200/s.test(row.innerText))")
	s.sound(b)
	b.Click("tbody a")
	b.Shows(labelled("Command"), "trtllm-serve openai/gpt-oss-120b")
	s.sound(b)

	s.chat("a")
	b.Click(`nav [href="#/inspect"]`)
	b.Shows(labelled("Identity"), hostile)
	b.Eval("document.querySelector('main select').focus()")
	b.Press(kb.ArrowDown)
	b.Shows(labelled("Identity"), "running", fmt.Sprint(s.pid("a")))
	b.Shows(".findings li")
	s.sound(b)
	s.equal("what looking has loaded", s.lives(), "start a")

	b.Expect("status of 404")
	b.Go("/ui/#/result?id=gone")
	b.Shows("main", `no stored result "gone"`)
}

func TestDashboardDrainsANode(t *testing.T) {
	if testing.Short() {
		t.Skip("a browser is slow")
	}
	nodes := newNodes(t, "front", "back")
	front, back := nodes[0], nodes[1]
	front.join(front.hot("near"), nil)
	back.join(back.hot(hostile), nil)
	b := browser.Open(t, front.url, "/ui/#/fleet")
	b.Shows("nav [aria-current]", "Fleet")
	b.Shows(labelled("front"), "this node", "serving", "near")
	b.Shows(labelled("back"), "serving", back.url, front.sees(back, "hardware").Str, hostile, "1 GiB of 10 GiB")
	front.sound(b)

	held := back.hold(hostile)
	b.Shows(labelled("back"), "1 running")
	b.Click(labelled("Drain back"))
	b.Shows(labelled("back"), "draining")
	held.leave()
	b.Shows(labelled("back"), "drained")
	b.Press(kb.Enter) // the button has kept the focus
	front.awaitNode(back, "serving")
	b.Shows("main", "2 of 2 nodes serving")
}

func TestDashboardPagesReadTheFleetsStore(t *testing.T) {
	n := newNodes(t, "only")[0]
	n.join(n.models(script{}, nil, "a"), nil)
	n.storeCampaign()
	id := n.submit(ask{model: "a"})
	n.contains(n.get(jobsPath+"?id="+id+"&search="+id[:12], nil).body, id)
	for page, want := range map[string]string{"campaigns": "org/model", "bench": `"runs":[]`, "recipes": "gpt-oss"} {
		n.contains(n.get("/drayman/v1/dashboard/pages/"+page, nil).body, want)
	}
}
