package placement

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/engine/kit"
	"drayman/internal/sys/host"
	"drayman/internal/text/size"
)

const (
	// promptMemory is how long a long prompt affects the context size of later loads.
	promptMemory = time.Hour
	// oomLimitsLifetime is how long running out of memory is remembered. The cause may have been another program.
	oomLimitsLifetime = 7 * 24 * time.Hour
	// roomStep is the least memory that is left free in a pool. Room is rounded down to a multiple of it, so that
	// small changes in a desktop's usage do not change a launch, and with it the fingerprint under which timings are
	// stored.
	roomStep = 256 * size.MiB
	// Prompts of up to shortPrompt tokens are not recorded. A plan chooses a smaller context only if the model could
	// not run otherwise.
	shortPrompt = 4096
)

// Needs records what has been learned about one model that affects its next launch. It implements node.Fitter. It is
// safe for concurrent use, and only Current does disk I/O.
type Needs struct {
	dir string // where oomLimits are stored

	mu             sync.Mutex
	needed, likely recent
	room           size.Pools
	oomLimits      oomLimits
	oomLimitsFile  string
	unsaved        bool
	drafts         draftLedger
}

// recent is the most tokens that a prompt has had lately.
type recent struct {
	tokens int
	at     time.Time
}

// note records a prompt's size. A prompt of more than half the maximum keeps that maximum from expiring.
func (r *recent) note(tokens int) {
	r.tokens = max(r.get(), tokens)
	if 2*tokens > r.tokens {
		r.at = time.Now()
	}
}

func (r *recent) get() int {
	if time.Since(r.at) > promptMemory {
		return 0
	}
	return r.tokens
}

// oomLimits holds the memory limits that were set after a launch ran out of memory.
type oomLimits struct {
	Limits size.Pools `json:"limit_bytes"`
	At     time.Time  `json:"at"`
}

// NewNeeds returns the needs of a model that has not run yet.
func NewNeeds(stateDir string) *Needs {
	return &Needs{dir: filepath.Join(stateDir, "placements"), room: size.Pools{}}
}

// Expect notes the rough size of a prompt that has arrived.
func (n *Needs) Expect(tokens int) {
	if tokens <= shortPrompt {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.likely.note(tokens + launch.ReplyRoom(tokens, 0))
	n.needed.note(min(tokens, n.needed.get()))
}

// Need notes that a request needs a context of so many tokens. Zero forgets that any did.
func (n *Needs) Need(tokens int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if tokens == 0 {
		n.needed = recent{}
	}
	n.needed.note(tokens)
}

// RanOut lowers what the model may take of some pools.
func (n *Needs) RanOut(limits size.Pools) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.oomLimits, n.unsaved = oomLimits{Limits: lowest(n.oomLimits.Limits, limits), At: time.Now()}, true
}

// Offer records the memory that is available to the model now. It reports whether a launch that needs planned should
// be planned again, because it would not fit or because there is now much more room.
func (n *Needs) Offer(available, planned size.Pools) (replan bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for pool, bytes := range available {
		before, limited := n.room[pool]
		room := RoomIn(bytes)
		tighter := planned[pool] > bytes && (!limited || room < before)
		if tighter || (limited && room > before+before/8) {
			n.room[pool], replan = room, true
		}
	}
	return replan
}

// RoomIn returns how much of the free memory a plan may use.
func RoomIn(free int64) int64 { return max(free-roomStep, 0) / roomStep * roomStep }

// Current returns the terms for planning a launch within a budget. Until the first Offer, a card's room is its free
// memory in pools. identity names the model's configuration, engine and weights, and the oomLimits apply only to that
// identity.
func (n *Needs) Current(identity string, budget size.Pools, pools map[string]host.Pool) Terms {
	n.syncOOMLimits(filepath.Join(n.dir, fmt.Sprintf("%.12x.json", sha256.Sum256([]byte(identity)))))
	n.mu.Lock()
	defer n.mu.Unlock()
	for name, pool := range pools {
		if _, known := n.room[name]; !known && name != size.RAM {
			n.room[name] = RoomIn(pool.Free)
		}
	}
	if time.Since(n.oomLimits.At) > oomLimitsLifetime {
		n.oomLimits = oomLimits{}
	}
	return Terms{Budget: budget, NoDrafts: n.drafts.reasonToDisable(time.Now()), Fit: launch.Fit{
		Needed: n.needed.get(), Likely: n.likely.get(), Room: lowest(lowest(budget, n.room), n.oomLimits.Limits), RanOut: len(n.oomLimits.Limits) > 0,
	}}
}

// syncOOMLimits writes new limits to their file, and reads the file of a new identity.
func (n *Needs) syncOOMLimits(file string) {
	n.mu.Lock()
	learned, known, unsaved := n.oomLimits, n.oomLimitsFile, n.unsaved
	n.unsaved = false
	n.mu.Unlock()
	if unsaved {
		_ = kit.WriteJSON(known, learned) // at worst, the next server runs out of memory once more
	}
	if file == known {
		return
	}
	var stored oomLimits
	kit.ReadJSON(file, &stored)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.oomLimits, n.oomLimitsFile = stored, file
}

// lowest returns the lower figure for each pool that either names.
func lowest(a, b size.Pools) size.Pools {
	low := a.Max(b)
	for _, pools := range []size.Pools{a, b} {
		for name, bytes := range pools {
			low[name] = min(low[name], bytes)
		}
	}
	return low
}
