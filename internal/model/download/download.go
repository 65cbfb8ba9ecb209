// Package download fetches files over HTTP so that they are either complete and correct, or absent.
//
// A file is written beside its final name as NAME.part, resumes after a network failure or a restart, and is renamed
// only once it has been checked. Retries are bounded. Credentials go to the first host only. Proxies come from
// HTTPS_PROXY, HTTP_PROXY and NO_PROXY.
package download

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"time"

	"drayman/internal/sys/atomicfile"
	"drayman/internal/text/progress"
	"drayman/internal/text/size"
)

// Request describes one file. URL and Path are required.
type Request struct {
	URL    string
	Header http.Header
	Path   string // its folder is made
	Size   int64  // zero is unknown
	SHA256 string // in hex
	// GitSHA1 is the file's object name in git. It needs Size, and counts only without SHA256.
	GitSHA1  string
	Name     string // for people; default: the last part of Path
	Progress progress.Reporter
	// Stall is how long the server may be silent before the request is retried. The default is a minute.
	Stall time.Duration
	// Piece, if set with Size, is the most bytes to ask for in one request.
	Piece int64
}

func (r Request) withDefaults() Request {
	r.Name = cmp.Or(r.Name, filepath.Base(r.Path))
	r.Stall = cmp.Or(r.Stall, time.Minute)
	if r.Progress == nil {
		r.Progress = progress.Discard
	}
	return r
}

// File puts the file at r.Path. One that is there with the right checksum is kept without a request;
// any other stays until its replacement is whole. Failures can be told apart by ErrUnreachable,
// ErrCorrupt, ErrDiskFull and *StatusError.
func File(ctx context.Context, r Request) error {
	r = r.withDefaults()
	err := fetch(ctx, r)
	switch {
	case err == nil:
		return nil
	case atomicfile.NoSpace(err):
		err = fmt.Errorf("%w in %s; free some and try again, which goes on from here", ErrDiskFull, filepath.Dir(r.Path))
	case errors.Is(err, ErrCorrupt):
		err = fmt.Errorf("%w; it was discarded: try again, and suspect a proxy or mirror if this repeats", err)
	case errors.As(err, new(interrupted)):
		err = fmt.Errorf("%w; check the network and try again, which goes on from here", err)
	}
	return fmt.Errorf("downloading %s: %w", r.Name, err)
}

func fetch(ctx context.Context, r Request) (err error) {
	unlock, err := Lock(ctx, r.Path+".lock", r.Name, r.Progress)
	if err != nil {
		return err
	}
	defer unlock()
	if r.checksum() != "" {
		if err := Verify(ctx, r); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, ErrCorrupt) {
			return err
		}
	}
	p, err := openPart(ctx, r)
	if err != nil {
		return err
	}
	defer func() { p.close(err) }()
	if err := retry(ctx, func() (bool, error) { return p.advance(ctx) }); err != nil {
		return err
	}
	return p.commit()
}

// room returns ErrDiskFull, with the numbers, if need more bytes do not fit in the folder dir.
func room(dir string, need int64) error {
	if free, known := atomicfile.FreeWithReserve(dir); known && need > free {
		return fmt.Errorf("%w in %s: %s more is needed and %s is free; free some and try again",
			ErrDiskFull, dir, size.Format(need), size.Format(free))
	}
	return nil
}
