package tune

import (
	"slices"
	"strings"
	"testing"
)

func TestTheWidthIsTheLeastThatIsAboutAsFast(t *testing.T) {
	for want, speeds := range map[int]map[int]float64{
		16: {16: 100, 8: 80, 4: 200},
		4:  {16: 100, 8: 98, 4: 96, 2: 93},
		1:  {16: 50, 8: 60, 4: 70, 2: 80, 1: 90},
		8:  {16: 50, 8: 60}, // the time is up
		0:  {},
	} {
		if got := findWidth(16, func(width int) float64 { return speeds[width] }); got != want {
			t.Errorf("%v: width %d, want %d", speeds, got, want)
		}
	}
}

var sharedDefault = strings.Fields("llama-server --parallel 32 --kv-unified --spec-type ngram-simple --spec-ngram-simple-size-m 15")

func TestSpaceOfASharedCache(t *testing.T) {
	s := NewSpace(sharedDefault, Workload{ISL: 512, Concurrency: 32}, 2, nil)
	if !slices.Equal(s.Values[slots], []string{"32", "16", "8", "1"}) || !slices.Equal(s.Values[batch], []string{"512"}) {
		t.Errorf("slots %v, batch %v", s.Values[slots], s.Values[batch])
	}
}

func TestNotesSayWhatTheChosenLaunchGivesUp(t *testing.T) {
	r := Result{Chosen: "slots=1", sharesCache: true, Candidates: []*Candidate{
		{Name: Keep, Launch: Launch{Command: sharedDefault}}, {Name: "slots=1", Setting: Setting{slots: "1"}},
	}}
	if notes := strings.Join(r.Notes(), " "); !strings.Contains(notes, "no room for drafts") || !strings.Contains(notes, "1 slot and no shared cache") {
		t.Error(notes)
	}
}

func TestEveryPromptIsSent(t *testing.T) {
	l := &lab{lender: &fakeHost{}, Options: Options{Prompts: []string{"a", "b", "c"}, Workload: Workload{OSL: 2, Rounds: 1}}}
	if _, err := l.prepare(t.Context()); err != nil || l.Workload.Concurrency != 2 || l.Workload.Rounds != 2 {
		t.Errorf("%s, %v", l.Workload, err)
	}
}
