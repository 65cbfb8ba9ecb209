package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/sys/host"
	"drayman/internal/sys/sleep"
	"drayman/internal/tools/bench"
)

const (
	coldStarts = 40
	warmCalls  = 2000
	settle     = 2 * time.Second // before memory is read
)

// overhead is what a server costs. Cold[i] and Bare[i] were taken together, as were Warm[i] and Direct[i].
type overhead struct {
	Cold   []float64 `json:"cold_ms"`
	Bare   []float64 `json:"bare_ms"`
	Warm   []float64 `json:"warm_ms"`
	Direct []float64 `json:"direct_ms"`
	Queue  []float64 `json:"queue_ms,omitempty"`

	ResidentAtStart int64 `json:"resident_at_start_bytes"`
	ResidentAfter   int64 `json:"resident_after_bytes"`
	FileBackedAfter int64 `json:"file_backed_after_bytes,omitempty"` // the part that is the program's own pages
}

// firstToken is the least that a model can be asked, so that its own noise does not hide a few milliseconds.
var firstToken = bench.Request{Path: "/v1/completions", Body: object{"model": "chat", "prompt": "a", "max_tokens": 1, "stream": true}}

func (h *harness) overhead(ctx context.Context) error {
	worker := httptest.NewServer(http.HandlerFunc(instant))
	defer worker.Close()
	m := chatModel
	m.hot = false
	set, err := h.plan(setup{models: []model{m, {name: "instant", url: worker.URL}}})
	if err != nil {
		return err
	}
	servers, err := h.startAll(ctx, set, drayman, llamaSwap)
	if err != nil || len(servers) == 0 {
		return err
	}
	defer stopAll(servers)
	sleep.For(ctx, settle)
	for _, s := range servers {
		memory, err := s.memory(ctx)
		if err != nil {
			return err
		}
		s.Overhead = &overhead{ResidentAtStart: memory.Resident}
	}
	if err := h.coldStarts(ctx, servers, set.models[0]); err != nil {
		return err
	}
	for _, s := range servers {
		h.say("%s: %d warm requests", s.Server, warmCalls)
		if err := cmp.Or(s.warmCalls(ctx, launch.Endpoint{URL: worker.URL}), s.unload(ctx)); err != nil {
			return err
		}
	}
	sleep.For(ctx, settle)
	for _, s := range servers {
		memory, err := s.memory(ctx)
		if err != nil {
			return err
		}
		s.Overhead.ResidentAfter, s.Overhead.FileBackedAfter = memory.Resident, memory.FileBacked
		if err := h.keep(s.result); err != nil {
			return err
		}
	}
	return nil
}

// coldStarts times rounds of one start each, in an order that rotates. The first round only warms caches.
func (h *harness) coldStarts(ctx context.Context, servers []*server, m model) (err error) {
	rounds := cmp.Or(h.samples, coldStarts)
	for round := range rounds + 1 {
		took := make([]float64, len(servers)+1) // the bare engine's is last
		for turn := range took {
			if i := (round + turn) % len(took); i < len(servers) {
				took[i], err = servers[i].coldStart(ctx)
			} else {
				took[i], err = h.bareStart(ctx, m)
			}
			if err != nil {
				return err
			}
		}
		if round == 0 {
			continue
		}
		for i, s := range servers {
			s.Overhead.Cold, s.Overhead.Bare = append(s.Overhead.Cold, took[i]), append(s.Overhead.Bare, took[len(servers)])
		}
		if round%10 == 0 || round == rounds {
			h.say("%d of %d cold starts", round, rounds)
		}
	}
	return nil
}

func (s *server) coldStart(ctx context.Context) (float64, error) {
	before, err := s.loads()
	if err != nil {
		return 0, err
	}
	got := s.call(ctx, firstToken)
	if err := cmp.Or(s.require("a cold request", got), s.unload(ctx)); err != nil {
		return 0, err
	}
	if after, err := s.loads(); err != nil || after != before+1 {
		return 0, cmp.Or(err, fmt.Errorf("%s loaded %d models for a cold request; see %s", s.Server, after-before, s.log))
	}
	return got.First, nil
}

// bareStart returns the time from a worker's start to its first token, with nothing in between.
func (h *harness) bareStart(ctx context.Context, m model) (float64, error) {
	s, err := h.start(ctx, bare, setup{models: []model{m}})
	if err != nil {
		return 0, err
	}
	defer s.stop()
	got := s.call(ctx, firstToken)
	return s.startup + got.First, s.require("a first request", got)
}

// unload returns once the server has no worker.
func (s *server) unload(ctx context.Context) error {
	path := "/api/models/unload"
	if s.Server == drayman {
		path = "/drayman/v1/models/" + chatModel.name + "/unload"
	}
	_, err := s.send(ctx, http.MethodPost, path, nil)
	return err
}

// warmCalls sends a 1 KB request to a worker that answers at once, in turn directly and through the server.
func (s *server) warmCalls(ctx context.Context, worker launch.Endpoint) error {
	const untimed = 50
	o := s.Overhead
	req := bench.Request{Path: "/v1/chat/completions", Body: object{"model": "instant", "messages": []message{user(strings.Repeat("a", 1000))}}}
	for i := range untimed + warmCalls {
		direct, through := bench.Call(ctx, worker, req), s.call(ctx, req)
		if err := s.require("a warm request", direct, through); err != nil {
			return err
		}
		if i < untimed {
			continue
		}
		o.Direct, o.Warm = append(o.Direct, direct.Total), append(o.Warm, through.Total)
		if through.Queue != nil {
			o.Queue = append(o.Queue, *through.Queue)
		}
	}
	return nil
}

// memory is that of the server and its children, such as drayman's guardian.
func (s *server) memory(ctx context.Context) (host.Usage, error) {
	table, err := exec.CommandContext(ctx, "ps", "-A", "-o", "pid=", "-o", "ppid=").Output()
	if err != nil {
		return host.Usage{}, fmt.Errorf("list processes with ps: %w", err)
	}
	pids := []int{s.cmd.Process.Pid}
	for line := range strings.Lines(string(table)) {
		var pid, parent int
		if _, err := fmt.Sscan(line, &pid, &parent); err == nil && parent == pids[0] {
			pids = append(pids, pid)
		}
	}
	if usage := host.New().Usage(ctx, pids); usage.Resident > 0 {
		return usage, nil
	}
	return host.Usage{}, fmt.Errorf("the memory of %s cannot be read; see %s", s.Server, s.log)
}
