package stored

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/store"
	"drayman/internal/text/rawjson"
	"drayman/internal/text/size"
)

// The statuses of a response. A row is queued until its final status is written.
const (
	queued     = "queued"
	inProgress = "in_progress"
	completed  = "completed"
	incomplete = "incomplete"
	failed     = "failed"
	cancelled  = "cancelled"
)

// key names a response. The owner is the name of an API key.
type key struct{ owner, id string }

// row is one stored response.
type row struct {
	key
	parent string // its previous_response_id
	status string
	input  []byte // the list of items that its request added
	output []byte // a list of items
	object []byte // the response, with an empty output
}

// with returns the row with a response in it.
func (r row) with(response rawjson.Object) row {
	r.status = response.Get("status").Str
	r.output = []byte("[]")
	if output := response.Raw("output"); len(output) > 0 && output[0] == '[' {
		r.output = output
	}
	r.object = response.With(rawjson.Edit{Key: "output", Value: "[]"})
	return r
}

// response rebuilds the whole response from the row.
func (r row) response() (rawjson.Object, error) {
	object, err := rawjson.Parse(r.object)
	if err != nil {
		return object, err
	}
	if r.parent != "" { // a background job's request did not include it
		object = object.Edited(rawjson.Edit{Key: previousField, Value: rawjson.Quote(r.parent)})
	}
	return rawjson.Parse(object.With(rawjson.Edit{Key: "output", Value: string(r.output)}))
}

// size is about what the row takes on disk, with its entries in the indexes.
func (r row) size() int64 {
	const overhead = 256
	return int64(len(r.input) + len(r.output) + len(r.object) + overhead)
}

// write runs one statement, and counts the given bytes towards the next sweep.
func (s *Service) write(ctx context.Context, bytes int64, statement string, args ...any) error {
	ctx, stop := context.WithTimeout(ctx, queryTimeout)
	defer stop()
	if _, err := s.DB.ExecContext(ctx, statement, args...); err != nil {
		return s.explain(err)
	}
	s.wrote(bytes)
	return nil
}

// insert stores a row. If an upstream server uses an id twice, the first
// response is kept.
func (s *Service) insert(ctx context.Context, r row) error {
	return s.write(ctx, r.size(), `INSERT INTO responses (owner, id, parent, status, stored_ms, size, input, output, object)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT (owner, id) DO NOTHING`,
		r.owner, r.id, r.parent, r.status, time.Now().UnixMilli(), r.size(), r.input, r.output, r.object)
}

// settle writes the final state of a background response. The first write wins,
// so a cancellation and a result cannot overwrite each other. Only a failure
// can be replaced, because its job may be retried.
func (s *Service) settle(ctx context.Context, r row) error {
	r.input = nil
	return s.write(ctx, r.size(), `UPDATE responses SET status = $1, stored_ms = $2, size = length(input) + $3, output = $4, object = $5
		WHERE owner = $6 AND id = $7 AND status IN ('queued', 'failed')`,
		r.status, time.Now().UnixMilli(), r.size(), r.output, r.object, r.owner, r.id)
}

const deleteRow = "DELETE FROM responses WHERE owner = $1 AND id = $2"

func (s *Service) remove(ctx context.Context, k key) error {
	return s.write(ctx, 0, deleteRow, k.owner, k.id)
}

// get reads a response. held is false if this owner has none with that id.
func (s *Service) get(ctx context.Context, k key) (r row, held bool, err error) {
	s.awaitWrite(ctx, k)
	ctx, stop := context.WithTimeout(ctx, queryTimeout)
	defer stop()
	r.key = k
	err = s.Reader.QueryRowContext(ctx, "SELECT parent, status, input, output, object FROM responses WHERE owner = $1 AND id = $2", k.owner, k.id).
		Scan(&r.parent, &r.status, &r.input, &r.output, &r.object)
	if errors.Is(err, sql.ErrNoRows) {
		return row{}, false, nil
	}
	return r, err == nil, s.explain(err)
}

// selectAncestors uses UNION, which ends the recursion even if an upstream
// server's ids form a loop.
const selectAncestors = `WITH RECURSIVE chain (id, parent) AS (
		SELECT id, parent FROM responses WHERE owner = $1 AND id = $2
		UNION
		SELECT r.id, r.parent FROM chain CROSS JOIN responses r WHERE r.owner = $1 AND r.id = chain.parent
	)
	SELECT r.id, r.parent, r.input, r.output FROM chain CROSS JOIN responses r WHERE r.owner = $1 AND r.id = chain.id`

// conversation returns the responses that lead to the given one, oldest first and with it as the last. It fails if
// one is missing, because the model would answer as if that part had never been said.
func (s *Service) conversation(ctx context.Context, last row) ([]row, error) {
	ancestors, err := s.ancestors(ctx, last)
	if err != nil {
		return nil, s.explain(err)
	}
	chain := []row{last}
	for id := last.parent; id != ""; {
		r, held := ancestors[id]
		if !held {
			return nil, reason.New(reason.BadRequest, "the conversation of %.80q is no longer whole: its earlier response %.80q was deleted, or never stored; "+
				"leave out `previous_response_id`, and send the whole conversation in `input`", last.id, id)
		}
		delete(ancestors, id)
		chain = append(chain, r)
		id = r.parent
	}
	slices.Reverse(chain)
	return chain, nil
}

func (s *Service) ancestors(ctx context.Context, last row) (map[string]row, error) {
	if last.parent == "" {
		return nil, nil
	}
	ctx, stop := context.WithTimeout(ctx, queryTimeout)
	defer stop()
	found := map[string]row{}
	room := s.Config().MaxBody
	err := store.EachRow(ctx, s.Reader, func(rows *sql.Rows) error {
		var r row
		if err := rows.Scan(&r.id, &r.parent, &r.input, &r.output); err != nil {
			return err
		}
		room -= int64(len(r.input) + len(r.output))
		if room < 0 {
			return s.tooLarge()
		}
		found[r.id] = r
		return nil
	}, selectAncestors, last.owner, last.parent)
	return found, err
}

func (s *Service) tooLarge() error {
	return reason.New(reason.BodyTooLarge, "with its stored items the conversation is larger than %s; begin a new one, or raise `max_body`",
		size.Format(s.Config().MaxBody))
}
