package job

import (
	"context"
	"testing"

	"drayman/internal/core/ticket"
	"drayman/internal/store/pgtest"
)

func TestAResumableJobIsSuspendedAtOnceAndGoesOn(t *testing.T) {
	t.Parallel()
	// Its first run lasts until it is cut short, and its second answers with what the first has saved.
	run := func(ctx context.Context, j Job, _ []byte, admitter ticket.Admitter) (Output, error) {
		if j.Suspension.State != nil {
			return Output{Body: j.Suspension.State}, nil
		}
		t, err := admitter.Admit(ticket.Ask{Resumable: true})
		if err != nil {
			return Output{}, err
		}
		defer t.Close(ticket.Result{})
		<-ctx.Done()
		j.Suspension.Save([]byte("half\x00way"))
		return Output{}, context.Cause(ctx)
	}
	for name, url := range map[string]func(testing.TB) string{"sqlite": func(testing.TB) string { return "" }, "postgres": pgtest.URL} {
		t.Run(name, func(t *testing.T) {
			r := newNode(t, url(t), "a", nil)
			r.wrap, r.drains = func(runFunc) runFunc { return run }, true
			j := r.start().submit(spec("long"))
			r.until("it runs", j, running)
			r.stop()
			j = r.start().ends(j, Done, "half\x00way")
			if j.Failures != 0 {
				t.Errorf("the stop counted as %d failures", j.Failures)
			}
			if left := number(t, r.Reader, "SELECT count(*) FROM suspensions"); left != 0 {
				t.Errorf("%d states are left", left)
			}
		})
	}
}
