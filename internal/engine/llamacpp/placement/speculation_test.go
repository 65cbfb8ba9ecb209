package placement

import (
	"strings"
	"testing"
	"time"
)

func TestDraftsAreDroppedForAWhileIfTheyLose(t *testing.T) {
	var d draftLedger
	now := time.Now()
	want := func(when time.Time, words, after string) {
		t.Helper()
		if got := d.reasonToDisable(when); !strings.Contains(got, words) || (got == "") != (words == "") {
			t.Errorf("after %s: got %q, want %q", after, got, words)
		}
	}
	d.add(10*time.Second, -5*time.Second, now)
	want(now, "", "one bad reply")
	d.add(time.Minute, -time.Second, now)
	want(now, "cost more", "a minute of loss")
	want(now.Add(25*time.Hour), "", "a day")
	d.add(10*time.Second, 10*time.Second, now)
	want(now, "", "an edit that won it back")
	d.add(time.Hour, time.Hour, now)
	for range 60 {
		d.add(time.Minute, -6*time.Second, now)
	}
	want(now, "cost more", "an hour of loss that followed one of gain")

	d = draftLedger{logprobsAt: now}
	want(now, "logprobs", "a request for logprobs")
	want(now.Add(2*time.Hour), "", "two hours")

	d = draftLedger{slowAt: now}
	d.add(time.Hour, time.Hour, now)
	want(now.Add(2*time.Hour), "slow to give way", "a chat that waited, whatever drafts have gained")
	want(now.Add(25*time.Hour), "", "a day")
}
