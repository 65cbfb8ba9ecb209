package engine

import (
	"time"

	"drayman/internal/core/ticket"
	"drayman/internal/text/rawjson"
)

// pace follows a stream for the node, which wants its progress and times in which no freeze counts.
type pace struct {
	sink          Sink
	began, frozen time.Duration // the sink's clock when the request was sent
	first, last   time.Duration
	events        int
}

func newPace(sink Sink) pace {
	p := pace{sink: sink}
	p.began, p.frozen = sink.Clock()
	return p
}

// note takes an event, and counts it as a token unless it is about the prompt.
func (p *pace) note(data rawjson.Object) {
	if prompt := data.Get("prompt_progress"); prompt.Exists() {
		p.sink.Report(ticket.Progress{Prompt: min(prompt.Get("processed").Float()/max(prompt.Get("total").Float(), 1), 1)})
		return
	}
	p.last, _ = p.sink.Clock()
	if p.events == 0 {
		p.first = p.last
	}
	p.events++
	p.sink.Report(ticket.Progress{Prompt: 1, Output: p.events})
}

// settle replaces the worker's times where it gave none, or where they ran on through a freeze.
func (p *pace) settle(r *ticket.Result) {
	_, frozen := p.sink.Clock()
	if frozen > p.frozen {
		r.Prefill = min(r.Prefill, max(p.first-p.began, 0))
	}
	if frozen > p.frozen || r.Decode == 0 {
		r.Decode = p.last - p.first
	}
}
