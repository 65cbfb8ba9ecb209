package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/test/testkit/scripted"
)

func TestDashboardUnloadsDuringAFirstLoad(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{HoldLoad: true}, nil, "a"), nil)
	b := s.dashboard()
	b.Expect("status of 409")
	x, y := b.Click(labelled("Load a"))
	b.Shows(".lane", "loading", "Unload")
	b.Shows(labelled("Queue"), "time unknown", "no load of it has been timed")
	b.ClickAt(x, y, 2) // the second half of a double click on Load is no Unload
	_, out := s.run("ps")
	s.contains(out, "loading", "unknown")

	b.Click(labelled("Unload a"))
	b.Shows("#toast", "a is unloaded")
	b.Shows(labelled("Queue"), "Nothing runs or waits")
	s.equal("the state", s.about("a", "state").Str, "unloaded")
	s.equal("the starts", s.story(scripted.Start), "start a")
}

func TestDashboardCallsASlowLoadOverdue(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{FirstLoadDelay: time.Millisecond, LoadDelay: time.Hour}, nil, "a"), nil)
	s.chat("a")
	s.post("/drayman/v1/models/a/unload", nil, nil)
	s.submit(ask{model: "a"})
	b := s.dashboard()
	b.Shows(".queue .eta", "overdue")
	b.Shows(".jobs tbody", "overdue")
}

func TestDashboardKeepsThePlaygroundsConversation(t *testing.T) {
	s := newServer(t)
	s.serve(object{
		"a":    s.model(script{Name: "a", Finish: "length"}, object{"memory": "1GiB"}),
		"bulk": s.model(script{Name: "bulk", Tokens: 100000, Interval: 50 * time.Millisecond}, object{"memory": "1GiB", "class": "batch"}),
	}, nil)
	b := s.dashboard()
	choose(b, "[name=model]", "a")
	b.Click("textarea")
	b.Type("First")
	b.Press(kb.Enter)
	b.Shows(".chat", "a-4", "a, interactive", "expected time unknown", "The reply was cut off")

	choose(b, "[name=model]", "bulk")
	b.Until("document.querySelector('[name=class]').value === 'batch'")
	b.Type("Second")
	b.Press(kb.Enter)
	b.Shows(".chat", "bulk-1")
	s.equal("the class", s.status("requests.0.class").Str, "batch")
	b.Type("A draft")
	s.sound(b)

	b.Click(`nav [href="#/bench"]`)
	b.Shows("main", "No result is stored yet")
	b.Click(`nav [href="#/"]`)
	const kept = "document.querySelector('textarea').value === 'A draft' && document.querySelector('[name=model]').value === 'bulk'"
	b.Until(kept)
	b.Shows(".chat", "First", "a-4", "Second", "bulk-0")
	b.Until("document.querySelector('.chat').innerText.length > %s + 20", b.Eval("document.querySelector('.chat').innerText.length").Int())
	s.equal("the stream", s.story(scripted.Begin, scripted.Cancelled), "begin a, begin bulk")

	b.Reload()
	b.Until(kept)
	b.Shows(".chat", "First", "a-4", "Second", "bulk-0", "stopped")
}

func TestDashboardNoticesAStoppedServerOnEveryPage(t *testing.T) {
	s := newServer(t)
	models := s.models(script{}, nil, "a")
	s.serve(models, nil)
	live, idle := s.dashboard(), s.dashboard()
	live.Expect("net::ERR_", "status of 503")
	idle.Expect("net::ERR_", "status of 503")
	live.Shows("[name=model]", "a")
	idle.Click(`nav [href="#/campaigns"]`)
	idle.Shows("main", "No campaign has run yet")

	s.stop(syscall.SIGTERM)
	idle.Shows("#offline", "drayman does not answer") // though its page asks for nothing
	live.Click("textarea")
	live.Type("Anyone there?")
	live.Press(kb.Enter)
	live.Shows(".chat .notice", "drayman does not answer")
	live.Click(labelled("Load a"))
	live.Shows("#toast", "Could not load a: drayman does not answer")
	s.legible(live)
	s.equal("the browser's own words", strings.Contains(live.Eval("document.body.innerText").Str, "fetch"), false)
	live.Click(`nav [href="#/bench"]`)
	live.Shows("main", "Loading")

	s.serve(models, object{"listen": strings.TrimPrefix(s.url, "http://")})
	live.Shows("main", "No result is stored yet")
	live.Until("!document.getElementById('offline').innerText")
	idle.Until("!document.getElementById('offline').innerText")
}

func TestDashboardShowsChangesToTheFileAndTheDisk(t *testing.T) {
	s := newServer(t)
	s.must(gguftest.Write(s.path("moved.gguf"), gguftest.Spec{}))
	models := object{"absent": s.llama(s.path("absent.gguf"), nil), "moved": s.llama(s.path("moved.gguf"), nil)}
	s.serve(models, nil)
	b := s.dashboard()
	b.Shows(".lane", "absent", "unavailable", "absent.gguf")
	b.Shows(".lane", "moved", "unloaded")
	s.must(os.Rename(s.path("moved.gguf"), s.path("elsewhere.gguf")))
	b.Shows(".lane", "unavailable", "moved.gguf is missing")
	s.must(os.Rename(s.path("elsewhere.gguf"), s.path("moved.gguf")))
	b.Shows(".lane", "moved", "unloaded")

	s.configure(models, object{"classes": object{"nightly": object{"priority": 5}}})
	b.Shows("[name=class]", "nightly")
	b.Shows(".legend", "nightly")

	s.configure(object{"empty": object{}}, nil)
	b.Shows("main .notice", "was not taken up", "“source:”")
	s.equal("backticks", strings.Contains(b.Eval("document.body.innerText").Str, "`"), false)
	s.sound(b)
}
