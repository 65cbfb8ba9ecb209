package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"drayman/internal/tools/bench"
)

// part is one variant of a case, such as one model or one shape of request. It can be run alone, and has its own results.
type part[T any] struct {
	name string
	with T
}

// chosen returns the parts that --parts asks for.
func chosen[T any](h *harness, all []part[T]) ([]part[T], error) {
	var kept []part[T]
	var names []string
	for _, p := range all {
		names = append(names, p.name)
		asked := slices.ContainsFunc(h.parts, func(pattern string) bool {
			matches, _ := path.Match(pattern, p.name) // a malformed pattern matches nothing
			return matches
		})
		if asked {
			kept = append(kept, p)
		}
	}
	if len(kept) == 0 {
		return nil, fmt.Errorf("--parts %s matches none of this case's parts, which are %s", strings.Join(h.parts, ","), strings.Join(names, ", "))
	}
	return kept, nil
}

// eachPart runs the parts that --parts asks for. One that fails does not stop the others.
func eachPart[T any](ctx context.Context, h *harness, all []part[T], run func(T) error) error {
	parts, err := chosen(h, all)
	if err != nil {
		return err
	}
	defer func() { h.part = "" }()
	var failures []error
	for _, p := range parts {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		h.part = p.name
		if err := h.once(ctx, func() error { return run(p.with) }); err != nil {
			h.say("%v", err)
			failures = append(failures, fmt.Errorf("%s: %w", p.name, err))
		}
	}
	return errors.Join(failures...)
}

// byPart splits the results of a case, in the order that measured gives them, into those of each part.
func byPart(results []result) (parts [][]result) {
	for i, r := range results {
		if i == 0 || r.Part != results[i-1].Part {
			parts = append(parts, nil)
		}
		parts[len(parts)-1] = append(parts[len(parts)-1], r)
	}
	return parts
}

// resultOf finds one server's result among those of a part.
func resultOf(results []result, server string) (result, bool) {
	i := slices.IndexFunc(results, func(r result) bool { return r.Server == server })
	if i < 0 {
		return result{}, false
	}
	return results[i], true
}

// record adds a sample to one of the server's series. A failure is an error, since the figure would mean nothing.
func (s *server) record(series string, got bench.Sample) error {
	if s.Series == nil {
		s.Series = map[string][]bench.Sample{}
	}
	s.Series[series] = append(s.Series[series], got)
	return s.require("a request ("+series+")", got)
}

// median is that of one figure over a series.
func (r result) median(series string, figure timing) float64 {
	return bench.Median(bench.Each(r.Series[series], figure))
}

// quickestPeer finds the peer with the lowest time. The name is empty if no peer has one.
func quickestPeer(results []result, time func(result) float64) (name string, best float64) {
	best = math.Inf(1)
	for _, r := range results {
		if ms := time(r); slices.Contains(peers, r.Server) && ms < best {
			name, best = r.Server, ms
		}
	}
	return name, best
}

// judgeSooner judges whether drayman takes at most 1/factor of the best peer's time.
func judgeSooner(figure string, results []result, time func(result) float64, factor float64) verdict {
	target := fmt.Sprintf("%gx sooner than the best peer", factor)
	peer, best := quickestPeer(results, time)
	ours := time(results[0])
	if peer == "" {
		return unmeasured(figure, duration(ours)+"; no peer was run", target)
	}
	measured := fmt.Sprintf("%s, and %s %s", duration(ours), peer, duration(best))
	if ours > 0 { // a difference of two times can drown in their noise
		measured += "; " + times(best/ours)
	}
	return judged(figure, measured, target, ours*factor <= best)
}

// takeTurns gives each round to every server in turn, so that the machine's drift reaches them alike, and then
// keeps their results. A server that fails leaves without a result, and the others go on.
func (h *harness) takeTurns(ctx context.Context, servers []*server, rounds int, play func(s *server, round int) error) error {
	var failures []error
	left := slices.Clone(servers)
	for _, s := range left {
		s.Series = nil
	}
	for round := 0; round < rounds && ctx.Err() == nil; round++ {
		for _, s := range inTurn(left, round) {
			h.say("%s: round %d of %d", s.Server, round+1, rounds)
			if err := play(s, round); err != nil {
				failures = append(failures, err)
				left = slices.DeleteFunc(left, func(other *server) bool { return other == s })
			}
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	for _, s := range left {
		failures = append(failures, h.keep(s.result))
	}
	return errors.Join(failures...)
}
