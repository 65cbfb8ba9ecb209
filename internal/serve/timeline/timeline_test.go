package timeline

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/activity"
)

// story tells a timeline of events, at milliseconds from its start.
type story struct{ *Timeline }

func newStory() story {
	t := New()
	t.began = time.UnixMilli(0)
	return story{t}
}

func (s story) request(ms int64, id uint64, model string, change activity.Change) {
	s.Request(activity.Request{
		At: time.UnixMilli(ms), Change: change, ID: id, Arrived: time.UnixMilli(ms), ETA: time.Second, Worker: 7,
		Ask: ticket.Ask{Model: model, Class: "batch", PromptTokens: 3}, Result: ticket.Result{Outcome: ticket.Answered, OutputTokens: 5},
	})
}

func (s story) whole(ms int64, id uint64, model string) {
	for _, change := range [...]activity.Change{activity.Admitted, activity.Started, activity.Ended} {
		s.request(ms, id, model, change)
	}
}

func (s story) worker(ms int64, model string, change activity.Change, why *reason.Error) {
	s.Worker(activity.Worker{At: time.UnixMilli(ms), Change: change, ID: 7, Model: model, Why: why})
}

func TestInterruptedAndResumed(t *testing.T) {
	s, why := newStory(), reason.New(reason.Evicted, "chat needs room")
	s.request(1, 1, "a", activity.Admitted)
	s.worker(2, "a", activity.Loading, nil)
	s.worker(3, "a", activity.Ready, nil)
	s.request(4, 1, "a", activity.Started)
	s.worker(5, "a", activity.Frozen, nil)
	during := s.Read("")
	s.worker(6, "a", activity.Thawed, nil)
	s.request(7, 1, "a", activity.Interrupted)
	s.worker(8, "a", activity.Exited, why)
	s.request(9, 1, "a", activity.Started)
	s.request(10, 1, "a", activity.Ended)

	if open := during.Open; !during.Whole || open.Workers[0].Freezes[0].Span != (Span{From: 5}) || open.Requests[0].Turns[0].To != 0 {
		t.Errorf("later events changed what was read: %+v, %+v", open.Workers[0], open.Requests[0])
	}
	after := s.Read(during.Cursor)
	want := Records{
		Workers: []*Worker{{ID: 7, Model: "a", Span: Span{2, 8}, Ready: 3, Freezes: []Freeze{{Span: Span{5, 6}}}, Why: why}},
		Requests: []*Request{{
			ID: 1, Model: "a", Class: "batch", Span: Span{1, 10}, EtaMs: 1000, Outcome: "answered", OutputTokens: 5,
			Turns: []Turn{{Span: Span{4, 7}, Worker: 7, Interrupted: true}, {Span: Span{9, 10}, Worker: 7}},
		}},
		Crowds: []*Crowd{},
	}
	if diff := cmp.Diff(want, after.Ended); diff != "" || after.Whole || len(after.Open.Requests)+len(after.Open.Workers) > 0 {
		t.Errorf("%+v\n%s", after, diff)
	}
	if again := s.Read(after.Cursor); len(again.Ended.Requests)+len(again.Ended.Workers) > 0 {
		t.Errorf("records came twice: %+v", again)
	}
	for _, cursor := range []string{"", "99", "nonsense-", New().Read("").Cursor} {
		if news := s.Read(cursor); !news.Whole || len(news.Ended.Requests) != 1 {
			t.Errorf("the cursor %q did not start afresh: %+v", cursor, news)
		}
	}
}

func TestASleepEndsAFreezeAndLastsUntilTheWorkerIsAwake(t *testing.T) {
	s := newStory()
	for i, change := range []activity.Change{
		activity.Loading, activity.Ready, activity.Frozen, activity.FallingAsleep, activity.Asleep, activity.Waking, activity.Awake,
	} {
		s.worker(int64(i+1), "a", change, nil)
	}
	want := []Freeze{{Span: Span{3, 4}}, {Span: Span{4, 7}, Sleep: true, Waking: 6}}
	if diff := cmp.Diff(want, s.Read("").Open.Workers[0].Freezes); diff != "" {
		t.Error(diff)
	}
}

func TestFloodIsCountedAndWashesNothingAway(t *testing.T) {
	const seconds, rate = 10, 5000
	s := newStory()
	s.whole(1, 1, "rare")
	for i := range seconds * rate {
		s.whole(1000+int64(i)*1000/rate, uint64(i+2), "busy")
	}
	news := s.Read("")
	total := len(news.Ended.Requests)
	if total > 1+burst+seconds*trickle || news.Ended.Requests[0].Model != "rare" {
		t.Errorf("%d requests were kept, the first of %s", total, news.Ended.Requests[0].Model)
	}
	for _, c := range append(news.Ended.Crowds, news.Open.Crowds...) {
		total += c.Count
	}
	if total != 1+seconds*rate {
		t.Errorf("%d requests are accounted for", total)
	}
	if n := testing.AllocsPerRun(100, func() { s.whole(seconds*1000+999, 0, "busy") }); n > 0 {
		t.Errorf("a counted request allocates %v times", n)
	}
}

func TestEverythingIsBounded(t *testing.T) {
	s := newStory()
	for i := range int64(3 * keptRequests) {
		name := fmt.Sprint("guest", i)
		s.worker(i+1, name, activity.Loading, nil)
		s.whole(i+1, uint64(i), name)
		s.worker(i+1, name, activity.Exited, nil)
	}
	for i := range uint64(1000) {
		s.request(1, 1e6+i, "queue", activity.Admitted)
		s.request(1, 1e6, "queue", activity.Started)
		s.worker(1, "queue", activity.Frozen, nil)
	}
	s.request(2, 1e6+999, "queue", activity.Started) // one that was not followed while it waited
	news := s.Read("")
	got := []int{len(news.Ended.Workers), len(news.Ended.Requests), len(news.Open.Requests), len(s.open[1e6].Turns), len(news.Open.Workers[0].Freezes), len(s.series)}
	if diff := cmp.Diff([]int{keptWorkers, keptRequests, mostWaiting + 1, keptTurns, keptFreezes, 1}, got); diff != "" {
		t.Error(diff)
	}
	for i, r := range news.Ended.Requests {
		if r.ID != uint64(2*keptRequests+i) {
			t.Fatalf("request %d is at %d", r.ID, i)
		}
	}
}

func TestReadersMissNothing(t *testing.T) {
	const n = 1000
	s := newStory()
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for i := range uint64(n) {
			s.whole(int64(i+1)*1000, i, "a")
		}
	})
	for next, cursor := uint64(0), ""; next < n; {
		news := s.Read(cursor)
		for _, r := range news.Ended.Requests {
			if r.ID != next {
				t.Fatalf("got request %d, want %d", r.ID, next)
			}
			next++
		}
		cursor = news.Cursor
	}
}

func BenchmarkRequest(b *testing.B) {
	s := newStory()
	b.ReportAllocs()
	for id := uint64(0); b.Loop(); id++ {
		s.whole(1, id, "a")
	}
}
