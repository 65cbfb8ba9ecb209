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

	"drayman/internal/reason"
	"drayman/internal/size"
)

// trustedLength is how much memory a Content-Length alone can claim.
const trustedLength = 2 << 20

// readBody reads the whole body. The limit holds before and after decompression.
func readBody(out *reply, r *http.Request, limit int64) ([]byte, error) {
	tooLarge := func() error {
		return reason.New(reason.BodyTooLarge, "the request is larger than %s; send less, or raise `max_body`", size.Format(limit))
	}
	if r.ContentLength > limit {
		return nil, tooLarge()
	}
	var body io.Reader = patientReader{http.MaxBytesReader(out.w, r.Body, limit), out}
	var err error
	switch coding := strings.ToLower(r.Header.Get("Content-Encoding")); coding {
	case "", "identity":
	case "gzip", "x-gzip":
		body, err = gzip.NewReader(body)
	default:
		return nil, refuse(http.StatusUnsupportedMediaType, reason.BadRequest, "the Content-Encoding %.40q is not supported; use gzip or none", coding)
	}
	buf := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), trustedLength)+bytes.MinRead))
	if err == nil {
		_, err = buf.ReadFrom(io.LimitReader(body, limit+1))
	}
	_, over := errors.AsType[*http.MaxBytesError](err)
	switch {
	case over || int64(buf.Len()) > limit:
		return nil, tooLarge()
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, refuse(http.StatusRequestTimeout, reason.BadRequest, "no more of the request's body came for %s", out.patience)
	case err != nil:
		return nil, reason.New(reason.BadRequest, "the request's body cannot be read: %v", err)
	}
	_ = out.control.SetReadDeadline(time.Time{}) // from here on, reading only watches for the client to leave
	return buf.Bytes(), nil
}

// patientReader lets a slow upload take its time, for as long as it moves.
type patientReader struct {
	r   io.Reader
	out *reply
}

func (p patientReader) Read(b []byte) (int, error) {
	p.out.awaitBody()
	return p.r.Read(b)
}
