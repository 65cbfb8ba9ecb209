package llamacpp

import (
	"context"
	"math/rand/v2"
	"slices"

	"drayman/internal/core/launch"
	"drayman/internal/engine/checkpoint"
)

// probeTokens is the length of the prompts that recallsFromRAM sends.
const probeTokens = 16

// mixesKeys reports whether the worker could reuse another API key's cached prompt even in the request's own slot. A
// llama-server that drayman did not plan is tested for that once. While the test fails to run, the answer is yes.
func (r *run) mixesKeys(ctx context.Context) bool {
	w := r.worker
	if !r.req.Private || w.saves {
		return false
	}
	mixes, err := w.mixes.Get(ctx, w.endpoint, func(ctx context.Context, e launch.Endpoint) (bool, error) {
		defer w.slots.Disown() // the server may have had other callers before
		p, err := w.props.Get(ctx, e, askProps)
		if err != nil || p.slots < w.launch.Slots { // two of drayman's slots would be one of the server's
			return true, err
		}
		return recallsFromRAM(ctx, e, r.turn.Slot)
	})
	if mixes && err == nil {
		w.noteNoCache()
	}
	return mixes || err != nil
}

// recallsFromRAM reports whether a prompt comes back to a slot after another one has replaced it there.
func recallsFromRAM(ctx context.Context, e launch.Endpoint, slot int) (bool, error) {
	first, second := make([]int, probeTokens), make([]int, probeTokens)
	for i := range first {
		first[i] = 32 + rand.IntN(32) // every vocabulary has these ids
		second[i] = first[i] + 32
	}
	var reply struct {
		Timings struct {
			Cached int `json:"cache_n"`
		} `json:"timings"`
	}
	// The last prompt extends the first, because a recurrent model can reuse nothing else.
	for _, prompt := range [][]int{first, second, slices.Concat(first, second)} {
		reply.Timings.Cached = probeTokens // a server that does not say is not trusted
		call := map[string]any{"prompt": prompt, "id_slot": slot, "cache_prompt": true, "n_predict": 1, "response_fields": []string{"timings"}}
		if err := checkpoint.Exchange(ctx, e, "/completion", call, &reply); err != nil {
			return true, err
		}
	}
	return reply.Timings.Cached > 0, nil
}
