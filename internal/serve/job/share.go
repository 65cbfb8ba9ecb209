package job

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
)

// This file is the fleet's policy: how many jobs a node claims. It is pure. Each node runs it on its own view of the
// fleet. If the views differ, the cost is an extra load or a wait, and never a lost job.

const (
	// claimAhead is how much work a node claims beyond its slots, to keep them full between two claims.
	claimAhead = 250 * time.Millisecond
	// propagationDelay is how long it may take until all nodes know that one has taken a model on.
	propagationDelay = time.Second

	noWork            = math.MinInt32
	nodeStatusVersion = 1
)

// Offer is what a node can do for one model. Its JSON form is stored.
type Offer struct {
	Kind    launch.Kind `json:"kind,omitempty"`
	Trouble reason.Code `json:"trouble,omitempty"` // why it cannot be loaded now
	Loaded  bool        `json:"loaded,omitempty"`  // or loading
	Loading bool        `json:"loading,omitempty"`
	Fits    bool        `json:"fits,omitempty"` // without evicting another
	Busy    bool        `json:"busy,omitempty"` // it has requests or jobs
	Width   int         `json:"width"`          // jobs that it runs at once

	Run  time.Duration `json:"run_ns"` // of one job; zero without evidence
	Load time.Duration `json:"load_ns"`

	Claimed bool `json:"claimed,omitempty"` // the queue fills this in: the node has jobs for it
}

func (o Offer) holds() bool { return o.Loaded || o.Claimed }

func (o Offer) untilReady() time.Duration {
	if o.Loaded && !o.Loading {
		return 0
	}
	return o.Load
}

// claimTimeout is how long a claim may wait on a node before it is better off elsewhere.
func (o Offer) claimTimeout() time.Duration { return 2 * (propagationDelay + o.Load) }

// isPermanent reports whether a problem will not go away by waiting.
func isPermanent(code reason.Code) bool {
	return code == reason.NeverFits || code == reason.ModelUnavailable || code == reason.UnknownModel
}

// nodeStatus is what a node publishes to the others with each renewal of its lease. Its JSON form is stored.
type nodeStatus struct {
	Version int              `json:"version"`
	Models  map[string]Offer `json:"models"`
	Closed  bool             `json:"closed,omitempty"` // it claims nothing
	Top     int              `json:"top"`              // the highest priority among its jobs, or noWork
	// Outages has, by model, why the jobs that the node has claimed wait.
	Outages map[string]*reason.Error `json:"outages,omitempty"`
}

// similar reports whether two statuses differ so little that publishing can wait for the next renewal.
func (s nodeStatus) similar(other nodeStatus) bool {
	return s.Closed == other.Closed && s.Top == other.Top && len(s.Outages) == len(other.Outages) && maps.EqualFunc(s.Models, other.Models, func(a, b Offer) bool {
		return a.Trouble == b.Trouble && a.holds() == b.holds() && a.Loading == b.Loading && a.Fits == b.Fits && (a.Run > 0) == (b.Run > 0)
	})
}

type peer struct {
	name      string
	silent    bool // its lease has run out
	forgotten bool // the fleet does not list it, so no job waits for it
	nodeStatus
}

func (p peer) serves(model string) bool {
	o, known := p.Models[model]
	return known && o.Trouble == "" && !p.silent && !p.Closed
}

// outage returns why the node's jobs for a model wait, or nil.
func (p peer) outage(model string) *reason.Error {
	why := p.Outages[model]
	if why == nil {
		return nil
	}
	return reason.New(why.Code, "on node %s: %s", p.name, why.Message)
}

func (p peer) idle() bool {
	for _, o := range p.Models {
		if o.Busy {
			return false
		}
	}
	return p.Top == noWork
}

// What a load costs a node, from the least.
const (
	costsNothing = iota
	evictsIdle
	sharesMachine
	evictsLower
	evictsPeer // work of the same class or a higher one
)

func (p peer) cost(w workload) int {
	fits := p.Models[w.model].Fits
	for _, o := range p.Models {
		fits = fits && (o.Loaded || !o.Claimed) // that one will take the room
	}
	switch {
	case fits && p.idle():
		return costsNothing
	case p.idle():
		return evictsIdle
	case fits:
		return sharesMachine
	case p.Top < w.priority:
		return evictsLower
	}
	return evictsPeer
}

// takeOn notes in a view that the node is going to claim the work.
func (p *peer) takeOn(w workload) {
	o := p.Models[w.model]
	o.Claimed, p.Models, p.Top = true, maps.Clone(p.Models), max(p.Top, w.priority)
	p.Models[w.model] = o
}

// betterElsewhere reports whether a node that has a trouble with a model should leave its jobs alone. If
// no node can do better, it takes them, and they wait as on one machine.
func betterElsewhere(others []peer, model string, trouble reason.Code) bool {
	return slices.ContainsFunc(others, func(p peer) bool {
		o, known := p.Models[model]
		return p.serves(model) || known && isPermanent(trouble) && !isPermanent(o.Trouble)
	})
}

