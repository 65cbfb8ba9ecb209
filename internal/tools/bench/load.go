package bench

import (
	"context"
	"iter"
	"math/rand/v2"
	"sync"
	"time"

	"drayman/internal/sys/sleep"
)

// Arrivals are times since the start of a run, in order. They may be endless.
type Arrivals = iter.Seq[time.Duration]

// Poisson gives endless arrivals whose gaps are exponential with the given mean. A seed always gives the same ones.
func Poisson(seed uint64, mean time.Duration) Arrivals {
	return func(yield func(time.Duration) bool) {
		r := rand.New(rand.NewPCG(seed, 0))
		for at := time.Duration(0); ; {
			at += time.Duration(r.ExpFloat64() * float64(mean))
			if !yield(at) {
				return
			}
		}
	}
}

// Every gives endless arrivals a fixed gap apart.
func Every(first, gap time.Duration) Arrivals {
	return func(yield func(time.Duration) bool) {
		for at := first; yield(at); {
			at += gap
		}
	}
}

// Take gives the first n arrivals.
func Take(n int, arrivals Arrivals) Arrivals {
	return func(yield func(time.Duration) bool) {
		left := n
		if left <= 0 {
			return
		}
		for at := range arrivals {
			left--
			if !yield(at) || left == 0 {
				return
			}
		}
	}
}

// OpenLoop calls send at each arrival, however many earlier calls are unanswered, so that a slow server
// cannot lighten its own load. It sends until the arrivals or the context end, waits for the calls
// that it began, and returns their samples in order of arrival.
func OpenLoop(ctx context.Context, arrivals Arrivals, send func(i int) Sample) []Sample {
	var calls sync.WaitGroup
	var pending []*Sample
	began := time.Now()
	for at := range arrivals {
		if !sleep.For(ctx, time.Until(began.Add(at))) {
			break
		}
		i, s := len(pending), new(Sample)
		pending = append(pending, s)
		calls.Go(func() {
			sent := Ms(time.Since(began))
			*s = send(i)
			s.At = sent
		})
	}
	calls.Wait()
	samples := make([]Sample, len(pending))
	for i, s := range pending {
		samples[i] = *s
	}
	return samples
}
