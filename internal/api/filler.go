package api

import (
	"net/http"
	"strings"
	"time"

	"drayman/internal/engine"
)

// fillAfter is how long a stream may go without an event before it gets a
// filler. Codex disconnects after five minutes.
const fillAfter = 3 * time.Minute

// filler is an event without content. It keeps a stream open for an agent that disconnects if it gets only SSE comments.
//
// A reply that drayman encodes has keep-alive events of its own, and never needs one. A filler is for a `cmd` or
// `url` server that may write the format itself, so it must fit anywhere in a stream, even before the first event.
// The SDKs' stream helpers do not allow that, which is why only the agents that need it get one.
type filler struct {
	event  string
	events int       // how many events the stream had at the last heartbeat
	since  time.Time // when that number last changed, or the last filler was sent
}

func fillerFor(r *http.Request) filler {
	switch route := engine.Route(strings.TrimSuffix(r.URL.Path, "/")); {
	case route == engine.Responses && strings.HasPrefix(r.UserAgent(), "codex"):
		return filler{event: "event: keepalive\n" + `data: {"type":"keepalive"}` + "\n\n"}
	case route == engine.Messages && strings.HasPrefix(r.UserAgent(), "claude-cli/"):
		return filler{event: "event: message_delta\n" +
			`data: {"type":"message_delta","delta":{"stop_reason":null,"stop_sequence":null},"usage":{"output_tokens":0}}` + "\n\n"}
	}
	return filler{}
}

// due is called at each heartbeat, with the number of events so far. It returns the filler's text if it is time for one.
func (f *filler) due(now time.Time, events int) string {
	if f.since.IsZero() || events != f.events {
		f.since = now
		f.events = events
	}
	if now.Sub(f.since) < fillAfter {
		return ""
	}
	f.since = now
	return f.event
}
