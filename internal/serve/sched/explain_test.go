package sched

import "testing"

func TestOutrankedRequestsAreNotCountedAsHigherWork(t *testing.T) {
	batch := &class{}
	m := &model{Spec: Spec{Name: "emb"}, lanes: []*lane{{class: batch, count: 4}}}
	if got, want := explainHigher(m, batch), "emb is between such requests"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
