package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"drayman/internal/text/size"
	"drayman/internal/tools/bench"
)

const (
	phaseSeconds = 130
	// commandModel is the summary model behind a `cmd`, so that drayman can neither continue nor save its replies.
	commandModel = "summary-cmd"
	// deadlineMaxWait is short, so that protected turns come as often as the scheduler allows.
	deadlineMaxWait = "15s"
)

// chatDeadlines are drawn with equal chances. The first is meant to be out of reach.
var chatDeadlines = []time.Duration{50 * time.Millisecond, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second}

// deadlinePhase is a stretch of the mixed trace with one kind of summary.
type deadlinePhase struct {
	Name   string `json:"name"`
	Model  string `json:"model"`
	Stream bool   `json:"stream"`

	Chats     []bench.Sample `json:"chats"`
	Deadlines []float64      `json:"deadlines_ms"` // of each chat
	Work      []bench.Sample `json:"work"`
}

// deadlineRun is the samples of the case.
type deadlineRun struct {
	Idle   []bench.Sample  `json:"idle"`    // chats on the loaded model
	Swaps  []bench.Sample  `json:"swapped"` // chats that found an idle summary model in their model's place
	Phases []deadlinePhase `json:"phases"`
}

func (h *harness) deadlines(ctx context.Context) error {
	if !slices.Contains(h.servers, drayman) {
		return nil
	}
	set := setup{models: []model{chatModel, summaryModel}, oneFits: true, adjust: h.addCommandModel}
	return h.withDrayman(ctx, set, func(s *server) error {
		run := deadlineRun{Phases: []deadlinePhase{
			{Name: "llama.cpp, streamed", Model: summaryModel.name, Stream: true},
			{Name: "`cmd`, streamed", Model: commandModel, Stream: true},
			{Name: "`cmd`, in one piece", Model: commandModel},
		}}
		if err := h.warmDeadlines(ctx, s, &run); err != nil {
			return err
		}
		for i := range run.Phases {
			p := &run.Phases[i]
			h.playPhase(ctx, s, p, uint64(i+1))
			if ctx.Err() != nil {
				return ctx.Err()
			}
			c := run.count(anyDeadline, *p)
			h.say("%s: %s admitted deadlines met, %s refused that could have been met, %d summaries",
				p.Name, of(c.met, c.admitted), of(c.refused, c.possible), succeeded(p.Work))
		}
		return h.keepOwn(run)
	})
}

// addCommandModel serves the summary model's weights a second time, as a server that drayman knows nothing of.
func (h *harness) addCommandModel(config object, set setup) {
	large := set.models[1]
	config["models"].(object)[commandModel] = object{
		"cmd":    []string{h.llamaServer, "-m", large.path, "-c", fmt.Sprint(large.context), "-np", "1", "-ngl", "0", "--port", "${PORT}"},
		"memory": fmt.Sprintf("%dMiB", large.memory/size.MiB),
	}
	config["classes"] = object{"batch": object{"max_wait": deadlineMaxWait}}
}

// warmDeadlines lets each model answer once, and times chats with and without a swap.
func (h *harness) warmDeadlines(ctx context.Context, s *server, run *deadlineRun) error {
	for i, p := range run.Phases {
		if err := s.require("a warm-up summary", h.phaseSummary(ctx, s, p, 0, i)); err != nil {
			return err
		}
		run.Swaps = append(run.Swaps, s.chat(ctx, random(0, baselineStream, 2*i)))
		run.Idle = append(run.Idle, s.chat(ctx, random(0, baselineStream, 2*i+1)))
	}
	return s.require("an unloaded chat", slices.Concat(run.Swaps, run.Idle)...)
}

func (h *harness) phaseSummary(ctx context.Context, s *server, p deadlinePhase, seed uint64, i int) bench.Sample {
	c := ask(s.in("batch", p.Model), prompt(random(seed, workStream, i), shortPrompt), summaryTokens)
	c.whole = !p.Stream
	return s.generated(ctx, c)
}

