package batch

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"drayman/internal/api"
	"drayman/internal/api/jobs"
	"drayman/internal/serve/job"
	"drayman/internal/sys/sleep"
	"drayman/internal/text/size"
)

const (
	// Lines are stored in chunks of at most about this size, so that other jobs
	// can be admitted in between.
	stepLines = 100
	stepBytes = 4 * size.MiB
	// retryPause is the wait before a failed stage is tried again, as when the
	// disk is full.
	retryPause = 2 * time.Second
)

// process runs a batch's stages until it is finished or another node takes it
// over.
func (s *Service) process(ctx context.Context, id string) {
	stages := map[string]func(context.Context, batch) error{reading: s.storeLines, running: s.collect, clearing: s.clear}
	for warned := false; ctx.Err() == nil; {
		b, err := s.load(ctx, s.Reader, id, "")
		if err == nil && (stages[b.stage] == nil || b.driver != s.driver) {
			return
		} else if err == nil {
			err = stages[b.stage](ctx, b)
		}
		if err == nil || ctx.Err() != nil || errors.Is(err, errTakenOver) || errors.Is(err, errRetried) {
			continue
		}
		if !warned {
			warned = true
			s.Log.Warn("a batch is held up, and goes on when it can", "batch", id, "error", s.explain(err))
		}
		sleep.For(ctx, retryPause)
	}
}

// storeLines validates the input file on its first call, and stores a job for
// each line on the next. If any line is invalid, the batch fails and no job is
// stored.
func (s *Service) storeLines(ctx context.Context, b batch) error {
	if b.Counts.Total == 0 {
		total, found, err := s.check(ctx, b)
		if err != nil {
			return err
		}
		return s.advance(ctx, b, func(b *batch) {
			b.Counts.Total = total
			if len(found) > 0 {
				b.Status, b.FailedAt, b.Errors, b.Counts.Total, b.stage = failed, now(), &problems{"list", found}, 0, over
			}
		})
	}
	var step []job.Spec
	var bytes int64
	var err error
	flush := func() {
		_, err = s.Queue.Store(step...)
		if err == nil {
			b, err = s.reload(ctx, b)
		}
		step, bytes = nil, 0
	}
	cfg := s.Config()
	unread := s.scan(ctx, b, maxFile, func(l line) bool {
		if b.Status == cancelling {
			return false
		}
		spec, unfit := l.spec(cfg, b)
		// The line was valid when it was checked, so the configuration has changed.
		// Keep trying until the batch expires, since it may change back.
		if unfit != nil && time.Now().Unix() < b.ExpiresAt {
			err = unfit
			return false
		}
		step, bytes = append(step, spec), bytes+int64(len(spec.Input))
		if len(step) == stepLines || bytes > stepBytes {
			flush()
		}
		return err == nil
	})
	if err == nil && len(step) > 0 {
		flush()
	}
	if errors.Is(err, errTakenOver) {
		return cmp.Or(s.takeBack(ctx, b), err)
	}
	if err := cmp.Or(err, unread); err != nil {
		return err
	}
	return s.advance(ctx, b, func(b *batch) {
		b.stage = running
		if b.Status == validating {
			b.Status, b.InProgressAt = inProgress, now()
		}
	})
}

// takeBack cleans up after this node has lost a batch while storing its lines.
// If another node canceled or ended the batch meanwhile, the jobs that were
// stored late are canceled or deleted.
func (s *Service) takeBack(ctx context.Context, b batch) (err error) {
	ended := b.stage == clearing || b.stage == over
	if ended || b.Status == cancelling {
		err = s.Queue.CancelGroup(ctx, b.ID)
	}
	if ended && err == nil {
		err = s.Queue.DeleteGroup(ctx, b.ID)
	}
	return err
}

// result is one line of an output file or an error file.
type result struct {
	ID       string          `json:"id"`
	CustomID json.RawMessage `json:"custom_id"`
	Response *response       `json:"response"`
	Error    *problem        `json:"error"`
}

type response struct {
	Status    int             `json:"status_code"`
	RequestID string          `json:"request_id"`
	Body      json.RawMessage `json:"body"`
}

