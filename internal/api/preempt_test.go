package api

import (
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"drayman/internal/core/ticket"
)

func TestInterruptedBeforeAnyReplyStartsAgain(t *testing.T) {
	interrupt, hungUp := make(chan ticket.Interruption, 1), make(chan bool, 1)
	var calls atomic.Int32
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		if calls.Add(1) == 1 {
			interrupt <- ticket.Interruption{}
			hang(req)
			hungUp <- true
			return
		}
		send(w, token+finish+done)
	})
	yields := make(chan ticket.Progress, 1)
	r.Turn.Preemptible, r.Turn.Interrupt = true, interrupt
	r.OnYield = func(p ticket.Progress) ticket.Turn { yields <- p; return r.Turn }
	if got := r.do(chatPath, streamed).body; got != token+finish+done {
		t.Errorf("got %q", got)
	}
	if soon(t, hungUp); soon(t, yields).Resumable {
		t.Error("another engine's request cannot be resumed")
	}
}

func TestInterruptedAfterSomeReplyDrains(t *testing.T) {
	interrupt, holds := make(chan ticket.Interruption), make(chan bool, 9)
	r := newRig(t, func(w http.ResponseWriter, _ *http.Request) {
		send(w, token)
		<-holds
		interrupt <- ticket.Interruption{Evict: true}
		send(w, token+finish+done)
	})
	r.Turn.Preemptible, r.Turn.Interrupt = true, interrupt
	r.OnHold = func() { holds <- true }
	if got := r.do(chatPath, streamed).body; got != token+token+finish+done || len(holds) > 0 {
		t.Errorf("got %q, and %d more holds", got, len(holds))
	}
}

func TestFrozenTimeIsNeitherAStallNorWork(t *testing.T) {
	const limit = 300 * time.Millisecond
	thaw := make(chan bool)
	r := newRig(t, func(w http.ResponseWriter, _ *http.Request) {
		send(w, token)
		<-thaw
		send(w, `data: {"choices":[{"index":0,"finish_reason":"stop"}],"timings":{"prompt_n":1,"prompt_ms":9000,"predicted_ms":9000}}`+"\n\n"+done)
	})
	start := time.Now()
	r.Turn.Launch.StallTimeout = limit
	r.Turn.Frozen = func() time.Duration { return time.Since(start) }
	body := r.open(chatPath, streamed)
	time.Sleep(3 * limit)
	close(thaw)
	_, _ = io.Copy(io.Discard, body)
	if got := soon(t, r.Results); got.Outcome != ticket.Answered || max(got.Ran, got.Prefill, got.Decode) > limit {
		t.Errorf("got %+v", got)
	}
}
