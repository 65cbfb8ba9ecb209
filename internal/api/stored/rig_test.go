package stored

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/api"
	"drayman/internal/api/jobs"
	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/job"
	"drayman/internal/serve/relay/relaytest"
	"drayman/internal/store"
	"drayman/internal/store/pgtest"
)

// rig is a server with the keys "a" and "b". Its worker has only chat completions, and answers with the texts of
// the messages that it was sent, in brackets.
type rig struct {
	*testing.T
	*Service
	url    string
	cfg    atomic.Pointer[config.Config]
	native http.HandlerFunc // the worker's /v1/responses, if it is to have that
}

// contextBytes is the worker's context. Each byte of a message is a token.
const contextBytes = 20_000

type scheduler struct{ *relaytest.Node }

func (scheduler) Forecast(ticket.Ask) (ticket.Forecast, error) {
	return ticket.Forecast{ETA: time.Second, Run: time.Second, Width: 1}, nil
}

func onEachStore(t *testing.T, test func(*rig)) {
	pgtest.Each(t, func(t *testing.T, db *sql.DB) { test(newRig(t, db)) })
}

// newRig keeps the responses in db, or beside the jobs if that is nil.
func newRig(t *testing.T, db *sql.DB) *rig {
	r := &rig{T: t}
	r.cfg.Store(&config.Config{
		MaxBody:   1 << 20,
		Models:    map[string]config.Model{"m": {Name: "m"}},
		Classes:   map[string]config.Class{config.Interactive: {}, config.Batch: {}},
		Keys:      map[string]config.Key{"a": {Name: "a", Secret: "a"}, "b": {Name: "b", Secret: "b", Admin: true}},
		Jobs:      config.Jobs{MaxQueued: 100, Attempts: 1, Keep: time.Hour},
		Responses: config.Responses{Store: true, Keep: time.Hour, MaxSize: 1 << 20},
	})
	worker := httptest.NewServer(http.HandlerFunc(r.work))
	t.Cleanup(worker.Close)
	node := scheduler{relaytest.New(ticket.Turn{
		Launch: &launch.Launch{Engine: launch.Generic, StallTimeout: time.Minute}, Endpoint: launch.Endpoint{URL: worker.URL},
	})}
	dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
	own, err := store.Open(t.Context(), dir)
	r.must(err)
	t.Cleanup(func() { own.Close() })
	queue, err := job.Open(t.Context(), job.Options{
		DB: own, Reader: own, Dir: dir, Config: r.cfg.Load, Scheduler: node, Explain: api.Explain, Stopped: t.Context().Done(), Log: log,
		Probe: jobs.Probe(r.cfg.Load),
	})
	r.must(err)
	if db == nil {
		db = own
	}
	r.Service = New(Options{DB: db, Reader: db, Shared: strings.HasSuffix(t.Name(), "postgres"), Queue: queue, Config: r.cfg.Load, Log: log})
	calls := jobs.New(queue, r.cfg.Load)
	calls.Do = r.Do
	var running sync.WaitGroup
	for _, run := range []func(context.Context) error{queue.Run, r.Service.Run} {
		running.Go(func() { _ = run(t.Context()) })
	}
	t.Cleanup(running.Wait)
	server := httptest.NewServer(api.New(api.Options{
		Config: r.cfg.Load, Admitter: node, Async: calls.Accept, Routes: append(r.Routes(), calls.Routes()...),
	}))
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

func (r *rig) work(w http.ResponseWriter, req *http.Request) {
	if req.URL.Path == root && r.native != nil {
		r.native(w, req)
		return
	}
	body, _ := io.ReadAll(req.Body)
	if req.URL.Path != "/v1/chat/completions" {
		http.NotFound(w, req)
		return
	}
	var texts []string
	size := 0
	for _, text := range gjson.GetBytes(body, "messages.#.content").Array() {
		texts = append(texts, strings.TrimRight(text.Str, "."))
		size += len(text.Str)
	}
	said := "[" + strings.Join(texts, " ") + "]"
	usage := fmt.Sprintf(`"usage":{"prompt_tokens":%d,"completion_tokens":1}`, size)
	w.Header().Set("Content-Type", "application/json")
	switch {
	case size > contextBytes:
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintf(w, `{"error":{"type":"exceed_context_size_error","message":"too long","n_prompt_tokens":%d,"n_ctx":%d}}`, size, contextBytes)
	case strings.HasSuffix(said, "hang]"):
		<-req.Context().Done()
	case gjson.GetBytes(body, "stream").Bool():
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, "data: {\"choices\":[{\"delta\":{\"content\":%q},\"finish_reason\":\"stop\"}],%s}\n\ndata: [DONE]\n\n", said, usage)
	default:
		fmt.Fprintf(w, `{"choices":[{"message":{"content":%q},"finish_reason":"stop"}],%s}`, said, usage)
	}
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) configure(change func(*config.Responses)) {
	cfg := *r.cfg.Load()
	change(&cfg.Responses)
	r.cfg.Store(&cfg)
}

// call returns the body of a reply, or the last event of a stream. The request is "KEY METHOD PATH".
func (r *rig) call(request, body string, header ...string) gjson.Result {
	r.Helper()
	words := strings.Fields(request)
	req, err := http.NewRequestWithContext(r.Context(), words[1], r.url+words[2], strings.NewReader(body))
	r.must(err)
	req.Header.Set("Authorization", "Bearer "+words[0])
	if len(header) == 2 {
		req.Header.Set(header[0], header[1])
	}
	resp, err := http.DefaultClient.Do(req)
	r.must(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	r.must(err)
	if at := strings.LastIndex(string(text), "\ndata: "); at >= 0 {
		return gjson.GetBytes(text[at+len("\ndata: "):], "response")
	}
	return gjson.ParseBytes(text)
}

// create sends the fields of a request with key "a".
func (r *rig) create(fields string, args ...any) gjson.Result {
	r.Helper()
	return r.call("a POST "+root, "{"+fmt.Sprintf(fields, args...)+"}")
}

func (r *rig) fetch(response gjson.Result) gjson.Result {
	r.Helper()
	return r.call("a GET "+root+"/"+response.Get("id").Str, "")
}

const said = "output.0.content.0.text"

func (r *rig) want(reply gjson.Result, path, want string) {
	r.Helper()
	if got := reply.Get(path).String(); got != want {
		r.Errorf("%s is %.300q, want %q, in %.900s", path, got, want, reply.Raw)
	}
}

func (r *rig) refused(reply gjson.Result, code, words string) {
	r.Helper()
	if reply.Get("error.code").Str != code || !strings.Contains(reply.Get("error.message").Str, words) {
		r.Errorf("want %s with %q, got %.600s", code, words, reply.Raw)
	}
}

func (r *rig) until(what string, done func() bool) {
	r.Helper()
	for start := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > 30*time.Second {
			r.Fatal("it never happened that ", what)
		}
	}
}

func (r *rig) await(response gjson.Result, status string) (last gjson.Result) {
	r.Helper()
	r.until("the response is "+status, func() bool {
		last = r.fetch(response)
		return last.Get("status").Str == status
	})
	return last
}

func (r *rig) number(query string) (n int64) {
	r.Helper()
	r.must(r.DB.QueryRowContext(r.Context(), query).Scan(&n))
	return n
}
