package e2e

import (
	"context"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"time"
)

// impatientProxy returns the URL of a reverse proxy that gives up on drayman after a silence.
func (s *server) impatientProxy(idle time.Duration) string {
	target, err := url.Parse(s.url)
	s.must(err)
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return impatientConn{conn, idle}, err
		}},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusGatewayTimeout) },
		ErrorLog:     log.New(s.Output(), "", 0),
	})
	s.Cleanup(proxy.Close)
	return proxy.URL
}

type impatientConn struct {
	net.Conn
	idle time.Duration
}

func (c impatientConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(c.idle)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}
