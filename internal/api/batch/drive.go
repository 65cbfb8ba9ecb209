package batch

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"time"

	"drayman/internal/store"
)

// On PostgreSQL each unfinished batch is leased to one node, its driver, which
// renews the lease by the database's clock. Any node may take over a batch
// whose lease has expired. Only the current driver can change a batch's stage,
// so the work of a node that stalled and lost its lease is discarded.

// sweepEvery is how often the half-written files of dead nodes are deleted.
const sweepEvery = 10 * time.Minute

var errTakenOver = errors.New("another node has taken the batch over")

// Run processes unfinished batches and deletes expired files until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	active, ended := map[string]bool{}, make(chan string)
	defer func() {
		for range active {
			<-ended
		}
		s.handOver(ctx)
	}()
	var expiry sync.WaitGroup
	defer expiry.Wait()
	expiry.Go(func() { s.expireFiles(ctx) })
	var renewal <-chan time.Time
	select {
	case <-s.Queue.Informed(): // a batch must not fail because another node's model is not known yet
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		ids, err := s.claim(ctx)
		if s.driver != "" {
			renewal = time.After(s.Config().Fleet.Lease / 3)
		} else if err != nil {
			renewal = time.After(retryPause)
		}
		if err != nil && ctx.Err() == nil && !store.Down(err) {
			s.Log.Warn("batches cannot be taken up", "error", err)
		}
		for _, id := range ids {
			if !active[id] {
				active[id] = true
				go func() { s.process(ctx, id); ended <- id }()
			}
		}
		select {
		case <-s.created:
		case <-renewal:
		case id := <-ended:
			delete(active, id) // a retry may have reopened it, so it can be claimed again
		case <-ctx.Done():
		}
	}
	return nil
}

// claim returns the unfinished batches that this process must run. On
// PostgreSQL it also takes or renews their leases.
func (s *Service) claim(ctx context.Context) ([]string, error) {
	if s.driver == "" {
		return store.Strings(ctx, s.DB, "SELECT id FROM batches WHERE stage <> 'over'")
	}
	if time.Since(s.swept) > sweepEvery && store.SweepDrafts(ctx, s.DB) == nil {
		s.swept = time.Now()
	}
	return store.Strings(ctx, s.DB, `UPDATE batches SET driver = $1, driven_until = now() + make_interval(secs => $2) WHERE seq IN
		(SELECT seq FROM batches WHERE stage <> 'over' AND (driver = $1 OR driven_until < now()) FOR UPDATE SKIP LOCKED) RETURNING id`,
		s.driver, s.Config().Fleet.Lease.Seconds())
}

// handOver releases this node's leases, so that other nodes need not wait for them to expire.
func (s *Service) handOver(ctx context.Context) {
	if s.driver != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_, _ = s.DB.ExecContext(ctx, "UPDATE batches SET driver = '', driven_until = '-infinity' WHERE stage <> 'over' AND driver = $1", s.driver)
	}
}

// advance updates a batch only if its driver's earlier copy, was, is still
// valid. It fails if the batch has been taken over or its lines retried since.
func (s *Service) advance(ctx context.Context, was batch, change func(*batch), files ...*draft) error {
	_, err := s.update(ctx, was.ID, func(b *batch) error {
		if b.driver != s.driver || b.stage != was.stage {
			return errTakenOver
		}
		if b.stage == running && (b.retries.Changes != was.retries.Changes || time.Now().Before(b.retries.HeldUntil)) {
			return errRetried
		}
		change(b)
		return nil
	}, files...)
	return err
}

// reload reads a batch again. It returns errTakenOver if the batch's stage or
// driver has changed.
func (s *Service) reload(ctx context.Context, was batch) (batch, error) {
	b, err := s.load(ctx, s.Reader, was.ID, "")
	if err == nil && (b.driver != s.driver || b.stage != was.stage) {
		err = errTakenOver
	}
	return b, err
}

// write runs steps in a transaction, which completes even if ctx is canceled.
func (s *Service) write(ctx context.Context, steps func(*sql.Tx) error) error {
	tx, err := s.DB.BeginTx(context.WithoutCancel(ctx), nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after the commit
	if err := steps(tx); err != nil {
		return err
	}
	return tx.Commit()
}
