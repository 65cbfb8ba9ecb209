// Package bench measures an inference server from the outside: one timed call, open-loop arrivals, and
// percentiles of raw samples.
//
// A call never returns an error. A failure is a sample too, so that it cannot drop out of a figure.
package bench

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"drayman/internal/core/client"
	"drayman/internal/core/launch"
)

// Request is one call.
type Request struct {
	Path   string
	Header http.Header // may be nil
	Body   any         // sent as JSON
	// Dialect is the format of the reply.
	Dialect Dialect
	// HangUp, if set, ends the call as a success after that many chunks of
	// output.
	HangUp int
	// OnText, if set, is called for each chunk of output, with the number so far.
	OnText func(pieces int)
}

// Sample is what one call measured. Times are milliseconds. Its JSON form is stored, and holds no text.
type Sample struct {
	At    float64 `json:"at_ms,omitempty"`    // when it was sent, within its run
	First float64 `json:"first_ms,omitempty"` // to the first streamed text, reasoning or tool call
	Last  float64 `json:"last_ms,omitempty"`  // to the last
	Total float64 `json:"total_ms"`           // to the end of the reply, or to the failure
	Error string  `json:"error,omitempty"`

	// Tokens, as the server counted them. Cached is nil if it did not say.
	Prompt int  `json:"prompt_tokens,omitempty"`
	Output int  `json:"output_tokens,omitempty"`
	Cached *int `json:"cached_tokens,omitempty"`
	// Extra is how many more tokens came in the first chunk. They do not count
	// towards the time per token.
	Extra int `json:"extra_first_tokens,omitempty"`

	// From the reply's headers. Queue is nil if it did not say.
	ETA   float64  `json:"eta_ms,omitempty"`
	Bound float64  `json:"eta_bound_ms,omitempty"`
	Queue *float64 `json:"queue_ms,omitempty"`
	Load  float64  `json:"load_ms,omitempty"`

	Began  time.Time `json:"-"`
	Text   string    `json:"-"`
	Finish string    `json:"-"`
	// Pieces counts the chunks that had output, and Delivered their tokens, if
	// the stream reports those.
	Pieces, Delivered int `json:"-"`
	// The server's own times for the prompt and for the tokens after the first, if it gives them.
	OwnPrefill, OwnDecode float64 `json:"-"`
}

// Latency is Total, or infinity for a failure, which thereby misses every target.
func (s Sample) Latency() float64 {
	if s.Error != "" {
		return math.Inf(1)
	}
	return s.Total
}

// TTFT is the time to the first token, or infinity for a failure or a reply without one.
func (s Sample) TTFT() float64 {
	if s.Error != "" || s.First == 0 {
		return math.Inf(1)
	}
	return s.First
}

// PerToken is the mean time between tokens after the first chunk. It is infinity for a failure, and zero
// for a reply that came all at once.
func (s Sample) PerToken() float64 {
	if s.Error != "" {
		return math.Inf(1)
	}
	if later := s.Output - 1 - s.Extra; later > 0 {
		return (s.Last - s.First) / float64(later)
	}
	return 0
}

// Ms returns d in milliseconds, to the microsecond.
func Ms(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// Call sends one request and reads its reply to the end. A stream succeeds only if it has a finish
// reason, holds no error and, in OpenAI's dialect, ends in [DONE].
func Call(ctx context.Context, to launch.Endpoint, r Request) Sample {
	body, err := json.Marshal(r.Body)
	if err != nil {
		return Sample{Error: err.Error()}
	}
	c := call{Request: r, Sample: Sample{Began: time.Now()}}
	err = c.exchange(ctx, client.For(to), body)
	c.Total, c.Text = Ms(time.Since(c.Began)), c.text.String()
	if c.hidThinking() {
		c.Output -= c.thought // they were generated before the first visible token, so they cannot be timed
	}
	if c.Delivered == 0 && c.Output > c.Pieces && c.bytes > 0 {
		// The stream does not say how many tokens each chunk had, so estimate that
		// from their lengths.
		c.Extra = max((c.Output*c.firstBytes+c.bytes/2)/c.bytes, 1) - 1
		c.Extra = min(c.Extra, c.Output-c.Pieces)
	}
	if err != nil {
		c.Error = cmp.Or(context.Cause(ctx), err).Error()
	}
	return c.Sample
}

type call struct {
	Request
	Sample
	text strings.Builder
	// The length of all output, and of its first piece.
	bytes, firstBytes int
	thought           int // the tokens of reasoning, if the server counts them apart
}

// hidThinking reports whether the server counted reasoning that it did not stream.
func (c *call) hidThinking() bool {
	return c.Pieces > 0 && c.Output-c.thought >= c.Pieces && c.bytes == len(c.Text) && !strings.Contains(c.Text, "</think>")
}

func (c *call) exchange(ctx context.Context, server *client.Client, body []byte) error {
	resp, err := send(ctx, server, http.MethodPost, c.Path, c.Header, body)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	c.readHeader(resp.Header)
	if resp.StatusCode == http.StatusOK && strings.HasPrefix(resp.Header.Get("Content-Type"), "text/event-stream") {
		return c.readStream(resp.Body)
	}
	in := bufio.NewReaderSize(resp.Body, 16)
	if start, _ := in.Peek(len("data:")); resp.StatusCode == http.StatusOK && string(start) == "data:" {
		return c.readStream(in) // it is a stream, whatever its Content-Type says
	}
	reply, err := io.ReadAll(io.LimitReader(in, client.MaxEvent))
	if err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("status %d: %s", resp.StatusCode, Complaint(reply))
	}
	_, err = c.take(reply, "message")
	return err
}

func (c *call) readHeader(h http.Header) {
	c.ETA, _ = strconv.ParseFloat(h.Get("X-Drayman-Eta-Ms"), 64) // absent on other servers
	c.Bound, _ = strconv.ParseFloat(h.Get("X-Drayman-Eta-Bound-Ms"), 64)
	for metric := range strings.SplitSeq(strings.Join(h.Values("Server-Timing"), ","), ",") {
		name, params, _ := strings.Cut(strings.TrimSpace(metric), ";")
		_, value, _ := strings.Cut(params, "dur=")
		value, _, _ = strings.Cut(value, ";")
		ms, err := strconv.ParseFloat(value, 64)
		if err == nil && name == "queue" {
			c.Queue = &ms
		} else if err == nil && name == "load" {
			c.Load = ms
		}
	}
}

func (c *call) readStream(body io.Reader) error {
	events, done := client.NewEvents(body), false
	for {
		event, err := events.Next()
		came := Ms(time.Since(c.Began))
		switch {
		case errors.Is(err, io.EOF) && (done || c.Dialect != OpenAI) && c.Finish != "":
			return nil
		case errors.Is(err, io.EOF):
			return errors.New("the stream was cut short")
		case err != nil:
			return err
		case string(event.Data) == "[DONE]":
			done = true // read on, so that the connection can be used again
			continue
		}
		generated, err := c.take(event.Data, "delta")
		if err != nil {
			return err
		}
		if !generated {
			continue
		}
		c.Pieces++
		if c.Pieces == 1 {
			c.First, c.firstBytes, c.Extra = came, c.bytes, max(c.Delivered-1, 0)
		}
		c.Last = came
		if c.OnText != nil {
			c.OnText(c.Pieces)
		}
		if c.Pieces == c.HangUp {
			return nil
		}
	}
}
