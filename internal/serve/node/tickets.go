package node

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"sync"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/activity"
	"drayman/internal/serve/estimate"
	"drayman/internal/serve/sched"
)

// request is the node's state for one request, and implements ticket.Ticket.
type request struct {
	node    *Node
	ask     ticket.Ask
	arrived time.Time
	turns   chan ticket.Turn

	// Set by Run during admission, and only read afterwards.
	id    sched.RequestID
	eta   time.Duration
	bound time.Duration
	guess bool

	// These belong to Run.
	admitted  bool
	refusal   *reason.Error
	replica   *replica
	work      estimate.Work
	interrupt chan ticket.Interruption
	kept      ticket.Progress // at its last interruption
	evicting  bool            // its last interruption was for the worker, not just the slot
	started   int             // turns

	mu       sync.Mutex
	progress ticket.Progress
}

// Admit puts a request in the queue.
func (n *Node) Admit(ask ticket.Ask) (ticket.Ticket, error) {
	p := &request{node: n, ask: ask, arrived: time.Now(), turns: make(chan ticket.Turn, 1)}
	if err := n.call(func() { n.admit(p) }); err != nil {
		return nil, err
	}
	if p.refusal != nil {
		return nil, p.refusal
	}
	return p, nil
}

// arrival is a request as the scheduler sees it, and as the estimates do.
func (n *Node) arrival(ask ticket.Ask) (arrive sched.Arrive, work estimate.Work, err *reason.Error) {
	arrive = sched.Arrive{
		Model: ask.Model, Class: ask.Class, Key: ask.Key, Deadline: ask.Deadline, Conversation: ask.Conversation, Resumable: ask.Resumable,
	}
	m := n.models[ask.Model]
	arrive.Measurement, arrive.Run = ask.Exclusive > 0, ask.Exclusive
	if m == nil || arrive.Measurement {
		return arrive, work, nil
	}
	if ask.Kind == launch.Embedding || ask.Kind == launch.Rerank {
		arrive.Size, arrive.Divisible = ask.PromptTokens, ask.Divisible
	}
	work = workOf(ask)
	if m.record.Caches {
		work.Cached = work.Prompt - m.recent.New(ask.Conversation, ask.PromptTokens)
	}
	arrive.Footprint = footprintOf(ask, m.record.Tokens(work))
	times := m.record.Left(work, 0, 0)
	arrive.Run, arrive.Longest, arrive.Spread = times.Mean, times.Longest, sched.SpreadOf(times)
	return arrive, work, m.wrongKind(ask.Kind)
}

// footprintOf is what a request takes of a shared cache. One whose calls the engine does not see takes all of it.
func footprintOf(ask ticket.Ask, tokens int) sched.Footprint {
	switch {
	case ask.WholeCache, ask.Kind == launch.Transcription:
		return sched.Footprint{}
	case ask.Trivial, ask.IsControl():
		return sched.Footprint{Tokens: 1}
	}
	return sched.Footprint{Prompt: ask.PromptTokens, Tokens: tokens}
}

func workOf(ask ticket.Ask) estimate.Work {
	origin := estimate.Origin{Key: ask.Key, Turn: ask.TurnKind}
	if len(ask.Conversation) > 0 {
		origin.Opening = uint32(ask.Conversation[0])
	}
	return estimate.Work{Origin: origin, Prompt: ask.PromptTokens, MaxTokens: ask.MaxTokens}
}

// Forecast says what a request would be promised, and admits nothing. It refuses what waiting would not help.
func (n *Node) Forecast(ask ticket.Ask) (ticket.Forecast, error) {
	var f sched.Forecast
	var refusal *reason.Error
	err := n.call(func() {
		var arrive sched.Arrive
		arrive, _, refusal = n.arrival(ask)
		if refusal != nil {
			return
		}
		if ask.Deadline > 0 {
			n.refreshETAs()
		}
		f, refusal = n.sched.Forecast(time.Now(), arrive)
		if refusal == nil {
			refusal = n.models[ask.Model].unavailable()
		}
	})
	if err != nil {
		return ticket.Forecast{}, err
	} else if refusal != nil {
		return ticket.Forecast{}, refusal
	}
	return ticket.Forecast(f), nil
}

func (p *request) Outlook() ticket.Outlook {
	var v sched.RequestView
	n := p.node
	if n.call(func() {
		n.refreshETAs()
		v = n.sched.Outlook(time.Now(), p.id)
		v.Why = n.withPreparation(p.ask.Model, v.Why)
	}) != nil {
		return ticket.Outlook{}
	}
	return ticket.Outlook{ETA: v.ETA, Bound: v.Bound, Guess: v.Guess, Doubt: v.Doubt, Why: v.Why}
}

