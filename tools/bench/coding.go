package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/tools/bench"
)

// The workload of the coding cases. Lengths are in tokens.
const (
	codingChats = 100
	codingTurns = 3 // of each agent, in each seed

	codingSystem  = 3000
	codingTask    = 1000
	codingResult  = 100 // of a tool
	codingReply   = 400
	codingContext = 8192

	// referenceEvery is after how many seeds the uninterrupted turns are measured again.
	referenceEvery = 4
	costedChats    = 10
	bareLoads      = 5
)

// codingAgents has one agent for each API.
var codingAgents = []agentAPI{messagesAPI, responsesAPI}

// coding is a case in which chats meet two agents that stream tool calls.
type coding struct {
	swap bool // chats use another model, and only one fits
}

// codingRun is what a run of a coding case measures beyond its samples. All are milliseconds, and
// CPU times are those of the server and its workers.
type codingRun struct {
	CPU     float64 `json:"cpu_ms,omitempty"`      // of the whole run
	ChatCPU float64 `json:"chat_cpu_ms,omitempty"` // of one chat on the idle server
	// Reference is the CPU time of as many turns without any chat, if that was measured before this run.
	Reference float64 `json:"reference_cpu_ms,omitempty"`
	// BareLoad is how long the chat model takes to load with no server around it, if chats must swap.
	BareLoad    float64 `json:"bare_load_ms,omitempty"`
	BareLoadCPU float64 `json:"bare_load_cpu_ms,omitempty"`
}

// agentShape has as many weights as the chat model, but in two layers, so that attention over a long prompt
// takes about the share of the work that it does in an 8B model.
func agentShape(context int) gguftest.Spec {
	spec := gguftest.Small
	spec.Layers, spec.FeedForward, spec.Context = 2, 14*spec.Width, context
	return spec
}

// agentModel always writes the same call if it is given tools.
func agentModel(name string) model {
	spec := agentShape(codingContext)
	spec.Script = codingScript(fileText())
	return model{name: name, spec: spec, slots: len(codingAgents), context: codingContext}
}

func codingScript(text string) gguftest.Script {
	return gguftest.Script{Call: gguftest.ToolCall(toolName, `{"text": "`+text+`"}`)}
}

// fileText is the argument that makes the call, with the end of the turn, codingReply tokens long.
// It is in capitals, so that none of its tokens occurs in a prompt of random letters.
var fileText = sync.OnceValue(func() string {
	dice := random(0, workStream, 0)
	text := ""
	for {
		if script := codingScript(text); len(script.Pieces(script.Call))+1 == codingReply {
			return text
		}
		text += string(rune('A' + dice.IntN(26)))
	}
})

func (c coding) run(h *harness, ctx context.Context) error {
	agent := agentModel(chatModel.name)
	agent.hot = true
	set := setup{models: []model{agent}, promptCache: true}
	if c.swap {
		agent = agentModel("agent")
		set.models, set.oneFits = []model{agent, chatModel}, true
	}
	set, err := h.plan(set)
	if err != nil {
		return err
	}
	return h.compete(ctx, contest{
		setup: set, servers: []string{drayman, llamaSwap, ollama},
		chats: codingChats, peerChats: peerChats,
		chat: (*server).chatAgain,
		prepare: func(ctx context.Context, s *server, r *run) (err error) {
			r.Coding = &codingRun{}
			if c.swap {
				r.Coding.BareLoad, r.Coding.BareLoadCPU, err = h.bareLoad(ctx, set.models[1])
				if err != nil {
					return err
				}
			}
			if s.Server != drayman {
				return nil
			}
			if len(s.Runs)%referenceEvery == 0 {
				r.Coding.Reference, err = s.uninterrupted(ctx, agent.name, r.Seed)
				if err != nil {
					return err
				}
			}
			r.Coding.ChatCPU, err = s.chatCPU(ctx, r.Seed)
			return err
		},
		load: func(ctx context.Context, s *server, r *run, chat func(int) bench.Sample) {
			before := s.cpu()
			r.chatThrough(ctx, steady(chatGap)(r.Seed), chat, func() []bench.Sample {
				return s.agentTurns(ctx, agent.name, r.Seed, workStream)
			})
			r.Coding.CPU = s.cpu() - before
		},
	})
}

// agentTurns runs every agent's conversation at once, and returns the turns agent by agent.
// After a turn that failed, the agent goes on as if it had succeeded.
func (s *server) agentTurns(ctx context.Context, model string, seed uint64, stream int) []bench.Sample {
	turns := make([]bench.Sample, len(codingAgents)*codingTurns)
	began := time.Now()
	var agents sync.WaitGroup
	for i, api := range codingAgents {
		agents.Go(func() {
			dice := random(seed, stream, i)
			talk := newConversation(s.in("batch", model), dice)
			for turn := range codingTurns {
				at := bench.Ms(time.Since(began))
				var callID string
				got := s.again(func() (got bench.Sample) {
					got, callID = s.agentTurn(ctx, api, talk)
					return got
				})
				got.At = at
				turns[i*codingTurns+turn] = got
				talk.steps = append(talk.steps, step{cmp.Or(callID, fmt.Sprint("call_", turn)), letters(dice, codingResult)})
			}
		})
	}
	agents.Wait()
	return turns
}

// again sends a peer's request once more if it was answered 502, and adds up the times. llama-swap now and then
// reuses a connection that its worker has closed, and one such failure would take it out of the comparison.
func (s *server) again(send func() bench.Sample) bench.Sample {
	first := send()
	if s.Server == drayman || !strings.HasPrefix(first.Error, "status 502") {
		return first
	}
	got := send()
	got.Total += first.Total
	if got.First > 0 {
		got.First += first.Total
	}
	return got
}

// chatAgain is a chat that is sent again if a peer answers 502.
func (s *server) chatAgain(ctx context.Context, dice *rand.Rand) bench.Sample {
	return s.again(func() bench.Sample { return s.chat(ctx, dice) })
}

func newConversation(model string, dice *rand.Rand) conversation {
	return conversation{model: model, system: letters(dice, codingSystem), task: letters(dice, codingTask)}
}

// uninterrupted returns the CPU time of one seed's turns with no chat. Their prompts are as long as the
// seed's own, but differ, so that they leave nothing useful in a cache.
func (s *server) uninterrupted(ctx context.Context, model string, seed uint64) (float64, error) {
	before := s.cpu()
	turns := s.agentTurns(ctx, model, seed, referenceStream)
	return s.cpu() - before, s.require("an uninterrupted turn", turns...)
}

// chatCPU returns the mean CPU time of a chat on the idle server, once its model is loaded.
func (s *server) chatCPU(ctx context.Context, seed uint64) (float64, error) {
	var before float64
	for i := range 1 + costedChats {
		if err := s.require("an unloaded chat", s.chat(ctx, random(seed, costStream, i))); err != nil {
			return 0, err
		}
		if i == 0 {
			before = s.cpu()
		}
	}
	return (s.cpu() - before) / costedChats, nil
}

// bareLoad returns the median time from starting the model's worker until it is ready, and the mean CPU time.
func (h *harness) bareLoad(ctx context.Context, m model) (took, cpu float64, err error) {
	var loads, cpus []float64
	for range bareLoads {
		s, err := h.start(ctx, bare, setup{models: []model{m}})
		if err != nil {
			return 0, 0, err
		}
		loads, cpus = append(loads, s.startup), append(cpus, s.cpu())
		s.stop()
	}
	return bench.Median(loads), bench.Mean(cpus), nil
}
