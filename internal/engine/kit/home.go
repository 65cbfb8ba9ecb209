package kit

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"drayman/internal/model/download"
	"drayman/internal/sys/atomicfile"
	"drayman/internal/text/progress"
)

const (
	recordFormat = 1
	recordFile   = "drayman.json"
)

// Home is one engine's part of the data folder.
//
// Each installed build has its own folder under "builds". Neither a conda prefix nor a venv can be renamed, so a build
// is made in place and its record is written last. A folder without a record was left by a killed install: nothing
// uses it, and the next install removes it.
type Home string

// HomeOf returns DATA/engines/ENGINE.
func HomeOf(dataDir, engine string) Home {
	if abs, err := filepath.Abs(dataDir); err == nil {
		dataDir = abs
	}
	return Home(filepath.Join(dataDir, "engines", engine))
}

// Join returns a path within the home.
func (h Home) Join(parts ...string) string { return filepath.Join(string(h), filepath.Join(parts...)) }

func (h Home) engine() string { return filepath.Base(string(h)) }

// Record marks a folder as a complete build.
type Record struct {
	Format    int       `json:"format"`
	Origin    string    `json:"origin"`
	Version   string    `json:"version"`
	Variant   string    `json:"variant"`
	Program   string    `json:"program"` // within the folder
	Installed time.Time `json:"installed"`
	// Packages tells apart two builds of one version that were made of different packages.
	Packages string `json:"packages,omitempty"`

	Folder string `json:"-"`
}

// Program returns the path of a build's program.
func (h Home) Program(r Record) string { return h.Join("builds", r.Folder, r.Program) }

func (h Home) build(r Record) Build {
	return Build{Path: h.Program(r), Origin: r.Origin, Version: r.Version}
}

// Records returns the complete builds, newest first.
func (h Home) Records() []Record {
	var records []Record
	folders, _ := os.ReadDir(h.Join("builds")) // none before the first install
	for _, folder := range folders {
		r := Record{Folder: folder.Name()}
		if ReadJSON(h.Join("builds", r.Folder, recordFile), &r) && r.Format == recordFormat && Runnable(h.Program(r)) {
			records = append(records, r)
		}
	}
	slices.SortFunc(records, func(a, b Record) int { return b.Installed.Compare(a.Installed) })
	return records
}

// LockFile is held by whoever adds or removes a build.
func (h Home) LockFile() string { return h.Join("install.lock") }

// Remove deletes a build. Its record goes first, so that a removal that is cut short leaves nothing that would be run.
func (h Home) Remove(r Record) error {
	if err := os.Remove(h.Join("builds", r.Folder, recordFile)); err != nil {
		return err
	}
	return os.RemoveAll(h.Join("builds", r.Folder))
}

// Lock waits for any other install, and removes what killed ones left behind.
func (h Home) Lock(ctx context.Context, reporter progress.Reporter) (unlock func(), err error) {
	unlock, err = download.Lock(ctx, h.LockFile(), h.engine(), reporter)
	if err != nil {
		return nil, err
	}
	folders, _ := os.ReadDir(h.Join("builds"))
	for _, folder := range folders {
		dir := h.Join("builds", folder.Name())
		if _, err := os.Stat(filepath.Join(dir, recordFile)); errors.Is(err, fs.ErrNotExist) {
			os.RemoveAll(dir)
		}
	}
	return unlock, nil
}

// Add has fill make a build in a new folder, and records it only if its program passes the check. The
// folder's name is never used again, because the package manager of a killed install may still be writing.
func (h Home) Add(origin string, fill func(dir string) (Record, error), check func(program string) error) (_ Record, err error) {
	folder := origin + "-" + strings.ToLower(rand.Text()[:8])
	dir := h.Join("builds", folder)
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return Record{}, err
	}
	defer func() {
		if err != nil {
			os.RemoveAll(dir)
		}
	}()
	r, err := fill(dir)
	if err != nil {
		return Record{}, err
	}
	r.Format, r.Origin, r.Installed, r.Folder = recordFormat, origin, time.Now().UTC(), folder
	if err := check(h.Program(r)); err != nil {
		return Record{}, fmt.Errorf("the build will not do on this machine: %w", err)
	}
	if err := syncTree(dir); err != nil {
		return Record{}, err
	}
	return r, WriteJSON(filepath.Join(dir, recordFile), r)
}

// syncTree flushes the files to disk, which must happen before their record is written. A prefix has thousands of
// files, and concurrent syncs are much faster than serial ones.
func syncTree(dir string) error {
	var syncs errgroup.Group
	syncs.SetLimit(32)
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			syncs.Go(func() error {
				f, err := os.Open(path)
				if err != nil {
					return err
				}
				defer f.Close()
				return f.Sync()
			})
		}
		return err
	})
	return errors.Join(err, syncs.Wait())
}

// Runnable reports whether path is an executable file.
func Runnable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// Locate returns the program that an engine_path names: itself, or one in the usual places of a folder.
func Locate(enginePath, program string) (string, error) {
	for _, within := range []string{"", program, "bin/" + program, "build/bin/" + program} {
		if path := filepath.Join(enginePath, within); Runnable(path) {
			return path, nil
		}
	}
	return "", fmt.Errorf("engine_path %s is neither an executable file nor a folder with %s", enginePath, program)
}

// ReadJSON reports whether the file could be read into the value.
func ReadJSON(path string, into any) bool {
	data, err := os.ReadFile(path)
	return err == nil && json.Unmarshal(data, into) == nil
}

// WriteJSON replaces the file, making its folder if need be.
func WriteJSON(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return writeFile(path, append(data, '\n'))
}

func writeFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(path, data, 0o644)
}