func (n *Node) admit(p *request) {
	var arrive sched.Arrive
	n.lastID++
	p.id = n.lastID
	arrive, p.work, p.refusal = n.arrival(p.ask)
	if p.refusal != nil {
		n.notifyRequest(p, activity.Request{Change: activity.Ended, Why: p.refusal, Refused: true})
		return
	}
	if m := n.models[p.ask.Model]; m != nil && m.source.Fitter != nil {
		m.source.Fitter.Expect(p.ask.PromptTokens)
	}
	arrive.ID = p.id
	n.tickets[p.id] = p
	if arrive.Deadline > 0 || time.Since(n.refreshedAt) >= sched.ProgressInterval {
		n.refreshETAs() // a promise must rest on how far the running work has really come
	}
	n.step(arrive)
	p.admitted = true
}

func (n *Node) refuse(id sched.RequestID, why *reason.Error) {
	p := n.tickets[id]
	delete(n.tickets, id)
	n.record(p, string(why.Code), ticket.Result{})
	n.notifyRequest(p, activity.Request{Change: activity.Ended, Why: why, Refused: !p.admitted})
	p.replica = nil
	if !p.admitted {
		p.refusal = why
		return
	}
	p.deliver(ticket.Turn{Err: why})
}

func (n *Node) grant(a sched.Run) {
	p, r := n.tickets[a.ID], n.replicas[a.Worker]
	// The kind of a model that had to be downloaded is known only now.
	if err := r.model.wrongKind(p.ask.Kind); err != nil {
		p.deliver(ticket.Turn{Err: err})
		return
	}
	p.replica, p.interrupt, r.midBatch = r, nil, false
	if a.Preemptible {
		p.interrupt = make(chan ticket.Interruption, 1)
	}
	r.used()
	p.started++
	n.notifyRequest(p, activity.Request{Change: activity.Started, Worker: uint64(a.Worker), Slot: a.Slot, Queued: a.Queued, Loaded: a.Loaded})
	p.deliver(ticket.Turn{
		Launch: r.launch(), Endpoint: r.process.Endpoint(), Slot: a.Slot, PID: r.process.PID(), Queued: a.Queued, Loaded: a.Loaded,
		Preemptible: a.Preemptible, Interrupt: p.interrupt, Session: r.session,
		Frozen: r.suspender.stopwatch(), Asleep: r.suspender.isAsleep,
	})
}

// deliver never blocks: the contract has each turn taken before the next is due.
func (p *request) deliver(turn ticket.Turn) {
	select {
	case p.turns <- turn:
	default:
	}
}

func (p *request) ETA() (time.Duration, bool) { return p.eta, p.guess }
func (p *request) Bound() time.Duration       { return p.bound }
func (p *request) Turns() <-chan ticket.Turn  { return p.turns }

func (p *request) ConnectionFailed(cause error, retry bool) {
	op, ok := errors.AsType[*net.OpError](cause)
	broke := sched.ConnectionFailed{ID: p.id, Cause: cause.Error(), Retry: retry, Unsent: ok && op.Op == "dial"}
	n := p.node
	err := n.call(func() {
		if r := p.replica; r != nil && retry {
			n.notifyRequest(p, activity.Request{Change: activity.Interrupted, Why: cmp.Or(r.why, brokeOff), Lost: true})
		}
		if r := p.replica; r != nil {
			broke.Host = r.host()
			r.letYield(p.id, false)
		}
		p.replica = nil
		n.step(broke)
	})
	if err != nil {
		p.deliver(ticket.Turn{Err: errStopped})
	}
}

// host is the host and port of the worker's URL, without the password that the URL may hold.
func (r *replica) host() string {
	u, err := url.Parse(r.process.Endpoint().URL)
	if err != nil {
		return ""
	}
	return u.Host
}

func (p *request) Close(result ticket.Result) {
	n := p.node
	n.post(func() {
		answered := result.Outcome == ticket.Answered
		finish := sched.Finish{ID: p.id, Answered: answered, Stalled: result.Outcome == ticket.Stalled}
		if r := p.replica; r != nil && answered {
			r.used()
			if p.ask.Exclusive == 0 && !p.ask.Trivial {
				sharing := n.sched.Sharing(time.Now(), p.id)
				n.learn(r, p.ask, result, sharing)
				finish.Widths = r.record.WidthsAfter(sharing)
				r.model.history.answered(p.ask, result)
				r.model.noteDrafts(result.Drafts)
			}
		}
		if p.replica != nil {
			p.replica.letYield(p.id, false)
		}
		n.recordEnd(p, result)
		delete(n.tickets, p.id)
		n.step(finish)
	})
}

func (n *Node) learn(r *replica, ask ticket.Ask, result ticket.Result, sharing estimate.Sharing) {
	r.record.Learn(estimate.Sample{
		Origin: workOf(ask).Origin, Prompt: ask.PromptTokens, Cached: min(float64(result.CachedTokens)/float64(max(result.PromptTokens, 1)), 1),
		MaxTokens: ask.MaxTokens, Output: result.OutputTokens, Took: result.Ran, Decode: result.Decode, Sharing: sharing,
	})
	r.model.recent.Add(ask.Conversation, ask.PromptTokens+result.OutputTokens)
	n.remember(r)
}
