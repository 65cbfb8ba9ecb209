package main

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"math/rand/v2"
	"strings"

	"drayman/internal/tools/bench"
)

const (
	editReply  = 192 // tokens: less than any of the files has
	proseReply = 128

	codeTurns  = "code"
	proseTurns = "prose"
)

//go:embed testdata/edits
var editFiles embed.FS

// edit is a small change to a file, for which the model writes the file again.
type edit struct {
	file, language, change string
	promptTokens           int
}

var codeEdits = []edit{
	{"inventory.py.txt", "python", "Change the default threshold from 5 to 10.", 291},
	{"cache.go.txt", "go", "Rename the method Put to Set.", 279},
	{"cart.js.txt", "javascript", "Change the default quantity from 1 to 2.", 307},
}

func (e edit) request(model string, r *rand.Rand) completion {
	code, _ := editFiles.ReadFile("testdata/edits/" + e.file) // without it, the count of tokens is wrong
	text := fmt.Sprintf("```%s\n%s```\n\n%s Change nothing else, and reply with the whole file.", e.language, code, e.change)
	return uncached(model, r, text, editReply)
}

func (h *harness) edits(ctx context.Context) error {
	m, err := h.smolLM(ctx, workhorse)
	if err != nil {
		return err
	}
	m.tuning = strings.Fields("--parallel 1 --spec-type ngram-simple --spec-ngram-simple-size-n 4 --spec-ngram-simple-size-m 15")
	set, err := h.plan(setup{models: []model{m}, defaults: true})
	if err != nil {
		return err
	}
	servers, err := h.startAll(ctx, set, serverNames...)
	if err != nil {
		return err
	}
	defer stopAll(servers)
	return h.takeTurns(ctx, servers, cmp.Or(h.samples, len(codeEdits)), func(s *server, round int) error {
		if round == 0 {
			if err := s.warmUp(ctx, m); err != nil {
				return err
			}
		}
		e := codeEdits[round%len(codeEdits)]
		edited := s.again(func() bench.Sample {
			return s.counted(ctx, e.request(m.name, random(1, workStream, round)), e.promptTokens)
		})
		prose := s.again(func() bench.Sample {
			return s.counted(ctx, story(m.name, random(1, chatStream, round), shortPrompt, proseReply), shortPrompt)
		})
		return cmp.Or(s.record(codeTurns, edited), s.record(proseTurns, prose))
	})
}

// turnSpeed is the tokens written in a second of whole turns, so the prompts' time counts too.
func turnSpeed(r result, series string) float64 {
	turns := r.Series[series]
	tokens := bench.Each(turns, func(s bench.Sample) float64 { return float64(s.Output) })
	return bench.Mean(tokens) / bench.Mean(bench.Each(turns, bench.Sample.Latency)) * 1000
}

func judgeEdits(results []result) []verdict {
	judge := func(figure, series string, least float64) verdict {
		target := fmt.Sprintf("at least %gx the best peer's", least)
		peer, perToken := quickestPeer(results, func(r result) float64 { return 1 / turnSpeed(r, series) })
		if peer == "" {
			return unmeasured(figure, "no peer was run", target)
		}
		ours, best := turnSpeed(results[0], series), 1/perToken
		return judged(figure, fmt.Sprintf("%.1f; %s %s's %.1f", ours, times(ours/best), peer, best), target, ours/best >= least)
	}
	return []verdict{judge("Tokens a second in edits of code", codeTurns, 1.5), judge("Tokens a second in prose", proseTurns, 1), judgeEqualWork(results)}
}

func editsTable(results []result) table {
	t := table{{"Server", "Edits", "Tokens a second: whole turn / after the first", "Prose", "Tokens a second: whole turn / after the first"}}
	for _, r := range results {
		row := []string{r.Server}
		for _, series := range []string{codeTurns, proseTurns} {
			decode := 1000 / bench.Mean(bench.Each(r.Series[series], bench.Sample.PerToken))
			row = append(row, sizes(r.Series[series]), number("%.1f", turnSpeed(r, series))+" / "+number("%.1f", decode))
		}
		t = append(t, row)
	}
	return t
}
