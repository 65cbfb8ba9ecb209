package engine

import (
	"context"
	"sync/atomic"

	"drayman/internal/core/launch"
)

// Lazy is a fact about a worker that is fetched on first use and then cached. Errors are not cached. The zero value is
// ready to use, and any goroutine may use it.
type Lazy[T any] struct{ value atomic.Pointer[T] }

// Get returns the cached value, or else calls fetch. Concurrent callers each fetch the value, so that none waits for
// a request that may be paused.
func (l *Lazy[T]) Get(ctx context.Context, e launch.Endpoint, fetch func(context.Context, launch.Endpoint) (T, error)) (T, error) {
	if known := l.value.Load(); known != nil {
		return *known, nil
	}
	value, err := fetch(ctx, e)
	if err == nil {
		l.value.Store(&value)
	}
	return value, err
}
