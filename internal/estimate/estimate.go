// Package estimate learns how long a launch takes to load and to answer, and how much memory it uses.
// It is pure: the caller feeds it figures and keeps the result.
package estimate

import (
	"slices"
	"time"

	"drayman/internal/size"
)

const (
	// memory is the weight that older samples keep at each new one.
	memory = 0.85
	// outputsKept is how many recent reply lengths are remembered.
	outputsKept = 32
	// stretch is how many times longer a reply might have become, had it not been cut.
	stretch = 16
	// Hopeful guesses, in bytes a second, at how fast weights load from memory and come off a disk.
	loadRate = 2 << 30
	diskRate = 1 << 30
)

// Record is what is known of one launch. The zero value knows nothing. Its JSON form is stored.
type Record struct {
	Peak size.Pools `json:"peak,omitempty"`
	// Loads, with the weights in the page cache, and ColdLoads, without, are in seconds.
	Loads     Mean `json:"loads"`
	ColdLoads Mean `json:"cold_loads"`
	// Prompt is seconds before the first token, against the rough size of the prompt's uncached part.
	Prompt Line `json:"prompt"`
	// Decode is seconds per further token.
	Decode Mean `json:"decode"`
	// Pace is the same against the rough size of the whole prompt, which each further token attends to.
	Pace    Line     `json:"pace"`
	Outputs []Output `json:"outputs,omitempty"`
	// Caches says that the worker has been seen to reuse the start of a prompt.
	Caches bool `json:"caches,omitempty"`
	// Restores says whether a restored slot spares the prefill; nil until that has been tried.
	Restores *bool `json:"restores,omitempty"`
}

// Output is the length of one reply.
type Output struct {
	Tokens int `json:"tokens"`
	// Cut says that the caller's limit ended it, so it says nothing of where the model would have stopped.
	Cut bool `json:"cut,omitempty"`
}

// Sample is one answered request. Figures that the worker did not report are zero.
type Sample struct {
	Prompt    int     // the rough size, as it was known at admission
	Cached    float64 // the share of it that the worker did not have to process
	MaxTokens int
	Output    int
	Took      time.Duration // on the worker, in all
	Decode    time.Duration // from the first token to the last
}

// Clone returns a copy that later learning does not change.
func (r Record) Clone() Record {
	r.Outputs = slices.Clone(r.Outputs)
	return r
}

// EndLife records the peak of a worker that has ended. A higher one from an earlier life fades, so that
// one leak is not held against the launch for good.
func (r *Record) EndLife(peak size.Pools) {
	faded := size.Pools{}
	for pool, n := range r.Peak {
		faded[pool] = int64(float64(n) * memory)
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

// Load is the expected time to load so many bytes of weights. What has not been seen is guessed from what has.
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
	decode := min(s.Decode, s.Took)
	if s.Output > 1 {
		if decode == 0 {
			// The worker gave no split, so every token is taken to cost the same.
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
	if s.Output > 0 {
		r.Outputs = append(r.Outputs, Output{Tokens: s.Output, Cut: s.MaxTokens > 0 && s.Output >= s.MaxTokens})
		r.Outputs = slices.Delete(r.Outputs, 0, max(len(r.Outputs)-outputsKept, 0))
	}
}

// Seed records the answers of a measurement. Their lengths were the tool's choice and not a user's, so
// they count only where nothing else is known, and then only those that went past the first token.
func (r *Record) Seed(samples []Sample) {
	outputs := slices.Clone(r.Outputs)
	for _, s := range samples {
		r.Learn(s)
		r.Outputs = slices.DeleteFunc(r.Outputs, func(o Output) bool { return o.Tokens <= 1 })
	}
	if len(outputs) > 0 {
		r.Outputs = outputs
	}
}

// MediaTokens stands for an inline image or sound, whose size says little of its tokens.
const MediaTokens = 512

// Rough is the tokens that admission takes so many bytes of text for. Estimates go by it, since it needs no tokenizer.
func Rough(bytes int) int { return (bytes + 3) / 4 }

// Work is the size of a request, as it is known at admission.
type Work struct {
	Prompt    int // rough
	Cached    int // the part of it that is expected to be in the worker's cache
	MaxTokens int
}

// Run is the expected time on the worker, or zero if nothing has been answered yet.
func (r *Record) Run(w Work) time.Duration { return r.Left(w, 0, 0) }

// Left is Run for a request that has already processed a share of its prompt and made some tokens.
func (r *Record) Left(w Work, processed float64, made int) time.Duration {
	return r.until(w, processed, made, r.output(w.MaxTokens, made))
}

// Longest is Left if the reply goes on as far as there is any reason to think that it might.
func (r *Record) Longest(w Work, processed float64, made int) time.Duration {
	return r.until(w, processed, made, r.longestOutput(w.MaxTokens, made))
}

// Until is the usual time for a request that has come so far to reach so many tokens.
func (r *Record) Until(w Work, processed float64, made, tokens int) time.Duration {
	return r.until(w, processed, made, float64(tokens))
}

// until is the time that a reply needs to reach so many tokens.
func (r *Record) until(w Work, processed float64, made int, tokens float64) time.Duration {
	if r.Prompt.Weight == 0 {
		return 0
	}
	further := max(tokens-float64(max(made, 1)), 0)
	if made > 0 {
		processed = 1
	}
	return max(seconds(r.Prompt.At(float64(w.Prompt-w.Cached))*(1-processed)+further*r.pace(w.Prompt)), time.Microsecond)
}

// pace is the seconds for each further token. It stays near the mean, since a slope that was learned on
// short prompts may be noise.
func (r *Record) pace(prompt int) float64 {
	const reach = 3
	mean := r.Decode.Value()
	if r.Pace.Weight == 0 {
		return mean
	}
	return min(max(r.Pace.At(float64(prompt)), mean/reach), mean*reach)
}

// output is the expected length of a reply that has reached so many tokens: the mean of the recent ones
// that went further. One that was cut counts as reaching this limit too, up to some times its own
// length, since a limit far above anything seen is a safeguard and not a plan. A reply that has gone
// further than all of them is taken to be half done.
func (r *Record) output(limit, made int) float64 {
	sum, count := 0, 0
	for _, o := range r.Outputs {
		n := o.Tokens
		if limit > 0 && o.Cut {
			n *= stretch
		}
		if limit > 0 {
			n = min(n, limit)
		}
		if n > made {
			sum, count = sum+n, count+1
		}
	}
	switch {
	case count > 0:
		return float64(sum) / float64(count)
	case limit > 0:
		return float64(min(2*made, limit))
	}
	return float64(2 * made)
}

// longestOutput is the length of the longest recent reply. If no reply that went further than this one ended by
// itself, nothing is known of where the model stops, and only the limit bounds it.
func (r *Record) longestOutput(limit, made int) float64 {
	longest, ended := 0, false
	for _, o := range r.Outputs {
		if o.Cut {
			longest = max(longest, o.Tokens*stretch)
		} else if o.Tokens > made {
			longest, ended = max(longest, o.Tokens), true
		}
	}
	switch {
	case ended && limit > 0:
		return float64(min(longest, limit))
	case limit > 0:
		return float64(limit)
	case ended:
		return float64(longest)
	}
	return float64(max(longest, made*stretch))
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
