package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"drayman/internal/core/client"
	"drayman/internal/sys/host"
	"drayman/internal/sys/sleep"
	"drayman/internal/text/size"
	"drayman/internal/tools/bench"
)

const (
	backlog        = 100_000
	jobClients     = 64
	timedJobs      = 300
	timedChats     = 20
	realJobs       = 100
	discoveryCalls = 2000
	heldModel      = "held"
)

var discoveryRoutes = []string{"/models", "/capacity", "/benchmark/contract", "/ready?hot=1"}

// durability is what a backlog costs. Times are milliseconds, and rates are for a second.
type durability struct {
	Queued   int     `json:"queued"`
	Rate     float64 `json:"admissions"`
	SyncRate float64 `json:"bare_syncs"`

	AdmitEmpty []float64 `json:"admit_empty_ms"`
	AdmitFull  []float64 `json:"admit_full_ms"`
	AdmitBusy  []float64 `json:"admit_busy_ms"`
	ChatEmpty  []float64 `json:"chat_empty_ms"`
	ChatFull   []float64 `json:"chat_full_ms"`
	Discovery  []float64 `json:"discovery_ms"`
	Peak       int64     `json:"peak_resident_bytes"`
}

func (h *harness) jobs(ctx context.Context) error {
	if !slices.Contains(h.servers, drayman) {
		return nil
	}
	// This worker never answers, so that its jobs stay queued.
	held := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if _, _ = io.Copy(io.Discard, r.Body); r.Method == http.MethodPost {
			<-r.Context().Done()
		}
	}))
	defer held.Close()
	chat, summary := chatModel, summaryModel
	chat.aliases, summary.aliases = []string{"llm-chat"}, []string{"llm-summary"}
	return h.withDrayman(ctx, setup{models: []model{chat, summary, {name: heldModel, url: held.URL}}}, func(s *server) error {
		s.Jobs = &durability{Queued: cmp.Or(h.samples, backlog)}
		if err := h.withoutBacklog(ctx, s); err != nil {
			return err
		}
		if err := h.withBacklog(ctx, s); err != nil {
			return err
		}
		s.Jobs.Peak = host.New().Usage(ctx, []int{s.cmd.Process.Pid}).Peak[size.RAM]
		return h.keep(s.result)
	})
}

func (h *harness) withoutBacklog(ctx context.Context, s *server) (err error) {
	d := s.Jobs
	d.ChatEmpty, err = s.timeChats(ctx)
	if err != nil {
		return err
	}
	d.SyncRate, err = bareSyncs(s.dir)
	if err != nil {
		return err
	}
	d.AdmitEmpty, err = s.timeAdmissions(ctx)
	return err
}

func (h *harness) withBacklog(ctx context.Context, s *server) (err error) {
	d, began := s.Jobs, time.Now()
	var sent atomic.Int64
	clients, filling := errgroup.WithContext(ctx)
	for range jobClients {
		clients.Go(func() (err error) {
			for n := sent.Add(1); err == nil && n <= int64(d.Queued); n = sent.Add(1) {
				if _, err = s.submit(filling, heldJob); n%20_000 == 0 {
					h.say("%d of %d jobs", n, d.Queued)
				}
			}
			return err
		})
	}
	if err := clients.Wait(); err != nil {
		return err
	}
	d.Rate = float64(d.Queued) / time.Since(began).Seconds()
	d.AdmitFull, err = s.timeAdmissions(ctx)
	if err != nil {
		return err
	}

	h.say("adding summaries that really run")
	for i := range realJobs {
		if _, err := s.submit(ctx, jobBody(summaryModel.name, prompt(random(1, workStream, i), shortPrompt))); err != nil {
			return err
		}
	}
	sleep.For(ctx, settle)
	d.ChatFull, err = s.timeChats(ctx)
	if err != nil {
		return err
	}
	d.AdmitBusy, err = s.timeAdmissions(ctx)
	if err != nil {
		return err
	}
	for i := range discoveryCalls {
		sleep.For(ctx, 5*time.Millisecond)
		began := time.Now()
		if _, err := s.send(ctx, http.MethodGet, discoveryRoutes[i%len(discoveryRoutes)], nil); err != nil {
			return err
		}
		d.Discovery = append(d.Discovery, bench.Ms(time.Since(began)))
	}
	status, err := s.send(ctx, http.MethodGet, "/drayman/v1/status", nil)
	if open := gjson.GetBytes(status, "jobs"); err == nil && (open.Get(heldModel).Int() != int64(d.Queued) || open.Get(summaryModel.name).Int() == 0) {
		err = fmt.Errorf("the backlog did not last: %s", open.Raw)
	}
	return err
}

