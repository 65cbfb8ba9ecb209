package scripted

import (
	"context"
	"os"
	"time"
)

// Held is the `user` of a completion that pauses after its first token until Release, so that a test
// can arrange a queue behind it without racing a clock.
const Held = "held"

const releasedSuffix = ".released"

// Release lets every held request and held load of a journal's workers go on, now and from now on.
func Release(journal string) error { return os.WriteFile(journal+releasedSuffix, nil, 0o600) }

func (w *Worker) hold(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		if _, err := os.Stat(w.script.Journal + releasedSuffix); err == nil {
			return
		}
	}
}
