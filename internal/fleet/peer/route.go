package peer

import (
	"context"
	"slices"
	"strings"
	"time"

	"drayman/internal/api"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/fleet"
	"drayman/internal/serve/relay"
)

// Carry runs a request on the node with the best ETA. If that node fails before the caller has any of the reply, and
// the request itself is not the cause, the next best node is tried. Each node is tried at most once.
func (s *Service) Carry(ctx context.Context, live api.Live, w relay.Writer) error {
	req := live.Request
	out := &delivery{Writer: w, arrived: time.Now()}
	deadline := req.Ask.Deadline
	var tried []string
	var failed error
	for {
		sent := s.choose(ctx, live, tried)
		switch {
		case sent == nil && failed == nil:
			return s.Member.Absent(req.Model)
		case sent == nil:
			return failed
		case failed != nil:
			s.retried.Add(1)
		}
		out.waited = time.Since(out.arrived)
		if deadline > 0 {
			req.Ask.Deadline = max(deadline-out.waited, time.Nanosecond)
		}
		live.Header.Set(api.NodeHeader, sent.Node)
		elsewhere, err := s.try(ctx, live, sent, out)
		if err == nil || !elsewhere || out.delivered || ctx.Err() != nil {
			return err
		}
		// Keep the most useful error: a refusal with a cause says more than the loss of a node.
		tried = append(tried, sent.Node)
		if failed == nil || code(failed) == reason.NodeLost {
			failed = err
		}
	}
}

func code(err error) reason.Code { return reason.Of(err, reason.Internal).Code }

func (s *Service) try(ctx context.Context, live api.Live, sent *fleet.Sent, out *delivery) (elsewhere bool, err error) {
	ask := &live.Request.Ask
	note := func() { s.admitted(sent, ask) }
	out.sent = sent
	defer sent.End(false)
	if sent.Node != s.Member.Name {
		elsewhere, err = s.forward(ctx, live, sent.Node, note, out)
		s.logForward(ctx, live, sent.Node, err)
		return elsewhere, err
	}
	err = relay.Carry(ctx, admitter{s.Scheduler, note}, live.Request, out)
	return err != nil && ofTheNode(code(err)), err
}

func (s *Service) admitted(sent *fleet.Sent, ask *ticket.Ask) {
	sent.Admitted()
	s.conversations.Served(ask.Model, ask.Conversation, sent.Node)
}

// admitter calls tell after each successful admission.
type admitter struct {
	ticket.Admitter
	tell func()
}

func (a admitter) Admit(ask ticket.Ask) (ticket.Ticket, error) {
	t, err := a.Admitter.Admit(ask)
	if err == nil {
		a.tell()
	}
	return t, err
}

// choose picks a node that has not been tried, and counts the request against it. It returns nil if none is left.
func (s *Service) choose(ctx context.Context, live api.Live, tried []string) *fleet.Sent {
	ask, self, traffic := live.Request.Ask, s.Member.Name, &s.Member.Traffic
	variant, here := s.variant(live)
	options := slices.DeleteFunc(s.Member.Offers(ask.Model, variant), func(o fleet.Option) bool { return slices.Contains(tried, o.Node) })
	here = here && !slices.Contains(tried, self)
	switch {
	case len(options) == 0 && !here:
		return nil
	case len(options) == 0:
		return traffic.Send(self, ask.Model)
	case len(options) == 1 && !here:
		return traffic.Send(options[0].Node, ask.Model)
	}
	if here {
		options = append(options, s.quote(ask))
	}
	known, stale := s.recall(ask, options)
	if !stale {
		if sent := traffic.Pick(ask.Model, known, false); sent != nil {
			return sent
		}
	}
	s.askAround(ctx, ask, options, stale || slices.ContainsFunc(known, func(o fleet.Option) bool { return o.Holds > 0 }))
	return traffic.Pick(ask.Model, options, true)
}

// variant returns the caller's name for the model, if on some node that name has parameters of its own. A node
// without them would give another answer, and so does not count as having the model.
func (s *Service) variant(live api.Live) (name string, here bool) {
	req := live.Request
	model, here := live.Config.Models[req.Model]
	name = live.Call.Model
	if name == "" && req.Form == nil {
		name = req.JSON.Get("model").Str
	}
	name, _, _ = strings.Cut(name, "@")
	switch {
	case name == req.Model:
	case model.Variants[name] != nil:
		return name, true
	case s.Member.HasVariant(req.Model, name):
		_, here = model.Variants[name]
		return name, here
	}
	return "", here
}

// recall completes the options from what this node already knows, without asking the others. The result is stale if a
// node may hold more of the conversation than this one knows of.
func (s *Service) recall(ask ticket.Ask, options []fleet.Option) (known []fleet.Option, stale bool) {
	holder, messages, stale := s.conversations.Find(ask.Model, ask.Conversation)
	known = slices.Clone(options)
	for i := range known {
		o := &known[i]
		if o.Local {
			// The other nodes' run times are not specific to this request, so compare them with the same figure of
			// ours.
			if last, run := s.Member.OwnModel(ask.Model); run > 0 {
				o.Run, o.Timed = run, last.Timed
			}
		} else if o.Node == holder {
			o.Holds = messages
			stale = stale || !o.Loaded // its figures are older than that turn, or the model has been evicted
		}
	}
	return known, stale
}

// quote returns this node's own forecast for the request.
func (s *Service) quote(ask ticket.Ask) fleet.Option {
	o := fleet.Option{Node: s.Member.Name, Local: true}
	o.Mark, o.Timed = s.Member.Traffic.Mark(o.Node, ask.Model)
	f, err := s.Scheduler.Forecast(ask)
	o.Wait, o.Run, o.Slots, o.Busy = f.ETA-f.Run, f.Run, f.Width, o.Mark.Open()
	o.LastResort = err != nil || s.Member.Draining()
	// The prompt cache is taken to be there if the request could begin at once, or the model was loaded a moment ago.
	last, _ := s.Member.OwnModel(ask.Model)
	o.Loaded = o.Wait == 0 || last.Loaded
	if holder, messages, _ := s.conversations.Find(ask.Model, ask.Conversation); holder == o.Node && o.Loaded {
		o.Holds = messages
	}
	return o
}
