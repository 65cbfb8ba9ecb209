package estimate

import (
	"math"
	"testing"
	"time"

	"drayman/internal/text/size"
)

const ms = time.Millisecond

// answer plays a worker with 20 ms of overhead, 2 ms a prompt token and 30 ms a further token.
func answer(prompt, limit, output int) Sample {
	decode := time.Duration(max(output-1, 0)) * 30 * ms
	return Sample{Prompt: prompt, MaxTokens: limit, Output: output, Decode: decode, Took: 20*ms + time.Duration(prompt)*2*ms + decode}
}

func TestRun(t *testing.T) {
	for name, c := range map[string]struct {
		seen          []Sample
		prompt, limit int
		want          time.Duration
	}{
		"nothing known":           {nil, 100, 10, 0},
		"longer prompt and reply": {[]Sample{answer(40, 16, 16), answer(400, 16, 16)}, 1000, 64, answer(1000, 64, 64).Took},
		"a limit never reached":   {[]Sample{answer(40, 4096, 90), answer(40, 4096, 110)}, 40, 4096, answer(40, 0, 100).Took},
		"a limit below the usual": {[]Sample{answer(40, 0, 100)}, 40, 5, answer(40, 5, 5).Took},
		"embeddings":              {[]Sample{answer(10, 0, 0), answer(500, 0, 0)}, 250, 0, answer(250, 0, 0).Took},
		"no split reported":       {[]Sample{{Prompt: 5, MaxTokens: 10, Output: 10, Took: time.Second}}, 5, 30, 3 * time.Second},
		"no slope from noise":     {[]Sample{{Prompt: 3, Took: 20 * ms}, {Prompt: 4, Took: 22 * ms}}, 16, 0, 21 * ms},
	} {
		var r Record
		for _, s := range c.seen {
			r.Learn(s)
		}
		if got := r.Run(Work{Prompt: c.prompt, MaxTokens: c.limit}); math.Abs(float64(got-c.want)) > 0.02*float64(c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestLoadFollowsWhatWasSeen(t *testing.T) {
	var r Record
	if small, large := r.Load(0, true), r.Load(20<<30, true); large < small+9*time.Second {
		t.Errorf("guessed %s for no weights and %s for 20 GiB", small, large)
	}
	r.LearnLoad(time.Minute, true)
	for range 40 {
		r.LearnLoad(2*time.Second, true)
	}
	if got := r.Load(20<<30, true); got < 2*time.Second || got > 2100*ms {
		t.Errorf("got %s after many loads of 2s", got)
	}
	if got := r.Load(20<<30, false); got < 20*time.Second {
		t.Errorf("guessed %s for reading 20 GiB from disk", got)
	}
	r.LearnLoad(9*time.Second, false)
	if warm, cold := r.Load(20<<30, true), r.Load(20<<30, false); warm > 2100*ms || cold != 9*time.Second {
		t.Errorf("got %s and %s after one load of 9s from disk", warm, cold)
	}
}

func TestLeft(t *testing.T) {
	var r Record
	r.Learn(answer(100, 0, 11))
	r.Learn(answer(100, 0, 101))
	for _, c := range []struct {
		processed float64
		made      int
		want      time.Duration
	}{
		{0.5, 0, 110*ms + 55*30*ms},
		{1, 21, 80 * 30 * ms},   // it is past the short reply, so the long one is the evidence
		{1, 200, 200 * 30 * ms}, // past both
	} {
		if got := r.Left(Work{Prompt: 100}, c.processed, c.made).Mean; (got - c.want).Abs() > 10*ms {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestLongest(t *testing.T) {
	var cut, ended Record
	cut.Learn(answer(100, 11, 11))
	ended.Learn(answer(100, 0, 11))
	ended.Learn(answer(100, 0, 101))
	for name, c := range map[string]struct {
		record      Record
		limit, made int
		further     time.Duration
	}{
		"the longest reply":                 {ended, 0, 1, 100},
		"held to the limit":                 {ended, 51, 1, 50},
		"past every reply, up to the limit": {ended, 5000, 200, 4800},
		"past every reply, without a limit": {ended, 0, 200, 3000},
		"no reply has ever ended by itself": {cut, 3001, 1, 3000},
	} {
		got := c.record.Left(Work{Prompt: 100, MaxTokens: c.limit}, 1, c.made).Longest
		if want := c.further * 30 * ms; (got - want).Abs() > want/50 {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestOnlyTheNewPartOfAConversationCounts(t *testing.T) {
	var c Conversations
	c.Add([]uint64{1, 2}, 900)
	if continued, other := c.New([]uint64{1, 2, 3, 4}, 1000), c.New([]uint64{1, 5}, 1000); continued != 100 || other != 1000 {
		t.Errorf("got %d for the next turn and %d for another conversation", continued, other)
	}
}

func TestAnOldPeakFades(t *testing.T) {
	r := Record{Peak: size.Pools{size.RAM: 1000}}
	r.EndLife(size.Pools{size.RAM: 100})
	after1 := r.Peak[size.RAM]
	for range 20 {
		r.EndLife(size.Pools{size.RAM: 100})
	}
	if after1 < 800 || r.Peak[size.RAM] != 100 {
		t.Errorf("got %d after one small life, and %d after many", after1, r.Peak[size.RAM])
	}
}

func TestTokensAreSlowerAfterALongPrompt(t *testing.T) {
	var r Record
	decode := func(prompt int) time.Duration { return 20 * (10*ms + time.Duration(prompt)*ms/10) }
	for i := range 12 {
		prompt := 100 + 100*(i%4)
		r.Learn(Sample{Prompt: prompt, MaxTokens: 21, Output: 21, Took: decode(prompt), Decode: decode(prompt)})
	}
	for _, prompt := range []int{100, 400} {
		if got := r.Run(Work{Prompt: prompt, Cached: prompt, MaxTokens: 21}); (got - decode(prompt)).Abs() > 20*ms {
			t.Errorf("after %d tokens: got %s, want %s", prompt, got, decode(prompt))
		}
	}
}
