package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"

	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/sys/sleep"
)

const (
	defaultReady = "/health"
	modelsPath   = "/v1/models" // tried where the default is unknown to the server
	probeTimeout = 5 * time.Second
	// remoteTimeout is how long a server that runs elsewhere may be out of reach.
	remoteTimeout = 1500 * time.Millisecond
	// outputProbeLimit bounds the probes that output lines trigger between two timed probes.
	outputProbeLimit = 8
	// detachedEvery is how often a worker whose command has exited is checked to be still listening.
	detachedEvery = 500 * time.Millisecond
)

func (p *Process) readyPath() string {
	if p.launch.Ready == launch.AnyAnswer {
		return modelsPath
	}
	return "/" + strings.TrimPrefix(cmp.Or(p.launch.Ready, defaultReady), "/")
}

// WaitReady returns nil once the worker can serve, ctx's error if that ends first, and otherwise a
// *reason.Error. The load timeout counts from Start. A worker that is too slow is left for the caller to stop.
func (p *Process) WaitReady(ctx context.Context) error {
	if err := p.wakeIfLeftAsleep(ctx); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	loading, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.stopping, cancel)()
	if p.launch.LoadTimeout > 0 {
		limit := time.AfterFunc(p.launch.LoadTimeout-time.Since(p.started), cancel)
		defer limit.Stop()
	}
	last, err := p.poll(loading)
	switch {
	case err == nil:
		p.setReady()
		p.loadTime.Store(int64(time.Since(p.started)))
		p.log.Note("ready after %v", time.Since(p.started).Round(time.Millisecond))
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case p.stopping.Err() != nil:
		select {
		case <-p.done:
			return p.loadError()
		case <-ctx.Done():
			return ctx.Err()
		}
	case loading.Err() != nil:
		advice := "raise the model's `load_timeout` if it needs longer"
		if at := p.Endpoint(); notListening(last.err) && p.cmd != nil && at.Socket == "" {
			how := "${PORT} tells it"
			if p.launch.Address != "" {
				how = "`address` says"
			}
			advice = fmt.Sprintf("check that it listens on %s, as %s, or %s", hostPort(at.URL), how, advice)
		}
		return reason.New(reason.LoadTimeout, "not ready after %v (%s); %s", p.launch.LoadTimeout, last, advice)
	}
	return err
}

func (p *Process) loadError() error {
	switch e := p.exit; {
	case e.Stopped:
		return reason.New(reason.LoadFailed, "the worker was stopped before it was ready")
	case e.AtLimit:
		return reason.New(e.Reason(), "while loading, the worker %s", e)
	case e.OOM:
		return reason.New(reason.OutOfMemory, "the worker ran out of memory while loading, and %s", e)
	case e.Code == 0 && e.Signal == "":
		return reason.New(reason.LoadFailed, "before it was ready, the worker %s; `cmd` must stay in the foreground, or have a `stop` command", e)
	default:
		return reason.New(reason.LoadFailed, "while loading, the worker %s", e)
	}
}

// answer is the outcome of one probe.
type answer struct {
	path   string
	status int
	err    error
}

func (a answer) String() string {
	switch {
	case a.status == http.StatusNotFound:
		return fmt.Sprintf("GET %s answers 404; set `ready` to a path that answers 200", a.path)
	case a.status != 0:
		return fmt.Sprintf("GET %s answers %d", a.path, a.status)
	case notListening(a.err):
		return "nothing listens at its address"
	case a.err == nil || errors.Is(a.err, context.DeadlineExceeded):
		return fmt.Sprintf("GET %s gets no answer", a.path)
	}
	if e, ok := errors.AsType[*url.Error](a.err); ok {
		return e.Err.Error()
	}
	return a.err.Error()
}

func notListening(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT)
}

// poll probes until the worker is ready, cannot become so, or ctx ends. Servers tend to print a line as they
// become ready, so each line sets off a probe, and the timer can afford to be slow.
func (p *Process) poll(ctx context.Context) (answer, error) {
	c := client.For(p.endpoint)
	defer c.Close()
	last := answer{path: p.readyPath()}
	timer := time.NewTimer(p.probeInterval())
	defer timer.Stop()
	for outputProbes := outputProbeLimit; ; {
		a := probe(ctx, c, p.readyPath())
		if a.status == http.StatusNotFound && a.path == defaultReady {
			if other := probe(ctx, c, modelsPath); other.status != http.StatusNotFound {
				a = other
			}
		}
		if ctx.Err() != nil {
			return last, ctx.Err()
		}
		last = a
		if a.status/100 == 2 || (a.status != 0 && p.launch.Ready == launch.AnyAnswer) {
			return a, nil
		}
		if err := p.permanentFailure(a); err != nil {
			return a, err
		}
		var newLine <-chan struct{}
		if p.output != nil && outputProbes > 0 {
			newLine = p.output.newLine
		}
		select {
		case <-ctx.Done():
			return last, ctx.Err()
		case <-newLine:
			outputProbes--
		case <-timer.C:
			outputProbes = min(outputProbes+1, outputProbeLimit)
			timer.Reset(p.probeInterval())
		}
	}
}

// probeInterval grows with the time spent loading, so that probing a slow load takes about 1% of a core.
func (p *Process) probeInterval() time.Duration {
	if p.cmd == nil {
		return 100 * time.Millisecond
	}
	return min(max(time.Since(p.started)/200, time.Millisecond), 10*time.Millisecond)
}

// permanentFailure returns an error if waiting for a server that runs elsewhere will not help.
func (p *Process) permanentFailure(a answer) error {
	if p.cmd != nil {
		return nil
	}
	where := p.endpoint.URL
	if u, err := url.Parse(where); err == nil {
		where = u.Redacted()
	}
	switch {
	case a.status == http.StatusUnauthorized || a.status == http.StatusForbidden:
		return reason.New(reason.LoadFailed, "%s refuses drayman (%s); check the model's `api_key_env`", where, a)
	case time.Since(p.started) < remoteTimeout:
		return nil
	case a.err != nil:
		return reason.New(reason.LoadFailed, "cannot reach %s (%s); start that server, or correct the model's `url`", where, a)
	case a.status < http.StatusInternalServerError && a.status != http.StatusTooManyRequests:
		return reason.New(reason.LoadFailed, "%s is not ready: %s", where, a)
	}
	return nil
}

func probe(ctx context.Context, c *client.Client, path string) answer {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	req, err := c.NewRequest(ctx, http.MethodGet, path, nil)
	if err != nil {
		return answer{path: path, err: err}
	}
	resp, err := c.Do(req)
	if err != nil {
		return answer{path: path, err: err}
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, 4096) // so that the connection is used again
	return answer{path: path, status: resp.StatusCode}
}

// watchDetached watches a worker whose command has exited. It returns when the worker is to be stopped, or when it has
// been ready and no longer listens.
func (p *Process) watchDetached() {
	select {
	case <-p.stopping.Done():
		return
	case <-p.ready.Done():
	}
	network, address := "tcp", hostPort(p.endpoint.URL)
	if p.endpoint.Socket != "" {
		network, address = "unix", p.endpoint.Socket
	}
	dialer := net.Dialer{Timeout: probeTimeout}
	for {
		conn, err := dialer.DialContext(p.stopping, network, address)
		if err == nil {
			conn.Close()
		} else if notListening(err) {
			return
		}
		if !sleep.For(p.stopping, detachedEvery) {
			return
		}
	}
}
