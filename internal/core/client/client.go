// Package client is the one way to call a worker over HTTP.
//
// Connections are pooled per endpoint. Replies are passed on as they are: redirects are not followed and
// nothing is compressed.
//
// A POST is never sent twice: once a byte of it has left, a broken connection is the caller's to handle.
// So a connection is not used again if the server may be about to close it.
package client

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"

	"drayman/internal/core/launch"
)

const (
	dialTimeout = 10 * time.Second
	// idleTimeout is well below the time after which servers close an idle connection, so that their close
	// cannot cross a request: 2 s for gunicorn, and 5 s for llama-server, uvicorn and Node.js.
	idleTimeout = time.Second
	// idleTimeoutTLS is longer, because a new connection costs a handshake.
	idleTimeoutTLS = 4 * time.Second
	maxIdle        = 256
	maxHeaders     = 1 << 20
	socketURL      = "http://localhost"
	// Each open stream keeps its connection's two buffers, so they are smaller than net/http's 4 KiB. A short request
	// or reply still fits with its headers, and a long body bypasses them.
	writeBuffer, readBuffer = 2 << 10, 1 << 10
	// maxClients is far more than the endpoints that are in use at once.
	maxClients = 1024
)

// Client calls one endpoint. It is safe for concurrent use.
type Client struct {
	endpoint launch.Endpoint
	pooled   *http.Transport
	single   *http.Transport // a new connection for each request
}

var clients sync.Map // launch.Endpoint to *Client

// For returns the endpoint's client, which all callers share.
func For(e launch.Endpoint) *Client {
	found, ok := clients.Load(e)
	if !ok {
		forgetIfCrowded()
		c := &Client{endpoint: e, pooled: transport(e), single: transport(e)}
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

func transport(e launch.Endpoint) *http.Transport {
	t := &http.Transport{
		Proxy:                  proxy,
		DialContext:            dialer(e.Socket),
		TLSHandshakeTimeout:    dialTimeout,
		TLSClientConfig:        tlsConfig(e.URL),
		DisableCompression:     true,
		MaxIdleConnsPerHost:    maxIdle,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: maxHeaders,
		ReadBufferSize:         readBuffer,
		WriteBufferSize:        writeBuffer,
	}
	if e.Socket != "" {
		t.Proxy = nil
	}
	if strings.HasPrefix(e.URL, "https:") {
		t.IdleConnTimeout = idleTimeoutTLS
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
// A body other than a *bytes.Reader, *bytes.Buffer or *strings.Reader gets a connection of its own.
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
	hideIdempotencyKeys(req.Header)
	if req.Body != nil && req.Body != http.NoBody && req.GetBody == nil {
		return c.single.RoundTrip(req) // this body could not be moved from a closed connection to another
	}
	var use connUse
	trace := &httptrace.ClientTrace{GotConn: use.begin}
	resp, err := c.pooled.RoundTrip(req.WithContext(httptrace.WithClientTrace(req.Context(), trace)))
	if err == nil {
		use.replied(resp)
		return resp, nil
	}
	if !use.closedBeforeSending() || req.Context().Err() != nil {
		return nil, err
	}
	if req.GetBody != nil {
		req = req.WithContext(req.Context())
		req.Body, err = req.GetBody()
		if err != nil {
			return nil, err
		}
	}
	return c.single.RoundTrip(req)
}

// hideIdempotencyKeys respells the headers that make net/http send a POST again. A worker still gets them.
func hideIdempotencyKeys(h http.Header) {
	for _, name := range [...]string{"Idempotency-Key", "X-Idempotency-Key"} {
		if values, ok := h[name]; ok {
			delete(h, name)
			h[strings.ToLower(name)] = values
		}
	}
}

// Close drops the idle connections to the endpoint. Requests in flight go on, and so may later ones.
func (c *Client) Close() {
	// After an earlier Close, the endpoint's client is another.
	if current, ok := clients.LoadAndDelete(c.endpoint); ok && current != c {
		current.(*Client).pooled.CloseIdleConnections()
	}
	c.pooled.CloseIdleConnections()
}
