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
	// promptMemory is how long a long prompt has a say in the context of later loads.
	promptMemory = time.Hour
	// lessonLife is how long running out of memory is remembered. The cause may have been another program.
	lessonLife = 7 * 24 * time.Hour
	// roomStep is what is left free of a pool, at least. Room is a multiple of it, so that a desktop's
	// small changes do not change a launch, and with it the fingerprint under which timings are kept.
	roomStep = 256 * size.MiB
	// Shorter prompts fit in any context that a plan chooses, unless nothing else runs at all.
	shortPrompt = 4096
)

// Needs is what has been learned of one model that bears on its next launch. It implements node.Fitter.
// It is safe for concurrent use, and only Current waits for a disk.
type Needs struct {
	dir string // where lessons are kept

	mu             sync.Mutex
	needed, likely recent
	room           size.Pools
	lesson         lesson
	lessonFile     string
	unsaved        bool
	drafts         draftLedger
}

// recent is the most tokens that a prompt has had lately.
type recent struct {
	tokens int
	at     time.Time
}

// note takes a prompt's size. One of over half the size shows that the larger context is still of use.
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

// lesson is what running out of memory has taught.
type lesson struct {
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
	n.lesson, n.unsaved = lesson{Limits: lowest(n.lesson.Limits, limits), At: time.Now()}, true
}

// Offer takes the memory that the model could have now, and reports whether a launch which takes planned should
// be planned again: because it would not fit, or because there is much more room than it was planned for.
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

// RoomIn returns how much to plan on, of so much free memory.
func RoomIn(free int64) int64 { return max(free-roomStep, 0) / roomStep * roomStep }

// Current returns the terms within a budget. Until an Offer, a card has the room that it had in pools.
// A lesson holds for one identity, which names the model's configuration, engine and weights.
func (n *Needs) Current(identity string, budget size.Pools, pools map[string]host.Pool) Terms {
	n.syncLesson(filepath.Join(n.dir, fmt.Sprintf("%.12x.json", sha256.Sum256([]byte(identity)))))
	n.mu.Lock()
	defer n.mu.Unlock()
	for name, pool := range pools {
		if _, known := n.room[name]; !known && name != size.RAM {
			n.room[name] = RoomIn(pool.Free)
		}
	}
	if time.Since(n.lesson.At) > lessonLife {
		n.lesson = lesson{}
	}
	return Terms{Budget: budget, NoDrafts: n.drafts.objection(time.Now()), Fit: launch.Fit{
		Needed: n.needed.get(), Likely: n.likely.get(), Room: lowest(lowest(budget, n.room), n.lesson.Limits), RanOut: len(n.lesson.Limits) > 0,
	}}
}

// syncLesson writes a new lesson to its file, and reads the file of a new identity.
func (n *Needs) syncLesson(file string) {
	n.mu.Lock()
	learned, known, unsaved := n.lesson, n.lessonFile, n.unsaved
	n.unsaved = false
	n.mu.Unlock()
	if unsaved {
		_ = kit.WriteJSON(known, learned) // at worst, the next server runs out of memory once more
	}
	if file == known {
		return
	}
	var stored lesson
	kit.ReadJSON(file, &stored)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lesson, n.lessonFile = stored, file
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
