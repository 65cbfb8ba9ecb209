package kit

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestHelperOutlivesACrashAndACancel(t *testing.T) {
	python := filepath.Join(t.TempDir(), "python")
	const script = `#!/bin/sh
echo {}
while read -r line; do
  case $line in
    *crash*) exit 3 ;;
    *hang*) read -r never ;;
    *refuse*) echo '{"refusal": {"status": 415, "code": "no", "message": "not that"}}' ;;
    *) echo "$$" ;;
  esac
done
`
	if err := os.WriteFile(python, []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	h, err := StartHelper(t.Context(), Build{Path: python})
	if err != nil {
		t.Fatal(err)
	}
	pid := func() (n int) {
		if err := h.Call(t.Context(), "pid", &n); err != nil {
			t.Fatal(err)
		}
		return n
	}
	first := pid()
	if refusal, ok := errors.AsType[*Error](h.Call(t.Context(), "refuse", nil)); !ok || refusal.Status != 415 || pid() != first {
		t.Errorf("a refusal gave %v, or cost the process", refusal)
	}
	for _, request := range []string{"crash", "hang"} {
		before := pid()
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		if err := h.Call(ctx, request, new(any)); err == nil || pid() == before {
			t.Errorf("%s gave %v, or left the process", request, err)
		}
		cancel()
	}
}

func TestBase64InManySpellings(t *testing.T) {
	for _, text := range []string{"+/8=", "+/8", "-_8", "+/\r\n8=\n", "data:image/png;base64,+/8="} {
		if got, err := Base64(text); err != nil || string(got) != "\xfb\xff" {
			t.Errorf("%q gave %q and %v", text, got, err)
		}
	}
	if _, err := Base64("not base64!"); err == nil {
		t.Error("text was decoded")
	}
}
