package node

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/activity"
	"drayman/internal/serve/estimate"
	"drayman/internal/serve/sched"
	"drayman/internal/text/size"
)

// cardSettles is how long a card's free memory may read too low after a worker has left it. The scheduler
// goes on checking for longer than that before it gives up on a load.
const cardSettles = 1500 * time.Millisecond

// Fitter is told what affects the size of a model's launch, so that the Source's next Prepare can adjust it. No
// method blocks.
type Fitter interface {
	// Expect notes the rough size of a prompt that has arrived.
	Expect(tokens int)
	// Need notes that a request needs a context of so many tokens. Zero forgets that any did.
	Need(tokens int)
	// NeedLogprobs notes that a request wants logprobs, which a launch that speculates cannot give.
	NeedLogprobs()
	// NeedQuickSteps notes that drafts have made a request slow to give way.
	NeedQuickSteps()
	// Drafted notes what drafts saved a reply that decoded for so long. A loss is negative.
	Drafted(decoded, saved time.Duration)
	// RanOut lowers what the model may take of some pools.
	RanOut(limits size.Pools)
	// Offer takes the memory that the model could have now, and reports whether a launch which takes
	// planned should be prepared again.
	Offer(available, planned size.Pools) bool
}

// Outgrow implements ticket.Ticket.
func (p *request) Outgrow(need launch.Need) {
	n := p.node
	err := n.call(func() {
		if m := n.models[p.ask.Model]; m != nil && m.source.Fitter != nil {
			m.noteNeed(need)
		}
		n.Log.Info("a request needs "+need.String(), "model", p.ask.Model, "tokens", need.Context)
		n.notifyRequest(p, activity.Request{Change: activity.Interrupted, Why: reason.New(reason.Reconfigured, "it needs %s", need)})
		p.replica = nil
		n.step(sched.Outgrow{ID: p.id})
	})
	if err != nil {
		p.deliver(ticket.Turn{Err: errStopped})
	}
}

// launch returns the worker's launch, with the context that a reload could give it under the present budget.
func (r *replica) launch() *launch.Launch {
	l, next := r.plan.Launch, r.model.next
	if r.model.source.Fitter == nil || l.MaxContext == next.MaxContext {
		return l
	}
	current := *l
	current.MaxContext, current.ContextBound = max(l.Context, next.MaxContext), next.ContextBound
	if next.MaxContext > l.MaxContext {
		current.Placement += fmt.Sprintf("; since it was loaded, there is room for a context of %d", next.MaxContext)
	}
	return &current
}

func (m *model) noteNeed(need launch.Need) {
	switch {
	case need.Logprobs:
		m.source.Fitter.NeedLogprobs()
	case need.QuickSteps:
		m.source.Fitter.NeedQuickSteps()
	default:
		m.source.Fitter.Need(need.Context)
	}
}

// noteDrafts passes on what speculation did for a request.
func (m *model) noteDrafts(d ticket.Drafts) {
	if m.source.Fitter != nil && d.Decoded > 0 {
		m.source.Fitter.Drafted(d.Decoded, d.Saved)
	}
}

// available returns what a model could have of each pool if all others that are not pinned gave way.
// free is from reallyFree.
func (n *Node) available(name string, free size.Pools) size.Pools {
	available := maps.Clone(free)
	for _, m := range n.sched.Machine(time.Now()).Models {
		for _, w := range m.Workers {
			starting := w.State == sched.Loading || w.State == sched.Waking
			for pool := range available {
				switch stays := m.Pinned && m.Name != name; {
				case stays && starting:
					available[pool] -= w.Size[pool]
				case !stays && !starting:
					available[pool] += n.freedBy(w, pool)
				}
			}
		}
	}
	if time.Since(n.leftCardAt) < cardSettles {
		maps.DeleteFunc(available, func(pool string, _ int64) bool { return pool != size.RAM })
	}
	return available
}

// freedBy returns what a worker's end would free of a pool. On a card that goes by its measurement, if it has one:
// its estimate is higher, and a launch that was planned to fill the difference would not fit.
func (n *Node) freedBy(w sched.WorkerView, pool string) int64 {
	if r := n.replicas[w.ID]; r != nil && pool != size.RAM && r.holds[pool] > 0 {
		return min(r.holds[pool], w.Size[pool])
	}
	return w.Size[pool]
}

// withSpeeds returns the record for the model's next plan. If that has never run, and only its context is new,
// it starts from what is known of the present one, less the sizes.
func (m *model) withSpeeds(stored *estimate.Record, next *Plan) *estimate.Record {
	if stored == nil || stored.KnowsLoad() || m.plan == nil || next.SpeedsID == "" || next.SpeedsID != m.plan.SpeedsID {
		return stored
	}
	record := m.record.Clone()
	record.Peak, record.Sleep = nil, estimate.Sleep{}
	return &record
}

// addPools gives the scheduler the budgets of cards that were found after it was configured, as they are when
// the engine has only just been installed.
func (n *Node) addPools(budget size.Pools) {
	all := budget.Max(nil)
	maps.Copy(all, n.settings.Budget)
	if len(all) == len(n.settings.Budget) {
		return
	}
	n.settings.Budget, n.settings.Models = all, slices.Clone(n.settings.Models)
	for i := range n.settings.Models {
		n.settings.Models[i].Size = nil // which keeps what the checks have found
	}
	n.step(n.settings)
}

// noteExit learns from the end of a worker. It reports whether a smaller launch could follow.
func (n *Node) noteExit(r *replica) (canShrink bool) {
	l, m := r.plan.Launch, r.model
	if len(onCards(l.Memory)) > 0 {
		n.leftCardAt = time.Now()
	}
	if m.source.Fitter == nil || r.why != nil || r.process == nil {
		return false
	}
	// The message seldom says which pool ran out. On a GPU it is the card, unless the kernel did the killing.
	exit := r.process.Exit()
	m.smaller = onCards(l.Smaller)
	if ram, ok := l.Smaller[size.RAM]; exit.Signal == "SIGKILL" || len(m.smaller) == 0 {
		m.smaller = nil
		if ok {
			m.smaller = size.Pools{size.RAM: ram}
		}
	}
	if r.servingSince.IsZero() && !exit.OOM {
		m.source.Fitter.Need(0) // a larger context that does not load must not keep the usual one from serving
	}
	return exit.OOM && len(m.smaller) > 0
}

func onCards(pools size.Pools) size.Pools {
	cards := maps.Clone(pools)
	delete(cards, size.RAM)
	return cards
}
