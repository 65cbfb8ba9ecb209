package job

import (
	"sync"

	"drayman/internal/text/size"
)

// mostBytes bounds the payloads of a statement that is shared.
const mostBytes = 16 * size.MiB

// gatherer lets the writes that come during one commit share the next. The callers take turns to make it.
type gatherer[T any] struct {
	write func([]T) error
	turn  chan struct{}

	mu      sync.Mutex
	parcels []parcel[T]
}

// parcel is written whole or not at all.
type parcel[T any] struct {
	items []T
	bytes int64
	done  chan error
}

func newGatherer[T any](write func([]T) error) gatherer[T] {
	return gatherer[T]{write: write, turn: make(chan struct{}, 1)}
}

// do returns once the items have been written.
func (g *gatherer[T]) do(bytes int64, items ...T) error {
	mine := parcel[T]{items, bytes, make(chan error, 1)}
	g.mu.Lock()
	g.parcels = append(g.parcels, mine)
	g.mu.Unlock()
	for {
		select {
		case err := <-mine.done:
			return err
		case g.turn <- struct{}{}:
			if len(mine.done) == 0 {
				g.flush()
			}
			<-g.turn
		}
	}
}

func (g *gatherer[T]) flush() {
	var all []T
	var bytes int64
	var taken []parcel[T]
	g.mu.Lock()
	for _, p := range g.parcels {
		bytes += p.bytes
		if len(taken) > 0 && (bytes > mostBytes || len(all) >= mostChanges) {
			break
		}
		taken, all = append(taken, p), append(all, p.items...)
	}
	g.parcels = append([]parcel[T](nil), g.parcels[len(taken):]...)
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
