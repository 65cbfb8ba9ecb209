package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"

	"drayman/internal/tools/bench"
)

const backlogSize = 32 // which --samples replaces

// backlogShape is the requests of a backlog, and whether its model fits beside the chats'.
type backlogShape struct {
	prompt, reply int
	oneFits       bool
	tuning        string
}

// quickStart is what anyone who tunes llama-server for swapping would set.
const quickStart = "--fit off --no-warmup"

const (
	readingTuning = "--parallel 16 --ctx-size 20480 --cache-ram 0 " + quickStart
	writingTuning = "--parallel 32 --ctx-size 16384 --cache-ram 0 " + quickStart
)

var backlogParts = []part[backlogShape]{
	{"reading-both-fit", backlogShape{1000, 128, false, readingTuning}},
	{"reading-one-fits", backlogShape{1000, 128, true, readingTuning}},
	{"writing-both-fit", backlogShape{shortPrompt, 256, false, writingTuning}},
	{"writing-one-fits", backlogShape{shortPrompt, 256, true, writingTuning}},
}

func (h *harness) backlog(ctx context.Context) error {
	return eachPart(ctx, h, backlogParts, func(shape backlogShape) error {
		if shape.prompt > shortPrompt {
			defer h.allowLongRuns()()
		}
		worker, err := h.smolLM(ctx, workhorse)
		if err != nil {
			return err
		}
		chat := chatModel
		worker.tuning, chat.tuning = strings.Fields(shape.tuning), strings.Fields(quickStart)
		servers := []string{drayman, llamaSwap, ollama, router, tuned}
		if !shape.oneFits { // the bare engine has no chats, so its figure holds for both parts
			servers = append(servers, bare)
		}
		return h.compete(ctx, contest{
			setup:   setup{models: []model{worker, chat}, oneFits: shape.oneFits, defaults: true},
			servers: servers, seeds: 1, chat: (*server).chatAgain,
			warm: func(ctx context.Context, s *server) error { return s.warmUp(ctx, worker) },
			load: func(ctx context.Context, s *server, r *run, chat func(int) bench.Sample) {
				request := func(i int) bench.Sample {
					c := story(s.in("batch", worker.name), random(r.Seed, workStream, i), shape.prompt, shape.reply)
					return s.again(func() bench.Sample { return s.counted(ctx, c, shape.prompt) })
				}
				work := func() []bench.Sample { return sendAll(ctx, cmp.Or(h.samples, backlogSize), 0, request) }
				if s.Server == bare {
					r.Work = work()
					return
				}
				r.chatThrough(ctx, steady(chatGap)(r.Seed), chat, work)
			},
		})
	})
}

func judgeBacklog(results []result) []verdict {
	runs := results[0].Runs
	const figure, target = "Makespan against Ollama's", "at most half"
	half := unmeasured(figure, "Ollama did not finish, or was not run", target)
	if peer, found := resultOf(results, ollama); found && !math.IsInf(makespan(peer.Runs), 1) {
		ours, theirs := makespan(runs), makespan(peer.Runs)
		half = judged(figure, fmt.Sprintf("%s; %s its %s", duration(ours), times(ours/theirs), duration(theirs)), target, ours <= theirs/2)
	}
	tail := judgeSlowdown("Chat p95 over unloaded, for chats that do not overlap", apart(runs), bench.Sample.Latency, 1.15)
	if strings.HasSuffix(results[0].Part, "one-fits") {
		const figure, target = "Chat p95 against the best peer that finished its backlog", "at least 30x lower"
		tail = unmeasured(figure, noPeer, target)
		if text, ratio := belowBestPeer(results, chatP95); text != "" {
			tail = judged(figure, text, target, ratio >= 30)
		}
	}
	return []verdict{half, judgeMakespan(results, 1.15), tail, judgeEqualWork(results)}
}

func backlogTable(results []result) table {
	t := table{{"Part", "Server", "Finished", "Tokens", "Makespan", "Chats answered", "Unloaded", "Chat: median / p95 / max", "p95 over unloaded", "Loads per run"}}
	for _, r := range results {
		t = append(t, []string{
			r.Part, r.Server, finished(work(r.Runs)), sizes(work(r.Runs)), duration(makespan(r.Runs)), finished(chats(r.Runs)),
			duration(unloaded(r.Runs, bench.Sample.Latency)), spread(bench.Each(chats(r.Runs), bench.Sample.Latency), duration),
			times(p95(slowdowns(apart(r.Runs), bench.Sample.Latency))), loadsPerRun(r.Runs),
		})
	}
	return t
}
