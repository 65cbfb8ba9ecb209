package sweep

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"drayman/internal/serve/trace"
	"drayman/internal/sys/sleep"
	"drayman/internal/tools/bench"
)

// schedule is an open-loop load, with all its arrivals planned in advance.
type schedule struct {
	Load
	at            []time.Duration
	input, output []int
}

func (s *schedule) add(at time.Duration, input, output int) {
	s.at, s.input, s.output = append(s.at, at), append(s.input, input), append(s.output, output)
}

func (s *schedule) length() time.Duration { return s.at[len(s.at)-1] }

func (s *schedule) cutShort() bool {
	for i, got := range s.Samples {
		if got.Error == "" && got.Output < s.output[i]*9/10 {
			return true
		}
	}
	return false
}

// readTrace returns the schedule of --trace, or nil if there is none.
func (o *Options) readTrace(ctx context.Context) (*schedule, error) {
	if o.Trace == "" {
		return nil, nil
	}
	read, err := trace.Load(ctx, o.Trace, trace.Options{Span: time.Duration(float64(o.Duration) * cmp.Or(o.Speed, 1))})
	if err != nil {
		return nil, err
	}
	rows := read.Arrivals
	s := &schedule{Load: Load{Name: filepath.Base(o.Trace), Arrivals: "trace", Limits: o.Limits}}
	for i, row := range rows {
		at := time.Duration(float64(row.At.Sub(rows[0].At)) / cmp.Or(o.Speed, 1))
		if i == o.Requests && i > 0 || o.Duration > 0 && at > o.Duration {
			break
		}
		s.add(at, max(cmp.Or(row.Prompt, row.Rough), 1), max(cmp.Or(value(o.OutputTokens), row.Output), 1))
	}
	if len(s.at) > maxRequests {
		return nil, fmt.Errorf("%s has %d requests, and a run takes %d; play its start with --requests or --duration", o.Trace, len(s.at), maxRequests)
	}
	if s.length() > 0 {
		s.Rate = round(float64(len(s.at)-1)/s.length().Seconds(), 4)
	}
	return s, nil
}

// schedules plans the open-loop loads. It fails if a request would not fit in
// the server's context.
func (o *Options) schedules(server *Server, played *schedule) (all []schedule, err error) {
	if played != nil {
		for i := range played.at {
			if err := server.fits(played.input[i], played.output[i]); err != nil {
				return nil, fmt.Errorf("%s, request %d in order of time: %w", o.Trace, i+1, err)
			}
		}
		return []schedule{*played}, nil
	}
	input, output := cmp.Or(o.InputTokens, min(512, server.window()/2)), cmp.Or(*o.OutputTokens, min(128, server.window()/4))
	for _, rate := range o.Rates {
		if err := server.fits(input, output); err != nil {
			return nil, err
		}
		gap := time.Duration(float64(time.Second) / rate)
		arrivals := bench.Poisson(uint64(*o.Seed), gap)
		if o.Arrivals == Even {
			arrivals = bench.Every(0, gap)
		}
		count := max(int(math.Ceil(rate*30)), 10)
		if o.Duration > 0 {
			count = int(math.Ceil(rate * o.Duration.Seconds()))
		}
		count = cmp.Or(o.Requests, count)
		if count > maxRequests {
			return nil, fmt.Errorf("--rate %v would send %d requests, and a run takes %d; give --requests or a shorter --duration", rate, count, maxRequests)
		}
		s := schedule{Load: Load{Name: fmt.Sprintf("%v/s", rate), Rate: rate, Arrivals: cmp.Or(o.Arrivals, Poisson), Input: input, Output: output, Limits: o.Limits}}
		times := slices.Collect(bench.Take(count, arrivals))
		for _, at := range times {
			s.add(at-times[0], input, output)
		}
		all = append(all, s)
	}
	return all, nil
}

func (r *runner) openLoop(ctx context.Context) error {
	for i := len(r.res.Loads); i < len(r.loads); i++ {
		s := r.loads[i]
		name := fmt.Sprintf("load %s, %d requests", s.Name, len(s.at))
		err := r.step(ctx, name, r.loadTime(s), func(ctx context.Context) error {
			if r.res.Drayman.Fingerprint != "" {
				defer r.server.keepAlive(ctx, cmp.Or(r.keepAliveEvery, keepAliveEvery))()
			}
			s.Figures, s.Lag = r.server.play(ctx, s)
			if s.Failed == s.Requests && s.Failed > 0 {
				return fmt.Errorf("every request failed: %s", s.Samples[0].Error)
			}
			return nil
		})
		if err != nil {
			return err
		}
		if at := slices.IndexFunc(s.Samples, func(s bench.Sample) bool { return s.Error != "" }); at >= 0 {
			r.note("At %s, %d of %d requests failed. The first: %s.", s.Name, s.Failed, s.Requests, s.Samples[at].Error)
		}
		if s.cutShort() {
			r.note("At %s, some answers ended before the tokens that were asked for, so the load was lighter than planned.", s.Name)
		}
		if s.Lag > max(50, s.EndToEnd.P50/10) {
			r.note("At %s, a request was sent %.0f ms late: the machine that sends is too busy.", s.Name, s.Lag)
		}
		r.res.Loads = append(r.res.Loads, s.Load)
		r.Progress.Say(fmt.Sprintf("load %s: %.2f good requests/s, TTFT p95 %.0f ms", s.Name, s.Goodput, s.TTFT.P95))
		if err := r.save(); err != nil {
			return err
		}
	}
	return nil
}

// keepAliveEvery is well below the time after which the scheduler ends a step
// that makes no calls.
const keepAliveEvery = 20 * time.Second

// keepAlive makes a trivial call periodically, so that a gap in a load does not
// end the step. The returned function stops it.
func (s *Server) keepAlive(ctx context.Context, every time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var calls sync.WaitGroup
	calls.Go(func() {
		for sleep.For(ctx, every) {
			_, _ = s.fetch(ctx, "/v1/models", nil) // a server that is gone fails the load's own requests
		}
	})
	return func() { cancel(); calls.Wait() }
}

// play sends a load, and also returns the longest delay in sending a request.
// Its prompts are new each time, so that a repeated load finds none cached.
func (s *Server) play(ctx context.Context, load schedule) (f Figures, lag float64) {
	seed, began := freshSeed(), time.Now()
	samples := bench.OpenLoop(ctx, slices.Values(load.at), func(i int) bench.Sample {
		return s.sized(ctx, load.input[i], load.output[i], seed+int64(i))
	})
	for i := range samples {
		samples[i].At = bench.Ms(samples[i].Began.Sub(began))
		lag = max(lag, round(samples[i].At-bench.Ms(load.at[i]), 3))
	}
	return Summarize(samples, load.Limits), lag
}