// playPhase sends a chat every 2 s beside one burst of summaries after another. Summaries that are
// unfinished at its end are given up.
func (h *harness) playPhase(ctx context.Context, s *server, p *deadlinePhase, seed uint64) {
	length := time.Duration(cmp.Or(h.samples, phaseSeconds)) * time.Second
	deadlineOf := func(i int) time.Duration {
		return chatDeadlines[random(seed, baselineStream, i).IntN(len(chatDeadlines))]
	}
	working, stop := context.WithCancel(ctx)
	began := time.Now()
	var work sync.WaitGroup
	work.Go(func() {
		for working.Err() == nil {
			sent, done := bench.Ms(time.Since(began)), len(p.Work)
			burst := bench.OpenLoop(working, bench.Take(h.summaries, bench.Every(0, 0)), func(i int) bench.Sample {
				got := h.phaseSummary(working, s, *p, seed, done+i)
				if got.Error != "" && working.Err() != nil {
					got.Error = givenUp
				}
				return got
			})
			for _, got := range burst {
				got.At += sent
				p.Work = append(p.Work, got)
			}
			if succeeded(burst) == 0 {
				return
			}
		}
	})
	p.Chats = bench.OpenLoop(ctx, bench.Take(int(length/busyGap), steady(busyGap)(seed)), func(i int) bench.Sample {
		c := ask(chatModel.name, prompt(random(seed, chatStream, i), shortPrompt), chatTokens)
		c.deadline = deadlineOf(i)
		return s.generated(ctx, c)
	})
	stop()
	work.Wait()
	for i := range p.Chats {
		p.Deadlines = append(p.Deadlines, bench.Ms(deadlineOf(i)))
	}
}

const givenUp = "unfinished at the end of its phase"

// deadlineCount sorts chats by what became of their deadlines.
type deadlineCount struct {
	chats, admitted, met int
	// possible could have been met, and refused are those of them that were refused.
	possible, refused int
	// The same, had the server been free to destroy replies that cannot give way.
	possibleAtAnyCost, refusedAtAnyCost int
}

func anyDeadline(float64) bool { return true }

func (r deadlineRun) count(wanted func(deadline float64) bool, phases ...deadlinePhase) (c deadlineCount) {
	idle := bench.Median(bench.Each(r.Idle, bench.Sample.Latency))
	swapped := bench.Median(bench.Each(r.Swaps, bench.Sample.Latency))
	for _, p := range phases {
		for i, chat := range p.Chats {
			deadline := p.Deadlines[i]
			if !wanted(deadline) {
				continue
			}
			refused := strings.HasPrefix(chat.Error, fmt.Sprint("status ", http.StatusTooManyRequests))
			met := chat.Latency() <= deadline
			c.chats++
			c.admitted += one(!refused)
			c.met += one(met)
			possible := met || idle <= deadline
			c.possibleAtAnyCost += one(possible)
			c.refusedAtAnyCost += one(possible && refused)
			if left := p.heldFor(chat.At); left > 0 {
				possible = met || left+swapped <= deadline
			}
			c.possible += one(possible)
			c.refused += one(possible && refused)
		}
	}
	return c
}

// heldFor is how much longer a reply really went on that could not give way at the given time: one from
// the `cmd` model, of which the caller already had a part.
func (p deadlinePhase) heldFor(at float64) (left float64) {
	for _, w := range p.Work {
		if p.Model == commandModel && p.Stream && w.First > 0 && w.At+w.First <= at {
			left = max(left, w.At+w.Total-at)
		}
	}
	return left
}

func one(b bool) int {
	if b {
		return 1
	}
	return 0
}

func judgeDeadlines(results []result) []verdict {
	run := ownSamples[deadlineRun](results)
	c := run.count(anyDeadline, run.Phases...)
	var done []string
	progress := len(run.Phases) > 0
	for _, p := range run.Phases {
		done = append(done, fmt.Sprint(succeeded(p.Work)))
		failed := slices.ContainsFunc(p.Work, func(s bench.Sample) bool { return s.Error != "" && s.Error != givenUp })
		progress = progress && succeeded(p.Work) > 0 && !failed
	}
	return []verdict{
		judged("Admitted deadlines that were met", of(c.met, c.admitted), "99%", c.admitted > 0 && c.met*100 >= c.admitted*99),
		judged("Refused, of those that could have been met", of(c.refused, c.possible), "at most 5%", c.possible > 0 && c.refused*100 <= c.possible*5),
		reported("The same, had replies that cannot give way been destroyed", of(c.refusedAtAnyCost, c.possibleAtAnyCost)),
		judged("Summaries finished in each phase", strings.Join(done, ", "), "some in each, and none fails", progress),
	}
}

func deadlinesTable(results []result) table {
	run := ownSamples[deadlineRun](results)
	t := table{{"Chats", "Sent", "Admitted and met", "Refused, of those that could have been met", "Summaries finished"}}
	row := func(name string, c deadlineCount, summaries string) {
		t = append(t, []string{name, fmt.Sprint(c.chats), of(c.met, c.admitted), of(c.refused, c.possible), summaries})
	}
	for _, p := range run.Phases {
		row("Beside "+p.Name, run.count(anyDeadline, p), fmt.Sprint(succeeded(p.Work)))
	}
	for _, deadline := range chatDeadlines {
		row("With a deadline of "+deadline.String(), run.count(func(ms float64) bool { return ms == bench.Ms(deadline) }, run.Phases...), "")
	}
	return t
}
