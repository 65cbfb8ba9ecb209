package digest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"drayman/internal/store"
	"drayman/internal/text/progress"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, content, 0o600))
	return path
}

func hexOf(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

// meter is a progress.Reporter that can act in the middle of a file.
type meter struct {
	total, done atomic.Int64
	meanwhile   func()
}

func (m *meter) Start(_ string, _, total int64) progress.Task { m.total.Add(total); return m }
func (m *meter) End(error)                                    {}

func (m *meter) Add(n int64) {
	if m.done.Add(n) == n && m.meanwhile != nil {
		m.meanwhile()
	}
}

func TestFiles(t *testing.T) {
	long := bytes.Repeat([]byte("0123456"), stretch/7+99)
	path, dir := write(t, long), t.TempDir()
	check(t, os.Link(path, dir+"/link"), syscall.Mkfifo(dir+"/pipe", 0o600))
	for _, gentle := range []bool{false, true} {
		var m meter
		sums, err := new(Hasher).Files(t.Context(), []string{write(t, nil), path, dir + "/link", dir + "/absent", dir + "/pipe", dir}, Options{Progress: &m, Gentle: gentle})
		check(t, err)
		for i, want := range []string{hexOf(nil), hexOf(long), hexOf(long), "", "", ""} {
			if sums[i].SHA256 != want || (sums[i].Err != nil) != (want == "") {
				t.Errorf("file %d: got %+v, want %q", i, sums[i], want)
			}
		}
		if n := int64(len(long)); m.total.Load() != n || m.done.Load() != n {
			t.Errorf("read %d of %d bytes, want %d", m.done.Load(), m.total.Load(), n)
		}
	}
}

func TestCache(t *testing.T) {
	db, err := store.Open(t.Context(), t.TempDir())
	check(t, err)
	defer db.Close()
	one, err := New(t.Context(), db)
	check(t, err)
	other, err := New(t.Context(), db)
	check(t, err)
	path := write(t, []byte("old"))
	expect := func(h *Hasher, o Options, content string, cached bool) {
		t.Helper()
		sums, err := h.Files(t.Context(), []string{path}, o)
		if got := sums[0]; got.SHA256 != hexOf([]byte(content)) || got.Cached != cached || err != nil {
			t.Fatalf("got %+v, %v; want the digest of %q, cached: %v", got, err, content, cached)
		}
	}
	expect(one, Options{}, "old", false)
	expect(one, Options{}, "old", true)
	expect(other, Options{}, "old", true)
	expect(other, Options{Again: true}, "old", false)
	for _, content := range []string{"new", "odd", "end"} { // as fast as can be, with the time put back
		before, err := os.Stat(path)
		check(t, err, os.WriteFile(path, []byte(content), 0o600), os.Chtimes(path, time.Time{}, before.ModTime()))
		expect(one, Options{}, content, false)
	}

	db.Close()
	if sums, err := one.Files(t.Context(), []string{write(t, nil)}, Options{}); err == nil || sums[0].SHA256 != hexOf(nil) {
		t.Errorf("without its store: %+v, %v", sums, err)
	}
}

func TestInterference(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for _, c := range []struct {
		act  func(path string) error
		want error
	}{
		{func(path string) error { return os.WriteFile(path, bytes.Repeat([]byte{1}, stretch+1), 0o600) }, ErrChanged},
		{func(path string) error { return os.Truncate(path, 1) }, ErrChanged},
		{func(string) error { cancel(); return nil }, context.Canceled},
	} {
		path, h := write(t, make([]byte, stretch+1)), new(Hasher)
		sums, _ := h.Files(ctx, []string{path}, Options{Progress: &meter{meanwhile: func() { check(t, c.act(path)) }}})
		if got := sums[0]; !errors.Is(got.Err, c.want) || got.SHA256 != "" || h.Known(got.Stamp) != "" {
			t.Errorf("got %+v, want %v", got, c.want)
		}
	}
}

func TestUnsettled(t *testing.T) {
	now := time.Unix(2e9, 5e8)
	for age, want := range map[time.Duration]time.Duration{
		5 * time.Millisecond: 20 * time.Millisecond,
		time.Minute:          0,
		-time.Hour:           25 * time.Millisecond,   // another machine's clock
		time.Second / 2:      1525 * time.Millisecond, // whole seconds
	} {
		if got := max((Stamp{CtimeNs: now.Add(-age).UnixNano()}).unsettled(now), 0); got != want {
			t.Errorf("a file changed %v ago waits %v, want %v", age, got, want)
		}
	}
}

func TestWithin(t *testing.T) {
	root := t.TempDir()
	check(t, os.MkdirAll(root+"/usr/lib", 0o700), os.WriteFile(root+"/usr/lib/real", nil, 0o600), os.Symlink("/usr/lib", root+"/lib"),
		os.Symlink("../../../../lib/real", root+"/usr/lib/up"), os.Symlink("loop", root+"/loop"), os.Symlink(write(t, nil), root+"/out"))
	for _, name := range []string{"/lib/real", "lib//up", "/../lib/../lib/./real"} {
		if got, err := Within(root, name); got != root+"/usr/lib/real" || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	for name, want := range map[string]error{"/loop": syscall.ELOOP, "/out": fs.ErrNotExist} {
		if got, err := Within(root, name); !errors.Is(err, want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestDeletedFileThroughProc(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("there is no /proc")
	}
	path := write(t, []byte("gone"))
	open, err := os.Open(path)
	check(t, err, os.Remove(path))
	defer open.Close()
	if sums, _ := new(Hasher).Files(t.Context(), []string{fmt.Sprint("/proc/self/fd/", open.Fd())}, Options{}); sums[0].SHA256 != hexOf([]byte("gone")) {
		t.Errorf("got %+v", sums[0])
	}
}
