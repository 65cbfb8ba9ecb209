// Package client is the one way to call a worker over HTTP.
//
// Connections are pooled per endpoint. Replies are passed on as they are: redirects are not followed and
// nothing is compressed. A pooled connection that the other side has closed never fails a request.
package client

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"drayman/internal/launch"
)

const (
	dialTimeout = 10 * time.Second
	idleTimeout = 30 * time.Second
	maxIdle     = 256
	// staleRetries bounds how often a request is sent again after meeting a dead pooled connection.
	staleRetries = 3
	socketURL    = "http://localhost"
	// maxClients is far more than the endpoints that are in use at once.
	maxClients = 1024
)

// Client calls one endpoint. It is safe for concurrent use.
type Client struct {
	endpoint launch.Endpoint
	plain    *pool           // nil if the way there has TLS or a proxy
	pooled   *http.Transport // for those
	single   *http.Transport // a new connection for each request
}

var clients sync.Map // launch.Endpoint to *Client

// For returns the endpoint's client, which all callers share.
func For(e launch.Endpoint) *Client {
	found, ok := clients.Load(e)
	if !ok {
		forgetIfCrowded()
		c := &Client{endpoint: e, plain: plainPool(e), pooled: transport(e), single: transport(e)}
		c.single.DisableKeepAlives = true
		found, _ = clients.LoadOrStore(e, c)
	}
	return found.(*Client)
}

// forgetIfCrowded bounds the clients that nobody closes, which a call just after its worker's end leaves.
// Those that are in use only have to connect again.
func forgetIfCrowded() {
	var all []*Client
	for _, c := range clients.Range {
		all = append(all, c.(*Client))
	}
	if len(all) >= maxClients {
		for _, c := range all {
			c.Close()
		}
	}
}

func plainPool(e launch.Endpoint) *pool {
	u, err := url.Parse(cmp.Or(e.URL, socketURL))
	if err != nil || u.Scheme != "http" {
		return nil
	}
	if e.Socket != "" {
		return &pool{network: "unix", address: e.Socket}
	}
	if via, err := proxy(&http.Request{URL: u}); via != nil || err != nil {
		return nil
	}
	return &pool{network: "tcp", address: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "80"))}
}

func transport(e launch.Endpoint) *http.Transport {
	dialer := &net.Dialer{Timeout: dialTimeout}
	t := &http.Transport{
		Proxy:               proxy,
		DialContext:         dialer.DialContext,
		TLSHandshakeTimeout: dialTimeout,
		TLSClientConfig:     tlsConfig(e.URL),
		DisableCompression:  true,
		MaxIdleConnsPerHost: maxIdle,
		IdleConnTimeout:     idleTimeout,
	}
	if e.Socket != "" {
		t.Proxy = nil
		t.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", e.Socket)
		}
	}
	return t
}

// proxy follows the environment, except for addresses on this machine or its own network.
func proxy(req *http.Request) (*url.URL, error) {
	if ip, err := netip.ParseAddr(req.URL.Hostname()); err == nil && (!ip.IsGlobalUnicast() || ip.IsPrivate()) {
		return nil, nil
	}
	return http.ProxyFromEnvironment(req)
}

// NewRequest makes a request for a path, which starts with a slash, and adds the endpoint's token.
// Only a *bytes.Reader, *bytes.Buffer or *strings.Reader can be sent twice, so any other body gets a
// connection of its own.
func (c *Client) NewRequest(ctx context.Context, method, path string, body io.Reader) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, method, cmp.Or(c.endpoint.URL, socketURL)+path, body)
	if err != nil {
		return nil, fmt.Errorf("address the worker: %w", err)
	}
	if c.endpoint.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.endpoint.Token)
	} else if user := req.URL.User; user != nil {
		password, _ := user.Password()
		req.SetBasicAuth(user.Username(), password)
	}
	req.Header.Set("User-Agent", "drayman")
	return req, nil
}

// Do sends the request and returns once the reply's headers have come. Ending the request's context,
// or closing the reply's body before its end, closes the connection.
func (c *Client) Do(req *http.Request) (*http.Response, error) {
	if req.Body != nil && req.Body != http.NoBody && req.GetBody == nil {
		return c.single.RoundTrip(req)
	}
	for range staleRetries {
		resp, stale, err := c.try(req)
		if !stale {
			return resp, err
		}
		c.closeIdle() // the others are at least as old
		if req.GetBody != nil {
			req = req.WithContext(req.Context())
			if req.Body, err = req.GetBody(); err != nil {
				return nil, err
			}
		}
	}
	return c.single.RoundTrip(req)
}

// try sends the request once. A failure is stale if a reused connection gave no byte.
func (c *Client) try(req *http.Request) (resp *http.Response, stale bool, err error) {
	ctx := req.Context()
	if ctx.Err() != nil {
		return nil, false, context.Cause(ctx)
	}
	if c.plain != nil && sendable(req) {
		conn, err := c.plain.get(ctx)
		if err != nil {
			return nil, false, cmp.Or(context.Cause(ctx), err)
		}
		return conn.roundTrip(req)
	}
	var unanswered atomic.Bool
	resp, err = c.pooled.RoundTrip(req.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn:              func(info httptrace.GotConnInfo) { unanswered.Store(info.Reused) },
		GotFirstResponseByte: func() { unanswered.Store(false) },
	})))
	return resp, err != nil && unanswered.Load() && ctx.Err() == nil, err
}

func (c *Client) closeIdle() {
	c.pooled.CloseIdleConnections()
	if c.plain != nil {
		c.plain.drop(0)
	}
}

// Close drops the idle connections to the endpoint. Requests in flight go on, and so may later ones.
func (c *Client) Close() {
	// After an earlier Close, the endpoint's client is another.
	if current, ok := clients.LoadAndDelete(c.endpoint); ok && current != c {
		current.(*Client).closeIdle()
	}
	c.closeIdle()
}
