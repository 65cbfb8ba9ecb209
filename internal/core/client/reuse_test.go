package client

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"drayman/internal/core/launch"
)

const okReply = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

// rawWorker has answer write the bytes of each reply. It returns a client, and the count of connections.
func rawWorker(t *testing.T, answer func(net.Conn, *http.Request)) (*Client, *atomic.Int32) {
	t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var accepted atomic.Int32
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			accepted.Add(1)
			go func() {
				defer conn.Close()
				r := bufio.NewReader(conn)
				for req, err := http.ReadRequest(r); err == nil; req, err = http.ReadRequest(r) {
					answer(conn, req)
				}
			}()
		}
	}()
	c := For(launch.Endpoint{URL: "http://" + ln.Addr().String()})
	t.Cleanup(func() { ln.Close(); c.Close() })
	return c, &accepted
}

func says(reply string) func(net.Conn, *http.Request) {
	return func(conn net.Conn, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		_, _ = io.WriteString(conn, reply)
	}
}

func fetch(ctx context.Context, c *Client, body []byte) (string, error) {
	req, err := c.NewRequest(ctx, http.MethodPost, "/x", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	resp, err := c.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return string(text), err
}

func TestOnlyACleanConnectionIsUsedAgain(t *testing.T) {
	for name, c := range map[string]struct {
		reply       string
		connections int32
	}{
		"with a length": {okReply, 1},
		"in chunks":     {"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n", 1},
		"after interim": {"HTTP/1.1 100 Continue\r\n\r\n" + okReply, 1},
		"told to close": {strings.Replace(okReply, "\r\n", "\r\nConnection: close\r\n", 1), 3},
	} {
		worker, accepted := rawWorker(t, says(c.reply))
		for _, size := range []int{0, 1, 12 << 10} {
			if got, err := fetch(t.Context(), worker, make([]byte, size)); got != "ok" || err != nil {
				t.Errorf("%s: %q, %v", name, got, err)
			}
		}
		if got := accepted.Load(); got != c.connections {
			t.Errorf("%s: %d connections, want %d", name, got, c.connections)
		}
	}
}

func TestAPostIsNeverSentTwice(t *testing.T) {
	for _, header := range []string{"X-Plain", "Idempotency-Key", "X-Idempotency-Key"} {
		// The worker takes the whole of the second request, and then its connection dies.
		var requests atomic.Int32
		worker, _ := rawWorker(t, func(conn net.Conn, req *http.Request) {
			if requests.Add(1) != 2 {
				says(okReply)(conn, req)
				return
			}
			if req.Header.Get(header) != "1" {
				t.Errorf("%s did not arrive", header)
			}
			says("")(conn, req)
			conn.Close()
		})
		if _, err := fetch(t.Context(), worker, nil); err != nil {
			t.Fatal(err)
		}
		req, _ := worker.NewRequest(t.Context(), http.MethodPost, "/x", strings.NewReader("work"))
		req.Header.Set(header, "1")
		if resp, err := worker.Do(req); err == nil {
			resp.Body.Close()
			t.Errorf("%s: the lost request has a reply", header)
		}
		if got := requests.Load(); got != 2 {
			t.Errorf("%s: the worker got %d requests, want 2", header, got)
		}
	}
}

func TestAnUnannouncedCloseFailsNoRequest(t *testing.T) {
	for name, reply := range map[string]string{
		"after a stream": "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
		"after a 500":    strings.Replace(okReply, "200 OK", "500 Internal Server Error", 1),
	} {
		for _, late := range []bool{false, true} {
			var requests atomic.Int32
			worker, _ := rawWorker(t, func(conn net.Conn, req *http.Request) {
				requests.Add(1)
				says(reply)(conn, req)
				if late { // the close crosses the next request
					_, _ = conn.Read(make([]byte, 1))
				}
				conn.Close()
			})
			const rounds = 200
			for range rounds {
				if got, err := fetch(t.Context(), worker, []byte("x")); got != "ok" || err != nil {
					t.Fatalf("%s: %q, %v", name, got, err)
				}
			}
			if got := requests.Load(); got != rounds {
				t.Errorf("%s: the worker got %d requests, want %d", name, got, rounds)
			}
		}
	}
}

func TestAnIdleConnectionIsClosedBeforeTheServerWouldCloseIt(t *testing.T) {
	t.Parallel()
	closed := make(chan error, 1)
	worker, _ := rawWorker(t, func(conn net.Conn, req *http.Request) {
		says(okReply)(conn, req)
		_ = conn.SetReadDeadline(time.Now().Add(5 * time.Second))
		_, err := io.Copy(io.Discard, conn)
		closed <- err
	})
	if _, err := fetch(t.Context(), worker, nil); err != nil {
		t.Fatal(err)
	}
	if err := <-closed; err != nil {
		t.Errorf("the connection was still open at the server's idle limit: %v", err)
	}
}

func TestARefusalCountsThoughTheBodyIsNeverRead(t *testing.T) {
	worker, accepted := rawWorker(t, func(conn net.Conn, _ *http.Request) {
		_, _ = io.WriteString(conn, "HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
		<-t.Context().Done()
	})
	body := make([]byte, 12<<20)
	for range 2 {
		if got, err := fetch(t.Context(), worker, body); got != "no" || err != nil {
			t.Fatalf("%q, %v", got, err)
		}
	}
	if accepted.Load() != 2 {
		t.Error("a connection with half a request on it was used again")
	}
}

func TestLeavingClosesTheConnection(t *testing.T) {
	why := errors.New("the caller left")
	const begun = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"
	for _, way := range []string{"cancel before the head", "cancel in the body", "close in the body"} {
		ctx, cancel := context.WithCancelCause(t.Context())
		defer cancel(nil)
		closed := make(chan struct{})
		worker, _ := rawWorker(t, func(conn net.Conn, _ *http.Request) {
			if way == "cancel before the head" {
				cancel(why)
			} else {
				_, _ = io.WriteString(conn, begun)
			}
			_, _ = io.Copy(io.Discard, conn)
			close(closed)
		})
		req, _ := worker.NewRequest(ctx, http.MethodGet, "/x", nil)
		resp, err := worker.Do(req)
		if err == nil {
			if way == "close in the body" {
				go resp.Body.Close()
			} else {
				go cancel(why)
			}
			_, err = io.ReadAll(resp.Body)
			resp.Body.Close()
		}
		if err == nil || errors.Is(err, why) == (way == "close in the body") {
			t.Errorf("%s: %v", way, err)
		}
		<-closed
	}
}

func TestAClosedClientKeepsNoConnection(t *testing.T) {
	closed := make(chan struct{})
	worker, _ := rawWorker(t, func(conn net.Conn, req *http.Request) {
		says(okReply)(conn, req)
		_ = conn.SetReadDeadline(time.Now().Add(idleTimeout * 9 / 10))
		if _, err := io.Copy(io.Discard, conn); err != nil {
			t.Error(err)
		}
		close(closed)
	})
	resp := post(t, worker, nil)
	defer resp.Body.Close()
	worker.Close()
	if got, err := io.ReadAll(resp.Body); string(got) != "ok" || err != nil {
		t.Errorf("%q, %v", got, err)
	}
	<-closed
}

func TestBrokenRepliesFail(t *testing.T) {
	for name, reply := range map[string]string{
		"nothing":        "",
		"not HTTP":       "hello\r\n\r\n",
		"a cut head":     "HTTP/1.1 200 OK\r\nContent-",
		"a cut body":     okReply[:len(okReply)-1],
		"cut chunks":     "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n",
		"a huge head":    strings.Replace(okReply, "\r\n", "\r\nX: "+strings.Repeat("x", 2*maxHeaders)+"\r\n", 1),
		"interim always": strings.Repeat("HTTP/1.1 100 "+strings.Repeat("x", 1000)+"\r\n\r\n", maxHeaders/500) + okReply,
	} {
		worker, accepted := rawWorker(t, func(conn net.Conn, req *http.Request) { says(reply)(conn, req); conn.Close() })
		if got, err := fetch(t.Context(), worker, nil); err == nil || accepted.Load() != 1 {
			t.Errorf("%s: %q, %v, on %d connections", name, got, err, accepted.Load())
		}
	}
}

func TestARequestArrivesAsItWasMade(t *testing.T) {
	body := bytes.Repeat([]byte("0123456789"), 100_000)
	worker, _ := rawWorker(t, func(conn net.Conn, req *http.Request) {
		got, _ := io.ReadAll(req.Body)
		if !bytes.Equal(got, body) || req.RequestURI != "/a%20b?c=%20" || req.Header.Get("X-One") == "" {
			t.Errorf("%s with %v and %d bytes", req.RequestURI, req.Header, len(got))
		}
		_, _ = io.WriteString(conn, "HTTP/1.1 102 Processing\r\n\r\n"+okReply)
	})
	var interim int
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(status int, _ textproto.MIMEHeader) error { interim = status; return nil },
	})
	req, _ := worker.NewRequest(ctx, http.MethodPost, "/a b?c=%20", bytes.NewReader(body))
	req.Header.Set("X-One", "1")
	req.Header.Set("Content-Length", "1")
	resp, err := worker.Do(req)
	if err != nil || interim != http.StatusProcessing {
		t.Fatal(interim, err)
	}
	resp.Body.Close()
}
