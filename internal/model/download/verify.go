package download

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"os"
	"strings"

	"drayman/internal/text/progress"
)

// Verify checks the file at r.Path against the size and checksum in r.
func Verify(ctx context.Context, r Request) error {
	r = r.withDefaults()
	f, err := os.Open(r.Path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if err := r.checkSize(info.Size()); err != nil {
		return err
	}
	sum := r.newHash()
	if err := r.rehash(ctx, sum, f, info.Size()); err != nil {
		return err
	}
	return r.checkSum(sum)
}

func (r Request) checksum() string { return strings.ToLower(cmp.Or(r.SHA256, r.GitSHA1)) }

func (r Request) newHash() hash.Hash {
	if r.SHA256 != "" || r.GitSHA1 == "" {
		return sha256.New()
	}
	h := sha1.New()
	fmt.Fprintf(h, "blob %d\x00", r.Size)
	return h
}

func (r Request) checkSize(n int64) error {
	if r.Size > 0 && n != r.Size {
		return fmt.Errorf("%w: it has %d bytes, and should have %d", ErrCorrupt, n, r.Size)
	}
	return nil
}

func (r Request) checkSum(h hash.Hash) error {
	if got, want := hex.EncodeToString(h.Sum(nil)), r.checksum(); want != "" && got != want {
		return fmt.Errorf("%w: its checksum is %s, and should be %s", ErrCorrupt, got, want)
	}
	return nil
}

// rehash feeds the next n bytes of f to sum.
func (r Request) rehash(ctx context.Context, sum hash.Hash, f io.Reader, n int64) (err error) {
	const step = 16 << 20
	if n <= step {
		r.Progress = progress.Discard
	}
	task := r.Progress.Start("checking "+r.Name, 0, n)
	defer func() { task.End(err) }()
	for n > 0 && err == nil {
		var done int64
		done, err = io.CopyN(sum, f, min(n, step))
		task.Add(done)
		n -= done
		err = cmp.Or(err, ctx.Err())
	}
	return err
}
