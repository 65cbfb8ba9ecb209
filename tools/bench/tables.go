package main

import (
	"fmt"
	"slices"
	"strings"

	"drayman/internal/tools/bench"
)

// table is rows of cells, the heading first.
type table [][]string

func (t table) String() string {
	if len(t) < 2 {
		return ""
	}
	var out strings.Builder
	for i, row := range t {
		fmt.Fprintf(&out, "| %s |\n", strings.Join(row, " | "))
		if i == 0 {
			out.WriteString(strings.Repeat("|---", len(row)) + "|\n")
		}
	}
	return out.String() + "\n"
}

// spread is the median, p95 and maximum.
func spread(values []float64, format func(float64) string) string {
	return format(bench.Median(values)) + " / " + format(p95(values)) + " / " + format(bench.Percentile(values, 100))
}

func loadsPerRun(runs []run) string {
	return number("%g", bench.Median(bench.Each(runs, func(r run) float64 { return float64(r.Loads) })))
}

func overheadTable(results []result) table {
	t := table{{
		"Server", "Bare start", "Cold request", "Added: median (quartiles)", "Direct call", "Added when warm: median / p99",
		"Queue: median / p99", "Memory: at start / after", "After: private / file-backed",
	}}
	for _, r := range results {
		o := r.Overhead
		cold, warm := added(o.Cold, o.Bare), added(o.Warm, o.Direct)
		t = append(t, []string{
			r.Server, duration(bench.Median(o.Bare)), duration(bench.Median(o.Cold)),
			fmt.Sprintf("%s (%s to %s)", duration(bench.Median(cold)), duration(bench.Percentile(cold, 25)), duration(bench.Percentile(cold, 75))),
			duration(bench.Median(o.Direct)), duration(bench.Median(warm)) + " / " + duration(bench.Percentile(warm, 99)),
			duration(bench.Median(o.Queue)) + " / " + duration(bench.Percentile(o.Queue, 99)),
			mebibytes(o.ResidentAtStart) + " / " + mebibytes(o.ResidentAfter),
			mebibytes(o.ResidentAfter-o.FileBackedAfter) + " / " + mebibytes(o.FileBackedAfter),
		})
	}
	return t
}

func mixedTable(results []result) table {
	t := table{{
		"Server", "Summaries arrive", "Seeds", "Unloaded", "Chat: median / p95 / max", "Within 3x", "p95 over unloaded (apart)",
		"Chats answered", "Summaries finished", "Makespan", "Loads per run",
	}}
	row := func(server, arrival string, runs []run) {
		slow := slowdowns(runs, bench.Sample.Latency)
		t = append(t, []string{
			server, arrival, fmt.Sprint(len(runs)), duration(unloaded(runs, bench.Sample.Latency)),
			spread(bench.Each(chats(runs), bench.Sample.Latency), duration), of(bench.Within(slow, 3), len(slow)),
			fmt.Sprintf("%s (%s)", times(p95(slow)), times(p95(slowdowns(apart(runs), bench.Sample.Latency)))),
			finished(chats(runs)), finished(work(runs)), duration(makespan(runs)),
			loadsPerRun(runs),
		})
	}
	for _, r := range results {
		if !slices.ContainsFunc(r.Runs, func(one run) bool { return one.Arrival == trickle }) {
			row(r.Server, burst, r.Runs)
			continue
		}
		row("**"+r.Server+"**", "both, pooled", r.Runs)
		for _, arrival := range []string{burst, trickle} {
			row("", arrival, slices.DeleteFunc(slices.Clone(r.Runs), func(one run) bool { return one.Arrival != arrival }))
		}
	}
	return t
}

func sharedTable(results []result, what string, of timing, background string) table {
	t := table{{"Server", "Answered", "Unloaded", what + ": median / p95 / max", "Over unloaded: median / p95 / max", "p95 apart", background, "Per minute"}}
	for _, r := range results {
		t = append(t, []string{
			r.Server, finished(chats(r.Runs)), duration(unloaded(r.Runs, of)), spread(bench.Each(chats(r.Runs), of), duration),
			spread(slowdowns(r.Runs, of), times), times(p95(slowdowns(apart(r.Runs), of))), finished(work(r.Runs)), number("%.0f", rate(r.Runs)),
		})
	}
	return t
}

func agentsTable(results []result) table {
	t := sharedTable(results, "First token", bench.Sample.TTFT, "Agent turns")
	t[0] = append(t[0], "Cache kept")
	for i, r := range results {
		cell := "not reported"
		if kept, turns, reported := cachesKept(r.Runs); reported {
			cell = of(kept, turns)
		}
		t[i+1] = append(t[i+1], cell)
	}
	return t
}

func ragTable(results []result) table {
	return sharedTable(results, "Question", bench.Sample.Latency, "Indexing batches")
}

func identicalTable(results []result) table {
	t := table{{"Model", "Tries", "Identical, by eviction", "Identical, by slot", "Of these, cut in the prompt", "Identical, not interrupted"}}
	for _, set := range results[0].Trials {
		same := func(keep func(trial) bool) string {
			return of(set.count(func(t trial) bool { return keep(t) && t.Identical }), set.count(keep))
		}
		t = append(t, []string{
			set.Model, fmt.Sprint(len(set.Trials)),
			same(func(t trial) bool { return t.Interrupted && t.Means == byEviction }),
			same(func(t trial) bool { return t.Interrupted && t.Means == bySlot }),
			same(func(t trial) bool { return t.Interrupted && t.After == 0 }),
			same(func(t trial) bool { return !t.Interrupted }),
		})
	}
	return t
}

func etaTable(results []result) table {
	t := table{{"Requests", "Error: median / p95 / max", "Within the ETA", "Within 1.5x", "Within 2x"}}
	row := func(name string, samples []bench.Sample) {
		if len(samples) > 0 {
			t = append(t, []string{name, spread(etaErrors(samples), percent), withinETA(samples, 1), withinETA(samples, 1.5), withinETA(samples, 2)})
		}
	}
	const noticeable = 50 // ms
	row("Known length, every 4 s", results[0].Known)
	row("Of these, those that queued or swapped", slices.DeleteFunc(slices.Clone(results[0].Known), func(s bench.Sample) bool {
		return s.Queue == nil || *s.Queue+s.Load < noticeable
	}))
	row("Known length, every 2 s", results[0].Saturated)
	row("Unknown length, "+realName, results[0].Unknown)
	return t
}
