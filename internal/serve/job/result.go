package job

import (
	"context"
	"database/sql"
	"errors"
	"io"

	"drayman/internal/text/size"
)

// PartSize is how much of a result is stored in one row, and so what a reader holds in memory.
const PartSize = int(256 * size.KiB)

// firstPart returns what goes in a result's payload. The rest goes in rows of payload_parts.
func firstPart(body []byte) []byte { return body[:min(len(body), PartSize)] }

// laterParts yields the rest of a result, each part with its offset.
func laterParts(body []byte) func(yield func(int64, []byte) bool) {
	return func(yield func(int64, []byte) bool) {
		for start := PartSize; start < len(body); start += PartSize {
			if !yield(int64(start), firstPart(body[start:])) {
				return
			}
		}
	}
}

// Result reads a job's output from the database a part at a time, and holds no connection in between.
type Result struct {
	ContentType string
	Size        int64

	ctx     context.Context
	queue   *Queue
	job     Job
	inline  int64 // the bytes in the payload's own row, where earlier versions put all of them
	fetched int64
	unread  []byte
}

// OpenResult opens what a job that is Done has made.
func (q *Queue) OpenResult(ctx context.Context, j Job) (*Result, error) {
	r := &Result{ctx: ctx, queue: q, job: j}
	err := r.query(`SELECT content_type, length(body), substr(body, 1, $2),
		coalesce((SELECT start + length(bytes) FROM payload_parts WHERE seq = $1 ORDER BY start DESC LIMIT 1), length(body))
		FROM payloads WHERE seq = $1`, []any{j.seq, PartSize}, &r.ContentType, &r.inline, &r.unread, &r.Size)
	r.fetched = int64(len(r.unread))
	return r, err
}

// Large reports whether the result has more than one part.
func (r *Result) Large() bool { return r.Size > int64(PartSize) }

func (r *Result) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		var err error
		switch {
		case r.fetched >= r.Size:
			return 0, io.EOF
		case r.fetched < r.inline: // the database reads all of the row each time, so these steps are larger
			err = r.query("SELECT substr(body, $2, $3) FROM payloads WHERE seq = $1", []any{r.job.seq, r.fetched + 1, 8 * PartSize}, &r.unread)
		default:
			err = r.query("SELECT bytes FROM payload_parts WHERE seq = $1 AND start = $2", []any{r.job.seq, r.fetched}, &r.unread)
		}
		if err != nil {
			return 0, err
		}
		r.fetched += int64(len(r.unread))
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// Whole reads all of a result that has just been opened.
func (r *Result) Whole() (Output, error) {
	if !r.Large() {
		return Output{r.ContentType, r.unread}, nil
	}
	body := make([]byte, r.Size)
	_, err := io.ReadFull(r, body)
	return Output{r.ContentType, body}, err
}

func (r *Result) query(query string, args []any, into ...any) (err error) {
	ctx, done := r.queue.storage.guard(r.ctx)
	defer done(&err)
	err = r.queue.reader.QueryRowContext(ctx, query, args...).Scan(into...)
	if errors.Is(err, sql.ErrNoRows) {
		return NotFound(r.job.ID)
	}
	return err
}

// Output returns all that a job that is Done has made. To pass it on to a caller, use OpenResult.
func (q *Queue) Output(ctx context.Context, j Job) (Output, error) {
	r, err := q.OpenResult(ctx, j)
	if err != nil {
		return Output{}, err
	}
	return r.Whole()
}

// Bytes returns the size of what a group's jobs have made.
func (q *Queue) Bytes(ctx context.Context, group string) (sum int64, err error) {
	ctx, done := q.storage.guard(ctx)
	defer done(&err)
	err = q.reader.QueryRowContext(ctx, `SELECT
		(SELECT coalesce(sum(length(body)), 0) FROM jobs JOIN payloads USING (seq) WHERE grp = $1 AND status = 'done') +
		(SELECT coalesce(sum(length(bytes)), 0) FROM jobs JOIN payload_parts USING (seq) WHERE grp = $1 AND status = 'done')`, group).Scan(&sum)
	return sum, err
}
