package estimate

import (
	"encoding/json"
	"testing"
	"time"
)

// answerRounds runs rounds of requests at the width that the record asks for, and returns how many ran at each.
// A request takes a second alone, and slowdown says how much longer it takes in company.
func answerRounds(r *Record, d Device, prompt, requests int, slowdown func(width int) float64) map[int]int {
	const slots = 32
	ran := map[int]int{}
	for requests > 0 {
		width := new(r.Widths(d, slots)).For(prompt).Best
		took := seconds(slowdown(width))
		for range width {
			r.Learn(Sample{
				Prompt: prompt, Output: 101, Took: took, Decode: took,
				Sharing: Sharing{Device: d, Slots: slots, Held: took, Share: took / time.Duration(width)},
			})
		}
		ran[width] += width
		requests -= width
	}
	return ran
}

func TestTheFirstWidthsSuitTheDevice(t *testing.T) {
	var r Record
	for _, c := range []struct {
		device              Device
		slots, prompt, want int
	}{{CPU, 32, 40, 16}, {CPU, 4, 40, 4}, {CPU, 32, 1000, 1}, {GPU, 32, 40, 32}, {GPU, 32, 1000, 32}, {GPU, 1, 40, 1}} {
		if got := new(r.Widths(c.device, c.slots)).For(c.prompt).Best; got != c.want {
			t.Errorf("%+v: the width is %d", c, got)
		}
	}
}

func TestTheBestWidthIsFoundFromAWrongGuess(t *testing.T) {
	// Requests cost a tenth each up to the knee, and more than their own time beyond it.
	kneeAt := func(knee int) func(int) float64 {
		return func(width int) float64 { return 0.9 + 0.1*float64(width) + 1.5*float64(max(width-knee, 0)) }
	}
	for _, c := range []struct {
		device       Device
		prompt, best int
	}{{CPU, 1000, 8}, {CPU, 1000, 1}, {CPU, 40, 4}, {GPU, 40, 8}} {
		var r Record
		answerRounds(&r, c.device, c.prompt, 500, kneeAt(c.best))
		ran := answerRounds(&r, c.device, c.prompt, 2000, kneeAt(c.best))
		if ran[c.best] < 1900 {
			t.Errorf("%+v: requests ran at these widths: %v", c, ran)
		}
	}
}

func TestTimesInCompanyTeachTheTimeAlone(t *testing.T) {
	var r Record
	slowdown := func(width int) float64 { return 1 + 0.25*float64(width-1) }
	answerRounds(&r, CPU, 1000, 400, slowdown)
	text, err := json.Marshal(r)
	var stored Record
	if err != nil || json.Unmarshal(text, &stored) != nil {
		t.Fatalf("the record cannot be stored: %v", err)
	}
	alone := stored.Run(Work{Prompt: 1000})
	crowding := new(stored.Widths(CPU, 32)).For(1000).Crowding
	if (alone-time.Second).Abs() > 20*time.Millisecond || crowding < 0.24 || crowding > 0.26 {
		t.Errorf("alone it takes %s, and its crowding is %.3f; want 1s and 0.25", alone, crowding)
	}
}