var heldJob = jobBody(heldModel, user(strings.Repeat("a", 1000)))

func jobBody(model string, m message) []byte {
	body, _ := json.Marshal(object{"model": model, "messages": []message{m}, "max_tokens": 32}) // strings always encode
	return body
}

// submit returns the job's path.
func (s *server) submit(ctx context.Context, body []byte) (string, error) {
	c := client.For(s.endpoint)
	req, err := c.NewRequest(ctx, http.MethodPost, "/v1/chat/completions", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	req.Header.Set("Prefer", "respond-async")
	resp, err := c.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusAccepted {
		err = fmt.Errorf("a job was answered with %s: %s", resp.Status, reply)
	}
	return resp.Header.Get("Location"), err
}

// timeAdmissions cancels each job again, so that the queue keeps its length.
func (s *server) timeAdmissions(ctx context.Context) (took []float64, err error) {
	for range timedJobs {
		began := time.Now()
		path, err := s.submit(ctx, heldJob)
		took = append(took, bench.Ms(time.Since(began)))
		if err == nil {
			_, err = s.send(ctx, http.MethodDelete, path, nil)
		}
		if err != nil {
			return nil, err
		}
	}
	return took, nil
}

// timeChats pauses between them, so that background work has the machine when each arrives.
func (s *server) timeChats(ctx context.Context) (took []float64, err error) {
	for i := range timedChats + 1 {
		got := s.chat(ctx, random(1, chatStream, i))
		if err := s.require("a chat", got); err != nil {
			return nil, err
		}
		took = append(took, got.Total)
		sleep.For(ctx, time.Second/2)
	}
	return took[1:], nil // the first may have waited for the load
}

// bareSyncs is how many jobs a second a plain file takes on the same disk, with a sync after each.
func bareSyncs(dir string) (float64, error) {
	f, err := os.Create(filepath.Join(dir, "syncs"))
	if err != nil {
		return 0, err
	}
	defer f.Close()
	began := time.Now()
	for range 1000 {
		if _, err := f.Write(heldJob); err != nil {
			return 0, err
		} else if err := f.Sync(); err != nil {
			return 0, err
		}
	}
	return 1000 / time.Since(began).Seconds(), nil
}

func judgeJobs(results []result) []verdict {
	d := results[0].Jobs
	ratio := func(figure string, full, empty []float64) verdict {
		r := bench.Median(full) / bench.Median(empty)
		return judged(fmt.Sprintf("%s with %d jobs queued, median over an empty queue's", figure, d.Queued), times(r), "within 2x", r <= 2)
	}
	tail := bench.Percentile(d.Discovery, 99)
	return []verdict{
		judged(fmt.Sprintf("Durable admissions a second from %d clients", jobClients),
			fmt.Sprintf("%.0f; %s a plain file with a sync for each", d.Rate, times(d.Rate/d.SyncRate)), "2,000", d.Rate >= 2000),
		ratio("Admission", d.AdmitFull, d.AdmitEmpty), ratio("Chat", d.ChatFull, d.ChatEmpty),
		judged("Peak memory", mebibytes(d.Peak), "under 150 MiB", d.Peak > 0 && d.Peak < 150*size.MiB),
		judged("Discovery routes under load, p99", duration(tail), "under 20 ms", tail < 20),
	}
}

func jobsTable(results []result) table {
	d := results[0].Jobs
	return table{
		{"Median / p95 / max", "Empty queue", "Backlog", "Backlog, and summaries running"},
		{"Admission", spread(d.AdmitEmpty, duration), spread(d.AdmitFull, duration), spread(d.AdmitBusy, duration)},
		{"Chat", spread(d.ChatEmpty, duration), "", spread(d.ChatFull, duration)},
		{"Discovery", "", "", spread(d.Discovery, duration)},
	}
}
