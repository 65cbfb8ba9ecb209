package edge

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"syscall"

	"drayman/internal/core/reason"
	"drayman/internal/engine"
	"drayman/internal/engine/kit"
	"drayman/internal/text/size"
)

// maxFile is the largest file that `file_path` may name. It is low enough for
// the file to fit in a worker's request as base64.
const maxFile = 180 * size.MiB

// attachment holds the fields in which a request can send or name a file.
type attachment struct {
	FileBase64  string `json:"file_base64"`
	ImageBase64 string `json:"image_base64"`
	AudioBase64 string `json:"audio_base64"`
	ImageURL    any    `json:"image_url"` // a data URL, or an object with one
	FilePath    string `json:"file_path"`

	Filename string
	Page     int
	DPI      int
}

func (a attachment) inline() string {
	url, _ := a.ImageURL.(string)
	if wrapped, ok := a.ImageURL.(map[string]any); ok {
		url, _ = wrapped["url"].(string)
	}
	return cmp.Or(a.FileBase64, a.ImageBase64, a.AudioBase64, url)
}

// file checks the request's file, and returns its size in KiB and a way to read it. A file on disk is
// read only when the task runs.
func (r *request) file() (kib int, read func() ([]byte, error), err error) {
	if r.inline()+r.FilePath == "" {
		_ = json.Unmarshal(r.Input, &r.attachment) // some callers put it under "input"; a missing file is refused below
	}
	if text := r.inline(); text != "" {
		data, err := kit.Base64(text)
		if err != nil {
			return 0, nil, invalid("the file %v", err)
		}
		return len(data)/1024 + 1, func() ([]byte, error) { return data, nil }, nil
	}
	if r.FilePath == "" {
		return 0, nil, invalid(`%s needs a file, in "file_base64" or as a "file_path"`, r.task.name)
	}
	f, bytes, err := openWithin(r.cfg.Edge.FileRoots, r.FilePath)
	if err != nil {
		return 0, nil, err
	}
	f.Close()
	r.fileBytes = bytes
	return int(bytes/1024) + 1, func() ([]byte, error) {
		f, _, err := openWithin(r.cfg.Edge.FileRoots, r.FilePath)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		return io.ReadAll(io.LimitReader(f, maxFile))
	}, nil
}

// openWithin opens a regular file that is inside one of the root folders after
// symbolic links are resolved. A missing file and one outside the roots get the
// same error, so that callers cannot learn which files exist.
func openWithin(roots []string, path string) (*os.File, int64, error) {
	refusal := reason.New(reason.Forbidden, `"file_path" must be the full path of a readable file in one of the folders of `+
		"`edge.file_roots`; add its folder there, or send the file in \"file_base64\"")
	real, err := filepath.EvalSymlinks(path)
	if err != nil || !filepath.IsAbs(path) {
		return nil, 0, refusal
	}
	for _, root := range roots {
		root, err := filepath.EvalSymlinks(root)
		if err != nil {
			continue
		}
		if within, err := filepath.Rel(root, real); err == nil && filepath.IsLocal(within) {
			if f, bytes, err := openRegular(root, within); err == nil && bytes > maxFile {
				f.Close()
				return nil, 0, engine.Refuse(http.StatusUnprocessableEntity, inputTooLarge, "the file is larger than %s; compress or split it", size.Format(maxFile))
			} else if err == nil {
				return f, bytes, nil
			}
		}
	}
	return nil, 0, refusal
}

// openRegular opens a regular file in dir. It cannot be led out of dir by a
// link that was created after the caller's check, and does not block on a named
// pipe.
func openRegular(dir, name string) (*os.File, int64, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, 0, err
	}
	defer root.Close()
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, 0, fmt.Errorf("%s is not a regular file", name)
	}
	return f, info.Size(), nil
}
