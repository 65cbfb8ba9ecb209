package ocr

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"image"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"drayman/internal/test/testkit"
)

// claim is the start of a grey PNG of any size.
func claim(width, height uint32) []byte {
	be := binary.BigEndian
	chunk := append(be.AppendUint32(be.AppendUint32([]byte("IHDR"), width), height), 8, 0, 0, 0, 0)
	return be.AppendUint32(append([]byte("\x89PNG\r\n\x1a\n\x00\x00\x00\x0d"), chunk...), crc32.ChecksumIEEE(chunk))
}

func send(t *testing.T, file []byte) (document, error) {
	body := `{"file_base64":"` + base64.StdEncoding.EncodeToString(file) + `"}`
	return parse(httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader(body)))
}

func TestAnImageIsJudgedBeforeItIsUnpacked(t *testing.T) {
	for sides, refused := range map[[2]uint32]bool{{8000, 8000}: false, {9000, 9000}: true, {1, 40000}: true, {1 << 20, 1 << 20}: true} {
		if _, err := send(t, claim(sides[0], sides[1])); refused != (err != nil) || refused && !strings.Contains(err.Error(), "64 megapixels") {
			t.Errorf("%v: got %v", sides, err)
		}
	}
}

func FuzzFile(f *testing.F) {
	f.Add(claim(10, 10))
	f.Add([]byte("\xff\xd8\xff\xe0\x00\x07JFIF\x00\xff\xc0\x00\x0b\x08\x00\x10\x00\x10\x01\x01\x11\x00"))
	f.Add([]byte("%PDF-1.4\n"))
	f.Fuzz(func(t *testing.T, file []byte) {
		testkit.Allocates(t, 4<<20+50*uint64(len(file)), func() {
			d, err := send(t, file)
			c, _, _ := image.DecodeConfig(bytes.NewReader(file))
			if err == nil && (!bytes.Equal(d.file, file) || !d.pdf && c.Width*c.Height > mostPixels) {
				t.Fatalf("accepted %d by %d pixels, as %q", c.Width, c.Height, d.file)
			}
		})
	})
}

func FuzzTable(f *testing.F) {
	const page = "1\t1\t0\t0\t0\t0\t0\t0\t90\t40\t-1\t\n4\t1\t1\t1\t1\t0\t2\t3\t50\t9\t-1\t\n5\t1\t1\t1\t1\t1\t2\t3\t20\t9\t"
	f.Add(page + "96.5\tword\n")
	f.Add(page + "nan\t字\n")
	f.Fuzz(func(t *testing.T, table string) {
		p := parseTable(table)
		p.finish(1, Recognize)
		if _, err := json.Marshal(p); err != nil || strings.Count(p.Text, "\n") != max(len(p.Lines)-1, 0) {
			t.Fatalf("got %+v, %v", p, err)
		}
	})
}
