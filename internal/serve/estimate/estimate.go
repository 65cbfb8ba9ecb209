// Package estimate learns how long a launch takes to load and to answer, and how much memory it uses.
// It is pure: the caller feeds it figures and keeps the result.
package estimate

import (
	"cmp"
	"slices"
	"time"

	"drayman/internal/text/size"
)

const (
	// decay is the factor by which the weight of older samples shrinks with each new one.
	decay = 0.85
	// outputsKept limits the length of Record.Outputs.
	outputsKept = 32
	// Optimistic guesses, in bytes a second, at how fast weights load from memory and from a disk.
	loadRate = 2 << 30
	diskRate = 1 << 30
)

// Record is what is known of one launch. The zero value knows nothing. Its JSON form is stored.
type Record struct {
	Peak size.Pools `json:"peak,omitempty"`
	// Loads, with the weights in the page cache, and ColdLoads, without, are in seconds.
	Loads     Mean  `json:"loads"`
	ColdLoads Mean  `json:"cold_loads"`
	Sleep     Sleep `json:"sleep,omitzero"`
	// Prompt fits the seconds before the first token to the estimated number of uncached prompt tokens.
	Prompt Line `json:"prompt"`
	// Decode is the mean seconds for each token after the first.
	Decode Mean `json:"decode"`
	// Pace fits the seconds for each token after the first to the size of the whole prompt, which it attends to.
	Pace    Line    `json:"pace"`
	Replies Replies `json:"replies,omitzero"`
	// Outputs are replies that belong to no API key, such as a benchmark's. They are used for a key that has none yet.
	Outputs []Reply `json:"outputs,omitempty"`
	// Costs are measured only if drayman chooses the launch's width. The speeds above are then scaled to those of a
	// request that runs alone.
	Costs Costs `json:"costs,omitzero"`
	// Caches says that the worker has been seen to reuse the start of a prompt.
	Caches bool `json:"caches,omitempty"`
	// Restores says whether a restored slot spares the prefill; nil until that has been tried.
	Restores *bool `json:"restores,omitempty"`
}

// Sample is one answered request. Figures that the worker did not report are zero.
type Sample struct {
	Origin    `json:"-"`
	Prompt    int     // tokens, as estimated at admission
	Cached    float64 // the share of it that the worker did not have to process
	MaxTokens int
	Output    int
	Took      time.Duration // on the worker, in all
	Decode    time.Duration // from the first token to the last
	Sharing   `json:"-"`
}

// Clone returns a copy that later learning does not change.
func (r Record) Clone() Record {
	r.Replies, r.Outputs = r.Replies.clone(), slices.Clone(r.Outputs)
	return r
}

// EndLife records the peak memory of a worker that has ended. A higher peak from an earlier worker decays, so that one
// leak does not inflate the estimate forever.
func (r *Record) EndLife(peak size.Pools) {
	faded := size.Pools{}
	for pool, n := range r.Peak {
		faded[pool] = int64(float64(n) * decay)
	}
	r.Peak = faded.Max(peak)
}

// LearnLoad records one load, which began with the weights in the page cache or not.
func (r *Record) LearnLoad(took time.Duration, cached bool) {
	if cached {
		r.Loads.Add(took.Seconds(), 1)
	} else {
		r.ColdLoads.Add(took.Seconds(), 1)
	}
}

// Load returns the expected time to load weights of the given size in bytes, with or without them in the page cache. A
// case that has not been timed is derived from the other one, or else from the size.
func (r *Record) Load(weights int64, cached bool) time.Duration {
	disk := float64(weights) / diskRate
	warm := 0.1 + float64(weights)/loadRate
	if r.Loads.Weight > 0 {
		warm = r.Loads.Value()
	} else if cold := r.ColdLoads.Value(); cold > 0 {
		warm = max(cold-disk, cold/2)
	}
	switch {
	case cached:
		return seconds(warm)
	case r.ColdLoads.Weight > 0:
		return seconds(r.ColdLoads.Value())
	}
	return seconds(warm + disk)
}

// KnowsLoad reports whether a load has ever been timed. Until then Load is a guess from the size of the weights.
func (r *Record) KnowsLoad() bool { return r.Loads.Weight > 0 || r.ColdLoads.Weight > 0 }

// Learn records one answer.
func (r *Record) Learn(s Sample) {
	r.learnSpeeds(r.learnWidth(s))
	if r.Decode.Weight > 0 || s.Output > 0 { // a model that generates no tokens has no lengths to learn
		r.Replies.add(s.Key, s.reply())
	}
}

func (s Sample) reply() Reply {
	return Reply{Tokens: s.Output, Cut: s.MaxTokens > 0 && s.Output >= s.MaxTokens, Prompt: s.Prompt, Turn: s.Turn, Opening: s.Opening}
}

