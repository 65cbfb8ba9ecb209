package termchat

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"drayman/internal/core/chat"
	"drayman/internal/core/reason"
	"drayman/internal/serve/node"
)

func TestALongConversationIsCutSeldomAndLeavesRoom(t *testing.T) {
	const context = 2000
	var c conversation
	cuts := 0
	for i := range 100 {
		e := exchange{fmt.Sprintf("%03d", i) + strings.Repeat("q", 147), strings.Repeat("a", 150)}
		if c.crowds(context, e.prompt) {
			c = c.withoutOlderHalf()
			cuts++
		}
		c = c.with(e, chat.Usage{Prompt: 100*len(c.exchanges) + 50, Output: 50})
		if c.tokens > context*3/4+50 || i > 20 && len(c.exchanges) < 7 {
			t.Fatalf("turn %d has %d tokens in %d exchanges", i, c.tokens, len(c.exchanges))
		}
	}
	messages := c.messages("rules", "next")
	if cuts > 13 || messages[0].Content != "rules" || messages[1].Role != "user" || !strings.HasPrefix(messages[len(messages)-3].Content, "099") {
		t.Errorf("%d cuts left %.80v", cuts, messages)
	}
}

func TestTheLiveLine(t *testing.T) {
	waiting := func(code reason.Code, startsMs int64, guess bool) *node.RequestStatus {
		return &node.RequestStatus{Reason: reason.New(code, "because"), StartsMs: startsMs, EtaGuess: guess}
	}
	begun := news{shown: time.Now().Add(-time.Hour)}
	for _, c := range []struct {
		request *node.RequestStatus
		news    news
		want    string
	}{
		{waiting(reason.SlotsBusy, 12400, false), news{}, "Waiting 3s, about 12s more: because"},
		{waiting(reason.Loading, 90000, true), news{}, "Waiting 3s, perhaps 1m30s more: because"},
		{waiting(reason.Preparing, 5000, true), news{}, "Waiting 3s: because"},
		{waiting(reason.Outranked, 2000, false), begun, "Paused 1h0m"},
		{&node.RequestStatus{}, news{}, "Waiting 3s: the model is reading the prompt"},
		{&node.RequestStatus{}, news{thinking: true}, "Thinking 3s"},
		{&node.RequestStatus{}, begun, ""},
		{nil, news{eta: 10 * time.Second}, "Waiting 3s: the server expects the reply to be done in about 7s"},
		{nil, news{eta: time.Second}, "Waiting 3s for the server"},
	} {
		_, got := describeWait(c.request, c.news, 3*time.Second)
		if !strings.HasPrefix(got, c.want) || c.want == "" && got != "" {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestALogGetsOneLineForEachCauseOfALongWait(t *testing.T) {
	var out, log strings.Builder
	s := newScreen(&out, &log)
	s.status("loading", "brief", time.Second)
	s.status("loading", "first\x1b", 2*time.Second)
	s.status("loading", "again", 3*time.Second)
	s.status("reading", "second", 4*time.Second)
	s.text("reply")
	s.endReply()
	if out.String() != "reply\n" || log.String() != "first \nsecond\n" {
		t.Errorf("got %q and %q", &out, &log)
	}
}

func TestTheHistoryIsBoundedAndSurvivesDamage(t *testing.T) {
	path := filepath.Join(t.TempDir(), "history.jsonl")
	if err := os.WriteFile(path, []byte(strings.Repeat("\"old\"\n", historyLength)+"\"torn\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	one, other := openHistory(path), openHistory(path)
	for h, message := range map[*history]string{one: "two\nlines", other: strings.Repeat("x", largestSaved+1)} {
		if _, err := h.Write(message); err != nil {
			t.Fatal(err)
		}
	}
	later := openHistory(path)
	last, _ := later.GetLine(later.Len() - 1)
	data, _ := os.ReadFile(path)
	if lines := strings.Count(string(data), "\n"); last != "two\nlines" || lines != historyLength {
		t.Errorf("the last of %d lines is %.40q", lines, last)
	}
}
