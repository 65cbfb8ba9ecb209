package inspect

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"drayman/internal/core/receipt"
	"drayman/internal/model/digest"
)

// maxFiles stops a pattern that matches a whole disk. It is several times the
// number of files in the largest engine.
const maxFiles = 100_000

// file is an artifact, with the path by which this process can read it.
type file struct {
	receipt.Artifact
	real string // empty if there is nothing to hash
}

// add lists a file, unless it is listed already.
func (c *capture) add(role, name, at string) *file {
	at = c.view.abs(at)
	if i, ok := c.byPath[at]; ok {
		return c.files[i]
	}
	f := &file{Artifact: receipt.Artifact{Name: name, Role: role, Path: at}}
	real, err := c.view.reach(at)
	f.real = real
	if err != nil {
		f.real, f.Unknown = "", why(err)
	}
	m, ok := c.mapped[at]
	if slices.Contains(flagRoles, role) && !c.started.IsZero() { // a model is often named by a link
		if !ok {
			m, ok = c.mapped[c.view.resolve(at)]
		}
		if c.view.relinked(at, c.started.Add(2*tick)) {
			f.SinceStart = receipt.Modified
		}
	}
	if ok && m.deleted {
		f.real, f.Unknown, f.SinceStart = m.handle, "", receipt.Deleted
	} else if ok && !c.view.isFile(at) { // it was opened before the root was changed
		f.real, f.Unknown = m.handle, ""
	}
	c.byPath[at] = len(c.files)
	c.list(f)
	return f
}

// list appends a file, and numbers a repeated name. The numbers follow the
// order of the flags.
func (c *capture) list(f *file) {
	for n, name := 2, f.Name; c.names[f.Name]; n++ {
		f.Name = name + "#" + strconv.Itoa(n)
	}
	c.names[f.Name], c.files = true, append(c.files, f)
}

func (c *capture) addUnknown(role, name, reason string) {
	c.list(&file{Artifact: receipt.Artifact{Name: name, Role: role, Unknown: reason}})
}

// addTemplate lists a chat template that is given as text instead of a file.
func (c *capture) addTemplate(text string) {
	c.template = text
	c.list(&file{Artifact: receipt.Artifact{
		Name: receipt.TemplateName, Role: receipt.Template, Bytes: int64(len(text)), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(text))),
	}})
}

func (c *capture) first(role string) *file {
	if i := slices.IndexFunc(c.files, func(f *file) bool { return f.Role == role }); i >= 0 {
		return c.files[i]
	}
	return nil
}

func (c *capture) executable(name string) bool {
	info, err := c.view.stat(name)
	return err == nil && info.Mode()&0o111 != 0
}

// addTree lists every file below a folder, except Python byte code and .git. It
// does not follow links to folders.
func (c *capture) addTree(role, name, dir string) {
	if path.Base(dir) == "__pycache__" || path.Base(dir) == ".git" {
		return
	}
	entries, err := c.view.list(dir)
	if err != nil {
		c.addUnknown(role, name, why(err))
	}
	for _, entry := range entries {
		below, at := name+"/"+entry.Name(), path.Join(dir, entry.Name())
		switch {
		case len(c.files) > maxFiles:
			return
		case len(c.files) == maxFiles:
			c.addUnknown(role, "further files", fmt.Sprintf("there are more than %d; narrow the profile", maxFiles))
		case entry.IsDir():
			c.addTree(role, below, at)
		case path.Ext(at) != ".pyc" && (entry.Type().IsRegular() || c.view.isFile(at)):
			c.add(role, below, at)
		}
	}
}

// lookPath finds a command as the process's own shell would. It returns a word that it cannot find as it is.
func (c *capture) lookPath(word string) string {
	if !strings.Contains(word, "/") {
		for dir := range strings.SplitSeq(c.env["PATH"], ":") {
			if at := path.Join(dir, word); c.view.isFile(at) && c.executable(at) {
				return at
			}
		}
	}
	return word
}

// hash computes the files' digests, and marks the files that changed after the
// process started.
func (c *capture) hash(ctx context.Context) {
	files := slices.DeleteFunc(slices.Clone(c.files), func(f *file) bool { return f.real == "" })
	var paths []string
	for _, f := range files {
		paths = append(paths, f.real)
	}
	sums, _ := c.Hasher.Files(ctx, paths, c.Hashing) // a cache that cannot be written only costs time
	for i, f := range files {
		f.settle(sums[i], c.started)
	}
	c.receipt.Artifacts = make([]receipt.Artifact, len(c.files))
	for i, f := range c.files {
		c.receipt.Artifacts[i] = f.Artifact
	}
}

func (f *file) settle(sum digest.Sum, started time.Time) {
	f.Bytes, f.SHA256 = sum.Size, sum.SHA256
	switch {
	case errors.Is(sum.Err, digest.ErrChanged):
		f.Unknown = digest.ErrChanged.Error()
	case f.SinceStart == receipt.Deleted && errors.Is(sum.Err, os.ErrPermission):
		f.Unknown = "it was deleted or replaced, and only root can read what the process still holds"
	case sum.Err != nil:
		f.Unknown = why(sum.Err)
	}
	switch after := started.Add(2 * tick).UnixNano(); {
	case started.IsZero(), f.SinceStart != "":
	case errors.Is(sum.Err, fs.ErrNotExist) && f.Role != receipt.PatchFile:
		f.SinceStart = receipt.Deleted
	case sum.CtimeNs > after && sum.MtimeNs > after:
		f.SinceStart = receipt.Modified
	case sum.CtimeNs > after:
		f.SinceStart = receipt.Touched
	}
}
