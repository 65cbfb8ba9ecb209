package library

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"drayman/internal/model/hub"
	"drayman/internal/sys/atomicfile"
)

const formatVersion = 1

// manifest records a pull. Paths start at its own folder, so that a library can be moved.
type manifest struct {
	Version   int          `json:"version"`
	Source    string       `json:"source"`
	Revision  string       `json:"revision"`
	Files     []storedFile `json:"files"`
	Projector string       `json:"projector,omitempty"`
	Converter int          `json:"converter,omitempty"` // the version that converted it
}

type storedFile struct {
	Path     string    `json:"path"`
	Size     int64     `json:"size"`
	SHA256   string    `json:"sha256,omitempty"`
	Modified time.Time `json:"modified"`
}

// listing is what the hub last said of a revision.
type listing struct {
	Version int `json:"version"`
	hub.Snapshot
}

// sourceStore is where the library stores one hub source in one role: its repository's folder, and its manifest there.
type sourceStore struct {
	*Library
	src  hub.Source
	role role
	dir  string
}

func (l *Library) storeOf(src hub.Source, r role) sourceStore {
	return sourceStore{Library: l, src: src, role: r, dir: filepath.Join(l.root, string(src.Hub), src.Repo)}
}

func (s sourceStore) manifestPath() string {
	return filepath.Join(s.dir, string(s.role)+"-"+id(s.src.Revision, s.src.Select)+".json")
}

func (s sourceStore) listingPath(revision string) string {
	return filepath.Join(s.dir, "listing-"+id(revision)+".json")
}

func (s sourceStore) lookup() (Model, error) {
	m, err := read[manifest](s.manifestPath())
	return s.model(m), err
}

// model returns the zero Model unless every file of m is there at its full size.
func (s sourceStore) model(m manifest) Model {
	if len(m.Files) == 0 {
		return Model{}
	}
	out := s.describe(m)
	for _, f := range out.Files {
		if info, err := os.Stat(f.Path); err != nil || info.Size() != f.Size {
			return Model{}
		}
	}
	return out
}

// describe returns the model of a manifest that has files, whether or not they are there.
func (s sourceStore) describe(m manifest) Model {
	out := Model{Source: s.src.String(), Revision: m.Revision, Converted: m.Converter != 0}
	for _, f := range m.Files {
		path := filepath.Join(s.dir, f.Path)
		out.Files = append(out.Files, File{Path: path, Size: f.Size, SHA256: f.SHA256})
		if f.Path == m.Projector {
			out.Projector = path
		}
	}
	out.Path = out.Files[0].Path
	if s.role == asFolder {
		out.Path = filepath.Dir(out.Path)
	}
	return out
}

// record describes the file at path, which is relative to the repository's folder.
func (s sourceStore) record(path, sha256 string) (storedFile, error) {
	info, err := os.Stat(filepath.Join(s.dir, path))
	if err != nil {
		return storedFile{}, err
	}
	return storedFile{Path: path, Size: info.Size(), SHA256: sha256, Modified: info.ModTime().UTC()}, nil
}

// compare reports whether m lists the file at path, and whether nothing has written to it since.
func (s sourceStore) compare(m manifest, path string) (listed, untouched bool) {
	i := slices.IndexFunc(m.Files, func(f storedFile) bool { return f.Path == path })
	if i < 0 {
		return false, false
	}
	now, err := s.record(path, "")
	return true, err == nil && now.Size == m.Files[i].Size && now.Modified.Equal(m.Files[i].Modified)
}

// read returns the zero value for a file that is missing or damaged: a pull writes it again.
func read[T any](path string) (T, error) {
	var value, none T
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return none, nil
	} else if err != nil {
		return none, err
	}
	var head struct{ Version int }
	if json.Unmarshal(data, &head) == nil && head.Version > formatVersion {
		return none, fmt.Errorf("%s was written by a newer drayman (format %d); upgrade, or remove it and pull again", path, head.Version)
	}
	if head.Version != formatVersion || json.Unmarshal(data, &value) != nil {
		return none, nil
	}
	return value, nil
}

func write(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(path, append(data, '\n'), 0o644)
}
