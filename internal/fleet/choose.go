package fleet

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// hop is the least time that sending a request to another node must save.
	hop = 2 * time.Millisecond
	// A node counts as faster only if the other takes more than twice its time plus noise. Each node learns its run
	// times from different replies, so a smaller gap means little.
	noise = 50 * time.Millisecond
	// worthAsking is the ETA below which asking the nodes for fresh figures costs about as much as a poor choice.
	worthAsking = 5 * time.Millisecond
)

// Option is a node that could serve a request, with its forecast.
type Option struct {
	Node      string
	Wait, Run time.Duration
	Timed     bool // Run is more than a first guess
	Loaded    bool
	Slots     int
	Busy      int // the running and waiting requests that Wait includes
	// Holds is how many of the conversation's messages were last served there, and so are in its prompt cache.
	Holds int

	Local bool `json:"-"`
	// LastResort marks a node to use only if there is no other, such as one that failed to answer or is draining.
	LastResort bool `json:"-"`
	// Extra is the requests that this node has given it since the forecast, less those that have ended.
	Extra int  `json:"-"`
	Mark  Mark `json:"-"` // when the forecast was made
}

// rounds is how many run times a request has to wait if busy others are ahead of it.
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
// The node that has most of the conversation cached is preferred, or else the local one. It may be slower than the best
// by a wide margin if the request would start at once, and by about a tenth if it would wait.
func Choose(options []Option) (chosen Option, sure bool) {
	field := slices.DeleteFunc(slices.Clone(options), func(o Option) bool { return o.LastResort })
	if len(field) == 0 {
		field = slices.Clone(options)
	}
	level(field)
	best := slices.MinFunc(field, func(a, b Option) int {
		// Among ETAs that are about equal, prefer the node with the smaller share of its slots in use.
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

// level removes differences in run time that are only noise. An untimed node's optimistic guess is raised to the time
// of the slowest timed node, and a time near the fastest is lowered to the fastest. Nodes that have the conversation
// cached do not count towards the fastest, so they keep their real advantage.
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
