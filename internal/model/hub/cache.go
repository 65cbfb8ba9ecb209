package hub

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"drayman/internal/model/download"
	"drayman/internal/sys/atomicfile"
)

// This file reads what Hugging Face's own tools keep on this machine. It never writes there.

func huggingFaceHome() string {
	cache := cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache")
	return cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cache, "huggingface"))
}

func expandHome(path string) string {
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		return filepath.Join(home, path[2:])
	}
	return path
}

func huggingFaceToken() string {
	if token := cleanToken(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"))); token != "" {
		return token
	}
	if isTrue(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		return ""
	}
	data, _ := os.ReadFile(expandHome(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(huggingFaceHome(), "token"))))
	return cleanToken(string(data))
}

func (c *Client) cacheDir() string {
	root := cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(huggingFaceHome(), "hub"))
	return filepath.Join(expandHome(root), "models--"+strings.ReplaceAll(c.src.Repo, "/", "--"))
}

// Cached lists the files that the Hugging Face cache holds of the source's revision, which may be
// only some of the repository's, or none.
func (c *Client) Cached() (snap Snapshot) {
	ref, _ := os.ReadFile(filepath.Join(c.cacheDir(), "refs", c.revision()))
	snap.Commit = cmp.Or(hexOf(c.revision(), 40), hexOf(strings.TrimSpace(string(ref)), 40))
	if c.src.Hub != HuggingFace || snap.Commit == "" {
		return Snapshot{}
	}
	root := filepath.Join(c.cacheDir(), "snapshots", snap.Commit)
	// What cannot be read is simply not cached.
	_ = fs.WalkDir(os.DirFS(root), ".", func(name string, _ fs.DirEntry, _ error) error {
		path := filepath.Join(root, name)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && safePath(name) {
			target, _ := os.Readlink(path)
			blob := filepath.Base(target) // blobs are named by their checksum
			snap.Files = append(snap.Files, File{Path: name, Size: info.Size(), SHA256: hexOf(blob, 64), GitSHA1: hexOf(blob, 40)})
		}
		return nil
	})
	return snap
}

// fromCache links r.Path to a copy of f in the Hugging Face cache, and reports whether it found an intact one.
func (c *Client) fromCache(ctx context.Context, commit string, f File, r download.Request) (bool, error) {
	places := []string{filepath.Join("snapshots", commit, f.Path)}
	if f.Checksum() != "" {
		places = append(places, filepath.Join("blobs", f.Checksum()))
	}
	tried := ""
	for _, place := range places {
		blob, err := filepath.EvalSymlinks(filepath.Join(c.cacheDir(), place))
		if err != nil || blob == tried {
			continue
		}
		tried = blob
		check := r
		check.Path, check.Name = blob, filepath.Base(f.Path)+" in the Hugging Face cache"
		if download.Verify(ctx, check) == nil {
			return true, link(blob, r.Path)
		}
	}
	return false, ctx.Err()
}

// link prefers a hard link, which outlives a cleaning of the cache.
func link(blob, path string) error {
	blob, err := filepath.Abs(blob)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	tmp := path + ".link"
	os.Remove(tmp)
	defer os.Remove(tmp) // a rename leaves both names if they are of one file
	if os.Link(blob, tmp) != nil {
		if err := os.Symlink(blob, tmp); err != nil {
			return err
		}
	}
	return atomicfile.Commit(tmp, path)
}
