package bench

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"drayman/internal/core/launch"
)

func serve(t *testing.T, h http.HandlerFunc) launch.Endpoint {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return launch.Endpoint{URL: server.URL}
}

func stream(w http.ResponseWriter, events ...string) {
	w.Header().Set("Content-Type", "text/event-stream")
	for _, e := range events {
		_, _ = io.WriteString(w, ": keep-alive\n\ndata: "+e+"\n\n")
	}
	w.(http.Flusher).Flush()
}

const (
	role   = `{"choices":[{"delta":{"role":"assistant","content":null}}]}`
	word   = `{"choices":[{"delta":{"content":"ab"}}]}`
	finish = `{"choices":[{"delta":{},"finish_reason":"length"}]}`
)

func TestCallReadsAStream(t *testing.T) {
	to := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Drayman-Eta-Ms", "250")
		w.Header().Set("Server-Timing", `queue;dur=0, load;dur=12.5;desc="cold"`)
		stream(w, role, `{"choices":[{"delta":{"reasoning_content":"hm"}}]}`, word, word, finish,
			`{"choices":[],"usage":{"prompt_tokens":40,"completion_tokens":5,"prompt_tokens_details":{"cached_tokens":7}}}`, "[DONE]")
	})
	pieces := 0
	s := Call(t.Context(), to, Request{Path: "/", OnText: func(n int) { pieces = n }})
	if s.Error != "" || s.Text != "abab" || s.Finish != "length" || pieces != 3 || s.TTFT() > s.Latency() {
		t.Fatalf("%d pieces, %+v", pieces, s)
	}
	if s.Prompt != 40 || s.Output != 5 || *s.Cached != 7 || s.ETA != 250 || *s.Queue != 0 || s.Load != 12.5 {
		t.Errorf("%+v", s)
	}
}

func TestCallReadsAWholeReply(t *testing.T) {
	s := Call(t.Context(), serve(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"error":null,"choices":[{"message":{"content":"hi"}}],"usage":{"completion_tokens":1}}`)
	}), Request{Path: "/"})
	if s.Error != "" || s.Text != "hi" || s.Output != 1 || s.Cached != nil || s.Queue != nil || !math.IsInf(s.TTFT(), 1) {
		t.Errorf("%+v", s)
	}
}

func TestFailuresMissEveryTarget(t *testing.T) {
	for name, c := range map[string]struct {
		reply func(http.ResponseWriter)
		want  string
	}{
		"status":       {func(w http.ResponseWriter) { http.Error(w, `{"error":{"message":"full"}}`, http.StatusTooManyRequests) }, "status 429: full"},
		"error event":  {func(w http.ResponseWriter) { stream(w, word, `{"error":{"message":"died"}}`, finish, "[DONE]") }, "died"},
		"plain text":   {func(w http.ResponseWriter) { stream(w, word, "proxy error") }, "proxy error"},
		"no end":       {func(w http.ResponseWriter) { stream(w, word, finish) }, "cut short"},
		"never finish": {func(w http.ResponseWriter) { stream(w, word, "[DONE]") }, "cut short"},
	} {
		s := Call(t.Context(), serve(t, func(w http.ResponseWriter, _ *http.Request) { c.reply(w) }), Request{Path: "/"})
		if !strings.Contains(s.Error, c.want) || !math.IsInf(s.Latency(), 1) || !math.IsInf(s.TTFT(), 1) {
			t.Errorf("%s: %+v", name, s)
		}
	}
}

func TestCallNamesWhyItWasEnded(t *testing.T) {
	to := serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		stream(w, word)
		<-r.Context().Done()
	})
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	if s := Call(ctx, to, Request{Path: "/", OnText: func(int) { cancel(errors.New("too late")) }}); s.Error != "too late" {
		t.Errorf("%+v", s)
	}
}

func TestPoissonIsSeededAndExponential(t *testing.T) {
	const n = 20000
	draw := func(seed uint64) []time.Duration { return slices.Collect(Take(n, Poisson(seed, time.Second))) }
	at := draw(1)
	if len(at) != n || !slices.Equal(at, draw(1)) || slices.Equal(at, draw(2)) {
		t.Fatal("the seed does not decide the arrivals")
	}
	var gaps []float64
	for i := 1; i < n; i++ {
		gaps = append(gaps, (at[i] - at[i-1]).Seconds())
	}
	if mean, median := at[n-1].Seconds()/n, Median(gaps); math.Abs(mean-1) > 0.03 || math.Abs(median-math.Ln2) > 0.03 {
		t.Errorf("gaps have mean %v and median %v", mean, median)
	}
}

func TestOpenLoopDoesNotWaitForReplies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		samples := OpenLoop(ctx, Every(0, time.Second), func(i int) Sample {
			time.Sleep(time.Duration(10-i) * time.Minute)
			return Sample{Output: i}
		})
		if want := []Sample{{}, {At: 1000, Output: 1}, {At: 2000, Output: 2}}; !slices.Equal(samples, want) {
			t.Errorf("got %+v", samples)
		}
	})
}

func TestStatistics(t *testing.T) {
	values := []float64{math.Inf(1)}
	for v := 19.0; v > 0; v-- {
		values = append(values, v)
	}
	for p, want := range map[float64]float64{0: 1, 50: 10, 95: 19, 96: math.Inf(1), 100: math.Inf(1)} {
		if got := Percentile(values, p); got != want {
			t.Errorf("p%v is %v, want %v", p, got, want)
		}
	}
	if Median(values) != 10.5 || Median(values[1:]) != 10 || Within(values, 3) != 3 || values[1] != 19 {
		t.Errorf("median %v and %v, within %v, of %v", Median(values), Median(values[1:]), Within(values, 3), values)
	}
	if !math.IsNaN(Percentile(nil, 50)) || !math.IsNaN(Median(nil)) {
		t.Error("no samples must give no figure")
	}
}

func TestNoiseIsStudentsMargin(t *testing.T) {
	three := []float64{9, 10, 11} // its standard error is 1/√3
	if one, two := Noise(three, []float64{5}), Noise(three, three); math.Abs(one-2.484) > 0.001 || math.Abs(two-2.267) > 0.001 {
		t.Errorf("it is %v against a number, and %v against its like", one, two)
	}
	if !math.IsNaN(Noise([]float64{1}, nil)) {
		t.Error("one repetition must give no margin")
	}
}

func TestReasoningThatWasNotStreamedIsNotTimed(t *testing.T) {
	const usage = `{"choices":[],"usage":{"completion_tokens":503,"completion_tokens_details":{"reasoning_tokens":500}}}`
	for first, want := range map[string]int{
		word: 3,
		`{"choices":[{"delta":{"reasoning":"hm"}}]}`:       503,
		`{"choices":[{"delta":{"content":"hm</think>"}}]}`: 503,
	} {
		to := serve(t, func(w http.ResponseWriter, _ *http.Request) { stream(w, first, word, word, finish, usage, "[DONE]") })
		if s := Call(t.Context(), to, Request{Path: "/"}); s.Output != want {
			t.Errorf("after %s: %+v", first, s)
		}
	}
}
