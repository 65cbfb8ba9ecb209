package llamacpp

import (
	"errors"
	"math"
	"math/rand/v2"
	"strconv"

	"github.com/tidwall/gjson"

	"drayman/internal/text/rawjson"
)

// segment is the least number of tokens that one call of a seeded reply generates.
//
// llama-server restarts its random number generator with each call, and cannot skip ahead. So a seeded reply is always
// generated in segments, in every class, each with a seed derived from the caller's seed and the segment's position.
// An interruption drops the unfinished segment, and the next turn repeats it with the same seed.
const segment = 32

var errSegmentEnded = errors.New("the call has written its segment")

func (r *run) greedy() bool {
	temperature := r.body().Get("temperature")
	return (temperature.Type == gjson.Number && temperature.Num <= 0) || r.body().Get("top_k").Int() == 1
}

// seeded reports whether the reply is random, but has to be the same each time. To llama-server, -1 is no seed.
func (r *run) seeded() bool {
	seed := r.body().Get("seed")
	return seed.Type == gjson.Number && uint32(seed.Int()) != math.MaxUint32 && !r.greedy()
}

// repeatable reports whether the caller can expect the same text with a cut as without one.
func (r *run) repeatable() bool { return r.greedy() || r.seeded() }

// seedEdits gives the next call its seed. The first call of the first sample keeps the caller's.
func (r *run) seedEdits() []rawjson.Edit {
	place := uint64(r.choices[r.Choice].sample)<<32 | uint64(r.Text.Count)
	if !r.seeded() || place == 0 {
		return nil
	}
	seed := rand.NewPCG(r.body().Get("seed").Uint(), place).Uint64() % math.MaxInt32
	return []rawjson.Edit{{Key: "seed", Value: strconv.FormatUint(seed, 10)}}
}
