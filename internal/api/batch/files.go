package batch

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strconv"
	"strings"
	"time"

	"drayman/internal/api"
	"drayman/internal/core/reason"
	"drayman/internal/serve/job"
	"drayman/internal/store"
	"drayman/internal/text/size"
)

const maxFile = 200 * size.MiB

// file is OpenAI's file object. Its JSON form is stored.
type file struct {
	ID        string `json:"id"`
	Object    string `json:"object"`
	Bytes     int64  `json:"bytes"`
	CreatedAt int64  `json:"created_at"`
	Filename  string `json:"filename"`
	Purpose   string `json:"purpose"`
	Status    string `json:"status"`
	ExpiresAt int64  `json:"expires_at,omitempty"`
}

// draft is a file that is being written. Callers cannot see it until its row is
// committed.
type draft struct {
	file
	content
	failure error // the last write's error, to tell storage faults from a bad upload
}

func (s *Service) newDraft(ctx context.Context, name, purpose string) (d *draft, err error) {
	d = &draft{file: file{ID: job.NewID("file-"), Object: "file", CreatedAt: time.Now().Unix(), Filename: name, Purpose: purpose, Status: "processed"}}
	d.content, err = s.storage.create(ctx, d.ID)
	return d, err
}

func (d *draft) Write(p []byte) (n int, err error) {
	n, d.failure = d.content.Write(p)
	d.Bytes += int64(n)
	return n, d.failure
}

func (d *draft) record(tx *sql.Tx, owner string) error {
	if err := d.Keep(tx); err != nil {
		return err
	}
	_, err := tx.Exec("INSERT INTO files (id, owner, object) VALUES ($1, $2, $3)", d.ID, owner, encode(d.file))
	return err
}

func (s *Service) upload(x *api.Exchange, _ string) error {
	kind, params, _ := mime.ParseMediaType(x.R.Header.Get("Content-Type"))
	if kind != "multipart/form-data" {
		return reason.New(reason.BadRequest, "%s takes multipart/form-data, as in `curl -F purpose=batch -F file=@requests.jsonl`", filesPath)
	}
	if err := s.Reader.PingContext(x.R.Context()); err != nil {
		return err
	}
	if err := s.Queue.Room(min(max(x.R.ContentLength, 0), maxFile)); err != nil {
		return err
	}
	d, err := s.newDraft(x.R.Context(), "", "")
	if err != nil {
		return err
	}
	err = x.StreamBody(maxFile, "split it into several files", func(body io.Reader) error { return d.fill(multipart.NewReader(body, params["boundary"])) })
	if err == nil {
		err = s.Queue.Room(0)
	}
	if err == nil {
		err = d.Flush()
	}
	if err == nil {
		err = s.write(x.R.Context(), func(tx *sql.Tx) error { return d.record(tx, x.Key.Name) })
	}
	if err != nil {
		d.Discard()
		return err
	}
	return x.JSON(http.StatusOK, d.file)
}

// fill reads an upload, whose fields may come in any order.
func (d *draft) fill(form *multipart.Reader) error {
	files := 0
	var life lifetime
	for {
		part, err := form.NextPart()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF means a truncated body
			break
		}
		switch {
		case err != nil:
		case part.FormName() == "file":
			files, d.Filename = files+1, part.FileName()
			_, err = io.Copy(d, part)
		case part.FormName() == "purpose":
			d.Purpose, err = shortField(part)
		case part.FormName() == "expires_after[anchor]", part.FormName() == "expires_after.anchor":
			life.Anchor, err = shortField(part)
		case part.FormName() == "expires_after[seconds]", part.FormName() == "expires_after.seconds":
			var text string
			text, err = shortField(part)
			seconds, _ := strconv.ParseInt(text, 10, 64)
			life.Seconds = cmp.Or(seconds, -1) // text that is not a number then fails the check
		}
		if d.failure != nil {
			return d.failure
		} else if err != nil {
			return reason.New(reason.BadRequest, "the body is not a valid multipart form: %v", err)
		}
	}
	switch {
	case files != 1:
		return reason.New(reason.BadRequest, "the form has %d fields named `file`; send exactly one", files)
	case d.Filename == "":
		return reason.New(reason.BadRequest, "the field `file` is text, not a file with a name; with curl, write -F file=@requests.jsonl")
	case d.Purpose != "batch":
		return reason.New(reason.BadRequest, "the `purpose` is %q; drayman keeps files only for batches, so send \"batch\"", d.Purpose)
	}
	d.expireAfter(life.Seconds)
	return life.check("expires_after")
}

func shortField(part io.Reader) (string, error) {
	text, err := io.ReadAll(io.LimitReader(part, 100))
	return strings.TrimSpace(string(text)), err
}

func (s *Service) showFile(x *api.Exchange, id string) error {
	var f file
	if err := s.read(x, "files", id, &f); err != nil {
		return err
	}
	return x.JSON(http.StatusOK, f)
}

func (s *Service) download(x *api.Exchange, id string) error {
	var f file
	if err := s.read(x, "files", id, &f); err != nil {
		return err
	}
	content, err := s.storage.open(x.R.Context(), f.ID)
	if err != nil {
		return err
	}
	defer content.Close()
	return x.Send(http.StatusOK, "application/octet-stream", f.Bytes, content)
}

func (s *Service) deleteFile(x *api.Exchange, id string) error {
	err := s.removeFile(x.R.Context(), id, func(tx *sql.Tx) error { return s.hold(tx, x, "files", id, new(file)) })
	if err != nil {
		return err
	}
	return x.JSON(http.StatusOK, map[string]any{"id": id, "object": "file", "deleted": true})
}

// removeFile deletes a file and its bytes, unless allow refuses or a batch is reading it.
func (s *Service) removeFile(ctx context.Context, id string, allow func(*sql.Tx) error) error {
	then := func() {}
	err := s.write(ctx, func(tx *sql.Tx) (err error) {
		if err := allow(tx); err != nil {
			return err
		}
		if err := checkUnread(ctx, tx, id); err != nil {
			return err
		}
		_, err = tx.Exec("DELETE FROM files WHERE id = $1", id)
		if err == nil {
			then, err = s.storage.remove(ctx, tx, id)
		}
		return err
	})
	if err != nil {
		return err
	}
	then()
	return nil
}

func checkUnread(ctx context.Context, tx *sql.Tx, id string) error {
	readers, err := store.Strings(ctx, tx, "SELECT object FROM batches WHERE stage = 'reading'")
	for _, text := range readers {
		if b := new(batch); json.Unmarshal([]byte(text), b) == nil && b.InputFile == id {
			return reason.New(reason.Conflict, "%s is still reading this file; delete it once that batch is in progress", b.ID)
		}
	}
	return err
}
