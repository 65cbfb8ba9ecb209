package install

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// tarOf packs pairs of name and content. Content that starts with "->" makes a link.
func tarOf(t *testing.T, pairs ...string) []byte {
	var out bytes.Buffer
	packed := gzip.NewWriter(&out)
	w := tar.NewWriter(packed)
	for i := 0; i < len(pairs); i += 2 {
		if target, ok := strings.CutPrefix(pairs[i+1], "->"); ok {
			check(t, w.WriteHeader(&tar.Header{Name: pairs[i], Typeflag: tar.TypeSymlink, Linkname: target}))
			continue
		}
		check(t, w.WriteHeader(&tar.Header{Name: pairs[i], Mode: 0o755, Size: int64(len(pairs[i+1]))}))
		_, err := w.Write([]byte(pairs[i+1]))
		check(t, err)
	}
	check(t, errors.Join(w.Close(), packed.Close()))
	return out.Bytes()
}

func zipOf(t *testing.T, pairs ...string) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for i := 0; i < len(pairs); i += 2 {
		h := &zip.FileHeader{Name: pairs[i]}
		content, link := strings.CutPrefix(pairs[i+1], "->")
		if link {
			h.SetMode(fs.ModeSymlink)
		}
		f, err := w.CreateHeader(h)
		check(t, err)
		_, err = f.Write([]byte(content))
		check(t, err)
	}
	check(t, w.Close())
	return out.Bytes()
}

func TestUnpack(t *testing.T) {
	for name, pack := range map[string]func(*testing.T, ...string) []byte{"a.tar.gz": tarOf, "a.zip": zipOf} {
		try := func(pairs ...string) (string, error) {
			dir := t.TempDir()
			archive, into := filepath.Join(dir, name), filepath.Join(dir, "out")
			check(t, os.WriteFile(archive, pack(t, pairs...), 0o600))
			return into, unpack(t.Context(), archive, into, 10)
		}
		dir, err := try("./", "", "./b/", "", "./b/lib.so", "->lib.so.1", "./b/lib.so.1", "code")
		check(t, err)
		if got, err := os.ReadFile(filepath.Join(dir, "b/lib.so")); string(got) != "code" {
			t.Errorf("%s: read %q, %v", name, got, err)
		}
		for _, pairs := range [][]string{{"../x", "x"}, {filepath.Join(dir, "x"), "x"}, {"l", "->..", "l/x", "x"}, {"l", "->" + dir}} {
			_, err := try(pairs...)
			wantError(t, err, "leads outside")
		}
		_, err = try("a", "123456", "b", "123456")
		wantError(t, err, "more than 10 B")
	}
}
