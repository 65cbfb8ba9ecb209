package inspect

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"drayman/internal/core/receipt"
	"drayman/internal/text/size"
	"drayman/internal/text/textfile"
)

// Parity compares a receipt's files with a source tree, or with a manifest: the output of sha256sum, the RECORD
// of a Python wheel, or another receipt.
func (in Inspector) Parity(ctx context.Context, r *receipt.Receipt, source string) (receipt.Parity, error) {
	var pinned map[string]string
	info, err := os.Stat(source)
	if err == nil && info.IsDir() {
		pinned, err = in.hashTree(ctx, r, source)
	} else {
		pinned, err = readManifest(source)
		pinned = underPackages(r, pinned)
	}
	if err != nil {
		return receipt.Parity{}, err
	}
	name, _ := filepath.Abs(source)
	return r.Compare(filepath.Base(name), pinned), nil
}

// packages returns the top-level packages of a receipt's source files.
func packages(r *receipt.Receipt) []string {
	var names []string
	for _, a := range r.Artifacts {
		if name, _, _ := strings.Cut(a.Name, "/"); a.Role == receipt.Source && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// hashTree hashes the engine's files in dir, which is a checkout or the
// package's own folder. For an engine without Python sources it is a folder of
// its binaries.
func (in Inspector) hashTree(ctx context.Context, r *receipt.Receipt, dir string) (map[string]string, error) {
	c := in.begin(receipt.Subject{})
	c.view.dir, _ = filepath.Abs(dir)
	names := packages(r)
	for _, name := range names {
		for _, at := range []string{name, "python/" + name, "src/" + name, "."} {
			if c.view.isFile(path.Join(at, "__init__.py")) || at != "." && c.view.isDir(at) {
				c.addTree(receipt.Source, name, at)
				break
			}
		}
	}
	for _, a := range r.Artifacts {
		for _, folder := range []string{".", "bin", "lib"} {
			if at := path.Join(folder, path.Base(a.Path)); names == nil && a.Path != "" && c.view.isFile(at) {
				c.add(a.Role, a.Name, at)
			}
		}
	}
	if len(c.files) == 0 {
		return nil, fmt.Errorf("%s has none of the engine's files; name the top of its source tree, or of its installation", dir)
	}
	c.hash(ctx)
	pinned := map[string]string{}
	for _, f := range c.files {
		pinned[f.Name] = f.SHA256
		if f.SHA256 == "" {
			return nil, fmt.Errorf("cannot read %s in %s: %s", f.Name, dir, f.Unknown)
		}
	}
	return pinned, nil
}

var (
	sumLine    = regexp.MustCompile(`^([0-9a-fA-F]{64})[ \t]+\*?(.+)$`)
	taggedLine = regexp.MustCompile(`^SHA256 ?\((.+)\) ?= ([0-9a-fA-F]{64})$`)
	recordLine = regexp.MustCompile(`^"?(.+?)"?,(?:sha256=([\w-]{43}),\d+|,)$`)
)

func readManifest(name string) (map[string]string, error) {
	text, err := textfile.Read(name, 32*size.MiB)
	if err != nil {
		return nil, err
	}
	pinned := map[string]string{}
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		r, err := receipt.Parse(name, text)
		if err != nil {
			return nil, err
		}
		for _, a := range r.Artifacts {
			if a.SHA256 != "" && !a.OnDemand {
				pinned[a.Name] = a.SHA256
			}
		}
		return pinned, nil
	}
	for i, line := range strings.Split(string(text), "\n") {
		file, sum, ok := manifestLine(strings.TrimSpace(line))
		file, sum = path.Clean(file), strings.ToLower(sum)
		switch {
		case !ok:
			return nil, fmt.Errorf("%s:%d: this is not a line of sha256sum or of a RECORD; write the manifest with `sha256sum FILE...`", name, i+1)
		case sum == "", path.Ext(file) == ".pyc":
		case pinned[file] != "" && pinned[file] != sum:
			return nil, fmt.Errorf("%s:%d: %.200q is listed again with another hash; keep one of the lines", name, i+1, file)
		default:
			pinned[file] = sum
		}
	}
	return pinned, nil
}

// manifestLine parses one line of a manifest. sum is empty for a valid line
// that has no hash of a package's file.
func manifestLine(line string) (file, sum string, ok bool) {
	if parts := sumLine.FindStringSubmatch(line); parts != nil {
		return parts[2], parts[1], true
	}
	if parts := taggedLine.FindStringSubmatch(line); parts != nil {
		return parts[1], parts[2], true
	}
	if parts := recordLine.FindStringSubmatch(line); parts != nil && !strings.Contains(parts[1], ".dist-info/") && !strings.HasPrefix(parts[1], "../") {
		raw, err := base64.RawURLEncoding.DecodeString(parts[2])
		return parts[1], hex.EncodeToString(raw), err == nil
	} else if parts != nil {
		return "", "", true
	}
	return "", "", line == "" || strings.HasPrefix(line, "#")
}

// underPackages renames a manifest's entries to the receipt's artifact names.
// The manifest may use paths within the package, or base names.
func underPackages(r *receipt.Receipt, pinned map[string]string) map[string]string {
	names := map[string]string{}
	for _, a := range r.Artifacts {
		if _, below, ok := strings.Cut(a.Name, "/"); ok {
			names[below] = a.Name
		}
		if a.Role != receipt.Source && a.Path != "" {
			names[path.Base(a.Path)] = a.Name
		}
	}
	for _, a := range r.Artifacts {
		names[a.Name] = a.Name
	}
	out := map[string]string{}
	for file, sum := range pinned {
		out[cmp.Or(names[file], file)] = sum
	}
	return out
}
