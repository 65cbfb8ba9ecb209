package fleet

import "sync"

// Traffic counts the requests that this node gives to each node, itself included, so that a burst does not
// all go where the last figures showed room. Its zero value is ready for use.
type Traffic struct {
	mu      sync.Mutex
	tallies map[nodeModel]*tally
}

type nodeModel struct{ node, model string }

// tally counts the requests for one model on one node. The counts only grow, and a refused request counts as both
// admitted and ended.
type tally struct {
	sent     int
	answered bool
	Mark
}

// Mark is a snapshot of how many requests for one model on one node had been admitted and had ended. It is kept with
// the node's figures, to tell which requests those already include.
type Mark struct{ admitted, ended int }

// Open is how many requests the node had at that moment.
func (m Mark) Open() int { return m.admitted - m.ended }

func (t *Traffic) tally(node, model string) *tally {
	found := t.tallies[nodeModel{node, model}]
	if found == nil {
		if t.tallies == nil {
			t.tallies = map[nodeModel]*tally{}
		}
		found = &tally{}
		t.tallies[nodeModel{node, model}] = found
	}
	return found
}

// Mark returns the present mark, and whether the node has ever answered a request for the model.
func (t *Traffic) Mark(node, model string) (mark Mark, answered bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	found := t.tally(node, model)
	return found.Mark, found.answered
}

// Pick chooses a node and counts the request in one step, so that two requests do not both take the last free slot. If
// Choose is not sure and final is false, it counts nothing and returns nil.
func (t *Traffic) Pick(model string, options []Option, final bool) *Sent {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range options {
		o := &options[i]
		now := t.tally(o.Node, model)
		// However old its figures are, the node has at least the requests that were sent to it and have not ended.
		o.Extra = max(now.sent-o.Mark.admitted-(now.ended-o.Mark.ended), now.sent-now.ended-o.Busy)
	}
	chosen, sure := Choose(options)
	if !sure && !final {
		return nil
	}
	return t.send(chosen.Node, model)
}

// Send counts a request whose node is already decided.
func (t *Traffic) Send(node, model string) *Sent {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.send(node, model)
}

func (t *Traffic) send(node, model string) *Sent {
	s := &Sent{Node: node, traffic: t, tally: t.tally(node, model)}
	s.tally.sent++
	return s
}

// Sent is one counted request.
type Sent struct {
	Node    string
	traffic *Traffic
	tally   *tally

	admitted, ended bool
}

// Admitted records that the node has admitted the request, so that its own figures include it from now on.
func (s *Sent) Admitted() {
	s.traffic.mu.Lock()
	defer s.traffic.mu.Unlock()
	s.admit()
}

func (s *Sent) admit() {
	if !s.admitted {
		s.admitted = true
		s.tally.admitted++
	}
}

// End records that the request has finished or was refused. Only the first call counts.
func (s *Sent) End(answered bool) {
	s.traffic.mu.Lock()
	defer s.traffic.mu.Unlock()
	if s.ended {
		return
	}
	s.admit()
	s.ended = true
	s.tally.ended++
	s.tally.answered = s.tally.answered || answered
}
