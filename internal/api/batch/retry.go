package batch

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/serve/job"
	"drayman/internal/sys/sleep"
)

// A batch that has ended keeps only the jobs of its failed lines. Retrying one
// of them reopens the batch. Its new result files hold the results from the old
// files, followed by those of the jobs that were kept.

const (
	// longestHold is how long a retry may keep a batch from ending, in case its node dies halfway.
	longestHold = 30 * time.Second
	// holdPoll is how often a retry and a batch's driver poll while one waits for
	// the other.
	holdPoll = 50 * time.Millisecond
)

// errRetried says that lines were retried while the results were written, so those must be written again.
var errRetried = errors.New("some of the batch's lines are being retried")

// retries is a batch's stored state for retrying lines.
type retries struct {
	Changes   int       `json:"changes"` // incremented before and after each retry
	HeldUntil time.Time `json:"held_until,omitzero"`
	Earlier   *ending   `json:"earlier,omitempty"`
}

// ending is the outcome that a batch had before it was reopened.
type ending struct {
	Status     string  `json:"status"`
	OutputFile *string `json:"output_file_id"`
	ErrorFile  *string `json:"error_file_id"`
	Counts     counts  `json:"request_counts"`
	Usage      *usage  `json:"usage"`
}

// Reopen calls retry while preventing the batch from ending. A batch that had
// already ended runs again, so that its files get the new results.
func (s *Service) Reopen(ctx context.Context, id string, retry func() error) error {
	if err := s.holdOpen(ctx, id, time.Now().Add(longestHold)); err != nil {
		return s.explain(err)
	}
	return s.explain(errors.Join(retry(), s.holdOpen(context.WithoutCancel(ctx), id, time.Time{})))
}

func (s *Service) holdOpen(ctx context.Context, id string, until time.Time) error {
	ending := reason.New(reason.Conflict, "%s is ending; retry its lines once it has", id)
	for giveUp := time.Now().Add(longestHold); ; {
		_, err := s.update(ctx, id, func(b *batch) error {
			if b.stage == clearing || b.Status == cancelling && !until.IsZero() {
				return ending
			}
			if b.stage == over {
				b.reopen()
			}
			b.retries.Changes++
			b.retries.HeldUntil = until
			return nil
		})
		if !errors.Is(err, ending) || time.Now().After(giveUp) || !sleep.For(ctx, holdPoll) {
			s.wake()
			return err
		}
	}
}

func (b *batch) reopen() {
	b.retries.Earlier = &ending{b.Status, b.OutputFile, b.ErrorFile, b.Counts, b.Usage}
	b.Status, b.stage = inProgress, running
	b.OutputFile, b.ErrorFile, b.Usage = nil, nil, nil
	b.FinalizingAt, b.CompletedAt, b.ExpiredAt, b.CancelledAt = nil, nil, nil, nil
}

// copyEarlier copies the results from before the batch was reopened. It skips
// the lines that still have jobs, and any file that the owner has deleted.
func (s *Service) copyEarlier(ctx context.Context, b batch, outputs, failures io.Writer) error {
	earlier := b.retries.Earlier
	if earlier == nil {
		return nil
	}
	kept := map[string]bool{}
	err := s.eachLine(ctx, b, func(j job.Job) error {
		kept[j.ID] = true
		return nil
	})
	if err != nil {
		return err
	}
	err = s.withFile(ctx, earlier.OutputFile, func(in io.Reader) error {
		_, err := io.Copy(outputs, in)
		return err
	})
	if err != nil {
		return err
	}
	return s.withFile(ctx, earlier.ErrorFile, func(in io.Reader) error {
		for lines := bufio.NewReader(in); ; {
			line, err := lines.ReadBytes('\n')
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err == nil && !kept[gjson.GetBytes(line, "id").Str] {
				_, err = failures.Write(line)
			}
			if err != nil {
				return err
			}
		}
	})
}

func (s *Service) withFile(ctx context.Context, id *string, read func(io.Reader) error) error {
	if id == nil {
		return nil
	}
	in, err := s.storage.open(ctx, *id)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer in.Close()
	return read(in)
}
