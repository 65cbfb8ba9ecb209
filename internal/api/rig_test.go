package api

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/relay/relaytest"
)

const (
	chatPath = "/v1/chat/completions"
	plain    = `{"model":"chat"}`
	streamed = `{"model":"chat","stream":true}`
	token    = `data: {"choices":[{"index":0,"delta":{"content":"a"}}]}` + "\n\n"
	finish   = `data: {"choices":[{"index":0,"finish_reason":"stop"}]}` + "\n\n"
	done     = "data: [DONE]\n\n"
)

// rig is the handler between a real client and a real worker, with a stand-in for the node.
type rig struct {
	*relaytest.Node
	t       *testing.T
	cfg     *config.Config
	handler *handler
	url     string
}

func newRig(t *testing.T, work http.HandlerFunc) *rig {
	worker := httptest.NewServer(work)
	t.Cleanup(worker.Close)
	r := &rig{t: t, Node: relaytest.New(ticket.Turn{
		Launch: &launch.Launch{Engine: launch.Generic}, Endpoint: launch.Endpoint{URL: worker.URL},
		Slot: 1, Queued: 2 * time.Millisecond, Loaded: time.Second,
	})}
	r.cfg = &config.Config{
		Listen: "127.0.0.1:8090", MaxBody: 1 << 20,
		Models: map[string]config.Model{
			"chat":    {Name: "chat", Aliases: []string{"org/mini", "claude-*"}},
			"summary": {Name: "summary", Class: config.Background},
		},
		Classes: map[string]config.Class{config.Interactive: {Priority: 96}, config.Batch: {Priority: 55}, config.Background: {Priority: 20}},
	}
	r.handler = New(Options{
		Config: func() *config.Config { return r.cfg }, Admitter: r,
		Describe: func(string) ModelInfo { return ModelInfo{Kind: launch.Chat, Context: 4096} },
		Routes:   []Route{{Pattern: "/drayman/v1/", Access: AdminKey, Serve: alive}},
	}).(*handler)
	front := httptest.NewServer(r.handler)
	t.Cleanup(front.Close)
	r.url = front.URL
	return r
}

func (r *rig) request(path, body string, headers ...string) *http.Request {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	req, err := http.NewRequestWithContext(r.t.Context(), method, r.url+path, strings.NewReader(body))
	if err != nil {
		r.t.Fatal(err)
	}
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			req.Host = value
		} else if name != "" {
			req.Header.Set(name, value)
		}
	}
	return req
}

type answer struct {
	status int
	header http.Header
	body   string
	err    error // of reading the body
}

// open returns the body of a reply that is still coming.
func (r *rig) open(path, body string) io.ReadCloser {
	r.t.Helper()
	resp, err := http.DefaultClient.Do(r.request(path, body))
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { resp.Body.Close() })
	return resp.Body
}

func (r *rig) do(path, body string, headers ...string) answer {
	r.t.Helper()
	resp, err := http.DefaultClient.Do(r.request(path, body, headers...))
	if err != nil {
		r.t.Fatal(err)
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header, string(text), err}
}

func (r *rig) expect(a answer, status int, parts ...string) {
	r.t.Helper()
	for _, part := range append(parts, "") {
		if a.status != status || !strings.Contains(a.body, part) {
			r.t.Errorf("got %d %.400s\nwant %d with %s", a.status, a.body, status, part)
			return
		}
	}
}

func (r *rig) outcome(want ticket.Outcome) {
	r.t.Helper()
	if got := soon(r.t, r.Results).Outcome; got != want {
		r.t.Errorf("outcome %d, want %d", got, want)
	}
}

func soon[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(30 * time.Second):
		t.Fatal("nothing came")
	}
	return v
}

func send(w http.ResponseWriter, text string) {
	if strings.HasPrefix(text, "{") {
		w.Header().Set("Content-Type", "application/json")
	}
	_, _ = io.WriteString(w, text)
	w.(http.Flusher).Flush()
}

func says(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { send(w, text) }
}

// hang returns when the other side has hung up.
func hang(r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

// echo answers with the request's body, and with its headers in X-Saw.
func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	var saw strings.Builder
	_ = r.Header.Write(&saw)
	w.Header().Set("X-Saw", r.URL.Path+" "+saw.String())
	send(w, string(body))
}
