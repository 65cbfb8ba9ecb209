package api

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func TestLargeBodiesShareOneLimit(t *testing.T) {
	r := newRig(t, echo)
	send := func(padding int64) *httptest.ResponseRecorder {
		req, w := r.request(chat, `{"model":"absent","pad":"`+strings.Repeat("x", int(padding))+`"}`), httptest.NewRecorder()
		req.RemoteAddr = "127.0.0.1:1"
		r.handler.ServeHTTP(w, req)
		return w
	}
	r.handler.held.Store(heldBytes - freeBytes)
	if w := send(3 * freeBytes); w.Code != http.StatusTooManyRequests || w.Header().Get("Retry-After") == "" {
		t.Errorf("past the limit: %d %.200s", w.Code, w.Body)
	}
	if w := send(freeBytes + 1); w.Code != http.StatusNotFound || r.handler.held.Load() != heldBytes-freeBytes {
		t.Errorf("within it: %d %.200s, and %d bytes are held", w.Code, w.Body, r.handler.held.Load())
	}
	r.handler.held.Store(2 * heldBytes)
	if w := send(freeBytes / 2); w.Code != http.StatusNotFound {
		t.Errorf("an ordinary request: %d %.200s", w.Code, w.Body)
	}
}

func TestATrickleIsCutOff(t *testing.T) {
	r := newRig(t, echo)
	r.handler.patience = 200 * time.Millisecond
	conn, err := net.Dial("tcp", strings.TrimPrefix(r.url, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	const length = 500
	fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", chat, length)
	go func() {
		for range length {
			if _, err := conn.Write([]byte(" ")); err != nil {
				return
			}
			time.Sleep(10 * time.Millisecond)
		}
	}()
	if line, err := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(line, "408") {
		t.Errorf("got %q, %v", line, err)
	}
}
