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

	"drayman/internal/launch"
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
		"with a length":     {okReply, 1},
		"in chunks":         {"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n", 1},
		"after interim":     {"HTTP/1.1 100 Continue\r\n\r\n" + okReply, 1},
		"told to close":     {strings.Replace(okReply, "\r\n", "\r\nConnection: close\r\n", 1), 3},
		"followed by trash": {okReply + strings.Replace(okReply, "ok", "no", 1), 3},
	} {
		worker, accepted := rawWorker(t, says(c.reply))
		for _, size := range []int{0, 1, smallBody} {
			if got, err := fetch(t.Context(), worker, make([]byte, size)); got != "ok" || err != nil {
				t.Errorf("%s: %q, %v", name, got, err)
			}
		}
		if got := accepted.Load(); got != c.connections {
			t.Errorf("%s: %d connections, want %d", name, got, c.connections)
		}
	}
}

func TestWhatComesOnAnIdleConnectionIsNoReply(t *testing.T) {
	idle := make(chan net.Conn, 2)
	worker, _ := rawWorker(t, func(conn net.Conn, req *http.Request) { says(okReply)(conn, req); idle <- conn })
	if _, err := fetch(t.Context(), worker, nil); err != nil {
		t.Fatal(err)
	}
	_, _ = io.WriteString(<-idle, strings.Replace(okReply, "ok", "no", 1)) // on loopback, it is there once this returns
	if got, err := fetch(t.Context(), worker, nil); got != "ok" || err != nil {
		t.Errorf("%q, %v", got, err)
	}
}

func TestAnIdleTimeoutThatCrossesARequestIsNoReply(t *testing.T) {
	var requests atomic.Int32
	worker, _ := rawWorker(t, func(conn net.Conn, req *http.Request) {
		if requests.Add(1) == 2 {
			says("HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")(conn, req)
		} else {
			says(okReply)(conn, req)
		}
	})
	for range 2 {
		if got, err := fetch(t.Context(), worker, []byte("x")); got != "ok" || err != nil {
			t.Errorf("%q, %v", got, err)
		}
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
		clear(body) // the race detector reports a sender that is still at it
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
		_ = conn.SetReadDeadline(time.Now().Add(idleTimeout / 2))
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
		"a huge head":    strings.Replace(okReply, "\r\n", "\r\nX: "+strings.Repeat("x", 2*maxHead)+"\r\n", 1),
		"interim always": strings.Repeat("HTTP/1.1 100 "+strings.Repeat("x", 1000)+"\r\n\r\n", maxHead/500) + okReply,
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
		if !bytes.Equal(got, body) || req.RequestURI != "/a%20b?c=%20" || req.Header.Get("X-Two") != "" || req.Header.Get("X-One") == "" {
			t.Errorf("%s with %v and %d bytes", req.RequestURI, req.Header, len(got))
		}
		_, _ = io.WriteString(conn, "HTTP/1.1 102 Processing\r\n\r\n"+okReply)
	})
	var interim int
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(status int, _ textproto.MIMEHeader) error { interim = status; return nil },
	})
	req, _ := worker.NewRequest(ctx, http.MethodPost, "/a b?c=%20", bytes.NewReader(body))
	req.Header.Set("X-One", "1\r\nX-Two: 2")
	req.Header.Set("Content-Length", "1")
	resp, err := worker.Do(req)
	if err != nil || interim != http.StatusProcessing {
		t.Fatal(interim, err)
	}
	resp.Body.Close()
}