func (r *Record) learnSpeeds(s Sample) {
	decode := min(s.Decode, s.Took)
	if s.Output > 1 {
		if decode == 0 {
			// The worker did not time decoding separately, so every token is assumed to take equally long.
			decode = s.Took * time.Duration(s.Output-1) / time.Duration(s.Output)
		}
		if r.Decode.Add(decode.Seconds(), float64(s.Output-1)); s.Decode > 0 {
			r.Pace.Add(float64(s.Prompt), decode.Seconds()/float64(s.Output-1))
		}
	} else {
		decode = 0
	}
	r.Caches = r.Caches || s.Cached > 0
	r.Prompt.Add(float64(s.Prompt)*(1-s.Cached), (s.Took - decode).Seconds())
}

// Seed records the answers of a benchmark. The tool chose their lengths, so those are used only for a key that has no
// replies of its own. Lengths of a single token are left out.
func (r *Record) Seed(samples []Sample) {
	for _, s := range samples {
		r.learnSpeeds(s)
		if s.Output > 1 {
			r.Outputs = append(r.Outputs, s.reply())
		}
	}
	r.Outputs = slices.Delete(r.Outputs, 0, max(len(r.Outputs)-outputsKept, 0))
}

// FewCallers is how many requests of a class that is not preemptible may always share a cache at once, even if a
// smaller width would give more throughput. It is llama-server's default number of slots.
const FewCallers = 4

// Rough estimates the number of tokens in a text from its size in bytes. Forecasts use it, since it needs no tokenizer.
func Rough(bytes int) int { return (bytes + 3) / 4 }

// Work is a request, as it is known at admission.
type Work struct {
	Origin
	Prompt    int // estimated tokens
	Cached    int // the part of it that is expected to be in the worker's cache
	MaxTokens int
}

// Times forecast a request's time on the worker. All are zero if nothing has been answered yet.
type Times struct {
	Mean   time.Duration // for adding up the work in a queue
	Median time.Duration // for the request's own ETA
	// High is the 90th percentile. It is zero if there are no earlier replies to base it on.
	High time.Duration
	// Longest is the time if the reply grows to the greatest length that is plausible.
	Longest time.Duration
	// Hopeful is set only if the request is so much larger than any timed so far that the other times are guesses. It
	// is the mean time if the learned speeds also hold at this size.
	Hopeful time.Duration
}

// Tokens estimates how many tokens the request will hold in the worker's cache when its reply is complete.
func (r *Record) Tokens(w Work) int {
	const leastReply = 256
	reply := max(int(r.length(w, 0).mean), leastReply)
	if w.MaxTokens > 0 {
		reply = min(reply, w.MaxTokens)
	}
	return w.Prompt + reply
}

// Run is the mean time on the worker.
func (r *Record) Run(w Work) time.Duration { return r.Left(w, 0, 0).Mean }

// Left forecasts the remaining time of a request. processed is the share of its prompt that has been read, and made is
// the number of tokens that it has generated.
func (r *Record) Left(w Work, processed float64, made int) Times {
	until := func(tokens, doubt float64) time.Duration { return r.until(w, processed, made, tokens, doubt) }
	n := r.length(w, made)
	t := Times{Mean: until(n.mean, 0), Median: until(n.median, 0), High: until(n.high, 0), Longest: until(n.longest, 0)}
	if float64(until(n.mean, 1)) > leastDoubt*float64(t.Mean) {
		return Times{
			Mean: until(n.mean, evenDoubt), Median: until(n.median, evenDoubt), High: until(cmp.Or(n.high, n.mean), highShare),
			Longest: until(n.longest, 1), Hopeful: t.Mean,
		}
	}
	if n.high == 0 && t.Longest > t.Mean {
		t.High = 0
	}
	return t
}

// Until is the expected time until the reply is tokens long. processed and made are as for Left.
func (r *Record) Until(w Work, processed float64, made, tokens int) time.Duration {
	return r.until(w, processed, made, float64(tokens), evenDoubt)
}

// until is Until with a given doubt, which doubt.go explains.
func (r *Record) until(w Work, processed float64, made int, tokens, doubt float64) time.Duration {
	if r.Prompt.Weight == 0 {
		return 0
	}
	further := max(tokens-float64(max(made, 1)), 0)
	if made > 0 {
		processed = 1
	}
	const most = 1e8 // seconds, so that a huge `max_tokens` cannot overflow a Duration
	total := r.prefill(w.Prompt-w.Cached, doubt)*(1-processed) + further*r.pace(w.Prompt, doubt)
	return max(seconds(min(total, most)), time.Microsecond)
}

// pace returns the seconds for each token after the first. It stays within a factor of three of the mean, since a slope
// that was learned on short prompts may be noise.
func (r *Record) pace(prompt int, doubt float64) float64 {
	const reach = 3
	if r.Decode.Weight == 0 {
		return r.untimedPace(doubt)
	}
	mean := r.Decode.Value()
	if r.Pace.Weight == 0 {
		return mean
	}
	return min(max(r.Pace.At(float64(prompt)), mean/reach), mean*reach)
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
