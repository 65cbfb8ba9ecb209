package resolve

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"drayman/internal/store"
)

func TestDigestOfTheFirstFormatIsAGuess(t *testing.T) {
	dir := t.TempDir()
	db, path := must(store.Open(t.Context(), dir))(t), filepath.Join(dir, "weights")
	defer db.Close()
	rewrite := func(content string) {
		must(0, errors.Join(os.WriteFile(path, []byte(content), 0o600), os.Chtimes(path, time.Time{}, time.Unix(0, 5))))(t)
	}
	restart := func() *Digests { return must(LoadDigests(t.Context(), db))(t) }
	rewrite("abc")
	must(db.Exec("INSERT INTO digests VALUES (?, 3, 5, 'old')", path))(t)
	f := must(statFile(path, ""))(t)
	r := &Resolver{files: []file{f}, digests: restart()}
	if got := r.digests.known(f); got != "old" {
		t.Errorf("before hashing: %q", got)
	}
	must(0, r.HashNow(t.Context()))(t)
	if got := restart().known(f); got != "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" {
		t.Errorf("after hashing: %q", got)
	}
	rewrite("abd")
	if got := r.digests.known(f) + restart().known(f); got != "" {
		t.Errorf("after a rewrite with the time put back: %q", got)
	}
}
