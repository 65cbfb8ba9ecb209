package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"drayman/internal/tools/bench"
)

// onTimeMargin is how much later than on the idle server a chat's first token may come, in milliseconds.
const onTimeMargin = 250

// onTime counts the chats whose first token came within the margin of the unloaded time and the bare load.
func onTime(runs []run) (n, all int) {
	for _, r := range runs {
		limit := r.unloaded(bench.Sample.TTFT) + r.Coding.BareLoad + onTimeMargin
		n += bench.Within(bench.Each(r.Chats, bench.Sample.TTFT), limit)
	}
	return n, len(chats(runs))
}

func firstTokenP95(runs []run) float64 { return p95(bench.Each(chats(runs), bench.Sample.TTFT)) }

// thrownAway is the share of the agents' CPU time that the same turns do not need without chats. It is NaN
// if that was not measured, or if a turn failed and so did less work.
//
// The agents' time is what remains of a run's once the chats are paid for, and in a swap the loads of their
// model, which are half of all loads. So saving, restoring and loading again count as thrown away too.
func thrownAway(runs []run) float64 {
	needed := references(runs)
	spent := bench.Each(runs, func(r run) float64 {
		return r.Coding.CPU - float64(len(r.Chats))*r.Coding.ChatCPU - float64(r.Loads/2)*r.Coding.BareLoadCPU
	})
	if turns := work(runs); len(needed) == 0 || succeeded(turns) < len(turns) {
		return math.NaN()
	}
	return 1 - bench.Mean(needed)/bench.Mean(spent)
}

// references has the CPU time of each measurement of the turns without chats.
func references(runs []run) []float64 {
	all := bench.Each(runs, func(r run) float64 { return r.Coding.Reference })
	return slices.DeleteFunc(all, func(cpu float64) bool { return cpu == 0 })
}

// span is the lowest and the highest count of some turns.
type span struct{ low, high int }

func spanOf(turns []bench.Sample, count func(bench.Sample) int) span {
	if len(turns) == 0 {
		return span{}
	}
	s := span{math.MaxInt, 0}
	for _, turn := range turns {
		s = span{min(s.low, count(turn)), max(s.high, count(turn))}
	}
	return s
}

func (s span) String() string {
	if s.low == s.high {
		return fmt.Sprint(s.low)
	}
	return fmt.Sprintf("%d to %d", s.low, s.high)
}

// tokensUsed says what the servers counted for the finished turns: the prompt of the first, second and later
// turns, and the replies. It also reports whether all were equal, and as long as the workload says.
func tokensUsed(runs []run) (text string, equal bool) {
	var byTurn [codingTurns][]bench.Sample
	for i, turn := range work(runs) {
		if turn.Error == "" {
			byTurn[i%codingTurns] = append(byTurn[i%codingTurns], turn)
		}
	}
	out := spanOf(slices.Concat(byTurn[:]...), func(s bench.Sample) int { return s.Output })
	equal = out == span{codingReply, codingReply}
	var prompts []string
	for _, turns := range byTurn {
		in := spanOf(turns, func(s bench.Sample) int { return s.Prompt })
		prompts = append(prompts, in.String())
		equal = equal && in.low >= codingSystem+codingTask && in.high == in.low
	}
	return fmt.Sprintf("%s in; %s out", strings.Join(prompts, ", "), out), equal
}

func judgeCoding(results []result) []verdict {
	runs := results[0].Runs
	quick, all := onTime(runs)
	turns := work(runs)
	wasted := thrownAway(runs)
	var everyRun []run
	for _, r := range results {
		everyRun = append(everyRun, r.Runs...)
	}
	tokens, equal := tokensUsed(everyRun)

	const tailFigure, tailTarget = "Chat p95 against the best peer that finished its turns", "at least 30x lower"
	tail := []verdict{unmeasured(tailFigure, "no peer finished its turns", tailTarget)}
	if text, ratio := belowBestPeer(results, chatP95); text != "" {
		first, _ := belowBestPeer(results, firstTokenP95)
		tail = []verdict{judged(tailFigure, text, tailTarget, ratio >= 30), reported("The same, to the first token", first)}
	}
	const wasteFigure, wasteTarget = "Agents' CPU time that is thrown away", "under 10%"
	alone := references(runs)
	waste := judged(wasteFigure, fmt.Sprintf("%s (uninterrupted, a run's turns took %s to %s)",
		percent(wasted), duration(bench.Percentile(alone, 0)), duration(bench.Percentile(alone, 100))), wasteTarget, wasted < 0.1)
	if math.IsNaN(wasted) {
		waste = unmeasured(wasteFigure, "it needs Linux, and every turn to finish", wasteTarget)
	}
	return slices.Concat(
		[]verdict{judged("First tokens within 0.25 s of unloaded, plus the bare load in a swap", of(quick, all), "99%", all > 0 && quick*100 >= all*99)},
		tail,
		[]verdict{
			judged("Agent turns finished", finished(turns), "all", succeeded(turns) == len(turns)),
			waste,
			judged("Tokens of each turn, on all servers", tokens, equalTarget, equal),
		})
}

func codingTable(results []result) table {
	t := table{{
		"Server", "Unloaded first token", "Bare load", "First token: median / p95 / max", "On time", "Chat: median / p95 / max",
		"Agent turns", "Tokens", "Makespan", "CPU per run", "Thrown away", "Loads per run",
	}}
	for _, r := range results {
		median := func(figure func(run) float64) float64 { return bench.Median(bench.Each(r.Runs, figure)) }
		bareLoad := "-"
		if load := median(func(r run) float64 { return r.Coding.BareLoad }); load > 0 {
			bareLoad = duration(load)
		}
		tokens, _ := tokensUsed(r.Runs)
		t = append(t, []string{
			r.Server, duration(unloaded(r.Runs, bench.Sample.TTFT)), bareLoad, spread(bench.Each(chats(r.Runs), bench.Sample.TTFT), duration),
			of(onTime(r.Runs)), spread(bench.Each(chats(r.Runs), bench.Sample.Latency), duration), finished(work(r.Runs)), tokens,
			duration(makespan(r.Runs)), duration(median(func(r run) float64 { return r.Coding.CPU })), percent(thrownAway(r.Runs)),
			loadsPerRun(r.Runs),
		})
	}
	return t
}
