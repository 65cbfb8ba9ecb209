package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"drayman/internal/tools/bench"
)

const (
	chatGap = 4 * time.Second
	// baselineCalls is how many unloaded chats are timed before each run, and again after it.
	baselineCalls = 3
	// peerChats is enough for a peer's p95. Only drayman has targets for 99% of its chats, which need more.
	peerChats = 20
)

// contest is a case in which chats meet background work.
type contest struct {
	setup
	servers   []string // those that take part; by default drayman and the peers
	chats     int      // for each server, unless a flag says otherwise
	peerChats int      // the same for the peers, if they get fewer
	seeds     int      // if set, so many seeds are run instead, unless a flag counts chats
	// warm readies a server for its first seed.
	warm func(context.Context, *server) error
	// prepare measures what a run needs of the idle server. It may leave any model loaded.
	prepare func(context.Context, *server, *run) error
	chat    func(*server, context.Context, *rand.Rand) bench.Sample
	// load runs the background work and sends the chats.
	load func(ctx context.Context, s *server, r *run, chat func(i int) bench.Sample)
}

// compete gives each seed to every server in turn, so that the machine's drift reaches them alike.
func (h *harness) compete(ctx context.Context, c contest) error {
	set, err := h.plan(c.setup)
	if err != nil {
		return err
	}
	if c.servers == nil {
		c.servers = append([]string{drayman}, peers...)
	}
	servers, err := h.startAll(ctx, set, c.servers...)
	if err != nil {
		return err
	}
	defer stopAll(servers)
	var failures []error
	left := slices.Clone(servers)
	for seed := uint64(1); len(left) > 0 && ctx.Err() == nil; seed++ {
		left = slices.DeleteFunc(left, func(s *server) bool {
			err := h.runSeed(ctx, c, s, seed)
			if err != nil { // the others go on
				h.say("%v", err)
				failures = append(failures, err)
			}
			return err != nil || h.enough(c, s)
		})
	}
	return cmp.Or(ctx.Err(), errors.Join(failures...))
}

func (h *harness) enough(c contest, s *server) bool {
	if h.seeds > 0 {
		return len(s.Runs) >= h.seeds
	}
	if s.Server == bare || (c.seeds > 0 && h.chats == 0) {
		return len(s.Runs) >= c.seeds
	}
	want := cmp.Or(h.chats, c.chats)
	if s.Server != drayman {
		want = cmp.Or(h.peerChats, h.chats, c.peerChats, want)
	}
	// The second test ends a server whose background work fails before any chat is due.
	return len(chats(s.Runs)) >= want || len(s.Runs) >= 2*want
}

func (h *harness) runSeed(ctx context.Context, c contest, s *server, seed uint64) error {
	if len(s.Runs) == 0 && c.warm != nil {
		if err := c.warm(ctx, s); err != nil {
			return err
		}
	}
	r := run{Seed: seed}
	if c.prepare != nil {
		if err := c.prepare(ctx, s, &r); err != nil {
			return err
		}
	}
	if err := c.baseline(ctx, s, &r, len(s.Runs) == 0 || c.prepare != nil); err != nil {
		return err
	}
	before, err := s.loads()
	if err != nil {
		return err
	}
	bounded, cancel := context.WithTimeoutCause(ctx, h.limit, errLimit)
	defer cancel()
	c.load(bounded, s, &r, func(i int) bench.Sample { return c.chat(s, bounded, random(seed, chatStream, i)) })
	after, err := s.loads()
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return err
	}
	r.Loads = after - before
	if err := c.baseline(ctx, s, &r, c.oneFits || bounded.Err() != nil); err != nil {
		return err
	}
	s.Runs = append(s.Runs, r)
	latency := bench.Each(r.Chats, bench.Sample.Latency)
	h.say("%-10s seed %d: %d chats (%d in all), unloaded %s, median %s, worst %s; background %s, %d loads%s",
		s.Server, seed, len(r.Chats), len(chats(s.Runs)), duration(r.unloaded(bench.Sample.Latency)), duration(bench.Median(latency)),
		duration(bench.Percentile(latency, 100)), finished(r.Work), r.Loads, firstError(slices.Concat(r.Chats, r.Work)))
	return h.keep(s.result)
}

// baseline times chats on the idle server, after an untimed one if the model may have to be loaded.
func (c contest) baseline(ctx context.Context, s *server, r *run, cold bool) error {
	if s.Server == bare {
		return nil // it does only the background work
	}
	if cold {
		if err := s.require("a warm-up chat", c.chat(s, ctx, random(0, baselineStream, len(r.Baseline)))); err != nil {
			return err
		}
	}
	for range baselineCalls {
		got := c.chat(s, ctx, random(r.Seed, baselineStream, len(r.Baseline)))
		if got.Error != "" && s.Server != drayman { // llama-swap now and then reuses a connection that its worker has closed
			got = c.chat(s, ctx, random(r.Seed, baselineStream, len(r.Baseline)))
		}
		if err := s.require("an unloaded chat", got); err != nil {
			return err
		}
		if got.Cached != nil && *got.Cached > 0 {
			return fmt.Errorf("%s found %d tokens of an unloaded chat in its cache; the case needs none there", s.Server, *got.Cached)
		}
		r.Baseline = append(r.Baseline, got)
	}
	return nil
}

// chatThrough sends chats for as long as the background work lasts.
func (r *run) chatThrough(ctx context.Context, arrivals bench.Arrivals, chat func(i int) bench.Sample, work func() []bench.Sample) {
	working, done := context.WithCancel(ctx)
	var background sync.WaitGroup
	background.Go(func() {
		defer done()
		r.Work = work()
	})
	r.Chats = bench.OpenLoop(working, arrivals, chat)
	background.Wait()
}

// sendAll sends n requests a gap apart. Those that the time limit leaves unsent have failed.
func sendAll(ctx context.Context, n int, gap time.Duration, send func(i int) bench.Sample) []bench.Sample {
	samples := bench.OpenLoop(ctx, bench.Take(n, bench.Every(0, gap)), send)
	for len(samples) < n {
		samples = append(samples, bench.Sample{Error: errLimit.Error()})
	}
	return samples
}

func firstError(samples []bench.Sample) string {
	for _, s := range samples {
		if s.Error != "" {
			return "; " + s.Error
		}
	}
	return ""
}
