package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/sys/sleep"
	"drayman/internal/tools/bench"
)

// The cases in which chats and background work share a model.
const (
	sharedChats  = 30
	chatsPerSeed = 6
	callers      = 2 // background requests in flight

	agentPrompt = 400
	agentTokens = 96
	agentNote   = 20 // tokens that an agent's tool adds to each turn

	passages, passageTokens = 8, 100
	chunks, chunkTokens     = 8, 256
)

// beside sends one seed's chats while each background caller repeats its step. The chats begin once
// every caller has had one answer. The callers then finish their step, so that the server ends idle.
func beside(ctx context.Context, r *run, callers int, chat func(int) bench.Sample, step func(caller, turn int) (got bench.Sample, reusable int)) {
	chatting, done := context.WithCancel(ctx)
	var started, work sync.WaitGroup
	var mu sync.Mutex
	began := time.Now()
	started.Add(callers)
	for caller := range callers {
		work.Go(func() {
			for turn := 0; turn == 0 || chatting.Err() == nil; turn++ {
				at := bench.Ms(time.Since(began))
				got, reusable := step(caller, turn)
				got.At = at
				mu.Lock()
				r.Work, r.Reusable = append(r.Work, got), append(r.Reusable, reusable)
				mu.Unlock()
				if turn == 0 {
					started.Done()
				}
				if got.Error != "" {
					sleep.For(chatting, time.Second)
				}
			}
		})
	}
	started.Wait()
	offset := bench.Ms(time.Since(began))
	r.Chats = bench.OpenLoop(ctx, bench.Take(chatsPerSeed, poissonChats(r.Seed)), chat)
	for i := range r.Chats {
		r.Chats[i].At += offset
	}
	for len(r.Chats) < chatsPerSeed {
		r.Chats = append(r.Chats, bench.Sample{Error: errLimit.Error()})
	}
	done()
	work.Wait()
	if slices.Max(r.Reusable) == 0 {
		r.Reusable = nil
	}
}

func (h *harness) agents(ctx context.Context) error {
	m := chatModel
	m.slots = callers
	return h.compete(ctx, contest{
		setup: setup{models: []model{m}, promptCache: true}, chats: sharedChats, peerChats: peerChats, chat: (*server).chat,
		load: func(ctx context.Context, s *server, r *run, chat func(int) bench.Sample) {
			var history [callers][]message
			var last [callers]int // the previous turn's prompt, in tokens
			beside(ctx, r, callers, chat, func(agent, turn int) (bench.Sample, int) {
				dice := random(r.Seed, workStream, turn*callers+agent)
				next := user(letters(dice, agentNote))
				if last[agent] == 0 || last[agent] > defaultContext-4*agentTokens {
					history[agent], last[agent], next = nil, 0, prompt(dice, agentPrompt)
				}
				messages, reusable := append(history[agent], next), last[agent]
				got := s.generated(ctx, completion{model: s.in("batch", m.name), messages: messages, tokens: agentTokens, cache: true})
				history[agent], last[agent] = append(messages, message{"assistant", got.Text}), got.Prompt
				return got, reusable
			})
		},
	})
}

func (h *harness) rag(ctx context.Context) error {
	return h.compete(ctx, contest{
		setup: setup{models: []model{chatModel, encoder("embed", launch.Embedding), encoder("rerank", launch.Rerank)}},
		chats: sharedChats, peerChats: peerChats, chat: (*server).question,
		load: func(ctx context.Context, s *server, r *run, chat func(int) bench.Sample) {
			beside(ctx, r, callers, chat, func(caller, turn int) (bench.Sample, int) {
				dice := random(r.Seed, workStream, turn*callers+caller)
				return s.embed(ctx, s.in("background", "embed"), texts(dice, chunks, chunkTokens)), 0
			})
		},
	})
}

// question embeds, reranks and chats. Its sample is the chat's, with times from the start of the whole.
func (s *server) question(ctx context.Context, r *rand.Rand) bench.Sample {
	query := texts(r, 1, shortPrompt)
	got := s.embed(ctx, "embed", query)
	if got.Error == "" {
		began := got.Began
		got = s.call(ctx, bench.Request{Path: "/v1/rerank", Body: object{"model": "rerank", "query": query[0], "documents": texts(r, passages, passageTokens)}})
		got.Began = began
	}
	return s.chatAfter(ctx, r, got)
}

// chatAfter ends a question with a chat, unless its search failed. The times run from the start of the search.
func (s *server) chatAfter(ctx context.Context, r *rand.Rand, search bench.Sample) bench.Sample {
	got := search
	if search.Error == "" {
		before := bench.Ms(time.Since(search.Began))
		got = s.chat(ctx, r)
		got.First += before
	}
	got.Total = bench.Ms(time.Since(search.Began))
	return got
}

func (s *server) embed(ctx context.Context, model string, input []string) bench.Sample {
	return s.call(ctx, bench.Request{Path: "/v1/embeddings", Body: object{"model": model, "input": input}})
}

// texts are made of short words, because an encoder takes a very long word as one unknown token.
func texts(r *rand.Rand, n, tokens int) []string {
	const word = 4
	list := make([]string, n)
	for i := range list {
		for range tokens / word {
			list[i] += letters(r, word) + " "
		}
	}
	return list
}
