package client

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// smallBody fits in any socket's buffer, so that sending it never waits for the other side.
	smallBody = 12 << 10
	maxHead   = 1 << 20
	// sendGrace is how long the sender may still take once the whole reply has come, if the connection is to be kept.
	sendGrace = 50 * time.Millisecond
)

var (
	errLongHead = errors.New("the reply's headers are larger than 1 MiB")
	errClosed   = errors.New("the reply's body was closed")
)

// conn is a plain HTTP/1.1 connection, which the caller's own goroutine writes and reads. http.Transport
// would add two goroutines to each, and three hand-offs to each request.
type conn struct {
	net.Conn
	pool   *pool
	reader *bufio.Reader
	budget int64      // bytes that may still be read
	sent   chan error // not nil while a large body has a sender of its own
	rested time.Time  // when it was last put in the pool; zero for a new one
}

func newConn(socket net.Conn, p *pool) *conn {
	c := &conn{Conn: socket, pool: p}
	c.reader = bufio.NewReaderSize(c, 2<<10) // each open stream has one, and large reads go past it
	return c
}

func (c *conn) Read(b []byte) (int, error) {
	if c.budget <= 0 {
		return 0, errLongHead
	}
	n, err := c.Conn.Read(b)
	c.budget -= int64(n)
	return n, err
}

// quiet reports whether an idle connection is open, and has nothing that would be taken for the next reply.
func (c *conn) quiet() (quiet bool) {
	raw, err := c.Conn.(syscall.Conn).SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) {
		var one [1]byte
		_, err := syscall.Read(int(fd), one[:]) // the socket does not block
		quiet = errors.Is(err, syscall.EAGAIN)
	}) == nil && quiet
}

// roundTrip takes over the connection. A failure is stale if the other side may have closed it while it was idle.
func (c *conn) roundTrip(req *http.Request) (resp *http.Response, stale bool, err error) {
	ctx, reused := req.Context(), !c.rested.IsZero()
	b := &body{conn: c, ctx: ctx, unwatch: context.AfterFunc(ctx, func() { c.Close() })}
	// A worker may refuse a request without reading it all, so its reply counts even if sending fails or sticks.
	var unsent error
	if req.ContentLength <= smallBody {
		unsent = c.send(req)
	} else {
		sent := make(chan error, 1)
		c.sent = sent
		go func() { sent <- c.send(req) }()
	}
	c.budget = maxHead
	if _, err = c.reader.Peek(1); err != nil {
		stale = reused
	} else if resp, err = c.readHead(req); err == nil && reused && resp.StatusCode == http.StatusRequestTimeout && resp.Close {
		stale, err = true, io.EOF // some servers end an idle connection this way
	}
	if err != nil {
		b.end(false)
		return nil, stale && ctx.Err() == nil, cmp.Or(context.Cause(ctx), unsent, err)
	}
	c.budget = math.MaxInt64
	b.r, b.reusable = resp.Body, unsent == nil && !resp.Close && resp.StatusCode != http.StatusSwitchingProtocols
	if resp.Body == http.NoBody {
		b.end(true)
	} else {
		resp.Body = b
	}
	return resp, false, nil
}

var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, smallBody+4<<10) }}

// ownHeaders are not taken from a request's Header.
var ownHeaders = map[string]bool{"Host": true, "Content-Length": true, "Transfer-Encoding": true, "Trailer": true}

// send writes a request whose length is known. Request.Write would copy a large body in small pieces.
func (c *conn) send(req *http.Request) error {
	w := writers.Get().(*bufio.Writer)
	w.Reset(c.Conn)
	defer func() { w.Reset(nil); writers.Put(w) }()
	// The writer keeps its first error for Flush.
	for _, text := range [...]string{req.Method, " ", req.URL.RequestURI(), " HTTP/1.1\r\nHost: ", req.Host, "\r\n"} {
		_, _ = w.WriteString(text)
	}
	if req.ContentLength > 0 || (req.Method != http.MethodGet && req.Method != http.MethodHead) {
		_, _ = w.Write(append(strconv.AppendInt(append(w.AvailableBuffer(), "Content-Length: "...), req.ContentLength, 10), "\r\n"...))
	}
	_ = req.Header.WriteSubset(w, ownHeaders) // it lets no line break through
	_, _ = w.WriteString("\r\n")
	if req.ContentLength > 0 {
		_, _ = io.Copy(w, req.Body)
	}
	return w.Flush()
}

// sendable reports whether the request's address can be written as it is. http.Transport mends or refuses any other.
func sendable(req *http.Request) bool {
	odd := func(r rune) bool { return r <= ' ' || r > '~' }
	return req.Host != "" && !strings.Contains(req.Host, "%") && !strings.ContainsFunc(req.Host, odd) && !strings.ContainsFunc(req.URL.RawQuery, odd)
}

// readHead reads past any interim replies, which the context's httptrace hears of.
func (c *conn) readHead(req *http.Request) (*http.Response, error) {
	for {
		resp, err := http.ReadResponse(c.reader, req)
		if err != nil {
			return nil, fmt.Errorf("read the reply's headers: %w", err)
		}
		if resp.StatusCode/100 != 1 || resp.StatusCode == http.StatusSwitchingProtocols {
			return resp, nil
		}
		if trace := httptrace.ContextClientTrace(req.Context()); trace != nil && trace.Got1xxResponse != nil {
			if err := trace.Got1xxResponse(resp.StatusCode, textproto.MIMEHeader(resp.Header)); err != nil {
				return nil, err
			}
			c.budget = maxHead // somebody counts them
		}
	}
}

// sentAll waits a moment for the sender of a large body, and reports whether it has succeeded.
func (c *conn) sentAll() bool {
	if c.sent == nil {
		return true
	}
	select {
	case err := <-c.sent:
		c.sent = nil
		return err == nil
	case <-time.After(sendGrace):
		return false
	}
}

// body is a reply's body, and owns the connection until its end. Close may be called during a Read.
type body struct {
	conn     *conn
	ctx      context.Context
	unwatch  func() bool
	r        io.Reader
	reusable bool

	err   error // of the last Read
	ended atomic.Bool
}

func (b *body) Read(p []byte) (n int, err error) {
	if b.err != nil {
		return 0, b.err
	}
	if b.ended.Load() {
		return 0, errClosed
	}
	if n, b.err = b.r.Read(p); b.err != nil {
		whole := errors.Is(b.err, io.EOF)
		if b.end(whole); !whole {
			b.err = cmp.Or(context.Cause(b.ctx), b.err)
		}
	}
	return n, b.err
}

func (b *body) Close() error {
	b.end(false)
	return nil
}

// end keeps the connection or closes it. Once it returns, nothing reads the request's body.
func (b *body) end(whole bool) {
	if b.ended.Swap(true) {
		return
	}
	c := b.conn
	if b.unwatch() && whole && b.reusable && c.reader.Buffered() == 0 && c.sentAll() {
		c.pool.put(c)
		return
	}
	c.Close()
	if c.sent != nil {
		<-c.sent
	}
}
