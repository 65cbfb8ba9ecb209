package api

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"drayman/internal/core/client"
	"drayman/internal/engine"
	"drayman/internal/serve/relay"
)

const (
	// IgnoredHeader names the fields and tools of a request that were accepted, but have no effect.
	IgnoredHeader = "X-Drayman-Ignored"

	etaHeader   = "X-Drayman-Eta-Ms"
	boundHeader = "X-Drayman-Eta-Bound-Ms"
	guessHeader = "X-Drayman-Eta-Guess"
	// writeStep is how many bytes a client must read, or send, within each
	// stallTimeout.
	writeStep = 64 << 10
)

// reply is the relay.Writer of an HTTP client.
type reply struct {
	w            http.ResponseWriter
	control      *http.ResponseController
	stallTimeout time.Duration
	form         errorForm
	model        string // for the log
	share        share
	filler       filler

	begun, streams bool
	events         int
	firstEvent     []byte // of a Responses stream; its failure event repeats the response in it
	writeBy        time.Time
	buf            []byte
}

// extendReadDeadline gives the client another stallTimeout to send. Setting a
// deadline fails only on a closed connection, which the next read or write
// reports.
func (o *reply) extendReadDeadline() { _ = o.control.SetReadDeadline(time.Now().Add(o.stallTimeout)) }

// extendWriteDeadline gives the client at least stallTimeout to read. It sets
// the deadline slightly later, so that the timer is not reset for every token.
func (o *reply) extendWriteDeadline() {
	if time.Until(o.writeBy) < o.stallTimeout {
		o.writeBy = time.Now().Add(o.stallTimeout + o.stallTimeout/64)
		_ = o.control.SetWriteDeadline(o.writeBy)
	}
}

func (o *reply) Begin(head *engine.Head, t relay.Timing) {
	o.begun = true
	h, status := o.w.Header(), http.StatusOK
	if head == nil {
		o.openStream()
	} else {
		maps.Copy(h, head.Header)
		status = head.Status
		if head.Length >= 0 {
			h.Set("Content-Length", strconv.FormatInt(head.Length, 10))
		}
	}
	timing := appendMillis(append(make([]byte, 0, 80), "queue;dur="...), t.Queued)
	timing = appendMillis(append(timing, ", load;dur="...), t.Loaded)
	if t.Ran > 0 {
		timing = appendMillis(append(timing, ", run;dur="...), t.Ran)
	}
	h["Server-Timing"] = []string{string(timing)}
	SetETA(h, t.ETA, t.Bound, t.Guess)
	if len(t.Ignored) > 0 {
		h.Add(IgnoredHeader, strings.Join(t.Ignored, ", "))
	}
	o.w.WriteHeader(status)
}

// SetETA puts an ETA and its bound, if it has one, in a reply's headers, and marks one that is only a guess.
func SetETA(h http.Header, eta, bound time.Duration, guess bool) {
	h[etaHeader] = []string{strconv.FormatInt(eta.Milliseconds(), 10)}
	if bound > 0 {
		h[boundHeader] = []string{strconv.FormatInt(bound.Milliseconds(), 10)}
	}
	if guess {
		h[guessHeader] = []string{"true"}
	}
}

func (o *reply) openStream() {
	o.begun, o.streams = true, true
	h := o.w.Header()
	h.Set("Content-Type", "text/event-stream")
	h.Set("Cache-Control", "no-cache")
	h.Set("X-Accel-Buffering", "no") // or nginx holds tokens back
}

// send writes a reply from a reader, extending the write deadline as it goes.
func (o *reply) send(status int, contentType string, length int64, body io.Reader) error {
	o.begun = true
	h := o.w.Header()
	h.Set("Content-Type", contentType)
	h.Set("X-Content-Type-Options", "nosniff") // a browser must not render a user's file as a page
	if length >= 0 {
		h.Set("Content-Length", strconv.FormatInt(length, 10))
	}
	o.w.WriteHeader(status)
	for {
		o.extendWriteDeadline()
		if _, err := io.CopyN(o.w, body, writeStep); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return relay.ErrGone
		}
	}
}

func appendMillis(b []byte, d time.Duration) []byte {
	return strconv.AppendFloat(b, float64(d.Microseconds())/1000, 'f', -1, 64)
}

func (o *reply) Event(e client.Event) error {
	if o.events == 0 && o.form == typedOpenAI {
		o.firstEvent = slices.Clone(e.Data)
	}
	o.events++
	o.buf = e.AppendTo(o.buf[:0])
	return o.Write(o.buf)
}

func (o *reply) Heartbeat() error {
	return o.Write([]byte(": keep-alive\n\n" + o.filler.due(time.Now(), o.events)))
}

func (o *reply) Write(p []byte) error {
	for step := range slices.Chunk(p, writeStep) {
		o.extendWriteDeadline()
		if _, err := o.w.Write(step); err != nil {
			return err
		}
	}
	return o.control.Flush()
}

// whole sends a complete JSON reply that drayman made itself.
func (o *reply) whole(status int, body []byte) {
	o.extendWriteDeadline()
	o.w.Header().Set("Content-Type", "application/json")
	o.w.WriteHeader(status)
	_, _ = o.w.Write(append(body, '\n')) // this fails only if the client has left
}
