package web

import (
	"encoding/json"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/serve/activity"
	"drayman/internal/serve/timeline"
	"drayman/internal/tools/report"
)

// stuck is a browser that has stopped reading.
type stuck struct {
	*httptest.ResponseRecorder
	writing, release chan struct{}
}

func (s stuck) Write(p []byte) (int, error) {
	close(s.writing)
	<-s.release
	return len(p), nil
}

func TestAStuckBrowserHoldsUpNobody(t *testing.T) {
	history := timeline.New()
	handler := api.New(api.Options{Config: func() *config.Config { return &config.Config{} }, Routes: Routes(Options{Timeline: history})})
	get := func(w http.ResponseWriter) {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "http://localhost"+timelinePath, nil)
		r.RemoteAddr = "127.0.0.1:1"
		handler.ServeHTTP(w, r)
	}
	browser := stuck{httptest.NewRecorder(), make(chan struct{}), make(chan struct{})}
	defer close(browser.release)
	go get(browser)
	<-browser.writing

	other, done := httptest.NewRecorder(), make(chan struct{})
	go func() {
		defer close(done)
		for id := range uint64(20000) {
			history.Request(activity.Request{At: time.Now(), Change: activity.Ended, ID: id})
		}
		get(other)
	}()
	select {
	case <-done:
	case <-time.After(40 * time.Second):
		t.Fatal("the node waits for the browser")
	}
	if browser.Code != http.StatusOK || !strings.Contains(other.Body.String(), `"count":`) || other.Body.Len() > 64<<10 {
		t.Errorf("the stuck browser got %d, and another %d bytes: %.300s", browser.Code, other.Body.Len(), other.Body)
	}
}

func TestAReportsTextStaysText(t *testing.T) {
	const text = `</td><b a="1">&amp; ' /`
	page := report.New(text, "")
	page.Table(report.Table{Header: []string{"a"}, Rows: [][]report.Cell{{{Text: text, Title: text}}}})
	page.Chart(report.Bars{Title: text, Groups: []report.Group{{Name: "b", Bars: []report.Bar{{Value: 1}}}}})
	page.Text("last")
	got, _ := json.Marshal(page.Body())
	quoted, _ := json.Marshal(text)
	for _, want := range []string{
		`{"tag":"h1","children":[TEXT]}`, `"title":TEXT},"children":[TEXT]}`, `"aria-label":TEXT`, `{"tag":"p","children":["last"]}]}]}`,
	} {
		want = strings.ReplaceAll(want, "TEXT", string(quoted))
		if !strings.Contains(string(got), want) {
			t.Errorf("%s is missing from %s", want, got)
		}
	}
	if strings.Contains(string(got), `"tag":"b"`) || !strings.HasSuffix(string(got), `["last"]}]}]}`) {
		t.Errorf("the tree is not the page's: %s", got)
	}
}

func TestFilesParseNoMarkupAndNameNoOtherServer(t *testing.T) {
	forbidden := regexp.MustCompile(`innerHTML|outerHTML|insertAdjacentHTML|DOMParser|document\.write|\beval\(|https?://[\w.]*`)
	files := 0
	err := fs.WalkDir(static, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		files++
		text, err := static.ReadFile(name)
		for _, found := range forbidden.FindAllString(string(text), -1) {
			if found != "http://www.w3.org" { // the name of SVG's namespace
				t.Errorf("%s has %s", name, found)
			}
		}
		return err
	})
	if err != nil || files == 0 {
		t.Errorf("%d files, error %v", files, err)
	}
}
