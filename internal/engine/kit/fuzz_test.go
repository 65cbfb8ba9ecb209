package kit

import (
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"drayman/internal/test/testkit"
)

func FuzzReadForm(f *testing.F) {
	const (
		field = "--b\r\nContent-Disposition: form-data; name=\"language\"\r\n\r\n en \r\n"
		file  = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.wav\"\r\n\r\nRIFF\r\n"
	)
	for _, body := range []string{field + file + "--b--\r\n", file + file + "--b--\r\n", field + file, ""} {
		f.Add("multipart/form-data; boundary=b", []byte(body))
	}
	f.Add("multipart/form-data", []byte(field))
	f.Fuzz(func(t *testing.T, kind string, body []byte) {
		r := httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body))
		r.Header.Set("Content-Type", kind)
		testkit.Allocates(t, 1<<20+512*uint64(len(body)+len(kind)), func() {
			form, err := ReadForm(r)
			if refusal, ok := errors.AsType[*Error](err); err != nil && (!ok || refusal.Status != http.StatusBadRequest) {
				t.Fatalf("%v is not a 400", err)
			}
			if len(form.File) > len(body) || form.Has("file") {
				t.Fatalf("got %+v", form)
			}
		})
	})
}
