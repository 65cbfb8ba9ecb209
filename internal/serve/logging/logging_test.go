package logging

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"testing"
)

func TestAnUnreadLogDropsLinesAndSaysSo(t *testing.T) {
	r, w := io.Pipe()
	q := &queue{lines: make(chan []byte, 4), flushed: make(chan struct{})}
	for range 10 {
		fmt.Fprintln(q, "line")
	}
	close(q.lines)
	go func() { q.drain(w, slog.New(slog.NewTextHandler(w, nil))); w.Close() }()
	if got, err := io.ReadAll(r); err != nil || bytes.Count(got, []byte("line\n")) != 4 || !bytes.Contains(got, []byte(`was not being read" lines=6`)) {
		t.Errorf("got %s", got)
	}
}
