package download

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

const text = "0123456789abcdefghij"

func serve(content string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"`+content+`"`)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	}
}

// cut promises the whole text and sends only start.
func cut(start string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("ETag", `"`+text+`"`)
		w.Header().Set("Content-Length", fmt.Sprint(len(text)))
		fmt.Fprint(w, start)
	}
}

func status(code int, name, value string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(name, value)
		w.WriteHeader(code)
	}
}

// script answers with each step in turn, repeating the last, and reports the ranges asked for.
func script(t *testing.T, steps ...http.HandlerFunc) (Request, func() []string) {
	var mu sync.Mutex
	var ranges []string
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		step := steps[min(len(ranges), len(steps)-1)]
		ranges = append(ranges, r.Header.Get("Range"))
		mu.Unlock()
		step(w, r)
	}))
	t.Cleanup(s.Close)
	r := Request{URL: s.URL, Path: filepath.Join(t.TempDir(), "f"), Size: int64(len(text)), SHA256: fmt.Sprintf("%X", sha256.Sum256([]byte(text)))}
	return r, func() []string { mu.Lock(); defer mu.Unlock(); return slices.Clone(ranges) }
}

func mustGet(t *testing.T, r Request, want string) {
	t.Helper()
	if err := File(t.Context(), r); err != nil {
		t.Fatal(err)
	}
	got, _ := os.ReadFile(r.Path)
	if left, _ := os.ReadDir(filepath.Dir(r.Path)); string(got) != want || len(left) != 1 {
		t.Errorf("got %q, in a folder with %v", got, left)
	}
}

func TestRecovers(t *testing.T) {
	type steps = []http.HandlerFunc
	for name, c := range map[string]struct {
		steps  steps
		ranges string
	}{
		"cut":             {steps{cut("01234"), serve(text)}, ",bytes=5-"},
		"range ignored":   {steps{cut("01234"), cut(text)}, ",bytes=5-"},
		"bad start":       {steps{cut("XXXXX"), serve(text)}, ",bytes=5-,"},
		"wrong range":     {steps{cut("01234"), status(206, "Content-Range", "bytes 9-19/20"), serve(text)}, ",bytes=5-,"},
		"range refused":   {steps{cut("01234"), status(416, "X", ""), serve(text)}, ",bytes=5-,"},
		"busy, not spent": {steps{status(429, "RateLimit", `"api";r=400;t=240`), serve(text)}, ","},
		"busy":            {steps{status(503, "Retry-After", "1"), serve(text)}, ","},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, ranges := script(t, c.steps...)
			mustGet(t, r, text)
			if got := strings.Join(ranges(), ","); got != c.ranges {
				t.Errorf("asked for %q, want %q", got, c.ranges)
			}
		})
	}
}

func TestPieces(t *testing.T) {
	type steps = []http.HandlerFunc
	for name, c := range map[string]struct {
		steps  steps
		ranges string
	}{
		"whole":         {steps{serve(text)}, "bytes=0-7,bytes=8-15,bytes=16-19"},
		"busy":          {steps{serve(text), status(503, "X", ""), serve(text)}, "bytes=0-7,bytes=8-15,bytes=8-15,bytes=16-19"},
		"range ignored": {steps{cut(text)}, "bytes=0-7"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, ranges := script(t, c.steps...)
			r.Piece = 8
			mustGet(t, r, text)
			if got := strings.Join(ranges(), ","); got != c.ranges {
				t.Errorf("asked for %q, want %q", got, c.ranges)
			}
		})
	}
}

func TestStall(t *testing.T) {
	t.Parallel()
	r, _ := script(t, func(w http.ResponseWriter, r *http.Request) {
		cut("01234")(w, r)
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}, serve(text))
	r.Stall = 2 * time.Second
	mustGet(t, r, text)
}

func TestLaterRunResumesOnlyTheSameFile(t *testing.T) {
	other := strings.ToUpper(text[10:]) + text[:10]
	for name, c := range map[string]struct{ content, before, after, asked string }{
		"same":              {text, "sum", "sum", "bytes=5-"},
		"new checksum":      {other, "sum", fmt.Sprintf("%x", sha256.Sum256([]byte(other))), ""},
		"no checksum":       {text, "", "", "bytes=5-"},
		"changed, untagged": {other, "", "", "bytes=5-"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, ranges := script(t, cut("01234"), status(403, "X", ""), serve(c.content))
			sum := r.SHA256
			r.SHA256 = strings.Replace(c.before, "sum", sum, 1)
			if File(t.Context(), r) == nil {
				t.Fatal("no error")
			}
			r.SHA256 = strings.Replace(c.after, "sum", sum, 1)
			mustGet(t, r, c.content)
			if got := ranges(); len(got) != 3 || got[2] != c.asked {
				t.Errorf("asked for %q", got)
			}
		})
	}
}

func TestFailuresKeepTheOldFile(t *testing.T) {
	for want, c := range map[string]struct {
		step     http.HandlerFunc
		size     int64
		requests int
	}{
		"its checksum is":       {serve(strings.ToUpper(text)), 20, 1},
		"should have 20":        {serve("short"), 20, 1},
		"404":                   {http.NotFound, 20, 1},
		"try again in 4m0s":     {status(429, "RateLimit", `"api";r=0;t=240`), 20, 1},
		"502":                   {status(502, "X", ""), 20, tries},
		"check the network":     {cut(""), 20, tries},
		"not enough disk space": {serve(text), 1 << 62, 0},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			r, ranges := script(t, c.step)
			r.Size = c.size
			if err := os.WriteFile(r.Path, []byte("old"), 0o644); err != nil {
				t.Fatal(err)
			}
			if err := File(t.Context(), r); err == nil || !strings.Contains(err.Error(), want) || len(ranges()) != c.requests {
				t.Errorf("got %v after %d requests", err, len(ranges()))
			}
			got, _ := os.ReadFile(r.Path)
			if left, _ := os.ReadDir(filepath.Dir(r.Path)); string(got) != "old" || len(left) != 1 {
				t.Errorf("got %q, in a folder with %v", got, left)
			}
		})
	}
}

func TestGitChecksum(t *testing.T) {
	r, _ := script(t, serve("hellO\n"), serve("hello\n"))
	r.Size, r.SHA256, r.GitSHA1 = 6, "", "ce013625030ba8dba906f756967f9e9ca394464a" // echo hello | git hash-object --stdin
	if err := File(t.Context(), r); !errors.Is(err, ErrCorrupt) {
		t.Errorf("got %v", err)
	}
	mustGet(t, r, "hello\n")
}

func TestTokenStaysWithTheFirstHost(t *testing.T) {
	echo := func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "got "+r.Header.Get("Authorization")+r.Header.Get("Cookie"))
	}
	elsewhere, _ := script(t, echo)
	for target, want := range map[string]string{elsewhere.URL: "got ", "/here": "got ab"} {
		r, _ := script(t, status(302, "Location", target), echo)
		mustGet(t, Request{URL: r.URL, Path: r.Path, Header: http.Header{"Authorization": {"a"}, "Cookie": {"b"}}}, want)
	}
}

func TestConcurrentCallsDownloadOnce(t *testing.T) {
	r, ranges := script(t, serve(text))
	var wg sync.WaitGroup
	for range 6 {
		wg.Go(func() {
			if err := File(t.Context(), r); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if n := len(ranges()); n != 1 {
		t.Errorf("%d requests", n)
	}
}

func TestCancelIsNotUnreachable(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	r, _ := script(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	if err := File(ctx, r); !errors.Is(err, context.Canceled) || errors.Is(err, ErrUnreachable) {
		t.Errorf("got %v", err)
	}
}

func TestDiskFillsInMidWrite(t *testing.T) {
	if _, err := os.Stat("/dev/full"); err != nil {
		t.Skip("this system has no /dev/full")
	}
	r, ranges := script(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Range", "bytes 0-19/20") // a device cannot be truncated for a fresh start
		fmt.Fprint(w, text)
	})
	origin := fmt.Appendf(nil, `{"version":1,"file":%q}`, r.checksum())
	if err := errors.Join(os.Symlink("/dev/full", r.Path+".part"), os.WriteFile(r.Path+".part.json", origin, 0o644)); err != nil {
		t.Fatal(err)
	}
	if err := File(t.Context(), r); !errors.Is(err, ErrDiskFull) || len(ranges()) != 1 {
		t.Errorf("got %v after %d requests", err, len(ranges()))
	}
	mustGet(t, r, text)
}
