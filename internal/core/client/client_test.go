package client

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"

	"drayman/internal/core/launch"
)

func post(t *testing.T, c *Client, body io.Reader) *http.Response {
	t.Helper()
	req, err := c.NewRequest(t.Context(), http.MethodPost, "/x", body)
	if err != nil {
		t.Fatal(err)
	}
	resp, err := c.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	return resp
}

func TestTokenIsSentAndRedirectIsNotFollowed(t *testing.T) {
	worker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Saw", r.Header.Get("Authorization")+r.Header.Get("Accept-Encoding"))
		http.Redirect(w, r, "/y", http.StatusFound)
	}))
	defer worker.Close()
	resp := post(t, For(launch.Endpoint{URL: worker.URL, Token: "t"}), nil)
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusFound || resp.Header.Get("X-Saw") != "Bearer t" {
		t.Errorf("got %d, %v", resp.StatusCode, resp.Header)
	}
}

func readAll(r io.Reader) (all []Event, err error) {
	for events := NewEvents(r); ; {
		e, err := events.Next()
		if err != nil {
			return all, err
		}
		all = append(all, Event{e.Name, bytes.Clone(e.Data)})
	}
}

func TestEventsInEverySpelling(t *testing.T) {
	long := strings.Repeat("x", 10_000)
	text := "event: a\ndata: 1\n: note\ndata:2\n\n: ping\n\nevent: lost\n\nid: 3\ndata: " + long + "\n\n"
	want := []Event{{"a", []byte("1\n2")}, {"", []byte(long)}}
	for _, spelling := range []string{text, "\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), strings.TrimSpace(text)} {
		got, err := readAll(iotest.OneByteReader(strings.NewReader(spelling)))
		if diff := cmp.Diff(want, got); diff != "" || !errors.Is(err, io.EOF) {
			t.Errorf("%v\n%s", err, diff)
		}
	}
	if _, err := readAll(strings.NewReader("data: " + strings.Repeat("x", MaxEvent+1))); !errors.Is(err, ErrEventTooLarge) {
		t.Errorf("a huge event gave %v", err)
	}
}

func FuzzEvents(f *testing.F) {
	f.Add("event: a\ndata: 1\ndata:  2\n\n:c\ndata")
	f.Fuzz(func(t *testing.T, text string) {
		events, _ := readAll(strings.NewReader(text))
		if bytewise, _ := readAll(iotest.OneByteReader(strings.NewReader(text))); !cmp.Equal(events, bytewise) {
			t.Fatalf("got %q, but a byte at a time %q", events, bytewise)
		}
		var wire []byte
		for _, e := range events {
			wire = e.AppendTo(wire)
		}
		again, _ := readAll(bytes.NewReader(wire))
		if diff := cmp.Diff(events, again); diff != "" && !strings.Contains(text, "\r") {
			t.Fatal(diff)
		}
	})
}
