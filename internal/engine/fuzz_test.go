package engine

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"drayman/internal/core/client"
	"drayman/internal/core/ticket"
	"drayman/internal/text/rawjson"
)

// idleSink takes the reports of a stream, and has no clock.
type idleSink struct{ Sink }

func (idleSink) Progress()                          {}
func (idleSink) Report(ticket.Progress)             {}
func (idleSink) Clock() (ran, frozen time.Duration) { return 0, 0 }

// A worker's stream has the same events, figures and end however its bytes arrive.
func FuzzEvents(f *testing.F) {
	f.Add("data: {\"choices\":[{\"delta\":{\"content\":\"a\"},\"finish_reason\":\"stop\"}],\"timings\":{\"prompt_n\":2,\"prompt_ms\":1.5}}\n\ndata: [DONE]\n\n")
	f.Add("event: message_start\ndata: {\"message\":{\"usage\":{\"input_tokens\":3}}}\n\ndata: {\"type\":\"message_stop\"}\n\ndata: {\"error\":{\"code\":400}}")
	f.Fuzz(func(t *testing.T, text string) {
		for _, route := range []Route{Chat, Messages, Responses, Completion, Speech} {
			story := func(body io.Reader) (told string) {
				c := Call{req: &Request{Route: route}, resp: &http.Response{Body: io.NopCloser(body)}, sink: idleSink{}, pace: newPace(idleSink{})}
				end, err := c.Events(func(e client.Event, _ rawjson.Object) error { told += string(e.AppendTo(nil)); return nil })
				return fmt.Sprint(told, end.Result, end.Last, err)
			}
			if whole, bytewise := story(strings.NewReader(text)), story(iotest.OneByteReader(strings.NewReader(text))); whole != bytewise {
				t.Fatalf("%s: got %q, but a byte at a time %q", route, whole, bytewise)
			}
		}
	})
}
