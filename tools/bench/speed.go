package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/tools/bench"
)

const (
	speedRounds = 4 // which --samples replaces
	speedPrompt = 512
	speedReply  = 64
	// mostCached is the start of the template, and as much of a random number as two prompts may share by chance.
	mostCached = 8

	replies = "replies"
)

func speedParts() (parts []part[edition]) {
	for _, size := range []string{"135M", "360M"} {
		for _, weights := range []string{"Q4_0", "Q4_K_M", "Q8_0", "F16"} {
			e := edition{size, weights}
			parts = append(parts, part[edition]{e.String(), e})
		}
	}
	return parts
}

// speed compares what a newcomer gets from drayman and from Ollama. Each is started once, with all the models.
func (h *harness) speed(ctx context.Context) error {
	parts, err := chosen(h, speedParts())
	if err != nil {
		return err
	}
	set := setup{defaults: true, emptyHome: true}
	models := map[edition]model{}
	for _, p := range parts {
		m, err := h.smolLM(ctx, p.with)
		if err != nil {
			return err
		}
		models[p.with], set.models = m, append(set.models, m)
	}
	servers, err := h.startAll(ctx, set, drayman, ollama)
	if err != nil {
		return err
	}
	defer stopAll(servers)
	return eachPart(ctx, h, parts, func(e edition) error {
		m := models[e]
		engine, err := h.startAll(ctx, setup{models: []model{m}, defaults: true}, bare)
		if err != nil {
			return err
		}
		defer stopAll(engine)
		all := append(engine, servers...)
		for _, s := range all {
			if err := s.warmUp(ctx, m); err != nil {
				return err
			}
			if s.Server == drayman {
				h.noteOwnEngine(s)
			}
		}
		return h.takeTurns(ctx, all, cmp.Or(h.samples, speedRounds), func(s *server, round int) error {
			got := s.counted(ctx, story(m.name, random(1, workStream, round), speedPrompt, speedReply), speedPrompt)
			if got.Cached != nil && *got.Cached > mostCached {
				got.Error = fmt.Sprintf("%d tokens of the prompt were cached", *got.Cached)
			}
			return s.record(replies, got)
		})
	})
}

// warmUp loads a trained model, and has it read a prompt and write.
func (s *server) warmUp(ctx context.Context, m model) error {
	return s.require("a warm-up request", s.counted(ctx, story(m.name, random(0, baselineStream, 0), shortPrompt, 4), shortPrompt))
}

// noteOwnEngine puts the build that drayman chose for itself in its result.
func (h *harness) noteOwnEngine(s *server) {
	report, _ := s.command([]string{h.drayman, "check", "--json", "-f", s.configPath()}).Output() // without it, the build is "unknown"
	engine := gjson.GetBytes(report, "models.0.command.0").Str
	own, _, _ := strings.Cut(s.Build, " on ")
	s.Build = own + " on llama.cpp " + version(s.command([]string{engine, "--version"}))
}

// promptSpeed is the tokens a second at which a prompt was read, counting all the time until the first token.
func promptSpeed(r result) float64 {
	return r.median(replies, func(s bench.Sample) float64 { return float64(s.Prompt) / s.TTFT() * 1000 })
}

// decodeSpeed is the tokens a second after the first.
func decodeSpeed(r result) float64 { return 1000 / r.median(replies, bench.Sample.PerToken) }

func judgeSpeed(results []result) []verdict {
	const figure, target = "Tokens a second: prompt, and decode", "at least Ollama's"
	ours := results[0]
	peer, found := resultOf(results, ollama)
	if !found {
		return []verdict{unmeasured(figure, "Ollama was not run", target)}
	}
	prompt, decode := promptSpeed(ours)/promptSpeed(peer), decodeSpeed(ours)/decodeSpeed(peer)
	measured := fmt.Sprintf("%s and %s of Ollama's", percent(prompt), percent(decode))
	if equal := judgeEqualWork(results); !equal.met() {
		return []verdict{equal}
	}
	if strings.HasSuffix(ours.Part, "F16") {
		return []verdict{reported(figure, measured)}
	}
	return []verdict{judged(figure, measured, target, prompt >= 1 && decode >= 1)}
}

func speedTable(results []result) table {
	t := table{{"SmolLM2", "Server", "Requests", "Tokens", "Prompt, tokens a second", "Decode, tokens a second"}}
	for _, r := range results {
		t = append(t, []string{
			r.Part, r.Server, finished(r.Series[replies]), sizes(r.Series[replies]), number("%.0f", promptSpeed(r)), number("%.1f", decodeSpeed(r)),
		})
	}
	return t
}
