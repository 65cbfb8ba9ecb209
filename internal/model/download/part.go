package download

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"drayman/internal/sys/atomicfile"
	"drayman/internal/text/progress"
)

const originVersion = 1

// origin is stored beside a partial file, so that it is never continued with another file's bytes.
type origin struct {
	Version int    `json:"version"`
	File    string `json:"file"`                // its checksum, or else a hash of its address
	IfRange string `json:"validator,omitempty"` // the server's ETag or date
}

// part is a download in progress. sum always covers exactly the first have bytes of the file.
type part struct {
	Request
	file    *os.File
	origin  origin
	sum     hash.Hash
	have    int64
	most    int64 // the furthest that have has been
	resumed bool  // it has bytes from an earlier try
	task    progress.Task
}

func (p *part) originPath() string { return p.Path + ".part.json" }

func openPart(ctx context.Context, r Request) (*part, error) {
	f, err := os.OpenFile(r.Path+".part", os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	p := &part{Request: r, file: f, sum: r.newHash()}
	p.origin = origin{Version: originVersion, File: cmp.Or(r.checksum(), fmt.Sprintf("%x", sha256.Sum256([]byte(r.URL))))}
	if err := p.adopt(ctx); err != nil {
		f.Close()
		return nil, err
	}
	return p, nil
}

// adopt takes over what an earlier run left, if that is the start of the same file.
func (p *part) adopt(ctx context.Context) error {
	info, err := p.file.Stat()
	if err != nil {
		return err
	}
	var old origin
	data, _ := os.ReadFile(p.originPath())
	if json.Unmarshal(data, &old) != nil || old.Version != originVersion || old.File != p.origin.File ||
		p.Size > 0 && info.Size() > p.Size {
		return p.restart()
	}
	p.origin, p.have, p.most = old, info.Size(), info.Size()
	return p.rehash(ctx, p.sum, p.file, p.have)
}

func (p *part) restart() error {
	p.have, p.sum, p.resumed = 0, p.newHash(), false
	return p.file.Truncate(0)
}

// advance makes one try at completing the file.
func (p *part) advance(ctx context.Context) (further bool, err error) {
	err = p.transfer(ctx)
	if err == nil {
		err = cmp.Or(p.checkSize(p.have), p.checkSum(p.sum))
	}
	further, p.most = p.have > p.most, max(p.most, p.have)
	if errors.Is(err, ErrCorrupt) {
		if p.resumed {
			err = interrupted{err} // the earlier bytes may be the bad ones
		}
		return false, cmp.Or(p.restart(), err)
	}
	return further, err
}

func (p *part) transfer(ctx context.Context) error {
	if p.checksum() == "" && p.origin.IfRange == "" {
		// Without a checksum or a validator, a change of the file would go unnoticed, so do not resume.
		if err := p.restart(); err != nil {
			return err
		}
	}
	p.resumed = p.have > 0
	if p.resumed && p.have == p.Size {
		return nil
	}
	if err := room(filepath.Dir(p.Path), p.Size-p.have); err != nil {
		return err
	}
	for {
		end := p.Size
		if p.Piece > 0 {
			end = min(end, p.have+p.Piece)
		}
		if err := p.receive(ctx, end); err != nil || p.have >= p.Size {
			return err
		}
	}
}

// receive makes one request for the bytes before end. A server that ignores ranges sends the whole file.
func (p *part) receive(ctx context.Context, end int64) error {
	resp, err := open(ctx, p.URL, p.rangeHeader(end), p.Stall)
	if status, ok := errors.AsType[*StatusError](err); ok && status.Status == http.StatusRequestedRangeNotSatisfiable {
		return cmp.Or[error](p.restart(), interrupted{err})
	}
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	total, err := p.align(resp)
	if err != nil {
		return err
	}
	if p.task == nil {
		p.task = p.Progress.Start(p.Name, p.have, total)
	}
	if _, err := io.CopyBuffer(p, resp.Body, make([]byte, 256<<10)); err != nil {
		return err
	}
	if p.have < total && (p.Piece == 0 || p.have != end) {
		return interrupted{fmt.Errorf("the transfer ended after %d of %d bytes", p.have, total)}
	}
	return nil
}

func (p *part) rangeHeader(end int64) http.Header {
	h := http.Header{}
	maps.Copy(h, p.Header)
	if p.Piece > 0 && end > 0 {
		h.Set("Range", fmt.Sprintf("bytes=%d-%d", p.have, end-1))
	} else if p.have > 0 {
		h.Set("Range", fmt.Sprintf("bytes=%d-", p.have))
	}
	if p.have > 0 && p.checksum() == "" {
		h.Set("If-Range", p.origin.IfRange)
	}
	return h
}

// align makes the file end where resp begins, and returns the whole size, or zero if that is unknown.
func (p *part) align(resp *http.Response) (total int64, err error) {
	// Some servers honour a range but answer 200, so the header decides, not the status.
	if span := resp.Header.Get("Content-Range"); span != "" || resp.StatusCode == http.StatusPartialContent {
		var first, last int64
		if n, _ := fmt.Sscanf(span, "bytes %d-%d/%d", &first, &last, &total); n < 2 || first != p.have {
			return 0, cmp.Or[error](p.restart(), interrupted{fmt.Errorf("the server sent the wrong range, %q", span)})
		}
	} else if err := p.restart(); err != nil {
		return 0, err
	} else {
		total = max(0, resp.ContentLength)
	}
	if total > 0 {
		if err := p.checkSize(total); err != nil {
			return 0, err
		}
	}
	if p.have == 0 {
		err = p.saveOrigin(resp.Header)
	}
	return max(total, p.Size), err
}

func (p *part) saveOrigin(h http.Header) error {
	p.origin.IfRange = h.Get("ETag")
	if p.origin.IfRange == "" || strings.HasPrefix(p.origin.IfRange, "W/") {
		p.origin.IfRange = h.Get("Last-Modified")
	}
	data, err := json.Marshal(p.origin)
	if err != nil {
		return err
	}
	return atomicfile.Write(p.originPath(), data, 0o644)
}

func (p *part) Write(b []byte) (int, error) {
	if p.Size > 0 && p.have+int64(len(b)) > p.Size {
		return 0, fmt.Errorf("%w: it is longer than the %d bytes that it should have", ErrCorrupt, p.Size)
	}
	n, err := p.file.Write(b)
	p.sum.Write(b[:n])
	shown := max(p.have, p.most) // bytes that come a second time do not move the bar
	p.have += int64(n)
	p.task.Add(max(0, p.have-shown))
	return n, err
}

func (p *part) commit() error {
	if err := atomicfile.Commit(p.file.Name(), p.Path); err != nil {
		return err
	}
	p.have = 0
	return nil
}

// close leaves behind only what a later run can use.
func (p *part) close(err error) {
	p.file.Close()
	if p.have == 0 {
		os.Remove(p.file.Name())
		os.Remove(p.originPath())
	}
	if p.task != nil {
		p.task.End(err)
	}
}
