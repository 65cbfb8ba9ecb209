// Package stored keeps the responses of /v1/responses, so that a key can
// continue, read, cancel and delete its own.
//
// It runs on the node that receives the request, and replaces references to
// stored responses with their items before the request goes to a worker. A
// response is stored before the end of its reply is sent, so a follow-up
// request finds it on any node. Each row holds only what its request added, and
// the id of the previous response.
//
// A reply to a waiting caller never fails because of the store: if the response
// cannot be written, the reply says `store: false`.
package stored

import (
	"context"
	"database/sql"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/serve/job"
	"drayman/internal/store"
	"drayman/internal/text/size"
)

const (
	// writeWait is how long the end of a reply waits for the response to be
	// stored. shortWriteWait applies instead while writes are failing. A slower
	// write continues after the reply has ended.
	writeWait      = time.Second
	shortWriteWait = 50 * time.Millisecond
	// queryTimeout bounds each read and write.
	queryTimeout = 10 * time.Second
	// maxUnwritten bounds the memory of the writes that are under way.
	maxUnwritten = 128 * size.MiB
)

// Options are the parts that the service works with.
type Options struct {
	DB, Reader *sql.DB // the job store
	Shared     bool    // the store is PostgreSQL
	Queue      *job.Queue
	Config     func() *config.Config
	Log        *slog.Logger
}

// Service is the stored responses of one state folder, or of a fleet. Its methods are safe for concurrent use.
type Service struct {
	Options
	wake    chan struct{} // asks Run for a sweep
	failing atomic.Bool   // the latest write failed

	mu        sync.Mutex
	writing   map[key]chan struct{} // each is closed when its write has ended
	unwritten int64                 // the bytes of those writes
	unswept   int64                 // the bytes written since the last sweep
	sweptWith config.Responses      // the limits at the last sweep
}

// New returns a service, whose Run has yet to be called.
func New(o Options) *Service {
	return &Service{Options: o, wake: make(chan struct{}, 1), writing: map[key]chan struct{}{}}
}

// admit returns an error if a response is too large to store, or the disk is
// too full.
func (s *Service) admit(r row) error {
	if limit := s.Config().Responses.MaxSize; r.size() > limit/4 {
		return reason.New(reason.BodyTooLarge, "the response and its input take %s, more than a quarter of `responses.max_size`, %s; send less, or raise it",
			size.Format(r.size()), size.Format(limit))
	}
	return s.Queue.Room(r.size())
}

// save stores the response of a reply that is about to end, and reports whether the caller can count on it.
func (s *Service) save(r row) bool {
	if err := s.admit(r); err != nil {
		if reason.Of(err, reason.Internal).Code != reason.BodyTooLarge { // one oversized response does not mean that the store is failing
			s.report(err)
		}
		return false
	}
	done, ok := s.beginWrite(r)
	if !ok {
		return false
	}
	var err error
	go func() {
		defer s.endWrite(r, done)
		err = s.insert(context.Background(), r) // the caller may leave as soon as it has the reply
		s.report(err)
	}()
	failing := s.failing.Load()
	wait := writeWait
	if failing {
		wait = shortWriteWait
	}
	select {
	case <-done:
		return err == nil
	case <-time.After(wait):
		return !failing
	}
}

func (s *Service) beginWrite(r row) (done chan struct{}, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writing[r.key] != nil || (s.unwritten > 0 && s.unwritten+r.size() > maxUnwritten) {
		return nil, false
	}
	done = make(chan struct{})
	s.writing[r.key] = done
	s.unwritten += r.size()
	return done, true
}

func (s *Service) endWrite(r row, done chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.writing, r.key)
	s.unwritten -= r.size()
	close(done)
}

// awaitWrite waits for a write of this response that is still under way, so
// that a caller can read a response as soon as its reply has ended.
func (s *Service) awaitWrite(ctx context.Context, k key) {
	s.mu.Lock()
	done := s.writing[k]
	s.mu.Unlock()
	if done != nil {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// report logs when writes begin to fail, and when they work again.
func (s *Service) report(err error) {
	switch wasFailing := s.failing.Swap(err != nil); {
	case err != nil && !wasFailing:
		s.Log.Warn("a response could not be stored, so it cannot be continued or retrieved; its reply was sent", "error", err)
	case err == nil && wasFailing:
		s.Log.Info("responses are stored again")
	}
}

// explain gives an error of the database a reason that a caller can act on.
func (s *Service) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case store.Full(err):
		return job.DiskFull(s.Queue.Dir)
	case store.Down(err):
		why := reason.New(reason.StoreDown, "stored responses are out of reach: %v", err)
		why.RetryAfter = time.Second
		return why
	}
	return err
}
