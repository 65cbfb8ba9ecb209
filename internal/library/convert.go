package library

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"drayman/internal/atomicfile"
	"drayman/internal/convert"
	"drayman/internal/download"
	"drayman/internal/hub"
)

const configFile = "config.json"

// conversionError means that the files are there, and cannot be converted.
type conversionError struct{ error }

func (e conversionError) Unwrap() error { return e.error }

// machineFault reports whether a system call failed for a reason other than a file that the model lacks.
func machineFault(err error) bool {
	return errors.As(err, new(syscall.Errno)) && !errors.Is(err, os.ErrNotExist)
}

// convertedPath names the output by all that decides its content.
func convertedPath(content string, o convert.Options) string {
	kind := cmp.Or(o.Type, convert.Types[0])
	return filepath.Join(id(content, kind, strconv.Itoa(convert.Version)), o.Name+"-"+kind+".gguf")
}

func (p pull) fetchAndConvert(ctx context.Context, commit string, inputs []hub.File) ([]storedFile, error) {
	o := convert.Options{Type: p.src.Select, Name: path.Base(p.src.Repo), Progress: p.progress}
	name := convertedPath(contentID(commit, inputs), o)
	out := filepath.Join(p.dir, name)
	staging := filepath.Join(filepath.Dir(out), "source")
	_, missing := os.Stat(out)
	if listed, untouched := p.compare(p.old, name); missing != nil || listed && !untouched {
		err := p.stage(ctx, commit, inputs, staging)
		if err == nil {
			err = p.convertDir(ctx, p.src, staging, out, o)
		}
		// After any other failure the downloads are kept, for the next try to go on from.
		if _, hopeless := errors.AsType[conversionError](err); hopeless {
			os.RemoveAll(staging)
			os.Remove(filepath.Dir(out))
		}
		if err != nil {
			return nil, err
		}
	}
	record, err := p.record(name, "")
	return []storedFile{record}, cmp.Or(err, os.RemoveAll(staging))
}

// stage fetches config.json first, so that an unsupported architecture costs no download of weights.
func (p pull) stage(ctx context.Context, commit string, inputs []hub.File, dir string) error {
	config := slices.IndexFunc(inputs, func(f hub.File) bool { return f.Path == configFile })
	if err := p.client.Fetch(ctx, commit, inputs[config], filepath.Join(dir, configFile), p.progress); err != nil {
		return err
	}
	if err := checkConfig(p.src, dir); err != nil {
		return err
	}
	for _, f := range slices.Delete(slices.Clone(inputs), config, config+1) {
		if err := p.client.Fetch(ctx, commit, f, filepath.Join(dir, f.Path), p.progress); err != nil {
			return err
		}
	}
	return nil
}

func checkConfig(src hub.Source, dir string) error {
	data, err := os.ReadFile(filepath.Join(dir, configFile))
	if err != nil {
		return err
	}
	if err := convert.Check(data); err != nil {
		return conversionError{fmt.Errorf("%s: %w", src, err)}
	}
	return nil
}

// convertDir needs a lock that covers out.
func (l *Library) convertDir(ctx context.Context, src hub.Source, dir, out string, o convert.Options) error {
	if err := os.MkdirAll(filepath.Dir(out), 0o755); err != nil {
		return err
	}
	tmp := out + ".part"
	os.Remove(tmp) // left by a run that was killed
	defer os.Remove(tmp)
	switch err := l.convert(ctx, dir, tmp, o); {
	case err == nil:
		return atomicfile.Commit(tmp, out)
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("%s: %w in %s to convert it; free some and try again", src, download.ErrDiskFull, l.root)
	case machineFault(err):
		return fmt.Errorf("%s: converting it: %w; mend that and try again", src, err)
	default:
		return conversionError{fmt.Errorf("%s: %w", src, err)}
	}
}
