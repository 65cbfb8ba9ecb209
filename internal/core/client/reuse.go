package client

import (
	"context"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
)

// conn is a connection of http.Transport's, with what is needed to tell whether it is safe to use again.
type conn struct {
	net.Conn
	written atomic.Int64
	retired atomic.Bool // the server may close it without notice
}

func (c *conn) Write(b []byte) (int, error) {
	n, err := c.Conn.Write(b)
	c.written.Add(int64(n))
	return n, err
}

// dialer connects to the unix socket, or to the request's address if there is none.
func dialer(socket string) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (c net.Conn, err error) {
		d := &net.Dialer{Timeout: dialTimeout}
		if socket != "" {
			c, err = dialSocket(ctx, d, socket)
		} else {
			c, err = d.DialContext(ctx, network, address)
		}
		if err != nil {
			return nil, err
		}
		return &conn{Conn: c}, nil
	}
}

// connUse is one request's use of a connection.
type connUse struct {
	conn          *conn // nil under TLS
	reused        bool
	writtenBefore int64
}

// begin is called before the request is written. It closes a retired connection, and the transport then takes another.
func (u *connUse) begin(info httptrace.GotConnInfo) {
	u.conn, _ = info.Conn.(*conn)
	if u.conn == nil {
		return
	}
	u.reused = info.Reused
	u.writtenBefore = u.conn.written.Load()
	if u.conn.retired.Load() {
		u.conn.Close()
	}
}

// replied retires the connection after the replies that servers follow with a close that they do not announce:
// llama-server does so after a stream, and uvicorn after an exception.
func (u *connUse) replied(resp *http.Response) {
	streamed := strings.HasPrefix(resp.Header.Get("Content-Type"), "text/event-stream")
	if u.conn != nil && (streamed || resp.StatusCode == http.StatusInternalServerError) {
		u.conn.retired.Store(true)
	}
}

// closedBeforeSending reports whether a request that failed met a pooled connection that took no byte of it.
func (u *connUse) closedBeforeSending() bool {
	return u.conn != nil && u.reused && u.conn.written.Load() == u.writtenBefore
}
