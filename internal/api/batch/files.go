package batch

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"drayman/internal/api"
	"drayman/internal/atomicfile"
	"drayman/internal/job"
	"drayman/internal/reason"
	"drayman/internal/size"
	"drayman/internal/store"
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
}

// draft is a file that is being written. It exists for callers only once its row does.
type draft struct {
	file
	out  *os.File
	path string
}

func (s *Service) newDraft(name, purpose string) (*draft, error) {
	f := file{ID: job.NewID("file-"), Object: "file", CreatedAt: time.Now().Unix(), Filename: name, Purpose: purpose, Status: "processed"}
	d := &draft{file: f, path: filepath.Join(s.Dir, f.ID)}
	var err error
	d.out, err = os.OpenFile(d.path+".part", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	return d, err
}

func (d *draft) Write(p []byte) (int, error) {
	n, err := d.out.Write(p)
	d.Bytes += int64(n)
	return n, err
}

// sync puts the bytes in their place.
func (d *draft) sync() error {
	if err := d.out.Close(); err != nil {
		return err
	}
	return atomicfile.Commit(d.out.Name(), d.path)
}

func (d *draft) discard() {
	d.out.Close()
	os.Remove(d.out.Name())
	os.Remove(d.path)
}

// execer is a database or a transaction.
type execer interface {
	Exec(string, ...any) (sql.Result, error)
}

func (d *draft) record(db execer, owner string) error {
	_, err := db.Exec("INSERT INTO files (id, owner, object) VALUES (?, ?, ?)", d.ID, owner, encode(d.file))
	return err
}

func (s *Service) removeStrays(ctx context.Context) error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	ids, err := texts(ctx, s.DB, "SELECT id FROM files ORDER BY id")
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(s.Dir)
	for _, entry := range entries {
		if _, known := slices.BinarySearch(ids, entry.Name()); !known && strings.HasPrefix(entry.Name(), "file-") {
			os.Remove(filepath.Join(s.Dir, entry.Name()))
		}
	}
	return err
}

// explainFull turns the error of a write into advice.
func (s *Service) explainFull(err error) error {
	if store.Full(err) {
		return job.DiskFull(s.Dir)
	}
	return err
}

func (s *Service) upload(x *api.Exchange, _ string) error {
	kind, params, _ := mime.ParseMediaType(x.R.Header.Get("Content-Type"))
	if kind != "multipart/form-data" {
		return reason.New(reason.BadRequest, "%s takes multipart/form-data, as in `curl -F purpose=batch -F file=@requests.jsonl`", filesPath)
	}
	if err := s.Queue.Room(min(max(x.R.ContentLength, 0), maxFile)); err != nil {
		return err
	}
	d, err := s.newDraft("", "")
	if err != nil {
		return s.explainFull(err)
	}
	err = x.StreamBody(maxFile, "split it into several files", func(body io.Reader) error { return d.fill(multipart.NewReader(body, params["boundary"])) })
	if err == nil {
		err = s.Queue.Room(0)
	}
	if err == nil {
		err = d.sync()
	}
	if err == nil {
		err = d.record(s.DB, x.Key.Name)
	}
	if err != nil {
		d.discard()
		return s.explainFull(err)
	}
	return x.JSON(http.StatusOK, d.file)
}

// fill reads an upload, whose fields may come in any order.
func (d *draft) fill(form *multipart.Reader) error {
	files := 0
	for {
		part, err := form.NextPart()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a torn body
			break
		}
		switch {
		case err != nil:
		case part.FormName() == "file":
			files, d.Filename = files+1, part.FileName()
			_, err = io.Copy(d, part)
		case part.FormName() == "purpose":
			var text []byte
			text, err = io.ReadAll(io.LimitReader(part, 100))
			d.Purpose = strings.TrimSpace(string(text))
		}
		if _, disk := errors.AsType[*os.PathError](err); disk {
			return err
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
	return nil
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
	content, err := os.Open(filepath.Join(s.Dir, f.ID))
	if err != nil {
		return err
	}
	defer content.Close()
	return x.Send(http.StatusOK, "application/octet-stream", f.Bytes, content)
}

func (s *Service) deleteFile(x *api.Exchange, id string) error {
	if err := s.forgetFile(x, id); err != nil {
		return s.explainFull(err)
	}
	return x.JSON(http.StatusOK, map[string]any{"id": id, "object": "file", "deleted": true})
}

func (s *Service) forgetFile(x *api.Exchange, id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var f file
	if err := s.read(x, "files", id, &f); err != nil {
		return err
	}
	readers, err := texts(x.R.Context(), s.Reader, "SELECT id FROM batches WHERE stage = 'reading' AND object ->> 'input_file_id' = ?", id)
	if err != nil {
		return err
	} else if len(readers) > 0 {
		return reason.New(reason.Conflict, "%s is still reading this file; delete it once that batch is in progress", readers[0])
	}
	if _, err := s.DB.Exec("DELETE FROM files WHERE id = ?", id); err != nil {
		return err
	}
	os.Remove(filepath.Join(s.Dir, f.ID)) // what is left goes at the next start
	return nil
}
