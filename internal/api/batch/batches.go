package batch

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"net/http"
	"time"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/core/traceparent"
	"drayman/internal/serve/job"
	"drayman/internal/store"
)

// OpenAI's statuses.
const (
	validating = "validating"
	inProgress = "in_progress"
	completed  = "completed"
	failed     = "failed"
	expired    = "expired"
	cancelling = "cancelling"
	cancelled  = "cancelled"
)

// The stages of a batch: storing its lines as jobs, waiting for their results,
// deleting the jobs, and finished. These names are stored in the database.
const (
	reading  = "reading"
	running  = "running"
	clearing = "clearing"
	over     = "over"
)

const (
	longestWindow = 365 * 24 * time.Hour
	maxMetadata   = 16 << 10
)

// batch is OpenAI's batch object.
type batch struct {
	ID       string            `json:"id"`
	Object   string            `json:"object"`
	Endpoint string            `json:"endpoint"`
	Window   string            `json:"completion_window"`
	Status   string            `json:"status"`
	Metadata map[string]string `json:"metadata"`
	Errors   *problems         `json:"errors"`

	InputFile  string  `json:"input_file_id"`
	OutputFile *string `json:"output_file_id"`
	ErrorFile  *string `json:"error_file_id"`

	CreatedAt    int64  `json:"created_at"`
	ExpiresAt    int64  `json:"expires_at"`
	InProgressAt *int64 `json:"in_progress_at"`
	FinalizingAt *int64 `json:"finalizing_at"`
	CompletedAt  *int64 `json:"completed_at"`
	FailedAt     *int64 `json:"failed_at"`
	ExpiredAt    *int64 `json:"expired_at"`
	CancellingAt *int64 `json:"cancelling_at"`
	CancelledAt  *int64 `json:"cancelled_at"`

	Counts counts `json:"request_counts"`
	Usage  *usage `json:"usage,omitempty"` // once it has ended

	owner, class, stage, driver string
	trace                       http.Header // from the request that created it, passed on to its jobs
	retries                     retries
	outputSeconds               int64 // how long its result files are kept; zero means until they are deleted
}

// stored is a batch's form in the database, which adds fields that the API does
// not show.
type stored struct {
	*batch
	Trace         *http.Header `json:"trace,omitempty"`
	Retries       *retries     `json:"retries,omitempty"`
	OutputSeconds *int64       `json:"output_seconds,omitempty"`
}

func (b *batch) stored() stored { return stored{b, &b.trace, &b.retries, &b.outputSeconds} }

type counts struct {
	Total     int `json:"total"`
	Completed int `json:"completed"`
	Failed    int `json:"failed"`
}

// tally sets the request counts from the number of the batch's jobs in each
// status.
func (b *batch) tally(lines map[job.Status]int) {
	b.Counts.Completed, b.Counts.Failed = lines[job.Done], lines[job.Failed]+lines[job.Expired]+lines[job.Canceled]
	if earlier := b.retries.Earlier; earlier != nil { // it was reopened, so its only jobs are lines that had failed
		b.Counts.Completed += earlier.Counts.Completed
		b.Counts.Failed = earlier.Counts.Failed - lines[job.Done] - lines[job.Queued]
	}
}

func now() *int64 { return new(time.Now().Unix()) }

func (s *Service) load(ctx context.Context, db store.Querier, id, lock string) (b batch, err error) {
	driver := "driver"
	if s.driver == "" {
		driver = "''"
	}
	var text []byte
	err = db.QueryRowContext(ctx, "SELECT object, owner, class, stage, "+driver+" FROM batches WHERE id = $1"+lock, id).Scan(&text, &b.owner, &b.class, &b.stage, &b.driver)
	if err == nil {
		err = json.Unmarshal(text, new(b.stored()))
	}
	return b, err
}

// update changes a batch, and records its new files in the same transaction.
func (s *Service) update(ctx context.Context, id string, change func(*batch) error, files ...*draft) (b batch, err error) {
	err = s.write(ctx, func(tx *sql.Tx) (err error) {
		b, err = s.load(ctx, tx, id, store.ForUpdate(s.DB))
		if err != nil {
			return err
		}
		if err := change(&b); err != nil {
			return err
		}
		for _, d := range files {
			if err := d.record(tx, b.owner); err != nil {
				return err
			}
		}
		_, err = tx.Exec("UPDATE batches SET object = $1, stage = $2 WHERE id = $3", encode(b.stored()), b.stage, id)
		return err
	})
	return b, err
}

