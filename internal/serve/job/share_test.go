package job

import (
	"slices"
	"strings"
	"testing"
	"time"

	"drayman/internal/core/reason"
)

// node has room for one of the models a and b, whose loads take 10 s and whose jobs take 1 s. It is
// described by the model that it holds, and by words for its state.
func node(name, words string) peer {
	has := func(word string) bool { return slices.Contains(strings.Fields(words), word) }
	p := peer{name: name, silent: has("silent"), nodeStatus: nodeStatus{Models: map[string]Offer{}, Closed: has("drained"), Top: noWork}}
	for _, model := range []string{"a", "b"} {
		o := Offer{Loaded: has(model), Claimed: has("claims-" + model), Fits: has(model) || !has("a") && !has("b"), Width: 2, Run: time.Second, Load: 10 * time.Second}
		for _, code := range []reason.Code{reason.NeverFits, reason.Quarantined} {
			if has(string(code)) {
				o.Trouble = code
			}
		}
		if has("quick") {
			o.Run = 50 * time.Millisecond
		}
		p.Models[model] = o
	}
	if has("busy") {
		p.Top = 55
	}
	return p
}

func TestShare(t *testing.T) {
	of := func(model string, w workload) workload {
		w.model, w.lookAhead = model, 32
		if w.priority == 0 {
			w.priority = 55
		}
		return w
	}
	a, b := func(w workload) workload { return of("a", w) }, func(w workload) workload { return of("b", w) }
	few, many := workload{waiting: 5, remote: 2}, workload{waiting: 1000, remote: 2}
	for _, c := range []struct {
		what       string
		before, me string // the node whose name comes first, and this one
		after      string // a third; "-" is none
		works      []workload
		want       []int
	}{
		{"alone, it shows its scheduler the backlog of each model", "-", "a", "-", []workload{a(many), b(many)}, []int{34, 34}},
		{"with others, it takes long jobs only for its slots", "a", "a", "-", []workload{a(many)}, []int{2}},
		{"and short ones a little ahead", "a", "a quick", "-", []workload{a(many)}, []int{12}},
		{"but not the last ones", "a", "a quick", "-", []workload{a(workload{waiting: 2})}, []int{3}},
		{"the first of two cold nodes takes the first model", "-", "", "", []workload{a(many), b(many)}, []int{2, 0}},
		{"and the second the other", "", "", "-", []workload{a(many), b(many)}, []int{0, 2}},
		{"one job is no reason for two loads", "", "", "-", []workload{a(workload{waiting: 1})}, []int{0}},
		{"unless the other does not take it", "", "", "-", []workload{a(workload{waiting: 1, unserved: time.Minute})}, []int{2}},
		{"a short backlog is left to its holder", "a busy", "", "-", []workload{a(few)}, []int{0}},
		{"a long one is worth a load", "a busy", "", "-", []workload{a(many)}, []int{2}},
		{"a middling one is worth one load", "a busy", "", "", []workload{a(workload{waiting: 60, remote: 2})}, []int{2}},
		{"and not two", "", "", "a busy", []workload{a(workload{waiting: 60, remote: 2})}, []int{0}},
		{"nor an eviction", "a busy", "b", "-", []workload{a(workload{waiting: 60, remote: 2})}, []int{0}},
		{"a long wait is worth a load", "a busy", "b", "-", []workload{a(workload{waiting: 1, remote: 2, unserved: time.Minute})}, []int{2}},
		{"a busy node keeps to its model", "a busy", "b busy", "-", []workload{a(workload{waiting: 1000, unserved: time.Hour}), b(many)}, []int{0, 2}},
		{"but not against a higher class", "a busy", "b busy", "-", []workload{a(workload{waiting: 1000, priority: 96}), b(many)}, []int{2, 2}},
		{"one busy node takes a model that nobody holds", "-", "a busy", "a busy", []workload{a(many), b(few)}, []int{2, 2}},
		{"and the other does not", "a busy", "a busy", "-", []workload{a(many), b(few)}, []int{2, 0}},
		{"that one then makes way for it", "-", "a busy claims-b", "a busy",
			[]workload{a(workload{waiting: 1000, active: 1, running: 1}), b(workload{active: 2, waited: time.Minute})}, []int{1, 2}},
		{"what is stuck goes to a node that is idle", "", "a busy claims-b", "-", []workload{b(workload{active: 2, waited: time.Minute})}, []int{0}},
		{"a silent holder is none", "a silent", "", "a drained", []workload{a(few)}, []int{34}},
		{"a drained node takes nothing", "-", "a drained", "-", []workload{a(many)}, []int{0}},
		{"a quarantine leaves the jobs to others", "", "quarantined", "-", []workload{a(many)}, []int{0}},
		{"so does a model that never fits, even to one that is down", "silent", "never_fits", "-", []workload{a(many)}, []int{0}},
		{"if it fits nowhere, its jobs are taken, and fail", "never_fits", "never_fits", "-", []workload{a(many)}, []int{34}},
		{"a model that is not configured here is left", "-", "", "-", []workload{of("c", many)}, []int{0}},
	} {
		var others []peer
		for name, words := range map[string]string{"1": c.before, "3": c.after} {
			if words != "-" {
				others = append(others, node(name, words))
			}
		}
		if got := column(share(node("2", c.me), others, c.works), func(a allowance) int { return a.claims }); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.what, got, c.want)
		}
	}
}
