package hub

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"drayman/internal/model/download"
)

// A header's length is not known before it is read, so each request asks for more than the last.
const (
	firstPiece   = 128 << 10
	largestPiece = 4 << 20
)

// Open reads file f of a commit from its start by range requests, fetching little more than is read.
func (c *Client) Open(ctx context.Context, commit string, f File) io.Reader {
	return &pieces{size: f.Size, fetch: func(offset, length int64) ([]byte, error) { return c.ReadAt(ctx, commit, f, offset, length) }}
}

// ReadAt returns length bytes of file f of a commit, or as many as it has from offset on. They are not checked.
func (c *Client) ReadAt(ctx context.Context, commit string, f File, offset, length int64) (body []byte, err error) {
	length = min(length, f.Size-offset)
	if length <= 0 {
		return nil, nil
	}
	_, err = c.rateLimited(ctx, true, func() (header http.Header, err error) {
		body, header, err = download.Range(ctx, c.fileURL(commit, f.Path), c.header(), offset, length)
		return header, err
	})
	if err == nil && int64(len(body)) < length {
		err = fmt.Errorf("%w the hub: it sent less of %s than it lists", ErrUnreachable, f.Path)
	}
	return body, c.explain(err)
}

type pieces struct {
	fetch        func(offset, length int64) ([]byte, error)
	size, offset int64
	unread       []byte
}

func (p *pieces) Read(into []byte) (n int, err error) {
	if len(p.unread) == 0 {
		if p.offset >= p.size {
			return 0, io.EOF
		}
		p.unread, err = p.fetch(p.offset, min(max(firstPiece, 7*p.offset), largestPiece))
		if err != nil {
			p.unread = nil
			return 0, err
		}
		p.offset += int64(len(p.unread))
	}
	n = copy(into, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}
