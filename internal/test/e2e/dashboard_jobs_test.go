package e2e

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/tidwall/gjson"

	"drayman/internal/test/testkit/browser"
	"drayman/internal/test/testkit/scripted"
)

func TestDashboardShowsAJobsResult(t *testing.T) {
	s := newServer(t)
	s.serve(object{
		"a":    s.model(script{Name: hostile}, object{"memory": "1GiB"}),
		"slow": s.model(script{Name: "slow"}, object{"memory": "1GiB"}),
	}, nil)
	done := s.submit(ask{model: "a"})
	speech := s.submit(ask{model: "a", path: "/v1/audio/speech", fields: object{"input": "hello", "voice": "any"}})
	s.ended(done, "done")
	s.ended(speech, "done")
	running := s.submit(ask{model: "slow", user: scripted.Held})

	b := s.dashboard()
	b.Click(labelled("Open job " + done))
	b.Shows("dialog .answer", hostile+"-0 "+hostile+"-1")
	b.Click("dialog summary")
	b.Shows("dialog pre", `"finish_reason": "stop"`)
	b.Shows("dialog [download='"+done+".json']", "Download")
	s.sound(b)
	b.Press(kb.Escape)
	b.Until("!document.querySelector('dialog')")

	b.Click(labelled("Open job " + speech))
	b.Shows("dialog audio[src^=blob]")
	b.Click("dialog button")

	b.Click(labelled("Open job " + running))
	b.Shows("dialog", "running", "/v1/chat/completions")
	s.release()
	b.Shows("dialog .answer", "slow-4")
}

func TestDashboardCountsPagesSearchesAndCancelsJobs(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, object{"memory": "1GiB"}, "a", "b"), nil)
	s.hold("a")
	var ids []string
	for range 90 {
		ids = append(ids, s.submit(ask{model: "a"}))
	}
	listed := func(query string) string { return gjson.Get(s.get(jobsPath+query, nil).body, "jobs.#.job_id").Raw }
	s.equal("by id", listed("?id="+ids[3]+"&id="+ids[70]+"&id=none&status=queued"), `["`+ids[70]+`","`+ids[3]+`"]`)
	s.equal("a wildcard of SQL", listed("?search="+url.QueryEscape("%")), "[]")

	b := s.dashboard()
	b.Shows(labelled("Queue"), "1 running · 90 waiting")
	b.Shows(".lane", "90 waiting")
	for _, first := range []int{64, 39, 14} {
		b.Click(labelled("Older jobs"))
		b.Until("document.querySelector('.jobs tbody tr').dataset.key === %s", ids[first])
	}
	b.Shows(labelled("Open job " + ids[0]))
	b.Shows("[aria-disabled]", "Older")
	b.Click(labelled("Newer jobs"))
	b.Shows(labelled("Jobs"), "Page 3")
	s.sound(b)

	b.Click("[type=search]")
	b.Type(" " + ids[50][12:])
	b.Until("[...document.querySelectorAll('.jobs tbody tr')].map(row => row.dataset.key).join() === %s", ids[50])
	b.Press("z")
	b.Shows(labelled("Jobs"), "No job has")
	b.Press(kb.Escape) // which empties a search field

	choose(b, labelled("Status of the jobs to show"), "queued")
	b.Resize(browser.Width, 1700) // in a page that scrolls, the browser itself would hide some movement
	x, y := b.Click(labelled("Cancel job " + ids[89]))
	b.Shows(".jobs tbody tr:first-child", "canceled")
	top := b.Eval("document.querySelector('.jobs tbody tr').getBoundingClientRect().y").Num
	s.submit(ask{model: "a"}) // a newer job must not push the rows down either
	s.chat("b")               // nor must the panels above, as they grow
	b.Shows(labelled("Jobs"), "90 open")
	b.Shows(labelled("What happened"), "b loaded")
	b.Until("document.querySelector('.jobs tbody tr').getBoundingClientRect().y === %s", top)
	b.ClickAt(x, y, 2)
	b.ClickAt(x, y, 1) // a double click that was too slow to count as one
	s.equal("the row under the pointer", b.Eval("document.elementFromPoint(%s, %s).closest('tr').dataset.key", x, y).Str, ids[89])
	b.Point("#top", 1, 1)
	b.Until("!document.querySelector('.jobs').innerText.includes('canceled')")
	s.equal("canceled", listed("?status=canceled"), `["`+ids[89]+`"]`)
}

func TestDashboardRetriesAFailedJob(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), nil)
	id := s.submit(ask{model: "a", fields: object{"max_tokens": 1, "stream_options": "not an object"}})
	failed := s.ended(id, "error")
	s.equal("the status", failed.Get("error.status").Int(), int64(http.StatusBadRequest))
	b := s.dashboard()
	b.Click(labelled("Open job " + id))
	b.Shows("dialog .notice", failed.Get("error.message").Str)
	b.Press(kb.Escape)
	b.Click(labelled("Retry job " + id))
	s.until("the job has run again", func() bool { return s.job(id).Get("ended_at").Str > failed.Get("ended_at").Str })
}
