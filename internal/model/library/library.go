// Package library turns a source into files that an engine reads.
//
// What a source resolved to is recorded in a manifest, which is written last and pins it: the
// source keeps meaning those files until it is pulled again. Files live in folders named by their
// content, so a new revision never changes a file that a worker may have open, and one that left
// the weights alone costs nothing. Goroutines and processes may share a library.
//
//	models/HUB/ORG/REPO/model-ID.json     a manifest (projector-ID.json for a projector alone, folder-ID.json for a whole repository)
//	models/HUB/ORG/REPO/listing-ID.json   the repository's files, for when the hub is away
//	models/HUB/ORG/REPO/ID/NAME.gguf
//	models/local/ID/NAME.gguf             converted from a local folder
//	models/local/ID/conversion.json       the files that this conversion made
package library

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path/filepath"

	"drayman/internal/model/convert"
	"drayman/internal/model/hub"
	"drayman/internal/text/progress"
)

// Model is a source's files. All paths are absolute.
type Model struct {
	Source    string `json:"source"`
	Revision  string `json:"revision,omitempty"` // the commit; empty for a local source
	Path      string `json:"path"`               // the weights, their first shard, or their folder
	Files     []File `json:"files"`              // the shards in order, then the projector
	Projector string `json:"projector,omitempty"`
	Converted bool   `json:"converted"`
}

// File is one file of a Model.
type File struct {
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256,omitempty"` // empty if unknown
}

// Library is the models under one data folder.
type Library struct {
	// Check, if set, judges a model from a hub before it is pinned. If it refuses the model, the pull fails, the
	// download is deleted, and the source stays as it was.
	Check func(Model) error

	root     string
	progress progress.Reporter
	convert  func(ctx context.Context, srcDir, dstFile string, o convert.Options) error
}

// New touches nothing on disk. p may be nil.
func New(dataDir string, p progress.Reporter) *Library {
	if abs, err := filepath.Abs(dataDir); err == nil {
		dataDir = abs
	}
	return &Library{root: filepath.Join(dataDir, "models"), progress: cmp.Or(p, progress.Discard), convert: convert.Dir}
}

// role is what a source is wanted for.
type role string

const (
	asModel     role = "model"
	asProjector role = "projector"
	asFolder    role = "folder" // a transformers repository, unconverted
)

// effort is how far a call goes to find a model.
type effort int

const (
	lookOnly effort = iota
	ifMissing
	newest
)

// Lookup returns the model if it is ready. It never uses the network, hashes or converts.
// A local source that does not exist is an error, since no pull would bring it.
func (l *Library) Lookup(source string) (Model, bool, error) {
	m, err := l.find(context.Background(), source, asModel, lookOnly)
	return m, m.Path != "", err
}

// Get returns what Lookup would, and pulls the model if that is nothing.
func (l *Library) Get(ctx context.Context, source string) (Model, error) {
	return l.find(ctx, source, asModel, ifMissing)
}

// Pull moves the source to its newest revision, and replaces files that were damaged. If the hub is unreachable and
// the model is on this machine, it says so to the Reporter and succeeds.
func (l *Library) Pull(ctx context.Context, source string) (Model, error) {
	return l.find(ctx, source, asModel, newest)
}

// LookupProjector is Lookup for a source that names a projector.
func (l *Library) LookupProjector(source string) (string, bool, error) {
	m, err := l.find(context.Background(), source, asProjector, lookOnly)
	return m.Path, m.Path != "", err
}

// GetProjector is Get for a source that names a projector: a file, or a folder or repository with one.
func (l *Library) GetProjector(ctx context.Context, source string) (string, error) {
	m, err := l.find(ctx, source, asProjector, ifMissing)
	return m.Path, err
}

// PullProjector is Pull for a source that names a projector.
func (l *Library) PullProjector(ctx context.Context, source string) (string, error) {
	m, err := l.find(ctx, source, asProjector, newest)
	return m.Path, err
}

// find implements the Lookup, Get and Pull methods. It returns the zero Model on an error, and when lookOnly finds
// nothing.
func (l *Library) find(ctx context.Context, source string, r role, e effort) (Model, error) {
	src, err := hub.Parse(source)
	if err != nil {
		return Model{}, err
	}
	if src.Local() {
		return l.local(ctx, src, r, e)
	}
	s := l.storeOf(src, r)
	if e != newest {
		if m, err := s.lookup(); err != nil || m.Path != "" || e == lookOnly {
			return m, err
		}
	}
	return s.pull(ctx, e)
}

// id is a short name for its parts. Stored names depend on it.
func id(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:8])
}
