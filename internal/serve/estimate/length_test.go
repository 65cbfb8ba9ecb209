package estimate

import (
	"encoding/json"
	"fmt"
	"testing"
)

func learn(r *Record, origin Origin, prompt, output, times int) {
	s := answer(prompt, 0, output)
	s.Origin = origin
	for range times {
		r.Learn(s)
	}
}

func TestLengthGoesByTheMostSimilarRequests(t *testing.T) {
	chat, afterTool, titles := Origin{Turn: 1}, Origin{Turn: 2}, Origin{Turn: 1, Opening: 7}
	var r Record
	learn(&r, afterTool, 1000, 40, 3)
	learn(&r, titles, 1000, 8, 20)
	for range 50 {
		learn(&r, chat, 1000, 400, 1)
		learn(&r, chat, 4000, 60, 1)
	}
	for _, c := range []struct {
		origin Origin
		prompt int
		want   float64
	}{{chat, 1100, 400}, {chat, 3500, 60}, {afterTool, 1000, 40}, {titles, 1000, 8}} {
		if got := r.length(Work{Origin: c.origin, Prompt: c.prompt}, 0).median; got != c.want {
			t.Errorf("%+v: got %v tokens", c, got)
		}
	}
}

func TestLengthIsRevisedAsTheReplyGoesOn(t *testing.T) {
	var r Record
	for range 6 {
		learn(&r, Origin{}, 100, 10, 4)
		learn(&r, Origin{}, 100, 500, 1)
	}
	atFirst, later := r.length(Work{Prompt: 100}, 0), r.length(Work{Prompt: 100}, 11)
	if atFirst.median != 10 || atFirst.high != 500 || atFirst.mean < 100 || atFirst.mean > 120 || later.median != 500 {
		t.Errorf("got %+v at first, and %+v past the short replies", atFirst, later)
	}
}

func TestAKeyLearnsNothingFromAnother(t *testing.T) {
	var short, long Record
	learn(&short, Origin{Key: "a"}, 100, 5, 10)
	learn(&long, Origin{Key: "a"}, 100, 900, 10)
	for _, limit := range []int{0, 100, 4096} {
		w := Work{Origin: Origin{Key: "b"}, Prompt: 100, MaxTokens: limit}
		if a, b := short.length(w, 0), long.length(w, 0); a != b {
			t.Errorf("with a limit of %d: got %+v and %+v", limit, a, b)
		}
	}
}

func TestRepliesAreBoundedAndAFloodSparesOthers(t *testing.T) {
	var r Record
	for i := range 2 * keysKept {
		learn(&r, Origin{Key: fmt.Sprint(i)}, 100, 5, 1)
	}
	rare, otherKey := Origin{Key: "a", Turn: 1}, Origin{Key: "b"}
	learn(&r, rare, 100, 300, 10)
	learn(&r, otherKey, 100, 70, 1)
	learn(&r, Origin{Key: "a", Turn: 2}, 100, 5, 3*repliesKept)
	if keys, replies := len(r.Replies.ByKey), len(r.Replies.ByKey["a"]); keys != keysKept || replies != repliesKept {
		t.Errorf("kept %d keys, and %d replies of one", keys, replies)
	}
	var stored Record
	text, _ := json.Marshal(r.Clone())
	if err := json.Unmarshal(text, &stored); err != nil {
		t.Fatal(err)
	}
	for origin, want := range map[Origin]float64{rare: 300, otherKey: 70} {
		if got := stored.length(Work{Origin: origin, Prompt: 100}, 0).median; got != want {
			t.Errorf("%+v: got %v tokens, want %v", origin, got, want)
		}
	}
}

func TestLengthsWithoutAKeyServeUntilAKeyHasItsOwn(t *testing.T) {
	var r Record
	if err := json.Unmarshal([]byte(`{"outputs":[{"tokens":90}]}`), &r); err != nil {
		t.Fatal(err)
	}
	w := Work{Origin: Origin{Key: "a", Turn: 1}, Prompt: 100}
	before := r.length(w, 0).median
	learn(&r, w.Origin, 100, 20, 1)
	if after := r.length(w, 0).median; before != 90 || after != 20 {
		t.Errorf("got %v tokens, and then %v", before, after)
	}
}

func BenchmarkLeft(b *testing.B) {
	var r Record
	for i := range repliesKept {
		learn(&r, Origin{}, i*7919%4000, i*31%500, 1)
	}
	for b.Loop() {
		r.Left(Work{Prompt: 1000}, 0, 0)
	}
}
