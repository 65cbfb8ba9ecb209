package api

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
	"drayman/internal/text/size"
)

// trustedLength is the largest Content-Length for which memory is allocated before the bytes arrive.
const trustedLength = 2 << 20

// ReadBody reads the whole body, up to `max_body`.
func (x *Exchange) ReadBody() (body []byte, err error) {
	r, limit := x.R, x.Config.MaxBody
	err = x.StreamBody(limit, "send less, or raise `max_body`", func(in io.Reader) error {
		if r.ContentLength < 0 || r.ContentLength > freeBytes || r.Header["Content-Encoding"] != nil {
			x.out.share.key = x.Key.Name
			in = &countedReader{r: in, share: &x.out.share, limit: x.Config.AllBodies()}
		}
		if r.ContentLength < 0 || r.ContentLength > trustedLength || r.Header["Content-Encoding"] != nil {
			body, err = readPieces(in)
			return err
		}
		buf := bytes.NewBuffer(make([]byte, 0, r.ContentLength+bytes.MinRead))
		_, err := buf.ReadFrom(in)
		body = buf.Bytes()
		return err
	})
	return body, err
}

// StreamBody passes the decompressed body to read as it arrives. If the body is
// cut off, or exceeds limit before or after decompression, that error takes
// precedence over read's. The error for an oversized body includes advice.
func (x *Exchange) StreamBody(limit int64, advice string, read func(io.Reader) error) error {
	out, r := x.out, x.R
	tooLarge := func() error {
		return reason.New(reason.BodyTooLarge, "the request is larger than %s; %s", size.Format(limit), advice)
	}
	if r.ContentLength > limit {
		return tooLarge()
	}
	var raw io.Reader = &deadlineReader{r: http.MaxBytesReader(out.w, r.Body, limit), out: out}
	var body errorRecorder
	switch coding := strings.ToLower(r.Header.Get("Content-Encoding")); coding {
	case "", "identity":
		body.r = raw
	case "gzip", "x-gzip":
		var unzipped *gzip.Reader
		unzipped, body.err = gzip.NewReader(raw)
		body.r = http.MaxBytesReader(out.w, unzipped, limit)
	default:
		return engine.Refuse(http.StatusUnsupportedMediaType, reason.BadRequest, "the Content-Encoding %.40q is not supported; use gzip or none", coding)
	}
	var err error
	if body.err == nil {
		err = read(&body)
	}
	_, over := errors.AsType[*http.MaxBytesError](body.err)
	switch {
	case over:
		return tooLarge()
	case errors.Is(body.err, os.ErrDeadlineExceeded):
		return engine.Refuse(http.StatusRequestTimeout, reason.BadRequest, "the request's body stopped, or came at less than %s in %s", size.Format(writeStep), out.stallTimeout)
	case body.err != nil:
		return reason.New(reason.BadRequest, "the request's body cannot be read: %v", body.err)
	case err != nil:
		return err
	}
	_ = out.control.SetReadDeadline(time.Time{}) // from here on, reading only watches for the client to leave
	return nil
}

// errorRecorder remembers a read error, so that a broken body can be told from an error of the code that reads it.
type errorRecorder struct {
	r   io.Reader
	err error
}

func (f *errorRecorder) Read(b []byte) (int, error) {
	n, err := f.r.Read(b)
	if err != nil && err != io.EOF {
		f.err = err
	}
	return n, err
}

// deadlineReader extends the read deadline after each writeStep bytes. A slow upload succeeds, but one that has
// nearly stopped times out and frees its memory.
type deadlineReader struct {
	r   io.Reader
	out *reply
	due int // bytes left until the deadline is extended
}

func (p *deadlineReader) Read(b []byte) (int, error) {
	if p.due <= 0 {
		p.out.extendReadDeadline()
		p.due = writeStep
	}
	n, err := p.r.Read(b)
	p.due -= n
	return n, err
}

// Decode parses a JSON object into a struct. Its errors can be shown to the
// client.
func Decode(body []byte, into any) error {
	if err := CheckJSON(body); err != nil {
		return err
	}
	if err := rawjson.Decode(body, into); err != nil {
		return reason.Of(err, reason.BadRequest)
	}
	return nil
}
