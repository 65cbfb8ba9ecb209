package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"
	"github.com/tidwall/gjson"

	"drayman/internal/test/testkit/browser"
	"drayman/internal/test/testkit/scripted"
)

// hostile would show as an image, and open a dialog, if it were ever taken for markup.
const hostile = `<img/src=x/onerror=alert(1)>"'&amp;`

func labelled(label string) string { return fmt.Sprintf("[aria-label=%q]", label) }

func (s *server) dashboard() *browser.Tab { return browser.Open(s.T, s.url, "/ui/") }

// sound requires of the page that is shown what holds for all of them.
func (s *server) sound(b *browser.Tab) {
	s.Helper()
	s.equal("images", b.Eval("document.querySelectorAll('main img').length").Int(), int64(0))
	s.equal("controls without a name", strings.Join(b.Unnamed(), " "), "")
	s.legible(b)
	b.Resize(375, browser.Height)
	b.Until("innerWidth === 375 && document.documentElement.scrollWidth <= document.documentElement.clientWidth")
	b.Resize(browser.Width, browser.Height)
}

// faintTexts lists the texts whose contrast with their background is below WCAG's 4.5 to 1. A canvas mixes the colours.
const faintTexts = `(() => {
	const pen = new OffscreenCanvas(1, 1).getContext('2d', { willReadFrequently: true }), known = new Map(), faint = new Set();
	function luminance(layers) {
		const key = layers.join();
		if (known.has(key)) return known.get(key);
		for (pen.fillStyle of layers) pen.fillRect(0, 0, 1, 1);
		const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(v => v <= 10 ? v / 3294 : ((v / 255 + 0.055) / 1.055) ** 2.4);
		return known.set(key, 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05).get(key);
	}
	for (const e of document.querySelectorAll('body :not(svg *, option, [aria-disabled])')) {
		if (![...e.childNodes].some(n => n instanceof Text && n.data.trim()) || !e.checkVisibility()) continue;
		const layers = [];
		for (let at = e; at; at = at.parentElement) layers.unshift(getComputedStyle(at).backgroundColor);
		const back = luminance(layers), ink = luminance([...layers, getComputedStyle(e).color]);
		if (Math.max(back / ink, ink / back) < 4.5) faint.add(e.className + ': ' + e.innerText.slice(0, 40));
	}
	return [...faint].join('; ');
})()`

// legible requires enough contrast in both themes. It takes a screenshot of each, if those are wanted.
func (s *server) legible(b *browser.Tab) {
	s.Helper()
	for _, theme := range []string{"dark", "light"} {
		b.Prefer("prefers-color-scheme", theme)
		s.equal("faint texts in the "+theme+" theme", b.Eval(faintTexts).Str, "")
		b.Screenshot(fmt.Sprint(strings.TrimPrefix(s.Name(), "TestDashboard"), time.Now().Format("-0405.000-"), theme))
	}
}

// choose picks an entry of a list, once it is offered.
func choose(b *browser.Tab, list, value string) {
	b.Helper()
	b.Shows(list, value)
	b.Eval("(list => { list.value = %s; list.dispatchEvent(new Event('change')); })(document.querySelector(%s))", value, list)
}

// paints waits until a lane has pixels in one of the style sheet's colours.
func paints(b *browser.Tab, model, colour string) {
	b.Helper()
	b.Until(`((canvas, probe) => {
		probe.style.color = 'var(--' + %s + ')';
		const [r, g, b] = getComputedStyle(probe).color.match(/\d+/g).map(Number);
		const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
		return data.some((_, i) => (i & 3) === 0 && data[i] === r && data[i + 1] === g && data[i + 2] === b && data[i + 3] === 255);
	})(document.querySelector(%s), document.getElementById('skip'))`, colour, labelled("Timeline of "+model))
}

