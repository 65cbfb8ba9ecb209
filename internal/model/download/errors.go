package download

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

var (
	// ErrUnreachable means that the server gave no answer at all.
	ErrUnreachable = errors.New("cannot reach")
	// ErrCorrupt means that a file has not the size or the checksum that was published for it.
	ErrCorrupt = errors.New("damaged file")
	// ErrDiskFull means that a file does not fit. What had arrived is kept for the next try.
	ErrDiskFull = errors.New("not enough disk space")
)

// StatusError is a server's refusal.
type StatusError struct {
	Host   string
	Status int
	Header http.Header
	Body   []byte // its start
	// RetryAfter is how long the server asked the client to wait, or zero if it did not say.
	RetryAfter time.Duration
}

func (e *StatusError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("%s answered %d %s", e.Host, e.Status, http.StatusText(e.Status)))
	if e.RetryAfter > 0 {
		text += fmt.Sprintf("; try again in %s", e.RetryAfter.Round(time.Second))
	}
	return text
}

// Temporary reports whether the same request may succeed later.
func (e *StatusError) Temporary() bool {
	return e.Status == http.StatusRequestTimeout || e.Status == http.StatusTooManyRequests ||
		e.Status >= 500 && e.Status != http.StatusNotImplemented
}

func refusal(resp *http.Response) *StatusError {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 4<<10))
	e := &StatusError{Host: resp.Request.URL.Host, Status: resp.StatusCode, Header: resp.Header, Body: body}
	if e.Temporary() {
		e.RetryAfter = retryAfter(resp.StatusCode, resp.Header)
	}
	return e
}

// retryAfter returns the wait that Retry-After asks for, or else the time until an exhausted rate limit resets.
func retryAfter(status int, h http.Header) time.Duration {
	if s, err := strconv.ParseUint(h.Get("Retry-After"), 10, 31); err == nil {
		return time.Duration(s) * time.Second
	}
	if at, err := http.ParseTime(h.Get("Retry-After")); err == nil {
		return max(0, time.Until(at))
	}
	if status != http.StatusTooManyRequests {
		return 0 // RateLimit comes with every reply
	}
	return UsedUp(h)
}

// UsedUp returns the time to the reset if a header such as `RateLimit: "api";r=0;t=55` says that no request is left.
func UsedUp(h http.Header) (longest time.Duration) {
	for limit := range strings.SplitSeq(strings.Join(h.Values("RateLimit"), ","), ",") {
		fields := map[string]string{}
		for field := range strings.SplitSeq(limit, ";") {
			name, value, _ := strings.Cut(strings.TrimSpace(field), "=")
			fields[name] = value
		}
		if seconds, err := strconv.ParseUint(fields["t"], 10, 31); err == nil && fields["r"] == "0" {
			longest = max(longest, time.Duration(seconds)*time.Second)
		}
	}
	return longest
}

// interrupted marks a transfer that broke off, and that another try may complete.
type interrupted struct{ error }

func (e interrupted) Unwrap() error { return e.error }
