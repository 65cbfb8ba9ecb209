package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/sys/sleep"
	"drayman/internal/text/size"
	"drayman/internal/tools/bench"
)

const (
	openStreams  = 2000 // which --samples replaces
	streamTokens = 100
	// heldAfter is when a token that has not arrived counts as held back. No heartbeat comes to push it out.
	heldAfter = 20 * time.Second
)

// streaming is what the open streams cost.
type streaming struct {
	Streams int   `json:"streams"`
	Tokens  int   `json:"tokens"`    // that reached their client before the next was sent
	Held    int   `json:"held_back"` // streams in which one did not
	Before  int64 `json:"resident_before_bytes"`
	Open    int64 `json:"resident_open_bytes"` // once each has had its first token
	Peak    int64 `json:"peak_bytes"`
}

func (s streaming) each(resident int64) float64 {
	return float64(resident-s.Before) / float64(s.Streams) / 1024
}

// lockstep is a worker that sends a stream's next token only once the client has had the last.
type lockstep struct {
	had      []chan struct{} // by stream
	begun    sync.WaitGroup
	flow     chan struct{} // closed to let the streams go past their first token
	finished sync.WaitGroup

	mu           sync.Mutex
	tokens, held int
}

func (l *lockstep) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a broken request names no stream
	stream := gjson.GetBytes(body, "seed")
	if !stream.Exists() {
		instant(w, r)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	const event = `data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1700000000,"model":"instant",` +
		`"choices":[{"index":0,"delta":%s,"finish_reason":%s}]}` + "\n\n"
	tokens := 0
	for ; tokens < streamTokens; tokens++ {
		fmt.Fprintf(w, event, `{"content":" word"}`, "null")
		arrived := http.NewResponseController(w).Flush() == nil && l.arrives(r.Context(), int(stream.Int()))
		if !arrived {
			break
		}
		select {
		case <-l.flow:
		case <-r.Context().Done():
		}
	}
	l.mu.Lock()
	l.tokens += tokens
	if tokens < streamTokens {
		l.held++
	}
	l.mu.Unlock()
	fmt.Fprintf(w, event+"data: [DONE]\n\n", "{}", `"stop"`)
}

func (l *lockstep) arrives(ctx context.Context, stream int) bool {
	select {
	case <-l.had[stream]:
		return true
	case <-time.After(heldAfter):
	case <-ctx.Done():
	}
	return false
}

// open starts a stream, whose sample is there once all have finished.
func (l *lockstep) open(ctx context.Context, s *server, stream int, sample *bench.Sample) {
	var body object
	_ = json.Unmarshal(chatBody(1000), &body) // it was just encoded
	body["stream"], body["seed"] = true, stream
	l.begun.Add(1)
	begun := sync.OnceFunc(l.begun.Done)
	l.finished.Go(func() {
		defer begun()
		*sample = s.call(ctx, bench.Request{Path: chatPath, Body: body, OnText: func(int) {
			begun()
			l.had[stream] <- struct{}{}
		}})
	})
}

func (h *harness) streams(ctx context.Context) error {
	if !slices.Contains(h.servers, drayman) {
		return nil
	}
	got := streaming{Streams: cmp.Or(h.samples, openStreams)}
	l := &lockstep{flow: make(chan struct{})}
	for range got.Streams {
		l.had = append(l.had, make(chan struct{}, streamTokens))
	}
	worker := httptest.NewServer(l)
	defer worker.Close()
	s, err := h.start(ctx, drayman, setup{models: []model{{name: "instant", url: worker.URL, slots: got.Streams}}, noHeartbeat: true})
	if err != nil {
		return err
	}
	defer s.stop()
	if _, err := s.send(ctx, http.MethodPost, chatPath, chatBody(1000)); err != nil {
		return err
	}
	sleep.For(ctx, settle)
	before, err := s.memory(ctx)
	if err != nil {
		return err
	}
	h.say("opening %d streams", got.Streams)
	samples := make([]bench.Sample, got.Streams)
	for i := range samples {
		if l.open(ctx, s, i, &samples[i]); i%100 == 99 { // or they overflow the listeners' backlogs
			l.begun.Wait()
		}
	}
	l.begun.Wait()
	open, err := s.memory(ctx)
	h.say("%d tokens in each", streamTokens)
	close(l.flow)
	l.finished.Wait()
	after, afterErr := s.memory(ctx)
	if err := cmp.Or(err, afterErr, s.require("a stream", samples...)); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	got.Tokens, got.Held, got.Before, got.Open, got.Peak = l.tokens, l.held, before.Resident, open.Resident, after.Peak[size.RAM]
	return h.keepOwn(got)
}

func kibibytes(n float64) string { return number("%.1f KiB", n) }

func judgeStreams(results []result) []verdict {
	s := ownSamples[streaming](results)
	return []verdict{
		judged(fmt.Sprintf("Memory for each of %d open streams, at the peak", s.Streams), kibibytes(s.each(s.Peak)), "under 64 KiB", s.each(s.Peak) < 64),
		judged("Tokens that arrived before the next was made", of(s.Tokens, s.Streams*streamTokens), "all", s.Tokens > 0 && s.Tokens == s.Streams*streamTokens),
	}
}

func streamsTable(results []result) table {
	s := ownSamples[streaming](results)
	return table{
		{"Streams", "Memory before", "All open", "Peak while they flow", "Each: open / peak", "Streams with a token held back"},
		{fmt.Sprint(s.Streams), mebibytes(s.Before), mebibytes(s.Open), mebibytes(s.Peak), kibibytes(s.each(s.Open)) + " / " + kibibytes(s.each(s.Peak)), fmt.Sprint(s.Held)},
	}
}