func TestDashboardShowsAChatCuttingIn(t *testing.T) {
	s := newServer(t)
	s.serve(object{
		"chat":    s.model(script{Name: "chat"}, nil),
		"small":   s.model(script{Name: "small"}, object{"memory": "1GiB"}),
		"summary": s.model(script{Name: "summary"}, object{"class": "batch"}),
	}, nil)
	b := s.dashboard()
	b.Shows(".lane", "summary", "unloaded")
	b.Shows("main", "Nothing runs or waits", "No jobs", "0 B of 10 GiB")

	async := header{"Prefer": "respond-async"}
	s.do(ask{model: "summary", user: scripted.Held, header: async, fields: object{"messages": []object{{"role": "user", "content": "a secret"}}}})
	s.await(scripted.Begin, "summary", 1)
	small := s.hold("small")
	b.Shows(".lane", "summary", "frozen")
	b.Shows(labelled("Queue"), "summary", "frozen", "outranked")
	b.Shows(labelled("Memory"), "7 GiB of 10 GiB", "summary 6 GiB (frozen)")
	small.leave()
	b.Shows(labelled("What happened"), "summary’s batch request resumed after") // a freeze loses nothing, unlike the eviction that follows
	s.chat("chat")
	for _, model := range []string{"small", "chat"} { // or the summary would wait for a lull
		s.post("/drayman/v1/models/"+model+"/unload", nil, nil)
	}
	s.await(scripted.Begin, "summary", 2)
	if r := s.get("/drayman/v1/timeline", nil); strings.Contains(r.body, "secret") || !strings.Contains(r.body, `"interrupted":true`) {
		t.Errorf("want an interruption and no prompt, got %v", r)
	}

	b.Reload() // the history is the server's
	b.Shows(labelled("What happened"), "small cut in: summary’s batch request was frozen", "chat cut in: summary’s batch request was stopped",
		"summary was evicted: chat needs 6 GiB", "summary’s batch request started again after", "of work was lost")
	b.Shows(labelled("Promised and actual time"), "over 1 request.")
	b.Click(labelled("Zoom out"))
	paints(b, "chat", "class-0")
	paints(b, "summary", "class-1")
	paints(b, "summary", "bad")
	b.Point(labelled("Timeline of summary"), -26, 48)
	b.Shows(".details", "to summary", "batch", "running", "1 time, for chat", "Started again", "Time lost", "Promised")
	b.Point(labelled("Timeline of summary"), -26, 2)

	// From afar, the eviction and the next load share their pixels.
	b.Click(labelled("Zoom out"))
	b.Click(labelled("Zoom out"))
	b.Eval("new Promise(done => setTimeout(done, 300))")
	paints(b, "summary", "bad")
	b.Click(labelled("Zoom in"))
	b.Click(labelled("Zoom in"))

	// The same by keyboard, from the top of the page.
	b.Eval("document.body.tabIndex = -1; document.body.focus()")
	b.Press(kb.Tab)
	b.Shows(":focus", "Skip to the content")
	b.Press(kb.Enter, kb.Tab)
	b.Until("document.activeElement.ariaLabel === 'Earlier' && getComputedStyle(document.activeElement).outlineStyle === 'solid'")
	b.Press(slices.Repeat([]string{kb.Tab}, 10)...)
	b.Until("document.activeElement.ariaLabel === 'Timeline of summary'")
	b.Press(kb.Home, kb.ArrowRight)
	b.Shows(".timeline [role=status]", "Worker of summary", "evicted: chat needs", "Frozen")
	before := b.Eval("document.querySelector('.timeline output').innerText").Str
	b.Press("-", " ")
	b.Shows(".timeline button", "Go live")
	b.Until("document.querySelector('.timeline output').innerText !== %s", before)
	b.Press(" ", kb.Escape)
	b.Until("document.querySelector('.details').innerText === ''")

	b.Prefer("prefers-color-scheme", "dark")
	b.Until("getComputedStyle(document.body).backgroundColor === 'rgb(13, 17, 23)'")
	paints(b, "summary", "class-1")
	s.sound(b)

	b.Click(`[aria-label^="Cancel job"]`)
	b.Shows(labelled("Jobs")+" tbody", "canceled")
	b.Click(labelled("Unload summary"))
	s.awaitState("summary", "unloaded")
	b.Click(labelled("Load chat"))
	s.awaitState("chat", "ready")
	b.Shows(".lane", "chat", "ready", "Unload")

	// It outlasts a restart, and forgets the old server's history.
	b.Expect("net::ERR_", "status of 503")
	s.stop(syscall.SIGTERM)
	b.Shows("#offline", "does not answer")
	s.serve(s.models(script{}, nil, strings.Fields("other p q r s t u v w x")...), object{"listen": strings.TrimPrefix(s.url, "http://")})
	b.Shows(".lane", "other")
	b.Until("document.querySelectorAll('.lane').length === 8 && !document.querySelector('.story') && !document.getElementById('offline').innerText")

	// Of many models, those in use are always shown.
	s.chat("w")
	b.Shows(".lane:last-child", "w", "ready")
	b.Shows(".more", "Show 2 unused models")
	b.Click(".more")
	b.Until("document.querySelectorAll('.lane').length === 10")
}

