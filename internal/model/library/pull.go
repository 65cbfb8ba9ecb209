package library

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"

	"drayman/internal/model/convert"
	"drayman/internal/model/download"
	"drayman/internal/model/hub"
	"drayman/internal/text/progress"
)

// pull is one pull of a source from a hub, made under the repository's lock.
type pull struct {
	sourceStore
	client *hub.Client
	old    manifest
}

func (s sourceStore) pull(ctx context.Context, e effort) (Model, error) {
	client, err := hub.New(s.src)
	if err != nil {
		return Model{}, err
	}
	unlock, err := s.lock(ctx, s.src.Repo, string(s.src.Hub))
	if err != nil {
		return Model{}, err
	}
	defer unlock()
	p := pull{sourceStore: s, client: client}
	p.old, err = read[manifest](s.manifestPath())
	if err != nil {
		return Model{}, err
	}
	if m := s.model(p.old); m.Path != "" && e != newest {
		return m, nil // whoever held the lock has done the work
	}
	m, err := p.fromHub(ctx, e)
	if errors.Is(err, hub.ErrUnreachable) || errors.Is(err, hub.ErrRateLimited) {
		return p.withoutHub(ctx, err)
	}
	return m, err
}

func (l *Library) lock(ctx context.Context, name, scope string) (func(), error) {
	return download.Lock(ctx, l.lockPath(name, scope), name, l.progress)
}

func (l *Library) lockPath(name, scope string) string {
	return filepath.Join(l.root, id(scope, name)+".lock")
}

func (p pull) fromHub(ctx context.Context, e effort) (Model, error) {
	if e != newest && p.old.Revision != "" {
		// Files that were lost come back from the commit that the source is pinned to.
		if pinned, _ := read[listing](p.listingPath(p.old.Revision)); len(pinned.Files) > 0 {
			m, err := p.take(ctx, pinned.Snapshot)
			if !errors.Is(err, hub.ErrNotFound) && !errors.Is(err, hub.ErrDenied) { // a mirror may say either
				return m, err
			}
			progress.Note(p.progress, fmt.Sprintf("%s: the hub no longer gives out the pinned commit %.8s; asking for the newest", p.src, p.old.Revision))
		}
	}
	snap, err := p.client.Resolve(ctx)
	if err != nil {
		return Model{}, err
	}
	m, err := p.take(ctx, snap)
	if err != nil {
		return Model{}, err
	}
	for _, revision := range []string{p.src.Revision, cmp.Or(snap.Commit, p.src.Revision)} {
		if err := write(p.listingPath(revision), listing{formatVersion, snap}); err != nil {
			return Model{}, err
		}
	}
	return m, nil
}

// withoutHub falls back on what this machine has: the last pull, the files of another spelling of the source, or the
// Hugging Face cache. If none of those has the model, it returns away, the hub's error.
func (p pull) withoutHub(ctx context.Context, hubErr error) (Model, error) {
	m := p.model(p.old)
	p.client = p.client.Offline()
	known, _ := read[listing](p.listingPath(p.src.Revision))
	for _, snap := range []hub.Snapshot{known.Snapshot, p.client.Cached()} {
		if m.Path == "" && len(snap.Files) > 0 {
			var err error
			m, err = p.take(ctx, snap)
			if errors.Is(err, download.ErrDiskFull) || machineFault(err) {
				return Model{}, err // the hub could not have helped
			}
			if _, ok := errors.AsType[conversionError](err); ok {
				hubErr = fmt.Errorf("%w\nthe copy on this machine is of no use: %w", hubErr, err)
			}
		}
	}
	if m.Path == "" {
		return Model{}, cmp.Or(ctx.Err(), hubErr)
	}
	progress.Note(p.progress, fmt.Sprintf("%s: using the copy on this machine, since the hub is away or busy and cannot say whether there is a newer one", p.src))
	return m, nil
}

// take downloads the source's files from snap, and then pins them by writing the manifest.
func (p pull) take(ctx context.Context, snap hub.Snapshot) (Model, error) {
	pick, err := choose(snap.Files, p.src, p.role)
	if err != nil {
		return Model{}, unfitError{fmt.Errorf("%s: %w", p.src, err)}
	}
	m := manifest{Version: formatVersion, Source: p.src.String(), Revision: snap.Commit}
	if pick.convert {
		m.Converter = convert.Version
		m.Files, err = p.fetchAndConvert(ctx, snap.Commit, pick.files)
		if len(m.Files) > 1 {
			m.Projector = m.Files[1].Path
		}
	} else {
		m.Files, err = p.fetch(ctx, snap.Commit, pick.files)
	}
	if err != nil {
		return Model{}, err
	}
	if pick.projector != nil {
		files, err := p.fetch(ctx, snap.Commit, pick.projector)
		if err != nil {
			return Model{}, err
		}
		m.Files, m.Projector = append(m.Files, files...), files[0].Path
	}
	if err := p.check(p.describe(m)); err != nil {
		return Model{}, err
	}
	if err := write(p.manifestPath(), m); err != nil {
		return Model{}, err
	}
	return p.model(m), nil
}

// check applies the library's Check, and deletes those files of a refused model that no source is pinned to.
func (p pull) check(m Model) error {
	if p.Check == nil || p.role != asModel {
		return nil
	}
	refusal := p.Check(m)
	if refusal == nil || machineFault(refusal) { // after a fault of the machine, the next try goes on from the download
		return refusal
	}
	stored, err := p.storedIn(p.dir)
	if err == nil {
		_, err = p.unlink(slices.DeleteFunc(m.paths(), func(path string) bool {
			return slices.ContainsFunc(stored, func(s Stored) bool { return slices.Contains(s.paths(), path) })
		}))
	}
	return errors.Join(unfitError{refusal}, err)
}

// fetch puts the shards of one GGUF side by side, where llama.cpp looks for them. A whole repository keeps its layout.
func (p pull) fetch(ctx context.Context, commit string, shards []hub.File) ([]storedFile, error) {
	folder := contentID(commit, shards)
	var stored []storedFile
	for _, f := range shards {
		name := storedName(folder, f, p.role)
		if _, untouched := p.compare(p.old, name); !untouched {
			if err := p.client.Fetch(ctx, commit, f, filepath.Join(p.dir, name), p.progress); err != nil {
				return nil, err
			}
		}
		record, err := p.record(name, f.SHA256)
		if err != nil {
			return nil, err
		}
		stored = append(stored, record)
	}
	return stored, nil
}

// storedName is the path of a download, from the repository's folder.
func storedName(folder string, f hub.File, r role) string {
	if r == asFolder {
		return filepath.Join(folder, f.Path)
	}
	return filepath.Join(folder, path.Base(f.Path))
}

// contentID is the same in every commit that has these files unchanged.
func contentID(commit string, files []hub.File) string {
	var parts []string
	for _, f := range files {
		parts = append(parts, f.Path, fmt.Sprint(f.Size), cmp.Or(f.Checksum(), commit))
	}
	return id(parts...)
}
