package sweep

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"time"

	"drayman/internal/serve/estimate"
	"drayman/internal/tools/bench"
)

// Passages is one request to a model that generates nothing, such as an embedder, timed several times.
type Passages struct {
	Config string
	Began  time.Time
	Bytes  int // of its texts, as JSON
	Tokens int // as the worker counted them
	Took   []time.Duration
}

// File stores the timings as a prefill-only result, if there is a store, and
// passes them to the scheduler.
func (p Passages) File(ctx context.Context, target Target, store *Store) (*Result, error) {
	about := target.About()
	r := &Result{
		Card: about.Hardware, Config: p.Config, Started: p.Began.Format(timeFormat), Finished: time.Now().Format(timeFormat),
		Context: about.Context, Protocol: Protocol, API: about.Engine, Status: PrefillOnlyDone,
		Prefill: Keyed[Prefill]{strconv.Itoa(p.Tokens): {
			Summary: summaryOf(bench.Each(p.Took, func(d time.Duration) float64 { return float64(p.Tokens) / d.Seconds() })),
		}},
		Decode: Keyed[Decode]{}, Prompts: []PromptReceipt{},
		Drayman: &Provenance{
			Version: version, ID: strings.ToLower(rand.Text()[:8]),
			Origin: Origin{
				Model: about.Model, WeightsID: about.WeightsID, HardwareID: about.HardwareID, Engine: about.Engine, Fingerprint: about.Fingerprint, Config: p.Config,
			},
			Notes: []string{"The model generates nothing, so each time is that of a whole request."},
		},
	}
	var samples []estimate.Sample
	for rep, took := range p.Took {
		r.Prompts = append(r.Prompts, PromptReceipt{Tokens: p.Tokens, Rep: rep, TTFT: took.Seconds()})
		samples = append(samples, estimate.Sample{Prompt: estimate.Rough(p.Bytes), Took: took})
	}
	if store != nil {
		if err := store.Put(ctx, r); err != nil {
			return nil, err
		}
	}
	return r, target.Learn(ctx, samples)
}
