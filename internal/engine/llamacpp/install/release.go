package install

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"drayman/internal/engine/kit"
	"drayman/internal/model/download"
)

// release looks the build up among the project's own releases.
func (in *installer) release(ctx context.Context, variant string) (source, error) {
	o, err := in.github.findOffer(ctx, platform{runtime.GOOS, runtime.GOARCH}, in.Version, variant)
	if err != nil {
		return source{}, err
	}
	have := func(r kit.Record) bool { return r.Version == o.version && r.Variant == o.variant }
	return source{have, func(dir string) (kit.Record, error) {
		in.say("Installing %s's release %s (%s).", in.project.Name, o.version, o.variant)
		var files []string
		for _, a := range o.archives {
			file, err := in.fetch(ctx, a)
			if err != nil {
				return kit.Record{}, err
			}
			files = append(files, file)
		}
		path, err := assemble(ctx, dir, in.project.program, files)
		return kit.Record{Version: o.version, Variant: o.variant, Program: path}, err
	}}, nil
}

func (in *installer) fetch(ctx context.Context, a asset) (string, error) {
	if !regexp.MustCompile(`^sha256:[0-9a-f]{64}$`).MatchString(a.Digest) {
		return "", fmt.Errorf("%s has no SHA-256 digest, so it cannot be checked and is not installed: choose a newer version", a.Name)
	}
	sum := strings.TrimPrefix(a.Digest, "sha256:")
	path := in.home.Join(Downloads, sum, a.Name)
	return path, download.File(ctx, download.Request{URL: a.URL, Path: path, Size: a.Size, SHA256: sum, Name: a.Name, Progress: in.Progress})
}

// assemble unpacks the first archive, puts the libraries of the others beside its program,
// where the loader looks, and returns that program's path within dir.
func assemble(ctx context.Context, dir, program string, archives []string) (string, error) {
	var server string
	for i, archive := range archives {
		into := filepath.Join(dir, strconv.Itoa(i))
		if err := unpack(ctx, archive, into, maxUnpacked); err != nil {
			return "", fmt.Errorf("unpacking %s: %w", filepath.Base(archive), err)
		}
		err := filepath.WalkDir(into, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil || entry.IsDir():
				return err
			case i > 0:
				return os.Rename(path, filepath.Join(filepath.Dir(server), entry.Name()))
			case entry.Name() == program && entry.Type().IsRegular():
				server = path
				return os.Chmod(path, 0o755) // a zip file may carry no modes
			}
			return nil
		})
		if err != nil {
			return "", err
		}
		if server == "" {
			return "", fmt.Errorf("%s has no %s: choose another version", filepath.Base(archive), program)
		}
	}
	return filepath.Rel(dir, server)
}
