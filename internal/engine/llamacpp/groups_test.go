package llamacpp

import (
	"slices"
	"testing"
	"time"

	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

func TestGroupsFollowTheWorkersSpeed(t *testing.T) {
	inputs := slices.Repeat([][]byte{make([]byte, 400)}, 1000)
	var g groupSize
	for _, c := range []struct {
		perInput time.Duration
		want     []int
	}{
		{2 * time.Millisecond, []int{1, 4, 16, 25, 25}},
		{time.Microsecond, []int{25, 100, maxGroup}},
		{120 * time.Millisecond, []int{maxGroup, 1, 1}},
	} {
		var got []int
		for range c.want {
			count, size := g.next(inputs, 0)
			g.learn(size, time.Duration(count)*c.perInput)
			got = append(got, count)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("at %s an input: got groups of %v, want %v", c.perInput, got, c.want)
		}
	}
}

func TestAnswersKeepTheirInputsPlaces(t *testing.T) {
	body, _ := rawjson.Parse([]byte(`{"query":"q","documents":["a","b","c"],"top_n":2}`))
	req := &engine.Request{Route: engine.Rerank, JSON: body}
	p := split(req)
	add := func(count int, results string) error {
		return p.add(engine.Ending{Body: []byte(`{"results":[` + results + `]}`)}, count)
	}
	for _, wrong := range []string{``, `{"index":0}`, `{"index":0},{"index":0}`, `{"index":0},{"index":2}`, `{"index":1},{}`} {
		if add(2, wrong) == nil {
			t.Errorf("%s was taken for the answers to two inputs", wrong)
		}
	}
	_ = add(1, `{"index":0,"relevance_score":2}`)
	_ = add(2, `{"index":1,"relevance_score":3},{"index":0,"relevance_score":1}`)
	joined, _ := rawjson.Parse(p.join(req))
	if got, want := string(joined.Raw("results")), `[{"index":2,"relevance_score":3},{"index":0,"relevance_score":2}]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
