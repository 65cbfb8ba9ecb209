package engine

import (
	"time"

	"drayman/internal/core/ticket"
	"drayman/internal/text/rawjson"
)

// pace reports a stream's progress, and times it by the sink's clock, which excludes time spent frozen.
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

// settle replaces the worker's timings with the measured ones if it gave none, or if they include a freeze.
func (p *pace) settle(r *ticket.Result) {
	_, frozen := p.sink.Clock()
	if frozen > p.frozen {
		r.Prefill = min(r.Prefill, max(p.first-p.began, 0))
	}
	if frozen > p.frozen || r.Decode == 0 {
		r.Decode = p.last - p.first
	}
}
