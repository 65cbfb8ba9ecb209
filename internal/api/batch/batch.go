// Package batch implements OpenAI's /v1/files and /v1/batches on top of durable
// jobs.
//
// Each line of a batch's input file becomes a job. One goroutine for each
// unfinished batch stores those jobs, waits for them in order and writes the
// result files. Every stage is idempotent, so after a crash a batch starts its
// current stage again.
package batch

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"drayman/internal/api"
	"drayman/internal/api/jobs"
	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/serve/job"
	"drayman/internal/store"
)

const filesPath = "/v1/files"

// Options are what the routes need.
type Options struct {
	DB, Reader *sql.DB
	Dir        string // holds the files' contents, unless DB is PostgreSQL
	Queue      *job.Queue
	Config     func() *config.Config // includes the models of every node
	Log        *slog.Logger
}

// Service is the files and batches of one database.
type Service struct {
	Options
	storage storage
	driver  string // this process's name in batch leases; empty on SQLite
	created chan struct{}
	swept   time.Time  // when abandoned drafts were last deleted; only Run uses it
	large   sync.Mutex // held while a large result is in memory
}

// New returns the service. On SQLite it first deletes the files that
// interrupted uploads and batches left behind. On PostgreSQL it makes no query,
// so the server can start while the database is down.
func New(ctx context.Context, o Options) (*Service, error) {
	s := &Service{Options: o, storage: folder(o.Dir), created: make(chan struct{}, 1)}
	if store.Postgres(o.DB) {
		s.storage, s.driver = tables{o.DB}, job.NewID(o.Config().Fleet.Node+" ")
	} else if err := folder(o.Dir).removeStrays(ctx, o.DB); err != nil && !store.Down(err) {
		return nil, fmt.Errorf("open the folder of files: %w", err)
	}
	return s, nil
}

// Routes returns the routes. A key sees its own files and batches.
func (s *Service) Routes() []api.Route {
	route := func(pattern string, serve func(x *api.Exchange, id string) error) api.Route {
		return api.Route{Pattern: pattern, Serve: func(x *api.Exchange) error { return s.explain(serve(x, x.R.PathValue("id"))) }}
	}
	notFound := api.NotFound("below a file there is content, and below a batch cancel")
	return []api.Route{
		route("GET /v1/files", func(x *api.Exchange, _ string) error { return s.list(x, "files") }),
		route("POST /v1/files", s.upload),
		route("DELETE /v1/files/{id}", s.deleteFile),
		route("GET /v1/files/{id}", s.showFile),
		route("GET /v1/files/{id}/content", s.download),
		route("GET /v1/batches", func(x *api.Exchange, _ string) error { return s.list(x, "batches") }),
		route("POST /v1/batches", s.create),
		route("GET /v1/batches/{id}", s.show),
		route("POST /v1/batches/{id}/cancel", s.cancel),
		{Pattern: "/v1/files/", Serve: notFound},
		{Pattern: "/v1/batches/", Serve: notFound},
	}
}

// explain turns a database error into one that tells the caller what to do.
func (s *Service) explain(err error) error {
	switch {
	case s.driver != "" && store.Down(err):
		return &reason.Error{Code: reason.StoreDown, RetryAfter: retryPause,
			Message: "files and batches are kept in the fleet's database, which cannot be reached; try again soon"}
	case s.driver != "" && store.Full(err):
		return reason.New(reason.DiskFull, "the disk of the fleet's database is full; delete files, or give it more room")
	case store.Full(err):
		return job.DiskFull(s.Dir)
	}
	return err
}

// read decodes a file or batch that the caller owns. An admin can read
// anyone's.
func (s *Service) read(x *api.Exchange, table, id string, into any) error {
	return readFrom(s.Reader, x, table, id, "", into)
}

// hold does what read does, and also locks the object until tx ends.
func (s *Service) hold(tx *sql.Tx, x *api.Exchange, table, id string, into any) error {
	return readFrom(tx, x, table, id, store.ForUpdate(s.DB), into)
}

func readFrom(db store.Querier, x *api.Exchange, table, id, lock string, into any) error {
	var text []byte
	err := db.QueryRowContext(x.R.Context(), "SELECT object FROM "+table+" WHERE id = $1 AND (owner = $2 OR $3)"+lock, id, x.Key.Name, x.Admin).Scan(&text)
	var f file
	if errors.Is(err, sql.ErrNoRows) || table == "files" && json.Unmarshal(text, &f) == nil && f.expired() {
		return reason.New(reason.NotFound, "there is no %.100q; GET /v1/%s lists what there is", id, table)
	} else if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

func (s *Service) list(x *api.Exchange, table string) error {
	query, usual := x.R.URL.Query(), 20
	if table == "files" {
		usual = jobs.LargestPage
	}
	limit, err := jobs.Limit(x, usual)
	if err != nil {
		return err
	}
	beyond, order := "<", "DESC"
	if query.Get("order") == "asc" {
		beyond, order = ">", "ASC"
	}
	// PostgreSQL cannot parse JSON that has a NUL in it, so the purpose is looked for as text.
	purpose := ""
	if query.Get("purpose") != "" && table == "files" {
		purpose = `"purpose":` + encode(query.Get("purpose"))
	}
	// Ids sort by creation time, so paging works even if the object that `after`
	// names has been deleted.
	ids, err := store.Strings(x.R.Context(), s.Reader, fmt.Sprintf(`SELECT id FROM %s WHERE (owner = $1 OR $2) AND ($3 = '' OR id %s $3)
		AND ($4 = '' OR replace(object, $4, '') <> object) ORDER BY id %s LIMIT $5`, table, beyond, order),
		x.Key.Name, x.Admin, query.Get("after"), purpose, limit+1)
	if err != nil {
		return err
	}
	data, page := []any{}, map[string]any{"object": "list", "has_more": len(ids) > limit, "first_id": nil, "last_id": nil}
	for _, id := range ids[:min(len(ids), limit)] {
		var object any
		if table == "batches" {
			object, err = s.current(x, id)
		} else {
			err = s.read(x, table, id, &object)
		}
		if err == nil {
			data, page["first_id"], page["last_id"] = append(data, object), cmp.Or(page["first_id"], any(id)), id
		} else if reason.Of(err, reason.Internal).Code != reason.NotFound {
			return err
		}
	}
	page["data"] = data
	return x.JSON(http.StatusOK, page)
}

func encode(v any) string {
	text, _ := json.Marshal(v) // this package's types always encode
	return string(text)
}
