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

// heldBytes is the limit on all bodies when `max_body` is small.
const heldBytes = 256 << 20

func TestLargeBodiesShareOneLimit(t *testing.T) {
	r := newRig(t, echo)
	send := func(padding int64) *httptest.ResponseRecorder {
		req, w := r.request(chatPath, `{"model":"absent","pad":"`+strings.Repeat("x", int(padding))+`"}`), httptest.NewRecorder()
		req.RemoteAddr = "127.0.0.1:1"
		r.handler.ServeHTTP(w, req)
		return w
	}
	r.handler.held.take("", heldBytes-freeBytes, heldBytes)
	if w := send(3 * freeBytes); w.Code != http.StatusTooManyRequests || w.Header().Get("Retry-After") == "" {
		t.Errorf("past the limit: %d %.200s", w.Code, w.Body)
	}
	if w := send(freeBytes + 1); w.Code != http.StatusNotFound || r.handler.held.total != heldBytes-freeBytes {
		t.Errorf("within it: %d %.200s, and %d bytes are held", w.Code, w.Body, r.handler.held.total)
	}
	r.handler.held.take("", heldBytes, 2*heldBytes)
	if w := send(freeBytes / 2); w.Code != http.StatusNotFound {
		t.Errorf("an ordinary request: %d %.200s", w.Code, w.Body)
	}
}

func TestOneKeysBodiesShutOutNoOtherKey(t *testing.T) {
	const limit, body = 1024, 30
	var b bodies
	fits := func(key string) (n int) {
		for b.take(key, body, limit) {
			n++
		}
		return n
	}
	if first, second, again := fits("a"), fits("b"), fits("a"); first != limit/body || second != limit/reserveShare/body || again != 0 {
		t.Errorf("one key got %d bodies, then another %d, and then the first %d more", first, second, again)
	}
	b.give("a", b.byKey["a"])
	b.give("b", b.byKey["b"])
	if b.total != 0 || len(b.byKey) != 0 {
		t.Errorf("%d bytes are still counted, for %d keys", b.total, len(b.byKey))
	}
}

func TestATrickleIsCutOff(t *testing.T) {
	r := newRig(t, echo)
	r.handler.stallTimeout = 200 * time.Millisecond
	conn, err := net.Dial("tcp", strings.TrimPrefix(r.url, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	const length = 500
	fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", chatPath, length)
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
