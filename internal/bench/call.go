// Package bench measures any OpenAI-compatible server from the outside: one timed call, open-loop
// arrivals, and percentiles of raw samples.
//
// A call never returns an error. A failure is a sample too, so that it cannot drop out of a figure.
package bench

import (
	"bytes"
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

	"github.com/tidwall/gjson"

	"drayman/internal/client"
	"drayman/internal/launch"
)

// maxComplaint bounds how much of a server's error is kept.
const maxComplaint = 200

// Request is one call.
type Request struct {
	Path string
	Body any // sent as JSON
	// OnText, if set, hears how many pieces of streamed text have come so far.
	OnText func(pieces int)
}

// Sample is what one call measured. Times are milliseconds. Its JSON form is stored, and holds no text.
type Sample struct {
	At    float64 `json:"at_ms,omitempty"`    // when it was sent, within its run
	First float64 `json:"first_ms,omitempty"` // to the first streamed text, reasoning or tool call
	Total float64 `json:"total_ms"`           // to the end of the reply, or to the failure
	Error string  `json:"error,omitempty"`

	// Tokens, as the server counted them. Cached is nil if it did not say.
	Prompt int  `json:"prompt_tokens,omitempty"`
	Output int  `json:"output_tokens,omitempty"`
	Cached *int `json:"cached_tokens,omitempty"`

	// From the reply's headers. Queue is nil if it did not say.
	ETA   float64  `json:"eta_ms,omitempty"`
	Queue *float64 `json:"queue_ms,omitempty"`
	Load  float64  `json:"load_ms,omitempty"`

	Text   string `json:"-"`
	Finish string `json:"-"`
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

// Ms returns d in milliseconds, to the microsecond.
func Ms(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// Call sends one request and reads its reply to the end. A stream succeeds only if it has a finish
// reason, ends in [DONE] and holds no error.
func Call(ctx context.Context, to launch.Endpoint, r Request) Sample {
	body, err := json.Marshal(r.Body)
	if err != nil {
		return Sample{Error: err.Error()}
	}
	c := call{Request: r, began: time.Now()}
	err = c.send(ctx, client.For(to), body)
	c.Total, c.Text = Ms(time.Since(c.began)), c.text.String()
	if err != nil {
		c.Error = cmp.Or(context.Cause(ctx), err).Error()
	}
	return c.Sample
}

type call struct {
	Request
	Sample
	began  time.Time
	text   strings.Builder
	pieces int
}

func (c *call) send(ctx context.Context, server *client.Client, body []byte) error {
	req, err := server.NewRequest(ctx, http.MethodPost, c.Path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := server.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	c.readHeader(resp.Header)
	if resp.StatusCode == http.StatusOK && strings.HasPrefix(resp.Header.Get("Content-Type"), "text/event-stream") {
		return c.readStream(resp.Body)
	}
	reply, err := io.ReadAll(io.LimitReader(resp.Body, client.MaxEvent))
	if err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("status %d: %s", resp.StatusCode, complaint(reply))
	}
	_, err = c.take(reply, "message")
	return err
}

func (c *call) readHeader(h http.Header) {
	c.ETA, _ = strconv.ParseFloat(h.Get("X-Drayman-Eta-Ms"), 64) // absent on other servers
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
		switch {
		case errors.Is(err, io.EOF) && done && c.Finish != "":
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
		if c.pieces++; c.pieces == 1 {
			c.First = Ms(time.Since(c.began))
		}
		if c.OnText != nil {
			c.OnText(c.pieces)
		}
	}
}

// take reads a whole reply or one chunk, whose text is under holder, and reports whether it had any output.
func (c *call) take(data []byte, holder string) (generated bool, err error) {
	reply := gjson.ParseBytes(data)
	if !gjson.ValidBytes(data) || reply.Get("error").Type != gjson.Null {
		return false, fmt.Errorf("error in a 200 reply: %s", complaint(data))
	}
	if usage := reply.Get("usage"); usage.IsObject() {
		c.Prompt, c.Output = int(usage.Get("prompt_tokens").Int()), int(usage.Get("completion_tokens").Int())
		if cached := usage.Get("prompt_tokens_details.cached_tokens"); cached.Exists() {
			c.Cached = new(int(cached.Int()))
		}
	}
	choice := reply.Get("choices.0")
	c.Finish = cmp.Or(choice.Get("finish_reason").Str, c.Finish)
	part := choice.Get(holder)
	text := cmp.Or(part.Get("content").Str, choice.Get("text").Str)
	c.text.WriteString(text)
	return cmp.Or(text, part.Get("reasoning_content").Str, part.Get("reasoning").Str, part.Get("tool_calls.0").Raw) != "", nil
}

func complaint(body []byte) string {
	text := cmp.Or(gjson.GetBytes(body, "error.message").Str, strings.TrimSpace(string(body)))
	return strings.ToValidUTF8(text[:min(len(text), maxComplaint)], "")
}
