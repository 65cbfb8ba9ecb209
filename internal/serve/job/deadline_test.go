package job

import (
	"strings"
	"testing"
	"time"
)

func TestADeadlineSurvivesARestart(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		gate := make(chan struct{})
		r := open(gated(gate))
		s := spec("gate")
		s.Note, s.Ask.Deadline = `{"own":"kept"}`, time.Hour
		j := r.submit(s)
		r.until("it runs", j, running)
		r.stop()
		close(gate)
		most := time.Hour - time.Since(j.Created)
		r.start()
		j = r.ends(j, Done, "gate")
		if left := time.Duration(r.slots.deadline.Load()); left < time.Hour/2 || left > most || !strings.Contains(j.Note, `"own":"kept"`) {
			t.Errorf("the scheduler got a deadline of %s, want nearly %s; the note is %s", left, most, j.Note)
		}
	})
}