func TestDashboardKeysPlaygroundAndHostileText(t *testing.T) {
	s := newServer(t)
	s.env, s.key = append(s.env, "BOSS=boss-sécret", "APP=app-secret"), "boss-sécret"
	s.serve(object{
		hostile: s.model(script{Name: hostile, Tokens: 100000, Interval: 50 * time.Millisecond}, nil),
		"dies":  s.model(script{Name: "dies", ExitMessage: hostile}, object{"memory": "1GiB"}),
		"short": s.model(script{Name: "short"}, object{"memory": "1GiB"}),
	}, object{"keys": object{"boss": object{"env": "BOSS", "scope": "admin"}, "app": object{"env": "APP", "class": "batch"}}})
	async := header{"Prefer": "respond-async"}
	s.do(ask{model: "dies", header: async})
	async["Authorization"] = "Bearer app-secret"
	s.do(ask{model: "short", header: async})

	b := s.dashboard()
	b.Expect("status of 401")
	signIn := func(key string) {
		b.Until("document.activeElement.type === 'password' && !document.activeElement.value")
		b.Type(key)
		b.Press(kb.Enter)
	}
	signIn("wrong")
	b.Shows("[role=alert]", "not one of this server's")
	s.sound(b)
	signIn("app-secret")
	b.Shows("main", "The key “app” is for inference", "scope: admin")
	b.Shows(labelled("Jobs")+" tbody", "short")
	s.equal("jobs, lanes and pages", b.Eval("document.querySelectorAll('tbody tr, .lane, nav a').length").Int(), int64(1))
	s.equal("classes", b.Eval("[...document.querySelector('[name=class]').options].map(o => o.value).join()").Str, "batch,background")
	b.Shows("[name=model]", "short")
	b.Click("textarea")
	choose(b, "[name=model]", "short")
	b.Type("Hello")
	b.Press(kb.Enter)
	b.Shows(".chat", "Hello", "short-0 short-1 short-2 short-3 short-4", "short, batch", "took")
	s.sound(b)

	b.Click("#account [data-key=key]")
	signIn(s.key)
	b.Shows(".lane", hostile)
	b.Shows("[name=model]", hostile)
	b.Until("document.querySelector('.chat').innerText === ''") // the last key's conversation is gone
	b.Eval("document.querySelector('[name=class]').focus()")
	b.Press(kb.ArrowDown, kb.ArrowDown, kb.Tab)
	b.Type(hostile)
	b.Press(kb.Enter)
	b.Shows(".chat .answer", hostile+"-0 "+hostile+"-1")
	b.Shows(labelled("Queue"), hostile, "background", "key boss")
	b.Shows(".playground .primary", "Stop")
	b.Click(".playground .primary")
	b.Shows(".chat", "stopped")
	s.await(scripted.Cancelled, hostile, 1)
	b.Click(".log")
	b.Shows(".log", "dies "+hostile)
	b.Shows(labelled("What happened"), "dies stopped (load failed)", hostile)
	b.Click("[aria-label^='Unload <img']")
	b.Shows("#toast", hostile+" is unloaded")
	s.sound(b)

	b.Reload() // the key lasts as long as the tab
	b.Shows(".lane", hostile)
	for _, url := range b.Requests() {
		if strings.Contains(url, "cret") {
			t.Errorf("a key is in the address %s", url)
		}
		if strings.HasSuffix(url, "/status") {
			t.Errorf("%s lists the whole queue, which holds up the scheduler", url)
		}
	}
}

