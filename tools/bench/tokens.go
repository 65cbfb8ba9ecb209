package main

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/tools/bench"
)

const (
	tokenSeconds = 100 // which --samples replaces
	// replyTokens is few, so that the two calls of a pair meet the machine in the same mood.
	replyTokens = 16
)

// tokenPairs are the times of equal replies. Direct[i] and Through[i] were taken together.
type tokenPairs struct {
	Direct  []float64 `json:"direct_ms"`
	Through []float64 `json:"through_ms"`
}

func (h *harness) tokens(ctx context.Context) error {
	if !slices.Contains(h.servers, drayman) {
		return nil
	}
	m, err := h.realModel(ctx)
	if err != nil {
		return err
	}
	c := ask(m.name, user("Tell a long story about a horse that pulls a cart."), replyTokens)
	c.cache = true // so that nearly all of the time goes to the output
	req := c.request()
	return h.withDrayman(ctx, setup{models: []model{m}}, func(s *server) error {
		if err := s.require("the first request", s.call(ctx, req)); err != nil {
			return err
		}
		worker, err := s.onlyWorker()
		if err != nil {
			return err
		}
		length := time.Duration(cmp.Or(h.samples, tokenSeconds)) * time.Second
		h.say("pairs of %d tokens for %s", replyTokens, length)
		var pairs tokenPairs
		for began := time.Now(); time.Since(began) < length || len(pairs.Direct) < 2; {
			var straight, through bench.Sample
			if len(pairs.Direct)%2 == 0 {
				straight, through = bench.Call(ctx, worker, req), s.call(ctx, req)
			} else {
				through, straight = s.call(ctx, req), bench.Call(ctx, worker, req)
			}
			if err := s.require("a request", straight, through); err != nil {
				return err
			}
			if straight.Output != replyTokens || through.Output != replyTokens || straight.Text != through.Text {
				return fmt.Errorf("the replies of a pair differ, or are short: %q and %q", straight.Text, through.Text)
			}
			pairs.Direct, pairs.Through = append(pairs.Direct, straight.Total), append(pairs.Through, through.Total)
		}
		return h.keepOwn(pairs)
	})
}

// onlyWorker finds the socket of the one worker that drayman has started.
func (s *server) onlyWorker() (launch.Endpoint, error) {
	var sockets []string
	err := filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type()&fs.ModeSocket != 0 && entry.Name() != "control.sock" {
			sockets = append(sockets, path)
		}
		return err
	})
	if err != nil || len(sockets) != 1 {
		return launch.Endpoint{}, cmp.Or(err, fmt.Errorf("one worker's socket was expected, but there are %q", sockets))
	}
	return launch.Endpoint{Socket: sockets[0]}, nil
}

// share is the median of the pairs' ratios of speed, and its 95% interval, which assumes no distribution.
func (p tokenPairs) share() (median, low, high float64) {
	ratios := slices.Clone(p.Direct)
	for i := range ratios {
		ratios[i] /= p.Through[i]
	}
	reach := min(98/math.Sqrt(float64(len(ratios))), 50) // in percentiles: 1.96 times the binomial's deviation
	return bench.Median(ratios), bench.Percentile(ratios, 50-reach), bench.Percentile(ratios, 50+reach)
}

func (p tokenPairs) String() string {
	median, low, high := p.share()
	return fmt.Sprintf("%s (95%% interval %s to %s, %d pairs)", percent(median), percent(low), percent(high), len(p.Direct))
}

func judgeTokens(results []result) []verdict {
	p := ownSamples[tokenPairs](results)
	median, _, _ := p.share()
	return []verdict{judged("Tokens a second through drayman, over direct", p.String(), "at least 99%", median >= 0.99)}
}

func tokensTable(results []result) table {
	p := ownSamples[tokenPairs](results)
	speed := func(ms []float64) string { return number("%.1f", replyTokens/bench.Median(ms)*1000) }
	return table{{"Direct, tokens a second", "Through drayman", "Median ratio of a pair"}, {speed(p.Direct), speed(p.Through), p.String()}}
}
