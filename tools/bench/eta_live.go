package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/serve/trace"
	"drayman/internal/sys/sleep"
	"drayman/internal/test/testkit/scripted"
	"drayman/internal/text/rawjson"
	"drayman/internal/tools/bench"
)

// The check that a real drayman gives the ETAs of the virtual one: a short stretch of a trace, one request at a time.
const (
	liveRequests = 300
	// liveSpeedUp is how many times faster than traceSpeeds the worker is.
	liveSpeedUp = 10
	// bytesPerToken is the size of a prompt's token.
	bytesPerToken = 4
)

// liveRow is the figures of that check. Its first third only teaches the estimator.
type liveRow struct {
	Trace    string  `json:"trace"`
	Requests int     `json:"requests"`
	Error    float64 `json:"error"`
	Held     float64 `json:"bound_held"`
}

func (h *harness) liveTrace(ctx context.Context, name string, arrivals []trace.Arrival) (liveRow, error) {
	worker := httptest.NewServer(traceWorker())
	defer worker.Close()
	arrivals = arrivals[:min(cmp.Or(h.samples, liveRequests), len(arrivals))]
	var samples []bench.Sample
	err := h.withDrayman(ctx, setup{models: []model{{name: "traced", url: worker.URL}}}, func(s *server) error {
		for i, a := range arrivals {
			if i%50 == 0 {
				h.say("%s through drayman: %s", name, of(i, len(arrivals)))
			}
			tokens := blurredPrompt(a, i)
			// Spaces keep drayman from taking the text for an image in base64.
			text := bytes.Repeat([]byte(letters(random(2, workStream, i), bytesPerToken-1)+" "), tokens)
			request := ask("traced", user(string(text)), 0).request()
			request.Body.(object)["user"] = fmt.Sprint(a.Prompt, a.Output)
			got := s.call(ctx, request)
			if err := s.require("a request of the trace", got); err != nil {
				return err
			}
			samples = append(samples, got)
		}
		return nil
	})
	if err != nil {
		return liveRow{}, err
	}
	samples = samples[len(samples)/3:]
	boundsUsed := bench.Each(samples, func(s bench.Sample) float64 { return s.Total / s.Bound })
	return liveRow{Trace: name, Requests: len(samples), Error: bench.Median(etaErrors(samples)), Held: shareHeld(boundsUsed)}, nil
}

// traceWorker is a scripted worker that learns the true sizes of the prompt and the reply from the field `user`,
// which drayman does not read.
func traceWorker() http.Handler {
	scaled := func(seconds float64) time.Duration {
		return time.Duration(seconds / liveSpeedUp * float64(time.Second))
	}
	worker := scripted.New(scripted.Script{Interval: scaled(traceSpeeds.PerOutput)})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		text, _ := io.ReadAll(r.Body) // the scripted worker refuses a body that was cut short
		var prompt, output int
		if _, err := fmt.Sscan(gjson.GetBytes(text, "user").Str, &prompt, &output); err == nil {
			body, _ := rawjson.Parse(text)
			text = body.With(rawjson.Edit{Key: "max_tokens", Value: fmt.Sprint(output)})
			sleep.For(r.Context(), scaled(traceSpeeds.Overhead+traceSpeeds.PerPrompt*float64(prompt)))
		}
		r.Body = io.NopCloser(bytes.NewReader(text))
		worker.ServeHTTP(w, r)
	})
}
