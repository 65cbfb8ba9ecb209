package download

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"drayman/internal/sys/sleep"
)

const (
	connectTimeout = 6 * time.Second
	pageTimeout    = 15 * time.Second
	maxPage        = 32 << 20
	maxRedirects   = 10

	tries       = 4 // in a row, without getting further
	firstPause  = 250 * time.Millisecond
	longestWait = time.Minute // a longer Retry-After is reported, not sat out
)

var client = sync.OnceValue(func() *http.Client {
	return &http.Client{
		CheckRedirect: checkRedirect,
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
			TLSHandshakeTimeout: connectTimeout,
			IdleConnTimeout:     10 * time.Second,
			// Offsets and checksums are those of the stored bytes.
			DisableCompression: true,
		},
	}
})

// checkRedirect is stricter than net/http, which trusts subdomains, other ports and plain HTTP.
func checkRedirect(req *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return errors.New("too many redirects")
	}
	req.Header.Del("Referer")
	if first := via[0].URL; req.URL.Scheme != first.Scheme || req.URL.Host != first.Host {
		req.Header.Del("Authorization")
		req.Header.Del("Cookie")
	}
	return nil
}

// Page returns a small document, such as an API's reply, and its headers.
func Page(ctx context.Context, address string, header http.Header) (body []byte, reply http.Header, err error) {
	err = retry(ctx, func() (bool, error) {
		resp, err := open(ctx, address, header, pageTimeout)
		if err != nil {
			return false, err
		}
		defer resp.Body.Close()
		reply = resp.Header
		body, err = io.ReadAll(io.LimitReader(resp.Body, maxPage+1))
		if len(body) > maxPage {
			return false, fmt.Errorf("%s sent a reply of more than %d MiB", resp.Request.URL.Host, maxPage>>20)
		}
		return false, err
	})
	return body, reply, err
}

// retry repeats try while it fails with temporary errors. A try that gets further than any before it resets the count
// of failures. If the first try cannot reach the server, it gives up at once, so that being offline is noticed
// quickly.
func retry(ctx context.Context, try func() (further bool, err error)) error {
	for failures, first := 0, true; ; first = false {
		further, err := try()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if further {
			failures = 0
		}
		pause := firstPause << failures
		_, again := errors.AsType[interrupted](err)
		if status, ok := errors.AsType[*StatusError](err); ok {
			again, pause = again || status.Temporary(), max(pause, status.RetryAfter)
		}
		again = again || !first && errors.Is(err, ErrUnreachable)
		failures++
		if !again || failures == tries || pause > longestWait {
			return err
		}
		if !sleep.For(ctx, pause) {
			return ctx.Err()
		}
	}
}

// open returns a successful reply, whose body fails once the server has been silent for stall.
func open(ctx context.Context, address string, header http.Header, stall time.Duration) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	req.Header.Set("User-Agent", "drayman")
	maps.Copy(req.Header, header)
	timer := time.AfterFunc(stall, func() { cancel(fmt.Errorf("no data for %s", stall)) })
	resp, err := client().Do(req)
	timer.Stop()
	if err != nil {
		defer cancel(nil)
		return nil, noAnswer(req.URL.Host, err)
	}
	resp.Body = &watched{resp.Body, resp.Request.URL.Host, timer, stall, cancel}
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusPartialContent {
		defer resp.Body.Close()
		return nil, refusal(resp)
	}
	return resp, nil
}

// noAnswer returns an ErrUnreachable that names only the host, because a hub redirects to signed URLs that must not be
// shown.
func noAnswer(host string, err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		if u, bad := url.Parse(failed.URL); bad == nil && u.Host != "" {
			host = u.Host
		}
		err = failed.Err
	}
	// Do not wrap err: a timeout here must not be mistaken for the caller's own deadline.
	return fmt.Errorf("%w %s: %s", ErrUnreachable, host, err.Error())
}

// watched is a body that times out each read separately, so that a slow disk is not taken for a silent server.
type watched struct {
	body   io.ReadCloser
	host   string
	timer  *time.Timer
	stall  time.Duration
	cancel context.CancelCauseFunc
}

func (w *watched) Read(p []byte) (int, error) {
	w.timer.Reset(w.stall)
	n, err := w.body.Read(p)
	w.timer.Stop()
	if err != nil && err != io.EOF {
		err = interrupted{fmt.Errorf("the transfer from %s broke off: %w", w.host, err)}
	}
	return n, err
}

func (w *watched) Close() error {
	defer w.cancel(nil)
	return w.body.Close()
}
