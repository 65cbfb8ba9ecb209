package datadir

import (
	"context"
	"errors"
	"testing"
	"time"
)

type syncFunc func()

func (do syncFunc) Sync(context.Context) ([]Claim, error) {
	do()
	return nil, nil
}

func TestARemovalAndASubmissionNeverOverlap(t *testing.T) {
	f := newFolder(t)
	for _, repo := range []string{"o/a", "o/b"} {
		f.publish(repo, 0)
		f.pull("hf:" + repo)
	}
	served, err := WithPulled(f.cfg)
	f.must(err)
	release, err := Hold(t.Context(), served, "a")
	f.must(err)
	f.refuses("a", "being submitted")
	f.remove("b")
	release()

	// A server is asked once for its jobs, and once to drop the model. It can accept no job at either time.
	var waited []bool
	f.startOther()
	f.Dial = func(string) Server {
		return syncFunc(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
			defer cancel()
			release, err := Hold(ctx, served, "a")
			release()
			waited = append(waited, errors.Is(err, context.DeadlineExceeded))
		})
	}
	f.remove("a")
	f.same([]bool{true, true}, waited)
}