// workload is the jobs of one model and class, as one node sees them.
type workload struct {
	model, class string
	priority     int
	lookAhead    int // the most that it may claim beyond its slots

	waiting         int           // claimed by nobody
	remote          int           // by other nodes, in any class
	active, running int           // by this one
	unserved        time.Duration // for which some have waited while this node claimed none
	waited          time.Duration // by its oldest claim that has not begun, not counting the load
}

// allowance is how many claims a node is to have. It gives back those beyond that have not begun.
type allowance struct {
	claims int
	avoid  bool // leave the model to others for a while
}

// share returns this node's allowance for each work.
func share(me peer, others []peer, works []workload) []allowance {
	all := append([]peer{me}, others...)
	order := make([]int, len(works))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int {
		return cmp.Or(cmp.Compare(works[j].priority, works[i].priority), cmp.Compare(works[i].model, works[j].model))
	})
	// Models that no node holds are assigned first, in the same way on every node, so that each gets one node before any
	// gets a second.
	orphan := map[string]bool{}
	for _, i := range order {
		if holders, rest := split(all, works[i]); works[i].waiting > 0 && len(holders) == 0 && len(rest) > 0 {
			orphan[works[i].model] = true
			rest[0].takeOn(works[i])
		}
	}
	shares := make([]allowance, len(works))
	for _, i := range order {
		w := works[i]
		if w.waiting > 0 && all[0].serves(w.model) && !all[0].Models[w.model].holds() && joins(all, w, orphan[w.model]) {
			all[0].takeOn(w)
		}
		shares[i] = allow(all, w, works)
	}
	return shares
}

// split returns the nodes that hold a model, and the others that could, the best first.
func split(all []peer, w workload) (holders, rest []*peer) {
	for i := range all {
		if p := &all[i]; p.serves(w.model) && p.Models[w.model].holds() {
			holders = append(holders, p)
		} else if p.serves(w.model) {
			rest = append(rest, p)
		}
	}
	slices.SortFunc(rest, func(a, b *peer) int { return cmp.Or(cmp.Compare(a.cost(w), b.cost(w)), cmp.Compare(a.name, b.name)) })
	return holders, rest
}

// joins reports whether the backlog or the wait justifies a load on this node, which is all[0].
func joins(all []peer, w workload, orphan bool) bool {
	holders, rest := split(all, w)
	rank, cost, mine := slices.Index(rest, &all[0]), all[0].cost(w), all[0].Models[w.model]
	late := w.unserved > time.Duration(rank+1)*(propagationDelay+mine.Load)
	if cost == evictsPeer {
		return orphan && late // the node that it was assigned to has not taken it
	}
	// The nodes that come before this one are taken to join too.
	width, run := 0, mine.Run
	for _, p := range append(holders, rest[:rank]...) {
		width, run = width+p.Models[w.model].Width, max(run, p.Models[w.model].Run)
	}
	beyond := w.waiting - max(width-w.remote, 0)
	price := 2 * mine.Load
	if cost == evictsIdle || cost == evictsLower {
		price *= 2 // what it evicts may have to come back
	}
	return late || time.Duration(beyond)*run/time.Duration(max(width, 1)) > max(price, claimAhead)
}

func allow(all []peer, w workload, works []workload) allowance {
	me, others := all[0], all[1:]
	mine, known := me.Models[w.model]
	rivals := 0
	for _, p := range others {
		if p.serves(w.model) {
			rivals++
		}
	}
	switch {
	case me.Closed, !known:
		return allowance{claims: w.active}
	case mine.Trouble != "" && betterElsewhere(others, w.model, mine.Trouble):
		return allowance{claims: w.running}
	case rivals == 0:
		return allowance{claims: mine.Width + w.lookAhead}
	case !mine.holds():
		return allowance{}
	case w.waited > mine.claimTimeout() && relieved(others, w.model, mine):
		return allowance{claims: w.running, avoid: true}
	case makesWay(all, w, works):
		return allowance{claims: w.running}
	}
	ahead := 0
	if mine.Run > 0 {
		ahead = min(w.lookAhead, int(time.Duration(mine.Width)*claimAhead/mine.Run), w.waiting/(rivals+1))
	}
	if w.waited < propagationDelay { // what it has beyond that is about to begin
		return allowance{claims: max(mine.Width+ahead, w.active)}
	}
	return allowance{claims: mine.Width + ahead}
}

// relieved reports whether another node would begin what is stuck on this one.
func relieved(others []peer, model string, mine Offer) bool {
	return slices.ContainsFunc(others, func(p peer) bool {
		return p.serves(model) && (p.idle() || p.Models[model].Loaded && !mine.Loaded)
	})
}

// makesWay reports whether the node is to stop feeding a model that others hold too, because it keeps out
// one that nobody else does.
func makesWay(all []peer, w workload, works []workload) bool {
	if holders, _ := split(all, w); len(holders) < 2 {
		return false
	}
	return slices.ContainsFunc(works, func(kept workload) bool {
		o := all[0].Models[kept.model]
		return kept.model != w.model && kept.priority >= w.priority && !o.Loaded && o.Trouble == "" && kept.waited > o.claimTimeout()
	})
}
