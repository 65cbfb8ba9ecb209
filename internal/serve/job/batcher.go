package job

import (
	"sync"

	"drayman/internal/text/size"
)

// mostBytes bounds the payloads of a statement that is shared.
const mostBytes = 16 * size.MiB

// batcher implements group commit: the writes that arrive during one commit share the next. One of the waiting
// callers makes it.
type batcher[T any] struct {
	write   func([]T) error
	writing chan struct{}

	mu      sync.Mutex
	pending []pendingWrite[T]
}

// pendingWrite is written whole or not at all.
type pendingWrite[T any] struct {
	items []T
	bytes int64
	done  chan error
}

func newBatcher[T any](write func([]T) error) batcher[T] {
	return batcher[T]{write: write, writing: make(chan struct{}, 1)}
}

// do returns once the items have been written.
func (g *batcher[T]) do(bytes int64, items ...T) error {
	mine := pendingWrite[T]{items, bytes, make(chan error, 1)}
	g.mu.Lock()
	g.pending = append(g.pending, mine)
	g.mu.Unlock()
	for {
		select {
		case err := <-mine.done:
			return err
		case g.writing <- struct{}{}:
			if len(mine.done) == 0 {
				g.flush()
			}
			<-g.writing
		}
	}
}

func (g *batcher[T]) flush() {
	var all []T
	var bytes int64
	var taken []pendingWrite[T]
	g.mu.Lock()
	for _, p := range g.pending {
		bytes += p.bytes
		if len(taken) > 0 && (bytes > mostBytes || len(all) >= mostChanges) {
			break
		}
		taken, all = append(taken, p), append(all, p.items...)
	}
	g.pending = append([]pendingWrite[T](nil), g.pending[len(taken):]...)
	g.mu.Unlock()
	err := g.write(all)
	for _, p := range taken {
		if err != nil && !isDown(err) && len(taken) > 1 {
			p.done <- g.write(p.items) // one that the database refuses must not fail the others
		} else {
			p.done <- err
		}
	}
}
