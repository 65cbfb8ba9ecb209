package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/model/hub/hubtest"
	"drayman/internal/test/testkit/browser"
)

// halting sends the first half of a reply slowly, and the rest once the gate is open.
type halting struct {
	http.ResponseWriter
	half    int
	request *http.Request
	gate    <-chan struct{}
}

func (h *halting) Write(p []byte) (int, error) {
	var pace <-chan time.Time
	if h.half > 0 {
		pace = time.After(40 * time.Millisecond) // progress is reported only a few times a second
	}
	select {
	case <-pace:
	case <-h.gate:
	case <-h.request.Context().Done():
		return 0, h.request.Context().Err()
	}
	h.half -= len(p)
	return h.ResponseWriter.Write(p)
}

func TestDashboardPullsAndRemovesAModel(t *testing.T) {
	s := newServer(t)
	hub, weights := hubtest.Start(s), s.weights(gguftest.Spec{})
	hub.Commit("org/tiny", hubtest.Files{"tiny-F32.gguf": weights})
	gate := make(chan struct{})
	open := sync.OnceFunc(func() { close(gate) })
	slowHub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hub.Config.Handler.ServeHTTP(&halting{ResponseWriter: w, half: len(weights) / 2, request: r, gate: gate}, r)
	}))
	t.Cleanup(slowHub.Close)
	defer open()
	s.env = append(s.env, "HF_HUB_OFFLINE=0", "HF_ENDPOINT="+slowHub.URL)
	s.serve(s.models(script{}, nil, "a"), nil)

	b := browser.Open(t, s.url, "/ui/#/models")
	b.Expect("status of 404")
	b.Shows("tbody tr", "a", "in the configuration")
	b.Click(labelled("Model to pull"))
	b.Type("hf:org/tin")
	b.Press(kb.Enter)
	b.Shows(".notice.bad", "Could not pull hf:org/tin")
	b.Press("y", kb.Enter)
	const partway = "(bar => bar.ariaLabel.includes('tiny-F32.gguf') && bar.position > 0 && bar.position < 1)(document.querySelector('progress'))"
	b.Until(partway)
	s.sound(b)
	b.Click(".pools button")
	b.Shows(".notice", "was stopped")

	b.Click(".pull button")
	b.Shows("progress")
	b.Click(`nav [href="#/"]`)
	b.Shows("[name=model]", "a")
	open()
	b.Shows("[name=model]", "tiny")
	b.Click(`nav [href="#/models"]`)
	b.Shows(".notice.good", "tiny is ready to use")
	b.Shows("tbody tr", "tiny", "hf:org/tiny", "iB")
	s.equal("Remove buttons", b.Eval("document.querySelectorAll('tbody button').length").Int(), int64(1))
	s.sound(b)

	b.Click(labelled("Remove tiny…"))
	b.Press(kb.Enter) // on Close, which has the focus
	b.Until("!document.querySelector('dialog')")
	s.equal("the model after second thoughts", s.get("/v1/models/tiny", nil).status, http.StatusOK)
	b.Click(labelled("Remove tiny…"))
	s.sound(b)
	b.Click(labelled("Remove tiny"))
	b.Shows("#toast", "Removed tiny, which freed")
	b.Until("document.querySelectorAll('tbody tr').length === 1 && !document.querySelector('dialog, .notice')")
	s.equal("the model", s.get("/v1/models/tiny", nil).status, http.StatusNotFound)
}

func TestDashboardOffersNoPullThroughAProxy(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), nil)
	target, err := url.Parse(s.url)
	s.must(err)
	proxy := httptest.NewServer(httputil.NewSingleHostReverseProxy(target))
	t.Cleanup(proxy.Close)
	b := browser.Open(t, proxy.URL, "/ui/#/models")
	b.Shows("tbody tr", "a")
	b.Shows(".notice", "needs a key with “scope: admin”")
	s.equal("the form", strings.Contains(b.Eval("document.body.innerText").Str, "Pull a model"), false)
}
