package estimate

import (
	"encoding/json"
	"testing"
	"time"
)

func learned(samples ...Sample) (r Record) {
	for _, s := range samples {
		r.Learn(s)
	}
	return r
}

func TestAPromptBeyondThoseSeenIsAGuess(t *testing.T) {
	for name, r := range map[string]Record{
		"one short":              learned(answer(8, 0, 0)),
		"the longer was faster":  learned(Sample{Prompt: 1, Took: 30 * ms}, answer(3, 0, 0)),
		"all of it was cached":   learned(Sample{Prompt: 500, Cached: 1, Took: 20 * ms}),
		"a slope from far below": learned(answer(40, 0, 0), answer(400, 0, 0)),
	} {
		var before Times
		for _, prompt := range []int{8000, 32000} {
			got, want := r.Left(Work{Prompt: prompt}, 0, 0), answer(prompt, 0, 0).Took
			if got.Hopeful == 0 || got.Median < 2*before.Median || got.High < want/4 || got.Longest < want/2 {
				t.Errorf("%s: got %+v for %d tokens, which take %s", name, got, prompt, want)
			}
			before = got
		}
	}
}

func TestWhatIsNoGuess(t *testing.T) {
	short := learned(answer(8, 4, 4))
	for name, got := range map[string]Times{
		"a size like those seen":    short.Left(Work{Prompt: 14, MaxTokens: 4}, 0, 0),
		"a prompt that is cached":   short.Left(Work{Prompt: 5000, Cached: 4990, MaxTokens: 4}, 0, 0),
		"a prompt that was read":    short.Left(Work{Prompt: 5000, MaxTokens: 4}, 0, 1),
		"a small part of the whole": new(learned(answer(8, 0, 500))).Left(Work{Prompt: 100}, 0, 0),
		"after one large answer":    new(learned(answer(8, 0, 0), answer(5000, 0, 0))).Left(Work{Prompt: 6000}, 0, 0),
		"replies of one token":      new(learned(answer(8, 1, 1))).Left(Work{Prompt: 8, MaxTokens: 1}, 0, 0),
	} {
		if got.Hopeful != 0 {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestALongReplyAfterSingleTokensIsAGuess(t *testing.T) {
	r := learned(answer(8, 1, 1))
	one, many := r.Left(Work{Prompt: 8, MaxTokens: 1}, 0, 0), r.Left(Work{Prompt: 8, MaxTokens: 200}, 0, 0)
	if many.Hopeful == 0 || many.Median <= one.Median || many.Longest < 200*30*ms {
		t.Errorf("got %+v for one token and %+v for 200", one, many)
	}
}

func TestAStoredLineTellsWhatSizesWereSeen(t *testing.T) {
	var r Record
	if err := json.Unmarshal([]byte(`{"prompt":{"weight":1,"x":1000,"y":2,"xx":1000000,"xy":2000}}`), &r); err != nil {
		t.Fatal(err)
	}
	near, far := r.Left(Work{Prompt: 1000}, 0, 0), r.Left(Work{Prompt: 20000}, 0, 0)
	if near.Hopeful != 0 || near.Mean != 2*time.Second || far.Hopeful == 0 {
		t.Errorf("got %+v and %+v", near, far)
	}
}
