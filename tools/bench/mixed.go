package main

import (
	"context"
	"time"

	"drayman/internal/tools/bench"
)

const (
	burst      = "burst"
	trickle    = "trickle"
	trickleGap = 4 * time.Second
	busyGap    = 2 * time.Second

	summaryTokens = 128 // of output, on every server
)

// mixed is a case in which chats meet summaries on a larger model.
type mixed struct {
	oneFits  bool
	arrivals []string // of the summaries; seeds take them in turn
	prompt   int      // a summary's, in tokens
	chats    int      // for drayman; each peer gets at most peerChats
	chatsAt  func(seed uint64) bench.Arrivals
}

var (
	oneFits = mixed{true, []string{burst, trickle}, shortPrompt, 100, poissonChats}
	busy    = mixed{true, []string{burst}, shortPrompt, 30, steady(busyGap)}
	long    = mixed{true, []string{burst}, 1000, 10, poissonChats}
	bothFit = mixed{false, []string{burst, trickle}, shortPrompt, 100, poissonChats}
)

func poissonChats(seed uint64) bench.Arrivals { return bench.Poisson(seed, chatGap) }

// steady gives chats a fixed gap apart, from a seeded moment.
func steady(gap time.Duration) func(seed uint64) bench.Arrivals {
	return func(seed uint64) bench.Arrivals {
		return bench.Every(time.Duration(random(seed, 0, 0).Int64N(int64(gap))), gap)
	}
}

func (m mixed) run(h *harness, ctx context.Context) error {
	if m.prompt > shortPrompt {
		defer h.allowLongRuns()()
	}
	return h.compete(ctx, contest{
		setup: setup{models: []model{chatModel, summaryModel}, oneFits: m.oneFits},
		chats: m.chats, peerChats: min(m.chats, peerChats), chat: (*server).chat,
		warm: func(ctx context.Context, s *server) error {
			return s.require("a warm-up summary", s.summary(ctx, 0, 0, shortPrompt, 4))
		},
		load: func(ctx context.Context, s *server, r *run, chat func(int) bench.Sample) {
			r.Arrival = m.arrivals[int(r.Seed-1)%len(m.arrivals)]
			gap := map[string]time.Duration{burst: 0, trickle: trickleGap}[r.Arrival]
			r.chatThrough(ctx, m.chatsAt(r.Seed), chat, func() []bench.Sample {
				return sendAll(ctx, h.summaries, gap, func(i int) bench.Sample { return s.summary(ctx, r.Seed, i, m.prompt, summaryTokens) })
			})
		},
	})
}

func (s *server) summary(ctx context.Context, seed uint64, i, promptTokens, tokens int) bench.Sample {
	return s.generated(ctx, ask(s.in("batch", summaryModel.name), prompt(random(seed, workStream, i), promptTokens), tokens))
}
