package library

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"drayman/internal/model/hub"
)

// Stored is one pull from a hub, as its manifest records it. Its files may have been deleted since.
type Stored struct {
	Model
	// Servable says that it is a model's weights, and not a projector alone or a transformers repository.
	Servable bool
	Pulled   time.Time

	manifest string
}

// Inventory returns every pull from a hub, the oldest first. It leaves out manifests that it cannot read.
func (l *Library) Inventory() []Stored {
	var all []Stored
	for _, dir := range l.repositories() {
		stored, _ := l.storedIn(dir) // a pull or a removal of that repository says what is wrong
		all = append(all, stored...)
	}
	slices.SortFunc(all, func(a, b Stored) int { return cmp.Or(a.Pulled.Compare(b.Pulled), strings.Compare(a.Source, b.Source)) })
	return all
}

// Changed returns a time that advances whenever a pull or a removal ends. It is the modification time of the library's
// top folder, in which each of those creates and removes a lock file.
func (l *Library) Changed() time.Time {
	info, err := os.Stat(l.root)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// repositories returns the folders models/HUB/ORG/REPO.
func (l *Library) repositories() []string {
	var dirs []string
	for _, name := range []hub.Name{hub.HuggingFace, hub.ModelScope} {
		for _, org := range children(filepath.Join(l.root, string(name))) {
			dirs = append(dirs, children(org)...)
		}
	}
	return dirs
}

// children returns the paths in a folder, and nothing for what is no folder.
func children(dir string) []string {
	entries, _ := os.ReadDir(dir)
	paths := make([]string, len(entries))
	for i, e := range entries {
		paths[i] = filepath.Join(dir, e.Name())
	}
	return paths
}

// storedIn reads the manifests of one repository. If some cannot be read it returns the others, and an error.
func (l *Library) storedIn(dir string) (all []Stored, failure error) {
	for _, path := range children(dir) {
		prefix, _, _ := strings.Cut(filepath.Base(path), "-")
		r := role(prefix)
		if filepath.Ext(path) != ".json" || r != asModel && r != asProjector && r != asFolder {
			continue
		}
		m, err := read[manifest](path)
		failure = cmp.Or(failure, err)
		src, err := hub.Parse(m.Source)
		if err != nil || src.Local() || len(m.Files) == 0 {
			continue
		}
		s := l.storeOf(src, r)
		info, err := os.Stat(path)
		// Skip a manifest that is not where its source would look for it, as in a folder that was copied or renamed by
		// hand.
		if err != nil || !strings.EqualFold(s.manifestPath(), path) {
			continue
		}
		all = append(all, Stored{Model: s.describe(m), Servable: r == asModel, Pulled: info.ModTime(), manifest: path})
	}
	return all, failure
}
