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

	"drayman/internal/model/convert"
	"drayman/internal/model/download"
	"drayman/internal/model/hub"
	"drayman/internal/sys/atomicfile"
)

const configFile = "config.json"

// conversionError means that the files are there, and cannot be converted.
type conversionError struct{ error }

func (e conversionError) Unwrap() error { return e.error }

// machineFault reports whether a system call failed for a reason other than a file that the model lacks.
func machineFault(err error) bool {
	return errors.As(err, new(syscall.Errno)) && !errors.Is(err, os.ErrNotExist)
}

// output is where a conversion goes. Its folder's name is a hash of everything that decides its content.
type output struct {
	convert.Options
	folder string
}

func outputOf(content string, o convert.Options) output {
	return outputOfVersion(content, o, convert.Version)
}

func outputOfVersion(content string, o convert.Options, converter int) output {
	return output{o, id(content, cmp.Or(o.Type, convert.Types[0]), strconv.Itoa(converter))}
}

// names returns the model's file, and then any projector.
func (o output) names(kind convert.Kind) []string {
	stem := o.Name + "-" + cmp.Or(o.Type, convert.Types[0])
	switch kind {
	case convert.Whisper:
		return []string{filepath.Join(o.folder, "ggml-"+stem+".bin")}
	case convert.Vision:
		return []string{filepath.Join(o.folder, stem+".gguf"), filepath.Join(o.folder, "mmproj-"+stem+".gguf")}
	}
	return []string{filepath.Join(o.folder, stem+".gguf")}
}

// finished returns the names of a conversion that is there, whatever its kind.
func (o output) finished(root string) []string {
	for _, kind := range []convert.Kind{convert.Vision, convert.Whisper, convert.Text} {
		if names := o.names(kind); !slices.ContainsFunc(names, func(name string) bool {
			_, err := os.Stat(filepath.Join(root, name))
			return err != nil
		}) {
			return names
		}
	}
	return nil
}

// fetchAndConvert returns the model's file, and then any projector.
func (p pull) fetchAndConvert(ctx context.Context, commit string, inputs []hub.File) (stored []storedFile, err error) {
	o := outputOf(contentID(commit, inputs), convert.Options{Type: p.src.Select, Name: path.Base(p.src.Repo), Progress: p.progress})
	staging := filepath.Join(p.dir, o.folder, "source")
	names := o.finished(p.dir)
	damaged := func(name string) bool { listed, untouched := p.compare(p.old, name); return listed && !untouched }
	// A projector that was deleted leaves what looks like a finished text model.
	if names == nil || slices.ContainsFunc(o.names(convert.Vision), damaged) || slices.ContainsFunc(names, damaged) {
		err = p.stage(ctx, commit, inputs, staging)
		if err == nil {
			names, err = p.convertAll(ctx, p.src, staging, p.dir, o)
		}
		// Delete the downloads if they cannot be converted. After any other failure they are kept for the next try.
		if _, unconvertible := errors.AsType[conversionError](err); unconvertible {
			os.RemoveAll(staging)
			os.Remove(filepath.Dir(staging))
		}
		if err != nil {
			return nil, err
		}
	}
	for _, name := range names {
		record, err := p.record(name, "")
		if err != nil {
			return nil, err
		}
		stored = append(stored, record)
	}
	return stored, os.RemoveAll(staging)
}

// stage fetches config.json first, so that an unsupported architecture costs no download of weights.
func (p pull) stage(ctx context.Context, commit string, inputs []hub.File, dir string) error {
	config := slices.IndexFunc(inputs, func(f hub.File) bool { return f.Path == configFile })
	if err := p.client.Fetch(ctx, commit, inputs[config], filepath.Join(dir, configFile), p.progress); err != nil {
		return err
	}
	if _, err := checkConfig(p.src, dir); err != nil {
		return err
	}
	for _, f := range slices.Delete(slices.Clone(inputs), config, config+1) {
		if err := p.client.Fetch(ctx, commit, f, filepath.Join(dir, f.Path), p.progress); err != nil {
			return err
		}
	}
	return nil
}

func checkConfig(src hub.Source, dir string) (convert.Kind, error) {
	data, err := os.ReadFile(filepath.Join(dir, configFile))
	if err != nil {
		return 0, err
	}
	kind, err := convert.Check(data)
	if err != nil {
		return 0, conversionError{fmt.Errorf("%s: %w", src, err)}
	}
	return kind, nil
}

// convertAll writes the model's own file last, since that one says that the conversion is finished.
func (l *Library) convertAll(ctx context.Context, src hub.Source, dir, root string, o output) ([]string, error) {
	kind, err := checkConfig(src, dir)
	if err != nil {
		return nil, err
	}
	names := o.names(kind)
	for i, name := range slices.Backward(names) {
		o.Projector = i > 0
		if err := l.convertDir(ctx, src, dir, filepath.Join(root, name), o.Options); err != nil {
			return nil, err
		}
	}
	return names, nil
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
	case atomicfile.NoSpace(err):
		return fmt.Errorf("%s: %w in %s to convert it; free some and try again", src, download.ErrDiskFull, l.root)
	case machineFault(err):
		return fmt.Errorf("%s: converting it: %w; mend that and try again", src, err)
	default:
		return conversionError{fmt.Errorf("%s: %w", src, err)}
	}
}
