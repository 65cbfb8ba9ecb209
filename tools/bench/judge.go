package main

import (
	"fmt"
	"math"

	"drayman/internal/tools/bench"
)

// verdict is one figure of drayman's against its target. Each judge gets a case's results, drayman's first.
type verdict struct{ figure, measured, target, outcome string }

func judged(figure, measured, target string, met bool) verdict {
	if met {
		return verdict{figure, measured, target, "met"}
	}
	return verdict{figure, measured, target, "**missed**"}
}

func (v verdict) met() bool { return v.outcome == "met" }

func (v verdict) missed() bool { return v.outcome == "**missed**" }

func reported(figure, measured string) verdict { return verdict{figure, measured, "none", "reported"} }

func unmeasured(figure, why, target string) verdict {
	return verdict{figure, why, target, "not measured"}
}

func judgeOverhead(results []result) []verdict {
	o := results[0].Overhead
	cold, warm, queue := bench.Median(added(o.Cold, o.Bare)), bench.Median(added(o.Warm, o.Direct)), bench.Percentile(o.Queue, 99)
	return []verdict{
		judged("Cold request over the engine's own start, median", fmt.Sprintf("%s (%d pairs)", duration(cold), len(o.Cold)), "at most 15 ms", cold <= 15),
		judged("Warm wait in the queue, p99", duration(queue), "under 1 ms", queue < 1),
		judged("Warm latency added, median", duration(warm), "under 1 ms", warm < 1),
		judged("Idle memory at start", mebibytes(o.ResidentAtStart), "under 64 MiB", o.ResidentAtStart < 64<<20),
		judged("Idle memory after serving", mebibytes(o.ResidentAfter), "under 64 MiB", o.ResidentAfter < 64<<20),
	}
}

const noPeer = "no peer finished its background work"

// belowBestPeer says how many times lower drayman's time is than the best peer's. The text is empty if there is no such peer.
func belowBestPeer(results []result, figure func([]run) float64) (text string, ratio float64) {
	peer, best := bestPeer(results, figure)
	if peer == "" {
		return "", 0
	}
	ours := figure(results[0].Runs)
	return fmt.Sprintf("%s; %s lower than %s's %s", duration(ours), times(best/ours), peer, duration(best)), best / ours
}

func judgeOneFits(results []result) []verdict {
	runs := results[0].Runs
	slow := slowdowns(runs, bench.Sample.Latency)
	quick := bench.Within(slow, 3)
	const figure, target = "Chat p95 against the best peer that finished its summaries", "at least 10x lower"
	tail := unmeasured(figure, noPeer, target)
	if text, ratio := belowBestPeer(results, chatP95); text != "" {
		tail = judged(figure, text, target, ratio >= 10)
	}
	verdicts := []verdict{judged("Chats within 3x unloaded", of(quick, len(slow)), "95%", quick > 0 && quick*100 >= len(slow)*95), tail}
	for _, peer := range results[1:] {
		if done, ours, theirs := work(peer.Runs), chatP95(runs), chatP95(peer.Runs); succeeded(done) < len(done) && !math.IsInf(theirs, 0) {
			verdicts = append(verdicts, judged(fmt.Sprintf("Chat p95 against %s, which finished %s summaries", peer.Server, finished(done)),
				fmt.Sprintf("%s lower than its %s", times(theirs/ours), duration(theirs)), target, theirs/ours >= 10))
		}
	}
	return append(verdicts, judgeFinished(results), judgeMakespan(results, 2), judgeEqualWork(results))
}

func judgeFinished(results []result) verdict {
	done := work(results[0].Runs)
	return judged("Summaries finished", finished(done), "all", succeeded(done) == len(done))
}

func judgeBusy(results []result) []verdict {
	return []verdict{judgeFinished(results), judgeEqualWork(results)}
}

func judgeMakespan(results []result, most float64) verdict {
	const figure = "Median makespan against the best peer"
	target, ours := fmt.Sprintf("within %gx", most), makespan(results[0].Runs)
	peer, best := bestPeer(results, makespan)
	if peer == "" {
		return unmeasured(figure, noPeer, target)
	}
	return judged(figure, fmt.Sprintf("%s; %s %s's %s", duration(ours), times(ours/best), peer, duration(best)), target, ours/best <= most)
}

func judgeLong(results []result) []verdict {
	runs := results[0].Runs
	slow := slowdowns(runs, bench.Sample.Latency)
	return []verdict{
		reported("Chats within 3x unloaded", of(bench.Within(slow, 3), len(slow))),
		reported("Summaries finished, and their makespan", finished(work(runs))+", "+duration(makespan(runs))),
		judgeEqualWork(results),
	}
}

func judgeSlowdown(figure string, runs []run, t timing, most float64) verdict {
	slow := slowdowns(runs, t)
	return judged(figure, fmt.Sprintf("%s (%d chats)", times(p95(slow)), len(slow)), fmt.Sprintf("within %gx", most), p95(slow) <= most)
}

func judgeBothFit(results []result) []verdict {
	return []verdict{
		judgeSlowdown("Chat p95 over unloaded", results[0].Runs, bench.Sample.Latency, 1.25),
		judgeFinished(results), judgeMakespan(results, 1.15), judgeEqualWork(results),
	}
}

func judgeAgents(results []result) []verdict {
	kept, turns, _ := cachesKept(results[0].Runs)
	return []verdict{
		judgeSlowdown("First token p95 over unloaded", results[0].Runs, bench.Sample.TTFT, 2),
		judged("Agent turns that kept their prompt cache", of(kept, turns), "all", turns > 0 && kept == turns),
	}
}

func judgeRAG(results []result) []verdict {
	done := work(results[0].Runs)
	return []verdict{
		judgeSlowdown("Whole question p95 over unloaded", results[0].Runs, bench.Sample.Latency, 1.5),
		judged("Indexing batches finished", finished(done), "all", succeeded(done) == len(done)),
		judgeEqualWork(results),
	}
}

func judgeIdentical(results []result) (verdicts []verdict) {
	for _, set := range results[0].Trials {
		figure := "Interrupted outputs that are identical: " + set.Model
		if set.Skipped != "" {
			verdicts = append(verdicts, unmeasured(figure, set.Skipped, "all"))
			continue
		}
		cut := set.count(func(t trial) bool { return t.Interrupted })
		same := set.count(func(t trial) bool { return t.Interrupted && t.Identical })
		if set.Defaults {
			verdicts = append(verdicts, reported(figure, of(same, cut)))
			continue
		}
		// A wrong output is a miss even if its interruption was not proved.
		met := cut >= set.Wanted && set.count(func(t trial) bool { return !t.Identical }) == 0
		verdicts = append(verdicts, judged(figure, of(same, cut), of(set.Wanted, set.Wanted), met))
	}
	return verdicts
}

func judgeETA(results []result) []verdict {
	judge := func(figure string, samples []bench.Sample) verdict {
		off := bench.Median(etaErrors(samples))
		return judged(figure, fmt.Sprintf("%s (%d requests)", percent(off), len(samples)), "under 15%", off < 0.15)
	}
	verdicts := []verdict{judge("Median error, known length, a request every 4 s", results[0].Known), judge("The same every 2 s, which saturates the machine", results[0].Saturated)}
	unknown := bench.Median(etaErrors(results[0].Unknown))
	const figure = "Unknown length: median error, and finished within 1.5x the ETA"
	if math.IsNaN(unknown) {
		return append(verdicts, unmeasured(figure, realName+" was not run", "none"))
	}
	return append(verdicts, reported(figure, percent(unknown)+", "+withinETA(results[0].Unknown, 1.5)))
}
