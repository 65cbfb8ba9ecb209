package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"drayman/internal/tools/bench"
)

// equalTarget is the target of the verdicts that check whether all servers had the same tokens.
const equalTarget = "equal"

// tokenCount is the size of a request, as its server counted it.
type tokenCount struct{ in, out int }

// tokenCounts returns the distinct sizes of the requests that succeeded, for each kind of request in a result.
func (r result) tokenCounts() map[string][]tokenCount {
	kinds := map[string][]bench.Sample{"chats": chats(r.Runs), "work": work(r.Runs)}
	maps.Copy(kinds, r.Series)
	counts := map[string][]tokenCount{}
	for kind, samples := range kinds {
		for _, s := range samples {
			count := tokenCount{s.Prompt, s.Output}
			if s.Error == "" && !slices.Contains(counts[kind], count) {
				counts[kind] = append(counts[kind], count)
			}
		}
	}
	return counts
}

func (c tokenCount) String() string { return fmt.Sprintf("%d in, %d out", c.in, c.out) }

// sizes says how many tokens the requests that succeeded had.
func sizes(samples []bench.Sample) string {
	done := slices.DeleteFunc(slices.Clone(samples), func(s bench.Sample) bool { return s.Error != "" })
	if len(done) == 0 {
		return "-"
	}
	in, out := spanOf(done, func(s bench.Sample) int { return s.Prompt }), spanOf(done, func(s bench.Sample) int { return s.Output })
	return fmt.Sprintf("%s in, %s out", in, out)
}

// judgeEqualWork checks that no peer has a request of a size that drayman did not have. Requests are also checked as they run,
// but a results file can hold runs of different builds of this harness.
func judgeEqualWork(results []result) verdict {
	const figure, target = "Tokens in and out, on all servers", equalTarget
	if len(results) == 1 {
		return unmeasured(figure, "no peer was run", target)
	}
	ours := results[0].tokenCounts()
	var differences []string
	for _, peer := range results[1:] {
		theirs := peer.tokenCounts()
		for _, kind := range slices.Sorted(maps.Keys(ours)) {
			i := slices.IndexFunc(theirs[kind], func(c tokenCount) bool { return !slices.Contains(ours[kind], c) })
			if i >= 0 {
				differences = append(differences, fmt.Sprintf("%s: %s, and drayman: %s", peer.Server, theirs[kind][i], ours[kind][0]))
			}
		}
	}
	if len(differences) > 0 {
		return judged(figure, strings.Join(differences, "; "), target, false)
	}
	return judged(figure, fmt.Sprintf("equal on %d servers", len(results)), target, true)
}
