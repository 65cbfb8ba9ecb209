package main

import (
	"fmt"
	"math"
	"slices"

	"drayman/internal/tools/bench"
)

// timing is the time of a sample that a case is about.
type timing = func(bench.Sample) float64

func pool[T any](runs []run, part func(run) []T) (all []T) {
	for _, r := range runs {
		all = append(all, part(r)...)
	}
	return all
}

func chats(runs []run) []bench.Sample {
	return pool(runs, func(r run) []bench.Sample { return r.Chats })
}

func work(runs []run) []bench.Sample { return pool(runs, func(r run) []bench.Sample { return r.Work }) }

func (r run) unloaded(t timing) float64 { return bench.Median(bench.Each(r.Baseline, t)) }

func unloaded(runs []run, t timing) float64 {
	return bench.Median(bench.Each(runs, func(r run) float64 { return r.unloaded(t) }))
}

// slowdowns has each chat's time over the unloaded median of its own run.
func slowdowns(runs []run, t timing) []float64 {
	return pool(runs, func(r run) []float64 {
		return bench.Each(r.Chats, func(s bench.Sample) float64 { return t(s) / r.unloaded(t) })
	})
}

// apart keeps the chats that were not due while another was being answered at unloaded speed. It depends
// on the arrivals, not on how late the server was, and so shows what the background work alone costs.
func apart(runs []run) (kept []run) {
	for _, r := range runs {
		all, span := r.Chats, r.unloaded(bench.Sample.Latency)
		r.Chats = nil
		for i, s := range all {
			if (i == 0 || s.At-all[i-1].At > span) && (i == len(all)-1 || all[i+1].At-s.At > span) {
				r.Chats = append(r.Chats, s)
			}
		}
		kept = append(kept, r)
	}
	return kept
}

func p95(values []float64) float64 { return bench.Percentile(values, 95) }

func chatP95(runs []run) float64 { return p95(bench.Each(chats(runs), bench.Sample.Latency)) }

// makespan is the median time until a run's last summary ended. That is never, if one failed.
func makespan(runs []run) float64 {
	return bench.Median(bench.Each(runs, func(r run) float64 {
		return bench.Percentile(bench.Each(r.Work, func(s bench.Sample) float64 { return s.At + s.Latency() }), 100)
	}))
}

// rate is how many background requests were answered in a minute.
func rate(runs []run) float64 {
	var ms float64
	for _, r := range runs {
		ms += bench.Percentile(bench.Each(r.Work, func(s bench.Sample) float64 { return s.At + s.Total }), 100)
	}
	return float64(succeeded(work(runs))) / ms * 60_000
}

func succeeded(samples []bench.Sample) int {
	return bench.Within(bench.Each(samples, bench.Sample.Latency), math.MaxFloat64)
}

func finished(samples []bench.Sample) string { return of(succeeded(samples), len(samples)) }

// cachesKept counts the agents' later turns, and those that found their previous prompt cached. reported
// is whether the server gives such a figure.
func cachesKept(runs []run) (kept, turns int, reported bool) {
	for _, r := range runs {
		for i, reusable := range r.Reusable {
			cached := r.Work[i].Cached
			reported = reported || cached != nil
			if reusable == 0 {
				continue
			}
			turns++
			if cached != nil && *cached >= reusable {
				kept++
			}
		}
	}
	return kept, turns, reported
}

// bestPeer finds the lowest figure among the peers that finished all their background work.
func bestPeer(results []result, figure func([]run) float64) (name string, best float64) {
	best = math.NaN()
	for _, r := range results {
		done := work(r.Runs)
		if v := figure(r.Runs); slices.Contains(peers, r.Server) && succeeded(done) == len(done) && (math.IsNaN(best) || v < best) {
			name, best = r.Server, v
		}
	}
	return name, best
}

// added has the differences of paired times.
func added(with, without []float64) []float64 {
	more := slices.Clone(with)
	for i := range more {
		more[i] -= without[i]
	}
	return more
}

// etaErrors has each promise's error as a share of the true time. A failure, or no promise, is infinitely wrong.
func etaErrors(samples []bench.Sample) []float64 {
	return bench.Each(samples, func(s bench.Sample) float64 {
		if s.Error != "" || s.ETA == 0 {
			return math.Inf(1)
		}
		return math.Abs(s.ETA-s.Total) / s.Total
	})
}

func withinETA(samples []bench.Sample, factor float64) string {
	late := bench.Each(samples, func(s bench.Sample) float64 { return s.Latency() / s.ETA })
	return of(bench.Within(late, factor), len(samples))
}

func (t trialSet) count(keep func(trial) bool) (n int) {
	for _, one := range t.Trials {
		if keep(one) {
			n++
		}
	}
	return n
}

func of(n, all int) string { return fmt.Sprintf("%d of %d", n, all) }

// number formats a figure that may be missing, or infinite because requests failed.
func number(format string, v float64) string {
	switch {
	case math.IsNaN(v):
		return "-"
	case math.IsInf(v, 0):
		return "failed"
	}
	return fmt.Sprintf(format, v)
}

func duration(ms float64) string {
	switch size := math.Abs(ms); {
	case size < 10:
		return number("%.2f ms", ms)
	case size < 1000:
		return number("%.0f ms", ms)
	case size < 10_000:
		return number("%.2f s", ms/1000)
	}
	return number("%.1f s", ms/1000)
}

func times(ratio float64) string {
	if ratio < 10 {
		return number("%.2fx", ratio)
	}
	return number("%.1fx", ratio)
}

func percent(share float64) string { return number("%.1f%%", 100*share) }

func mebibytes(n int64) string { return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20)) }
