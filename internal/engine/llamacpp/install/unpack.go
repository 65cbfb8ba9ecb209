package install

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"drayman/internal/text/size"
)

const (
	maxUnpacked = 8 * size.GiB
	maxMembers  = 20_000
)

// unpacker writes through an os.Root, which lets no name or link lead outside.
type unpacker struct {
	root        *os.Root
	limit, used int64
	members     int
}

func unpack(ctx context.Context, archive, dir string, limit int64) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	u := unpacker{root: root, limit: limit}
	if strings.HasSuffix(archive, ".zip") {
		return u.zip(ctx, archive)
	}
	return u.tar(ctx, archive)
}

func (u *unpacker) tar(ctx context.Context, archive string) error {
	f, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer f.Close()
	plain, err := gzip.NewReader(f)
	if err != nil {
		return err
	}
	for r := tar.NewReader(plain); ctx.Err() == nil; {
		h, err := r.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil || h.Typeflag == tar.TypeXGlobalHeader:
		case h.Typeflag == tar.TypeLink:
			err = u.admit(h.Name)
			if err == nil {
				err = u.root.Link(h.Linkname, h.Name)
			}
		case h.Typeflag == tar.TypeSymlink:
			err = u.member(h.Name, fs.ModeSymlink, strings.NewReader(h.Linkname))
		default:
			err = u.member(h.Name, h.FileInfo().Mode(), r)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (u *unpacker) zip(ctx context.Context, archive string) error {
	r, err := zip.OpenReader(archive)
	if err != nil {
		return err
	}
	defer r.Close()
	for _, f := range r.File {
		content, err := f.Open()
		if err != nil {
			return err
		}
		if err := errors.Join(u.member(f.Name, f.Mode(), content), content.Close(), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// admit counts a member, and makes the folder that it goes in.
func (u *unpacker) admit(name string) error {
	u.members++
	if u.members > maxMembers {
		return fmt.Errorf("it has more than %d files", maxMembers)
	}
	if !filepath.IsLocal(name) {
		return fmt.Errorf("%q leads outside the archive", name)
	}
	return u.root.MkdirAll(filepath.Dir(name), 0o755)
}

// member writes one member. A link's content is its target.
func (u *unpacker) member(name string, mode fs.FileMode, content io.Reader) error {
	if err := u.admit(name); err != nil {
		return err
	}
	switch mode.Type() {
	case fs.ModeDir:
		return nil // made when a file needs it
	case fs.ModeSymlink:
		target, err := io.ReadAll(io.LimitReader(content, 4096))
		if err != nil {
			return err
		}
		// Allow only relative links without "..", which cannot lead outside even when chained.
		if filepath.IsAbs(string(target)) || slices.Contains(strings.Split(string(target), "/"), "..") {
			return fmt.Errorf("the link %q leads outside its folder", name)
		}
		return u.root.Symlink(string(target), name)
	case 0:
		f, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644|mode&0o111)
		if err != nil {
			return err
		}
		n, err := io.Copy(f, io.LimitReader(content, u.limit-u.used+1))
		u.used += n
		if u.used > u.limit {
			err = fmt.Errorf("it holds more than %s", size.Format(u.limit))
		}
		return errors.Join(err, f.Close())
	}
	return fmt.Errorf("%q is not a file, a folder or a link", name)
}
