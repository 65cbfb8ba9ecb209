package datadir

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/engine/kit"
	"drayman/internal/model/download"
	"drayman/internal/model/hub"
	"drayman/internal/model/library"
	"drayman/internal/text/progress"
)

const namesFormat = 1

// namesFile is models/names.json. Names are stored so that none changes when other models come and go.
type namesFile struct {
	Format int     `json:"format"`
	Names  []entry `json:"names"`
}

// entry is one name. The first entry of a source is the model's own name, and the others are copies.
type entry struct {
	Name   string   `json:"name"`
	Source string   `json:"source,omitempty"`
	Files  []string `json:"files,omitempty"` // of a local source, which has no manifest
	// A copy of a configured model has no source. Of is that model's name, and Config the file that defines it.
	Of     string `json:"of,omitempty"`
	Config string `json:"config,omitempty"`
}

func namesPath(dataDir string) string { return filepath.Join(dataDir, "models", "names.json") }

// view is a data folder at one moment, as one configuration sees it.
type view struct {
	library *library.Library
	entries []entry
	files   map[string]library.Model // by source
	// cfg has every model that can be listed or removed, which is more than may be served: also the parts, and
	// the pulled models if those are off.
	cfg   *config.Config
	parts map[string]bool // sources that are pulled, but are no model by themselves
	off   bool
}

// read finds what is in a data folder. A pull that has no name yet gets one, in the order in which they were pulled.
func read(dataDir string) (view, error) {
	v := view{library: library.New(dataDir, nil), files: map[string]library.Model{}, parts: map[string]bool{}}
	stored, err := readNames(dataDir)
	inventory := v.library.Inventory()
	for _, s := range inventory {
		if s.Servable {
			v.files[s.Source] = s.Model
		}
	}
	taken, named := map[string]bool{}, map[string]bool{}
	for _, e := range stored {
		if _, known := v.files[e.Source]; !known && len(e.Files) > 0 {
			local := library.Model{Source: e.Source, Path: e.Files[0]}
			for _, path := range e.Files {
				local.Files = append(local.Files, library.File{Path: path})
			}
			v.files[e.Source] = local
		}
		if _, there := v.files[e.Source]; (there || e.Of != "") && e.Name != "" {
			v.entries, taken[config.Fold(e.Name)], named[e.Source] = append(v.entries, e), true, true
		}
	}
	for _, s := range inventory {
		if s.Servable && !named[s.Source] {
			name := config.FreeName(s.Source, taken)
			v.entries, taken[name], named[s.Source] = append(v.entries, entry{Name: name, Source: s.Source}), true, true
		}
		if _, known := v.files[s.Source]; !known {
			v.files[s.Source], v.parts[s.Source] = s.Model, true
		}
	}
	return v, err
}

func readNames(dataDir string) ([]entry, error) {
	path := namesPath(dataDir)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the models' names: %w", err)
	}
	var file namesFile
	if err := json.Unmarshal(text, &file); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w; mend it, or delete it to have the models named anew", path, err)
	}
	if file.Format > namesFormat {
		return nil, fmt.Errorf("%s was written by a newer drayman; upgrade this one", path)
	}
	return file.Names, nil
}

// WithPulled returns the configuration with the models of its data folder. If their stored names cannot be read, it
// returns them under the names that their sources give, and an error.
func WithPulled(cfg *config.Config) (*config.Config, error) {
	v, err := read(cfg.DataDir)
	return v.addTo(cfg.WithoutPulled()), err
}

// WithEveryPulled is WithPulled for a report, which includes the models that `pulled_models: off` leaves unserved.
func WithEveryPulled(cfg *config.Config) (*config.Config, error) {
	v, err := (&Service{Config: func() *config.Config { return cfg }}).look()
	return v.cfg, err
}

func (v view) addTo(cfg *config.Config) *config.Config {
	configured := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(cfg.Models)) {
		m := cfg.Models[name]
		source := canonical(m.Source)
		earlier, taken := cfg.Models[configured[source]]
		if source != "" && !m.ReadsFolder() && (!taken || earlier.Unlisted && !m.Unlisted) {
			configured[source] = name
		}
	}
	var pulled []config.Pulled
	place, copies := map[string]int{}, map[string]string{}
	for _, e := range v.entries {
		i, known := place[e.Source]
		switch {
		case e.Of != "" && e.Config == cfg.Path:
			copies[e.Name] = e.Of
		case e.Of != "":
		case known:
			pulled[i].Names = append(pulled[i].Names, e.Name)
		default:
			place[e.Source] = len(pulled)
			pulled = append(pulled, config.Pulled{
				Source: e.Source, Engine: engineFor(v.files[e.Source].Path), Names: []string{e.Name}, Configured: configured[e.Source],
			})
		}
	}
	return cfg.WithPulled(pulled, copies)
}

// canonical returns the spelling that the library has for a source, or "" if it is none.
func canonical(source string) string {
	src, err := hub.Parse(source)
	if err != nil {
		return ""
	}
	return src.String()
}

// engineFor chooses the engine by the name of the weights, so that no file has to be opened.
func engineFor(weights string) string {
	switch {
	case hub.IsGGUF(weights) || !hub.IsWeights(weights):
		return launch.LlamaCpp
	case strings.EqualFold(filepath.Ext(weights), ".onnx"):
		return launch.Piper
	}
	return launch.Whisper
}

// look reads the data folder.
func (s *Service) look() (view, error) {
	base := *s.Config().WithoutPulled()
	v, err := read(base.DataDir)
	if base.PulledModels == config.PulledOff {
		v.off, base.PulledModels = true, config.PulledUnlisted
	}
	v.cfg = v.addTo(&base)
	for _, m := range base.Models {
		delete(v.parts, canonical(m.Source))
		delete(v.parts, canonical(m.Projector))
	}
	for source := range v.parts {
		v.cfg.Models[source] = config.Model{Name: source, Source: source, Pulled: true}
	}
	return v, err
}

// change calls do with a fresh view, under a lock that keeps other processes from changing the names.
func (s *Service) change(ctx context.Context, do func(view) error) error {
	unlock, err := download.Lock(ctx, namesPath(s.Config().DataDir)+".lock", "the models' names", progress.Discard)
	if err != nil {
		return err
	}
	defer unlock()
	v, err := s.look()
	if err != nil {
		return err
	}
	return do(v)
}

func (v view) save(entries []entry) error {
	return kit.WriteJSON(namesPath(v.cfg.DataDir), namesFile{namesFormat, entries})
}

// entryNamed returns the position of the entry with this name that counts for the configuration, or -1.
func (v view) entryNamed(name string) int {
	name = config.Fold(name)
	return slices.IndexFunc(v.entries, func(e entry) bool {
		return config.Fold(e.Name) == name && (e.Of == "" || e.Config == v.cfg.Path)
	})
}

func (v view) entriesOf(source string) []entry {
	return slices.DeleteFunc(slices.Clone(v.entries), func(e entry) bool { return e.Source != source })
}
