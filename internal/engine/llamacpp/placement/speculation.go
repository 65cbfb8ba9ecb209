package placement

import "time"

const (
	// Drafts are judged by about the last draftWindow of decoding, once there has been leastEvidence of it.
	draftWindow   = 10 * time.Minute
	leastEvidence = time.Minute
	// toleratedLoss is the share of decode time that drafts may waste before they are turned off. One reply that edits
	// a file saves far more than that.
	toleratedLoss = 0.03
	// lossMemory is how long a model that drafts slowed down is loaded without them, before they are tried again.
	lossMemory = 24 * time.Hour
)

// draftLedger holds the evidence that decides whether a model's next launch speculates.
type draftLedger struct {
	decoded, saved             time.Duration
	lostAt, logprobsAt, slowAt time.Time
}

// add takes the time that a reply spent decoding, and what its drafts saved.
func (d *draftLedger) add(decoded, saved time.Duration, now time.Time) {
	d.decoded, d.saved = d.decoded+decoded, d.saved+saved
	if d.decoded > draftWindow {
		d.saved = time.Duration(float64(d.saved) * float64(draftWindow) / float64(d.decoded))
		d.decoded = draftWindow
	}
	d.lostAt = time.Time{}
	if d.decoded >= leastEvidence && -d.saved.Seconds() > toleratedLoss*d.decoded.Seconds() {
		d.lostAt = now
	}
}

// reasonToDisable returns why the next launch should not speculate, or "".
func (d *draftLedger) reasonToDisable(now time.Time) string {
	switch {
	case now.Sub(d.logprobsAt) < promptMemory:
		return "a request wanted logprobs"
	case now.Sub(d.lostAt) < lossMemory:
		return "it cost more time than it saved"
	case now.Sub(d.slowAt) < lossMemory:
		return "it made background work slow to give way"
	}
	return ""
}

// Drafted notes what drafts saved a reply that decoded for so long. A loss is negative.
func (n *Needs) Drafted(decoded, saved time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.drafts.add(decoded, saved, time.Now())
}

// NeedLogprobs notes that a request wants logprobs, which a launch that speculates cannot give.
func (n *Needs) NeedLogprobs() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.drafts.logprobsAt = time.Now()
}

// NeedQuickSteps notes that drafts have made a request slow to give way.
func (n *Needs) NeedQuickSteps() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.drafts.slowAt = time.Now()
}
