package peer

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http/httptest"
	"reflect"
	"testing"
	"time"

	"drayman/internal/core/client"
	"drayman/internal/core/reason"
	"drayman/internal/engine"
	"drayman/internal/fleet"
	"drayman/internal/serve/relay"
)

// caller notes the calls that it gets.
type caller struct {
	calls []string
	body  string
}

func (c *caller) note(call ...any) error { c.calls = append(c.calls, fmt.Sprint(call...)); return nil }

func (c *caller) Begin(_ *engine.Head, t relay.Timing) { _ = c.note("begin", t.ETA) }
func (c *caller) Ran(took time.Duration)               { _ = c.note("ran", took) }
func (c *caller) Event(e client.Event) error           { return c.note(e.Name, "|", string(e.Data)) }
func (c *caller) Heartbeat() error                     { return c.note("heartbeat") }
func (c *caller) Write(p []byte) error                 { c.body += string(p); return nil }

func receive(frames []byte) (*caller, *failure, error) {
	to := &caller{}
	out := &delivery{Writer: to, sent: new(fleet.Traffic).Send("n", "m")}
	failed, err := readFrames(bytes.NewReader(frames), func(f frame) error { return f.play(out) })
	return to, failed, err
}

// A reply arrives as it was sent, and one that is cut anywhere is never taken for a whole one.
func FuzzReplyCrossesALink(f *testing.F) {
	f.Add([]byte("a\nb"), uint16(1), int64(5), uint32(9), false)
	f.Add([]byte{}, uint16(0), int64(-1), uint32(0), true)
	f.Add([]byte(`{"End":true}`), uint16(30_000), int64(1<<62), uint32(70_000), true)
	f.Fuzz(func(t *testing.T, data []byte, times uint16, took int64, cut uint32, fails bool) {
		body := bytes.Repeat(data[:min(len(data), 8)], int(times))
		play := func(w interface {
			relay.Writer
			relay.Timer
		}) {
			w.Begin(nil, relay.Timing{ETA: time.Duration(took)})
			err := errors.Join(w.Heartbeat(), w.Event(client.Event{Name: "delta", Data: data}), w.Event(client.Event{Data: body}), w.Write(body))
			if w.Ran(time.Duration(took)); err != nil {
				t.Fatal(err)
			}
		}
		var sent *failure
		if fails {
			sent = failureOf(reason.New(reason.QueueFull, "%q", data))
		}
		line, want := httptest.NewRecorder(), &caller{}
		out := newSender(line)
		out.sent = new(fleet.Traffic).Send("n", "m")
		play(want)
		play(out)
		out.end(sent)
		out.stop()
		frames := bytes.TrimSpace(line.Body.Bytes())
		if got, failed, err := receive(frames); err != nil || !reflect.DeepEqual(got, want) || !reflect.DeepEqual(failed, sent) {
			t.Fatalf("got %.200q and %v, %v; want %.200q and %v", got.calls, failed, err, want.calls, sent)
		}
		if _, _, err := receive(frames[:int(cut)%len(frames)]); !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("a reply that was cut gave %v", err)
		}
	})
}

// Whatever comes, the caller gets no more than was sent, and success needs an end.
func FuzzFrames(f *testing.F) {
	f.Add([]byte(`{"Write":"aGk="} {"Newer":1} {"End":true}`))
	f.Add([]byte(`{"Begin":{}} {"Ran":-1} {"Event":null} {"End":`))
	f.Fuzz(func(t *testing.T, frames []byte) {
		got, _, err := receive(frames)
		if len(got.body) > len(frames) || err == nil && !bytes.Contains(frames, []byte("true")) {
			t.Fatalf("%d bytes gave a body of %d, and %v", len(frames), len(got.body), err)
		}
	})
}
