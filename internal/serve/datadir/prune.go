package datadir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"drayman/internal/engine/catalog"
	"drayman/internal/engine/kit"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/model/download"
	"drayman/internal/model/library"
)

// Unused is a folder that nothing needs. Its JSON form is public.
type Unused struct {
	Kind UnusedKind `json:"kind"`
	What string     `json:"what"`
	Path string     `json:"path"`
	Size int64      `json:"size_bytes"`

	remove func() error
}

// UnusedKind says why a folder is of no more use.
type UnusedKind string

// The kinds.
const (
	OldRevision UnusedKind = "revision"
	OldEngine   UnusedKind = "engine"
	Cache       UnusedKind = "cache"
)

// Unused returns the old revisions, the old builds of engines and the caches that can be deleted.
func (s *Service) Unused(ctx context.Context) ([]Unused, error) {
	v, err := s.look()
	if err != nil {
		return nil, err
	}
	return s.unused(ctx, v)
}

// Prune deletes those of the folders that are still unused, and returns them. It goes on after a failure.
func (s *Service) Prune(ctx context.Context, agreed []Unused) ([]Unused, error) {
	removed := []Unused{}
	err := s.change(ctx, func(v view) error {
		still, err := s.unused(ctx, v)
		failures := []error{err}
		for _, u := range still {
			if ctx.Err() != nil || !slices.ContainsFunc(agreed, func(a Unused) bool { return a.Path == u.Path }) {
				continue
			}
			if err := u.remove(); err != nil {
				failures = append(failures, fmt.Errorf("removing %s: %w", u.Path, err))
			} else {
				removed = append(removed, u)
			}
		}
		return errors.Join(append(failures, ctx.Err())...)
	})
	return removed, err
}

func (s *Service) unused(ctx context.Context, v view) ([]Unused, error) {
	claims, err := s.claims(ctx, v)
	if err != nil {
		return nil, err
	}
	paths := v.localFiles("")
	for _, c := range claims {
		paths = slices.Concat(paths, c.Paths, c.Loaded)
	}
	needed := newPathSet(v.cfg.DataDir, paths)

	all := []Unused{}
	for _, left := range v.library.Leftovers(needed.touches) {
		u := Unused{Kind: OldRevision, What: left.Repository, Path: left.Dir, Size: left.Size}
		switch {
		case left.Repository == "":
			u.Kind, u.What = Cache, "conversion of a local folder"
		case left.Unfinished:
			u.Kind, u.What = Cache, "unfinished download of "+left.Repository
		}
		u.remove = func() error { return v.library.RemoveLeftover(left) }
		all = append(all, u)
	}
	engines := []string{install.Llama.Name}
	for _, e := range catalog.KitSpecs {
		engines = append(engines, e.Name)
	}
	for _, engine := range engines {
		all = append(all, unusedOfEngine(v.cfg.DataDir, engine, needed)...)
	}
	return all, nil
}

// oldBuilds returns an engine's builds other than the current and the previous one.
func oldBuilds(dataDir, engine string) []kit.Record {
	records := kit.HomeOf(dataDir, engine).Records()
	project := install.Named(engine)
	if project == nil { // the newest is the one in use
		return records[min(len(records), 2):]
	}
	kept := project.Kept(dataDir)
	return slices.DeleteFunc(records, func(r kit.Record) bool { return slices.Contains(kept, r.Folder) })
}

func unusedOfEngine(dataDir, engine string, needed pathSet) []Unused {
	home := kit.HomeOf(dataDir, engine)
	var found []Unused
	for _, r := range oldBuilds(dataDir, engine) {
		what := strings.Join(strings.Fields(strings.Join([]string{engine, r.Version, r.Origin, r.Variant}, " ")), " ")
		found = append(found, Unused{Kind: OldEngine, What: what, Path: home.Join("builds", r.Folder), remove: func() error {
			if !slices.ContainsFunc(oldBuilds(dataDir, engine), func(old kit.Record) bool { return old.Folder == r.Folder }) {
				return errors.New("it has just been taken into use")
			}
			return home.Remove(r)
		}})
	}
	if _, err := os.Stat(home.Join(install.Downloads)); err == nil {
		dir := home.Join(install.Downloads)
		found = append(found, Unused{Kind: Cache, What: "downloads of " + engine, Path: dir, remove: func() error { return os.RemoveAll(dir) }})
	}
	found = slices.DeleteFunc(found, func(u Unused) bool { return library.CheckNoLink(dataDir, u.Path) != nil || needed.touches(u.Path) })
	if len(found) == 0 || whileNoInstall(home, func() error { return nil }) != nil {
		return nil
	}
	for i, u := range found {
		found[i].Size = treeSize(u.Path)
		found[i].remove = func() error { return whileNoInstall(home, u.remove) }
	}
	return found
}

// whileNoInstall does some work under an engine's lock, and fails if an install holds that.
func whileNoInstall(home kit.Home, work func() error) error {
	unlock, err := download.TryLock(home.LockFile())
	if err != nil {
		return err
	}
	defer unlock()
	return work()
}

// treeSize follows no link, and leaves out what it cannot read.
func treeSize(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(_ string, e fs.DirEntry, err error) error {
		if err != nil || !e.Type().IsRegular() {
			return nil //nolint:nilerr // the rest is still counted
		}
		if info, err := e.Info(); err == nil {
			bytes += info.Size()
		}
		return nil
	})
	return bytes
}
