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
	// readRate is a hopeful guess at how fast weights load, in bytes a second.
	readRate = 2 << 30
)

// Record is what is known of one launch. The zero value knows nothing. Its JSON form is stored.
type Record struct {
	Peak size.Pools `json:"peak,omitempty"`
	// Loads is in seconds.
	Loads Mean `json:"loads"`
	// Prompt is seconds before the first token, against the rough size of the prompt.
	Prompt Line `json:"prompt"`
	// Decode is seconds per further token.
	Decode  Mean     `json:"decode"`
	Outputs []Output `json:"outputs,omitempty"`
}

// Output is the length of one reply.
type Output struct {
	Tokens int `json:"tokens"`
	// Cut says that the caller's limit ended it, so it says nothing of where the model would have stopped.
	Cut bool `json:"cut,omitempty"`
}

// Sample is one answered request. Figures that the worker did not report are zero.
type Sample struct {
	Prompt    int // the rough size, as it was known at admission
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

// LearnLoad records one load.
func (r *Record) LearnLoad(took time.Duration) { r.Loads.Add(took.Seconds(), 1) }

// Load is the expected time to load. Until one has been seen it is guessed from the size of the weights.
func (r *Record) Load(weights int64) time.Duration {
	if r.Loads.Weight > 0 {
		return seconds(r.Loads.Value())
	}
	return 100*time.Millisecond + seconds(float64(weights)/readRate)
}

// Learn records one answer.
func (r *Record) Learn(s Sample) {
	decode := min(s.Decode, s.Took)
	if s.Output > 1 {
		if decode == 0 {
			// The worker gave no split, so every token is taken to cost the same.
			decode = s.Took * time.Duration(s.Output-1) / time.Duration(s.Output)
		}
		r.Decode.Add(decode.Seconds(), float64(s.Output-1))
	} else {
		decode = 0
	}
	r.Prompt.Add(float64(s.Prompt), (s.Took - decode).Seconds())
	if s.Output > 0 {
		r.Outputs = append(r.Outputs, Output{Tokens: s.Output, Cut: s.MaxTokens > 0 && s.Output >= s.MaxTokens})
		r.Outputs = slices.Delete(r.Outputs, 0, max(len(r.Outputs)-outputsKept, 0))
	}
}

// Run is the expected time on the worker, or zero if nothing has been answered yet.
func (r *Record) Run(prompt, maxTokens int) time.Duration {
	if r.Prompt.Weight == 0 {
		return 0
	}
	further := max(r.output(maxTokens)-1, 0)
	return max(seconds(r.Prompt.At(float64(prompt))+further*r.Decode.Value()), time.Microsecond)
}

// output is the expected length of a reply. One that was cut counts as reaching this limit too, up to a
// few times its own length: a limit far above anything seen is a safeguard, not a plan.
func (r *Record) output(limit int) float64 {
	const stretch = 16
	sum := 0
	for _, o := range r.Outputs {
		n := o.Tokens
		if limit > 0 {
			if o.Cut {
				n *= stretch
			}
			n = min(n, limit)
		}
		sum += n
	}
	return float64(sum) / float64(max(len(r.Outputs), 1))
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
