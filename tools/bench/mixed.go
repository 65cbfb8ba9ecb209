package main

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"drayman/internal/bench"
)

const (
	burst       = "burst"
	trickle     = "trickle"
	trickleGap  = 4 * time.Second
	summaryTime = 4 * time.Second
	busyGap     = 2 * time.Second
)

// mixed is a case in which chats meet summaries on a larger model.
type mixed struct {
	oneFits  bool
	arrivals []string // of the summaries; seeds take them in turn
	prompt   int      // a summary's, in tokens
	chats    int
	chatsAt  func(seed uint64) bench.Arrivals
}

var (
	oneFits = mixed{true, []string{burst, trickle}, shortPrompt, 100, poissonChats}
	busy    = mixed{true, []string{burst}, shortPrompt, 30, steadyChats}
	long    = mixed{true, []string{burst}, 1000, 10, poissonChats}
	bothFit = mixed{false, []string{burst, trickle}, shortPrompt, 100, poissonChats}
)

func poissonChats(seed uint64) bench.Arrivals { return bench.Poisson(seed, chatGap) }

func steadyChats(seed uint64) bench.Arrivals {
	return bench.Every(time.Duration(random(seed, 0, 0).Int64N(int64(busyGap))), busyGap)
}

func (m mixed) run(h *harness, ctx context.Context) error {
	return h.compete(ctx, contest{
		setup: setup{models: []model{chatModel, summaryModel}, oneFits: m.oneFits},
		chats: m.chats, chat: (*server).chat,
		warm: func(ctx context.Context, s *server) error {
			if err := h.calibrate(ctx, s.Server); err != nil {
				return err
			}
			return s.require("a warm-up summary", s.summary(ctx, 0, 0, shortPrompt, 4))
		},
		load: func(ctx context.Context, s *server, r *run, chat func(int) bench.Sample) {
			r.Arrival = m.arrivals[int(r.Seed-1)%len(m.arrivals)]
			gap := map[string]time.Duration{burst: 0, trickle: trickleGap}[r.Arrival]
			working, done := context.WithCancel(ctx)
			var work sync.WaitGroup
			work.Go(func() {
				defer done()
				r.Work = bench.OpenLoop(ctx, bench.Take(h.summaries, bench.Every(0, gap)), func(i int) bench.Sample {
					return s.summary(ctx, r.Seed, i, m.prompt, h.file.SummaryTokens[engineOf(s.Server)])
				})
				for len(r.Work) < h.summaries {
					r.Work = append(r.Work, bench.Sample{Error: errLimit.Error()})
				}
			})
			r.Chats = bench.OpenLoop(working, m.chatsAt(r.Seed), chat)
			work.Wait()
		},
	})
}

func (s *server) summary(ctx context.Context, seed uint64, i, promptTokens, tokens int) bench.Sample {
	return s.generated(ctx, ask(s.in("batch", summaryModel.name), prompt(random(seed, workStream, i), promptTokens), tokens))
}

func engineOf(server string) string {
	if server == ollama {
		return ollama
	}
	return "llama.cpp"
}

// calibrate finds how many tokens make a summary last summaryTime on a server's engine, alone and with
// every core. The engines' builds differ in speed, and the cases compare scheduling.
func (h *harness) calibrate(ctx context.Context, name string) error {
	const tokens, rounds, fewest = 20, 3, 8
	if h.file.SummaryTokens[engineOf(name)] > 0 {
		return nil
	}
	alone := *h
	alone.current = "calibrate" // a log of its own
	m := summaryModel
	m.name = "alone" // Ollama's servers share one store of names
	set, err := alone.plan(setup{models: []model{m}})
	if err != nil {
		return err
	}
	if name != ollama {
		name = router
	}
	s, err := alone.start(ctx, name, set)
	if err != nil {
		return err
	}
	defer s.stop()
	var samples []bench.Sample
	for i := range rounds + 1 {
		samples = append(samples, s.generated(ctx, ask(m.name, prompt(random(0, workStream, i), shortPrompt), min(1+i*tokens, tokens))))
	}
	if err := s.require("calibration", samples...); err != nil {
		return err
	}
	samples = samples[1:] // the first loaded the model
	first := bench.Median(bench.Each(samples, bench.Sample.TTFT))
	each := bench.Median(bench.Each(samples, func(s bench.Sample) float64 { return (s.Total - s.First) / (tokens - 1) }))
	if each <= 0 {
		return fmt.Errorf("%s did not stream its reply, so it cannot be calibrated", name)
	}
	n := max(1+int(math.Round((bench.Ms(summaryTime)-first)/each)), fewest)
	h.file.SummaryTokens[engineOf(name)] = n
	h.say("a summary on %s has %d tokens: the first takes %s, each other %s", engineOf(name), n, duration(first), duration(each))
	return nil
}
