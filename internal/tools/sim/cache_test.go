package sim

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"drayman/internal/serve/trace"
)

// cachedScenario has two models that fit one at a time. They read 1,000 tokens a second, and a token takes 1,000 bytes.
func cachedScenario() *Scenario {
	sc := scenario(1)
	for _, name := range []string{"a", "b"} {
		sc.model(name, s, 1000, 100)
		m := sc.Models[name]
		m.SavesPrompts, m.TokenBytes = true, 1000
		sc.Models[name] = m
	}
	sc.Caches = Caches{Bytes: 1e9, Lifetime: time.Hour}
	return sc
}

// askAfter adds a request for a that has 1,000 tokens of its own after a start.
func (sc *Scenario) askAfter(at time.Duration, start *trace.Prefix) *Request {
	r := sc.ask(at, "a", "interactive", start.Len()+1000, 1)
	r.Prefix = &trace.Prefix{Parent: start, Tokens: r.Prompt}
	return r
}

func TestWhatASharedStartSpares(t *testing.T) {
	swap := func(sc *Scenario) { sc.ask(20*s, "b", "interactive", 1, 1) }
	for name, c := range map[string]struct {
		change func(*Scenario)
		cached int64
	}{
		"in the slot":       {func(*Scenario) {}, 4000},
		"after another":     {func(sc *Scenario) { sc.askAfter(20*s, nil) }, 4000},
		"after a swap":      {swap, 4000},
		"for another key":   {func(sc *Scenario) { sc.Requests[1].Key = "other" }, 0},
		"for another model": {func(sc *Scenario) { sc.Requests[1].Model = "b" }, 0},
		"expired":           {func(sc *Scenario) { swap(sc); sc.Caches.Lifetime = 30 * s }, 0},
		"pushed out":        {func(sc *Scenario) { sc.askAfter(20*s, nil); sc.Caches.Bytes = 5_500_000 }, 0},
		"no files":          {func(sc *Scenario) { sc.Caches.Bytes = 0 }, 4000},
		"no files, swapped": {func(sc *Scenario) { swap(sc); sc.Caches.Bytes = 0 }, 0},
		"too slow to reload": {func(sc *Scenario) {
			swap(sc)
			sc.Caches.Bytes = 1e12
			m := sc.Models["a"]
			m.TokenBytes = 1e6
			sc.Models["a"] = m
		}, 0},
	} {
		sc, system := cachedScenario(), &trace.Prefix{Tokens: 4000}
		sc.askAfter(0, system)
		sc.askAfter(time.Minute, system)
		c.change(sc)
		for _, policy := range Policies {
			if got := sc.run(policy).CachedTokens; got != c.cached {
				t.Errorf("%s, under %s: %d tokens were cached, want %d", name, policy, got, c.cached)
			}
		}
	}
}

func TestRequestsAtOnceReadTheirCommonStartOnce(t *testing.T) {
	sc, system := cachedScenario(), &trace.Prefix{Tokens: 4000}
	sc.Settings.Models[0].Slots = 3
	for range 3 {
		sc.askAfter(0, system)
	}
	c := sc.run(Drayman).Classes[0]
	near(t, "all three", c.MakespanMs, 5000+1000+1000)
}

func TestEveryRequestWithAPrefixEnds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sc := cachedScenario()
		sc.Caches.Bytes = rapid.Int64Range(0, 2e7).Draw(t, "disk")
		sc.Settings.Models[0].Slots = rapid.IntRange(1, 4).Draw(t, "slots")
		starts := []*trace.Prefix{nil, {Tokens: 3000}}
		for i := range rapid.IntRange(1, 20).Draw(t, "requests") {
			at := time.Duration(rapid.IntRange(0, 40).Draw(t, fmt.Sprint("at", i))) * s / 2
			r := sc.askAfter(at, rapid.SampledFrom(starts).Draw(t, "start"))
			r.Model, r.Class = rapid.SampledFrom([]string{"a", "a", "b"}).Draw(t, "model"), rapid.SampledFrom([]string{"interactive", "batch"}).Draw(t, "class")
			starts = append(starts, r.Prefix)
		}
		for _, policy := range Policies {
			for _, c := range sc.run(policy).Classes {
				if c.Unfinished > 0 {
					t.Fatalf("%s left %d of %s unfinished", policy, c.Unfinished, c.Class)
				}
			}
		}
	})
}
