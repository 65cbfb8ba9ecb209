package api

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/text/rawjson"
	"drayman/internal/text/size"
	"drayman/internal/text/textfile"
)

const (
	// Each key may always use 1/reserveShare of Config.AllBodies, which is enough
	// for two of the largest bodies, however much the other keys use.
	reserveShare = 8
	// The first freeBytes of each body are not counted, so that requests of
	// ordinary size are never refused for lack of memory.
	freeBytes = 256 * size.KiB

	maxGroups, maxValues = 200_000, 2_000_000
)

// CheckJSON refuses a body that would take far more memory decoded than it does as text.
func CheckJSON(body []byte) error {
	if err := (textfile.Extent{Depth: rawjson.MaxDepth, Groups: maxGroups, Values: maxValues}).Check(body); err != nil {
		return reason.New(reason.BadRequest, "%v; send less in one request", err)
	}
	return nil
}

// readPieces is like io.ReadAll, but allocates at most 1 MiB ahead, so that the
// memory in use stays close to the bytes that were counted.
func readPieces(r io.Reader) ([]byte, error) {
	var full [][]byte
	for piece := make([]byte, 0, 4<<10); ; {
		n, err := r.Read(piece[len(piece):cap(piece)])
		piece = piece[:len(piece)+n]
		switch {
		case errors.Is(err, io.EOF):
			return bytes.Join(append(full, piece), nil), nil
		case err != nil:
			return nil, err
		case len(piece) == cap(piece):
			full, piece = append(full, piece), make([]byte, 0, min(2*len(piece), 1<<20))
		}
	}
}

// bodies counts the bytes of large request bodies in memory, in total and by
// key.
type bodies struct {
	mu    sync.Mutex
	total int64
	byKey map[string]int64
}

// take counts more bytes for a key, or reports false. Once the limit is reached, only a key that holds less than its
// reserve gets more, so that what one key holds never shuts out another.
func (b *bodies) take(key string, bytes, limit int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.total+bytes > limit && b.byKey[key]+bytes > limit/reserveShare {
		return false
	}
	if b.byKey == nil {
		b.byKey = map[string]int64{}
	}
	b.total += bytes
	b.byKey[key] += bytes
	return true
}

func (b *bodies) give(key string, bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total -= bytes
	b.byKey[key] -= bytes
	if b.byKey[key] == 0 {
		delete(b.byKey, key)
	}
}

// share is one request's part of the memory for bodies. It grows as bytes
// arrive, whatever Content-Length says, and is held until the request ends.
type share struct {
	all *bodies
	key string
	own int64
}

func (s *share) release() {
	if s.own > 0 {
		s.all.give(s.key, s.own)
		s.own = 0
	}
}

// countedReader counts a body's bytes as it is read, and fails when its key may
// use no more memory.
type countedReader struct {
	r           io.Reader
	share       *share
	read, limit int64
}

func (c *countedReader) Read(b []byte) (int, error) {
	n, err := c.r.Read(b)
	c.read += int64(n)
	more := c.read - freeBytes - c.share.own
	if more <= 0 {
		return n, err
	}
	if !c.share.all.take(c.share.key, more, c.limit) {
		c.share.release() // at once, so that the others can finish
		return n, noMemory(c.limit)
	}
	c.share.own += more
	return n, err
}

// Hold counts data that a request has loaded, such as a stored conversation,
// against the memory limit for bodies until the request ends.
func (x *Exchange) Hold(bytes int64) error {
	more, own := bytes-freeBytes, &x.out.share
	if more <= 0 {
		return nil
	}
	own.key = x.Key.Name
	if !own.all.take(own.key, more, x.Config.AllBodies()) {
		return noMemory(x.Config.AllBodies())
	}
	own.own += more
	return nil
}

func noMemory(limit int64) error {
	return &reason.Error{
		Code: reason.QueueFull, RetryAfter: time.Second,
		Message: "the large requests under way hold " + size.Format(limit) + " together, and this caller has its share of that; send fewer at once",
	}
}