// collect waits for the lines, and then writes their results in the order of the input.
func (s *Service) collect(ctx context.Context, b batch) error {
	if time.Now().Before(b.retries.HeldUntil) {
		sleep.For(ctx, holdPoll)
		return errRetried
	}
	if b.Status == cancelling {
		if err := s.Queue.CancelGroup(ctx, b.ID); err != nil {
			return err
		}
	}
	if err := s.eachLine(ctx, b, func(job.Job) error { return nil }); err != nil {
		return err
	}
	if _, err := s.reload(ctx, b); err != nil {
		return err
	}
	// Check for disk space first. A write that fills the disk and then fails
	// would leave no room for other jobs' results.
	if bytes, err := s.Queue.Bytes(ctx, b.ID); err != nil {
		return err
	} else if err := s.storage.room(bytes); err != nil {
		return err
	}
	finalizing := now()
	outputs, err := s.newDraft(ctx, b.ID+"_output.jsonl", "batch_output")
	if err != nil {
		return err
	}
	failures, err := s.newDraft(ctx, b.ID+"_error.jsonl", "batch_output")
	if err != nil {
		outputs.Discard()
		return err
	}
	outputs.expireAfter(b.outputSeconds)
	failures.expireAfter(b.outputSeconds)
	used := new(usage)
	if earlier := b.retries.Earlier; earlier != nil && earlier.Usage != nil {
		*used = *earlier.Usage
	}
	ends, err := s.writeResults(ctx, b, outputs, failures, used)
	var kept []*draft
	idOf := func(d *draft) *string {
		if d.Bytes == 0 || err != nil {
			d.Discard()
			return nil
		}
		kept, err = append(kept, d), d.Flush()
		return &d.ID
	}
	outputID, errorID := idOf(outputs), idOf(failures)
	if err == nil {
		err = s.advance(ctx, b, func(b *batch) {
			b.OutputFile, b.ErrorFile, b.FinalizingAt, b.Usage = outputID, errorID, finalizing, used
			b.end(ends)
		}, kept...)
	}
	if err != nil {
		outputs.Discard()
		failures.Discard()
	}
	return err
}

func (b *batch) end(lines map[job.Status]int) {
	b.tally(lines)
	b.stage = clearing
	var earlier string
	if b.retries.Earlier != nil {
		earlier = b.retries.Earlier.Status
	}
	switch {
	case b.Status == cancelling, earlier == cancelled:
		b.Status, b.CancelledAt = cancelled, now()
	case lines[job.Expired] > 0, earlier == expired:
		b.Status, b.ExpiredAt = expired, now()
	default:
		b.Status, b.CompletedAt = completed, now()
	}
}

// eachLine visits the batch's jobs in order, each once it has ended.
func (s *Service) eachLine(ctx context.Context, b batch, visit func(job.Job) error) error {
	for f := (job.Filter{Group: b.ID, OldestFirst: true, Limit: stepLines}); ; {
		page, err := s.Queue.List(ctx, f)
		if err != nil || len(page) == 0 {
			return err
		}
		for _, j := range page {
			for !j.Status.Final() && err == nil {
				j, err = s.Queue.Wait(ctx, j.ID, time.Hour)
			}
			if err != nil {
				return err
			}
			if err := visit(j); err != nil {
				return err
			}
			f = f.Past(j)
		}
	}
}

func (s *Service) writeResults(ctx context.Context, b batch, outputs, failures *draft, used *usage) (map[job.Status]int, error) {
	ends := map[job.Status]int{}
	good, bad := bufio.NewWriter(outputs), bufio.NewWriter(failures)
	if err := s.copyEarlier(ctx, b, good, bad); err != nil {
		return nil, err
	}
	err := s.eachLine(ctx, b, func(j job.Job) error {
		ends[j.Status]++
		var n note
		if err := json.Unmarshal([]byte(j.Note), &n); err != nil {
			return err
		}
		r, to := result{ID: j.ID, CustomID: n.CustomID}, bad
		switch j.Status {
		case job.Done:
			stored, err := s.Queue.OpenResult(ctx, j)
			if err != nil {
				return err
			}
			if stored.Large() { // only one is read into memory at a time, across all batches
				s.large.Lock()
				defer s.large.Unlock()
			}
			out, err := stored.Whole()
			if err != nil {
				return err
			}
			r.Response, to = &response{http.StatusOK, j.ID, jobs.AsJSON(out)}, good
			used.add(r.Response.Body)
		case job.Failed:
			r.Response = &response{j.Failure.Status, j.ID, api.ErrorBody(j.Failure)}
		case job.Expired:
			r.Error = &problem{Code: "batch_expired", Message: "the request had not begun when the completion window ended"}
		default:
			r.Error = &problem{Code: "batch_cancelled", Message: "the request was canceled"}
		}
		return json.NewEncoder(to).Encode(r)
	})
	return ends, errors.Join(err, good.Flush(), bad.Flush())
}

// clear deletes the lines' jobs, whose results are now in files. Failed ones stay, so that they can be retried.
func (s *Service) clear(ctx context.Context, b batch) error {
	if err := s.Queue.ClearGroup(ctx, b.ID, s.Config().Jobs.Keep); err != nil {
		return err
	}
	return s.advance(ctx, b, func(b *batch) { b.stage = over })
}
