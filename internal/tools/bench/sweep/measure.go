package sweep

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"drayman/internal/tools/bench"
)

// Workload is rounds of requests of one size. A round starts Concurrency requests together and waits for all.
type Workload struct {
	Input       int
	Output      int
	Concurrency int // default 1
	Rounds      int // default 1
	// Seed gives the same prompts again, for paired runs; zero gives new ones.
	Seed int64
	// Texts, if there are any, are users' messages that the requests send in turn, in place of Input random tokens.
	Texts []string
}

// Limits are what a request must keep within to count as good, in milliseconds. Zero is no limit.
type Limits struct {
	TTFT     float64 `json:"ttft_ms,omitempty"`
	PerToken float64 `json:"tpot_ms,omitempty"`
	EndToEnd float64 `json:"e2e_ms,omitempty"`
}

func (l Limits) met(s bench.Sample) bool {
	within := func(value, limit float64) bool { return limit == 0 || value <= limit }
	return within(s.First, l.TTFT) && within(s.PerToken(), l.PerToken) && within(s.Total, l.EndToEnd)
}

// Times are milliseconds. Percentiles are by nearest rank, and all are zero without samples.
type Times struct {
	Mean float64 `json:"mean"`
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P95  float64 `json:"p95"`
	P99  float64 `json:"p99"`
	Max  float64 `json:"max"`
}

func timesOf(ms []float64) Times {
	if len(ms) == 0 {
		return Times{}
	}
	at := func(p float64) float64 { return round(bench.Percentile(ms, p), 3) }
	return Times{round(bench.Mean(ms), 3), at(50), at(90), at(95), at(99), at(100)}
}

// Figures sum up a set of requests. A failed one adds to the time, and to no rate or percentile.
type Figures struct {
	Requests int     `json:"requests"`
	Failed   int     `json:"failed"`
	Good     int     `json:"good"`    // answered within the limits
	Seconds  float64 `json:"seconds"` // from the first request to the end of the last reply

	TTFT     Times `json:"ttft_ms"`
	PerToken Times `json:"tpot_ms"`
	EndToEnd Times `json:"e2e_ms"`

	// Each of these is a count over Seconds.
	RequestRate float64 `json:"requests_per_s"`
	Goodput     float64 `json:"good_requests_per_s"`
	InputRate   float64 `json:"input_tokens_per_s"`
	OutputRate  float64 `json:"output_tokens_per_s"`

	Samples []bench.Sample `json:"samples,omitempty"`
}

// Summarize works out the figures of samples whose At is on one clock.
func Summarize(samples []bench.Sample, limits Limits) Figures {
	f := Figures{Requests: len(samples), Samples: samples}
	var ttft, perToken, endToEnd []float64
	var input, output int
	began, ended := math.Inf(1), 0.0
	for _, s := range samples {
		began, ended = min(began, s.At), max(ended, s.At+s.Total)
		if s.Error != "" {
			f.Failed++
			continue
		}
		if limits.met(s) {
			f.Good++
		}
		if s.PerToken() > 0 {
			perToken = append(perToken, s.PerToken())
		}
		ttft, endToEnd = append(ttft, s.First), append(endToEnd, s.Total)
		input, output = input+s.Prompt, output+s.Output
	}
	f.TTFT, f.PerToken, f.EndToEnd = timesOf(ttft), timesOf(perToken), timesOf(endToEnd)
	if ended > began {
		f.Seconds = round((ended-began)/1000, 6)
		rate := func(n int) float64 { return round(float64(n)*1000/(ended-began), 4) }
		f.RequestRate, f.Goodput, f.InputRate, f.OutputRate = rate(len(ttft)), rate(f.Good), rate(input), rate(output)
	}
	return f
}

func round(v float64, places int) float64 {
	return math.Round(v*math.Pow10(places)) / math.Pow10(places)
}

func freshSeed() int64 { return rand.Int64N(1 << 40) }

// Measure times a workload on a server that has been warmed up. Random prompts are all different, and
// replies may not end early. It stops at the first round with a failure or a cache hit, and returns the
// figures so far with the error.
func (s *Server) Measure(ctx context.Context, w Workload) (Figures, error) {
	w.Concurrency, w.Seed = max(w.Concurrency, 1), cmp.Or(w.Seed, freshSeed())
	var texts []prompt
	for i, text := range w.Texts {
		p, err := s.chat(ctx, ServerTemplate, text)
		if err != nil {
			return Figures{}, err
		}
		if i == 0 || len(p.ids) > w.Input {
			w.Input = max(len(p.ids), 1)
		}
		texts = append(texts, p)
	}
	if err := s.fits(w.Input, w.Output); err != nil {
		return Figures{}, err
	}
	var samples []bench.Sample
	began := time.Now()
	for range max(w.Rounds, 1) {
		var err error
		for _, got := range s.measureRound(ctx, w, texts, len(samples)) {
			got.At = bench.Ms(got.Began.Sub(began))
			samples, err = append(samples, got), cmp.Or(err, failure(got))
		}
		err = cmp.Or(ctx.Err(), err)
		if err != nil {
			return Summarize(samples, Limits{}), err
		}
	}
	return Summarize(samples, Limits{}), nil
}

// measureRound sends one round of requests, which are numbered from first.
func (s *Server) measureRound(ctx context.Context, w Workload, texts []prompt, first int) []bench.Sample {
	prompts, want := make([]prompt, w.Concurrency), reply{limit: w.Output, exact: true, temperature: wild}
	for i := range prompts {
		if texts == nil {
			prompts[i] = s.random(w.Input, w.Seed<<20+int64(first+i))
		} else {
			prompts[i], want.temperature = texts[(first+i)%len(texts)], natural
		}
	}
	return together(w.Concurrency, func(i int) bench.Sample {
		want := want
		want.seed = (w.Seed + int64(first+i)) % math.MaxInt32
		return s.uncached(ctx, prompts[i], want)
	})
}

func (s *Server) fits(input, output int) error {
	if input < 1 || output < 1 {
		return fmt.Errorf("a request needs at least one token in and one out, not %d and %d", input, output)
	}
	if input+output > s.window() {
		return fmt.Errorf("%d tokens in and %d out do not fit the context of %d; ask for fewer, or give the model more", input, output, s.window())
	}
	return nil
}

// sized sends input random tokens and asks for exactly output tokens, sampled
// so that speculation cannot predict them. A cache hit is a failure.
func (s *Server) sized(ctx context.Context, input, output int, seed int64) bench.Sample {
	return s.uncached(ctx, s.random(input, seed), reply{limit: output, exact: true, temperature: wild, seed: seed % math.MaxInt32})
}

func (s *Server) uncached(ctx context.Context, p prompt, want reply) bench.Sample {
	got := s.generate(ctx, p, want)
	if got.Error == "" && s.hit(got) {
		got.Error = fmt.Sprintf("%d of %d prompt tokens came from the prefix cache; use another seed", value(got.Cached), got.Prompt)
	}
	return got
}

func together(n int, call func(i int) bench.Sample) []bench.Sample {
	samples := make([]bench.Sample, n)
	var calls sync.WaitGroup
	for i := range samples {
		calls.Go(func() { samples[i] = call(i) })
	}
	calls.Wait()
	return samples
}