func (s *Service) create(x *api.Exchange, _ string) error {
	b, err := parseBatch(x)
	if err == nil {
		err = s.insert(x, b)
	}
	if err != nil {
		return err
	}
	s.wake()
	return x.JSON(http.StatusOK, b)
}

// wake tells Run to look for unfinished batches.
func (s *Service) wake() {
	select {
	case s.created <- struct{}{}:
	default: // Run will look anyway
	}
}

func (s *Service) insert(x *api.Exchange, b batch) error {
	var input file
	if err := s.read(x, "files", b.InputFile, &input); err != nil {
		return err
	}
	if err := s.Queue.Room(input.Bytes); err != nil {
		return err
	}
	return s.write(x.R.Context(), func(tx *sql.Tx) error {
		if err := s.hold(tx, x, "files", b.InputFile, &input); err != nil {
			return err
		}
		_, err := tx.Exec("INSERT INTO batches (id, owner, object, class, stage) VALUES ($1, $2, $3, $4, $5)", b.ID, x.Key.Name, encode(b.stored()), b.class, reading)
		if err == nil && s.driver != "" { // this node takes the lease, so that its own keys and classes validate the lines
			_, err = tx.Exec("UPDATE batches SET driver = $1, driven_until = now() + make_interval(secs => $2) WHERE id = $3", s.driver, x.Config.Fleet.Lease.Seconds(), b.ID)
		}
		return err
	})
}

func parseBatch(x *api.Exchange) (batch, error) {
	body, err := x.ReadBody()
	if err != nil {
		return batch{}, err
	}
	var ask struct {
		Input    string `json:"input_file_id"`
		Window   string `json:"completion_window"`
		Endpoint string
		Metadata map[string]string
		Outputs  lifetime `json:"output_expires_after"`
	}
	if err := api.Decode(body, &ask); err != nil {
		return batch{}, err
	}
	if err := ask.Outputs.check("output_expires_after"); err != nil {
		return batch{}, err
	}
	ask.Window = cmp.Or(ask.Window, "24h")
	window, err := config.ParseDuration(ask.Window)
	class := x.R.Header.Get("X-Drayman-Class")
	switch {
	case err != nil || window < time.Second || window > longestWindow:
		err = reason.New(reason.BadRequest, `"completion_window" is %.40q; give a time from 1s to 365d, such as 24h`, ask.Window)
	case !api.IsRoute(ask.Endpoint):
		err = reason.New(reason.BadRequest, `"endpoint" is %.100q; give an inference route, such as /v1/chat/completions`, ask.Endpoint)
	case len(encode(ask.Metadata)) > maxMetadata:
		err = reason.New(reason.BadRequest, `"metadata" is larger than %d bytes; keep less in it`, maxMetadata)
	case class != "":
		class, err = api.ChooseClass(x.Config, x.Key, class)
	}
	return batch{
		ID: job.NewID("batch_"), Object: "batch", Endpoint: ask.Endpoint, Window: ask.Window, Status: validating, Metadata: ask.Metadata,
		InputFile: ask.Input, CreatedAt: *now(), ExpiresAt: time.Now().Add(window).Unix(), class: class, outputSeconds: ask.Outputs.Seconds,
		// The tracestate header is left out, because it may be long and would be
		// stored with every line.
		trace: http.Header{traceparent.Header: x.R.Header[traceparent.Header]},
	}, err
}

// current returns one of the caller's batches with its live counts.
func (s *Service) current(x *api.Exchange, id string) (b batch, err error) {
	// Count the jobs before reading the batch. They are deleted when it ends, so
	// the other order could show a running batch with no results.
	lines, err := s.Queue.Count(x.R.Context(), id)
	if err == nil {
		err = s.read(x, "batches", id, new(b.stored()))
	}
	if b.Status == inProgress || b.Status == cancelling {
		b.tally(lines)
	}
	return b, err
}

func (s *Service) show(x *api.Exchange, id string) error {
	b, err := s.current(x, id)
	if err != nil {
		return err
	}
	return x.JSON(http.StatusOK, b)
}

func (s *Service) cancel(x *api.Exchange, id string) error {
	if err := s.read(x, "batches", id, new(batch)); err != nil {
		return err
	}
	b, err := s.update(x.R.Context(), id, func(b *batch) error {
		if b.Status == validating || b.Status == inProgress {
			b.Status, b.CancellingAt = cancelling, now()
		}
		return nil
	})
	if err == nil && b.Status == cancelling {
		err = s.Queue.CancelGroup(x.R.Context(), id)
	}
	if err != nil {
		return err
	}
	return s.show(x, id)
}
