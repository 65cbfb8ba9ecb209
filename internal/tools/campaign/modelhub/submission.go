package modelhub

import (
	"bytes"
	"io"
)

// submission is the body of a request that creates a task.
//
// net/http sends the headers before it reads such a body, so the lock is
// confirmed after the request has begun. An agent that was suspended before
// then learns that it has lost the lock, and sends no body. One that is
// suspended later leaves an incomplete request, which the service drops long
// before another agent's `settle` time is over.
type submission struct {
	text    []byte
	confirm func() error // may be nil
}

func (s *submission) open() io.ReadCloser {
	return io.NopCloser(&confirmedReader{confirm: s.confirm, rest: bytes.NewReader(s.text)})
}

// confirmedReader gives no byte until confirm has succeeded.
type confirmedReader struct {
	confirm func() error
	rest    io.Reader
}

func (r *confirmedReader) Read(b []byte) (int, error) {
	if r.confirm != nil {
		if err := r.confirm(); err != nil {
			return 0, err
		}
		r.confirm = nil
	}
	return r.rest.Read(b)
}