func TestStatusListsOnlyTheFrontOfTheQueue(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), nil)
	s.hold("a")
	for range 2 {
		s.do(ask{model: "a", header: header{"Prefer": "respond-async"}})
	}
	listed := func(query string) string {
		return gjson.Get(s.get("/drayman/v1/status"+query, nil).body, "[models.0.waiting,requests.#.state]").Raw
	}
	for deadline := time.Now().Add(patience); listed("") != `[2,["running","waiting","waiting"]]`; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal(listed(""))
		}
	}
	s.equal("one", listed("?waiting=1"), `[2,["running","waiting"]]`)
	s.equal("none", listed("?waiting=0"), `[2,["running"]]`)
	s.equal("a wrong number", s.get("/drayman/v1/status?waiting=-1", nil).status, http.StatusBadRequest)
}

func TestDashboardRoutesObeyKeys(t *testing.T) {
	s := newServer(t)
	s.env = append(s.env, "BOSS=boss-secret", "APP=app-secret")
	s.serve(s.models(script{}, object{"unlisted": true}, "a"), object{"keys": object{"boss": object{"env": "BOSS", "scope": "admin"}, "app": object{"env": "APP"}}})
	for key, want := range map[string]string{"app-secret": "{}", "boss-secret": `{"a":"interactive"}`} {
		s.equal("the models known to "+key, gjson.Get(s.get("/drayman/v1/dashboard/session", bearer(key)).body, "model_classes").Raw, want)
	}
	const pages = "/drayman/v1/dashboard/pages/"
	for path, want := range map[string][3]int{ // without a key, with one for inference, and with an admin's
		"/ui": {200, 200, 200}, "/ui/js/main.js": {200, 200, 200}, "/ui/js": {404, 404, 404}, "/ui/../web.go": {404, 404, 404},
		"/ui/../drayman/v1/timeline": {404, 404, 404}, "/drayman/v1/dashboard/session/../pages/bench": {401, 404, 404},
		"/drayman/v1/dashboard/session": {401, 200, 200}, "/drayman/v1/timeline": {401, 403, 200}, "/drayman/v1/timeline/?after=%00": {401, 403, 200},
		pages + "bench": {401, 403, 200}, pages + "recipes": {401, 403, 200}, pages + "inspect": {401, 403, 200}, pages + "campaigns": {401, 403, 200},
		pages + "result?id=x": {401, 403, 404}, pages + "recipe?id=x": {401, 403, 404}, pages + "inspect?model=x": {401, 403, 404},
	} {
		got := [3]int{s.get(path, nil).status, s.get(path, bearer("app-secret")).status, s.get(path, bearer("boss-secret")).status}
		s.equal(path, got, want)
	}
	page := s.get("/ui/", nil)
	s.contains(page.header.Get("Content-Security-Policy"), "default-src 'none'", "script-src 'self';", "frame-ancestors 'none'")
	s.equal("a file that has not changed", s.get("/ui/", header{"If-None-Match": page.header.Get("ETag")}).status, http.StatusNotModified)
	s.equal("a foreign host", s.get("/ui/", header{"Host": "other.example"}).status, http.StatusForbidden)
}
