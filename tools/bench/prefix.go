package main

import (
	"cmp"
	"context"
	"math/rand/v2"
	"strings"
	"time"

	"drayman/internal/tools/bench"
)

const (
	knownTokens   = 8000 // which --samples replaces
	prefixNews    = 100  // tokens of each turn that no server has seen
	prefixReply   = 4
	prefixContext = 10240

	firstRead     = "first read"
	loadedSession = "new session, loaded"
	newSession    = "new session, after a swap"
	afterRestart  = "after a restart"
)

// prefixSteps are the turns that each server takes, in order.
var prefixSteps = []string{firstRead, loadedSession, afterSwap, newSession, afterRestart}

// session is an agent's conversation, which begins with the prefix that all its sessions share.
type session []message

// turn adds a message and the reply, and times that.
func (talk *session) turn(ctx context.Context, s *server, model string, r *rand.Rand) bench.Sample {
	messages := append(*talk, user(letters(r, prefixNews)))
	got := s.again(func() bench.Sample {
		return s.generated(ctx, completion{model: model, messages: messages, tokens: prefixReply, cache: true})
	})
	*talk = append(messages, message{"assistant", got.Text})
	return got
}

func (h *harness) prefix(ctx context.Context) error {
	agent := model{name: "agent", spec: agentShape(prefixContext), context: prefixContext, tuning: strings.Fields("--parallel 1 " + quickStart)}
	other := chatModel
	other.tuning = strings.Fields(quickStart)
	set, err := h.plan(setup{models: []model{agent, other}, oneFits: true, defaults: true})
	if err != nil {
		return err
	}
	servers, err := h.startAll(ctx, set, serverNames...)
	if err != nil {
		return err
	}
	defer stopAll(servers)
	system := message{"system", letters(random(1, referenceStream, 0), cmp.Or(h.samples, knownTokens))}
	talks := map[*server]*session{}
	return h.takeTurns(ctx, servers, len(prefixSteps), func(s *server, round int) error {
		step := prefixSteps[round]
		if step != afterSwap && step != afterRestart {
			talks[s] = &session{system}
		}
		loses := step != firstRead && step != loadedSession // the worker, and so its cache
		var err error
		switch {
		case loses && s.Server == bare:
			err = s.restartWithSlot(ctx)
		case step == afterRestart:
			err = s.restart(ctx)
		case loses:
			c := ask(s.in("batch", other.name), prompt(random(1, chatStream, round), shortPrompt), 1)
			err = s.require("a request to the other model", s.generated(ctx, c))
		}
		if err != nil {
			return err
		}
		got := talks[s].turn(ctx, s, agent.name, random(1, workStream, round))
		if loses && s.Server == bare {
			got = s.sinceStart(got)
		}
		return s.record(step, got)
	})
}

// restartWithSlot is the least that a swap can cost a conversation: the bare engine starts, and reads its saved slot.
func (s *server) restartWithSlot(ctx context.Context) error {
	file := object{"filename": "slot.bin"}
	if err := s.post(ctx, "/slots/0?action=save", file); err != nil {
		return err
	}
	if err := s.restart(ctx); err != nil {
		return err
	}
	began := time.Now()
	err := s.post(ctx, "/slots/0?action=restore", file)
	s.startup += bench.Ms(time.Since(began))
	return err
}

func firstTokenAt(step string) func(result) float64 {
	return func(r result) float64 { return r.median(step, bench.Sample.TTFT) }
}

func judgePrefix(results []result) (verdicts []verdict) {
	for _, step := range prefixSteps[1:] {
		v := judgeSooner("First token: "+step, results, firstTokenAt(step), 10)
		if step == loadedSession { // a worker that is still loaded has the prefix in memory, on any server
			v = reported(v.figure, v.measured)
		}
		verdicts = append(verdicts, v)
	}
	return append(verdicts, judgeEqualWork(results))
}

func prefixTable(results []result) table {
	t := table{{"Server", "Tokens of the first turn"}}
	for _, step := range prefixSteps {
		t[0] = append(t[0], "First token: "+step)
	}
	for _, r := range results {
		row := []string{r.Server, sizes(r.Series[firstRead])}
		for _, step := range prefixSteps {
			row = append(row, duration(firstTokenAt(step)(r)))
		}
		t = append(t, row)
	}
	return t
}
