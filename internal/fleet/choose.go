package fleet

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// hop is what moving a request must save at the least.
	hop = 2 * time.Millisecond
	// A node counts as quicker only if it is twice as quick, and by noise more. Nodes learn their run times
	// apart, from answers of different lengths, so a smaller gap says little.
	noise = 50 * time.Millisecond
	// worthAsking is the ETA below which a question costs about as much as a poor choice.
	worthAsking = 5 * time.Millisecond
)

// Option is one node that could have a request, and its forecast.
type Option struct {
	Node      string
	Wait, Run time.Duration
	Timed     bool // Run is more than a first guess
	Loaded    bool
	Slots     int
	Busy      int // the requests that Wait allows for
	// Holds is how many of the conversation's messages were last served there, and so are in its prompt cache.
	Holds int

	Local bool `json:"-"`
	// LastResort is a node that failed to answer, or this one while it drains.
	LastResort bool `json:"-"`
	// Extra is the requests that this node has given it since the forecast, less those that have ended.
	Extra int  `json:"-"`
	Mark  Mark `json:"-"` // when the forecast was made
}

// rounds is how many run times a request waits behind so many others.
func (o Option) rounds(busy int) float64 {
	slots := max(o.Slots, 1)
	if busy < slots {
		return 0
	}
	return float64(busy) / float64(slots)
}

func (o Option) wait() time.Duration {
	more := o.rounds(o.Busy+o.Extra) - o.rounds(o.Busy)
	return max(o.Wait+time.Duration(more*float64(o.Run)), 0)
}

func (o Option) eta() time.Duration { return o.wait() + o.Run }

func (o Option) fill() float64 { return float64(o.Busy+o.Extra) / float64(max(o.Slots, 1)) }

// Choose returns the option with the best ETA, and whether its figures are good enough to act on without
// asking for fresh ones. There must be at least one option.
//
// The favourite is the node that holds most of the conversation, or else the local one. It has a margin:
// a wide one while it has a free slot, and a slim one once the request would wait.
func Choose(options []Option) (chosen Option, sure bool) {
	field := slices.DeleteFunc(slices.Clone(options), func(o Option) bool { return o.LastResort })
	if len(field) == 0 {
		field = slices.Clone(options)
	}
	level(field)
	best := slices.MinFunc(field, func(a, b Option) int {
		// Within a hop of each other, the emptier node runs it sooner than its forecast says.
		return cmp.Or(cmp.Compare(a.eta()/hop, b.eta()/hop), cmp.Compare(a.fill(), b.fill()))
	})
	sure = len(field) == 1 || best.eta() < worthAsking
	favourite := slices.MaxFunc(field, func(a, b Option) int { return cmp.Or(a.Holds-b.Holds, rank(a.Local)-rank(b.Local)) })
	switch {
	case favourite.Holds == 0 && !favourite.Local:
	case favourite.wait() == 0 && near(favourite.eta(), best.eta()):
		return favourite, true
	case favourite.eta() <= best.eta()+best.eta()/10+hop:
		return favourite, sure
	}
	return best, sure
}

// level takes out the differences in run time that say nothing of the nodes. A first guess, which is hopeful,
// becomes the time of the slowest that knows; and a time that is near the quickest becomes that. A node with
// the conversation keeps its own, since its cache is a real saving.
func level(field []Option) {
	known, quickest := time.Duration(0), time.Duration(math.MaxInt64)
	for _, o := range field {
		if o.Timed {
			known = max(known, o.Run)
		}
	}
	for i := range field {
		o := &field[i]
		if !o.Timed {
			o.Run = max(o.Run, known)
		}
		if o.Holds == 0 {
			quickest = min(quickest, o.Run)
		}
	}
	for i := range field {
		if o := &field[i]; near(o.Run, quickest) {
			o.Run = min(o.Run, quickest)
		}
	}
}

func near(d, best time.Duration) bool { return (d-noise)/2 <= best }

func rank(yes bool) int {
	if yes {
		return 1
	}
	return 0
}
