package datadir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode"

	"drayman/internal/config"
	"drayman/internal/core/models"
	"drayman/internal/core/reason"
	"drayman/internal/model/download"
	"drayman/internal/model/library"
)

const maxName = 200

// Remove implements models.Manager.
func (s *Service) Remove(ctx context.Context, name string) (removed models.Removed, err error) {
	// An unknown name is refused before the lock, which would make the data folder.
	if v, err := s.look(); err != nil {
		return removed, err
	} else if _, found := v.cfg.Named(name); !found {
		return removed, v.unknown(name)
	}
	err = s.change(ctx, func(v view) error {
		removed, err = s.remove(ctx, v, name)
		return err
	})
	return removed, err
}

func (s *Service) remove(ctx context.Context, v view, name string) (models.Removed, error) {
	m, found := v.cfg.Named(name)
	if !found {
		return models.Removed{}, v.unknown(name)
	}
	if m.Pulled {
		unlock, err := lockForRemoval(v.cfg, m)
		if err != nil {
			return models.Removed{}, err
		}
		defer unlock()
	}
	claims, err := s.claims(ctx, v)
	if err != nil {
		return models.Removed{}, err
	}
	if i := v.spareName(name); i >= 0 {
		e := v.entries[i]
		for _, c := range claims {
			if work := c.work(); work != "" && c.Model == e.Name {
				return models.Removed{}, inUse(name, work)
			}
		}
		if err := v.save(slices.Delete(slices.Clone(v.entries), i, i+1)); err != nil {
			return models.Removed{}, err
		}
		s.announce(ctx)
		return models.Removed{Name: e.Name, Note: "the model stays under another name"}, nil
	}
	if !m.Pulled {
		return models.Removed{}, inUse(name, configuredIn(m.Name, claims[0].where))
	}
	return s.removeFiles(ctx, v, m, claims)
}

// spareName returns the position of the entry with this name if its model has another name too, and otherwise -1.
func (v view) spareName(name string) int {
	i := v.entryNamed(name)
	if _, own := v.cfg.WithoutPulled().Named(name); i < 0 || own {
		return -1
	}
	if e := v.entries[i]; e.Of == "" && len(v.entriesOf(e.Source)) == 1 {
		return -1
	}
	return i
}

func (s *Service) removeFiles(ctx context.Context, v view, m config.Model, claims []Claim) (models.Removed, error) {
	files, local := pathsOf(v.files[m.Source]), !config.OnHub(m.Source)
	shared := v.sharedFiles(m.Source)
	own := slices.DeleteFunc(slices.Clone(files), func(path string) bool { return slices.Contains(shared, path) })
	needed := slices.Concat(shared, v.localFiles(m.Source))
	for _, c := range claims {
		same := slices.Contains(c.Sources, m.Source)
		paths := c.Paths
		if !same { // the model's own idle workers are about to be unloaded
			paths = slices.Concat(paths, c.Loaded)
		}
		needed = append(needed, paths...)
		named := !local && slices.ContainsFunc(own, newPathSet(v.cfg.DataDir, paths).touches)
		switch work := c.work(); {
		case work != "" && (same || named):
			return models.Removed{}, inUse(m.Name, work)
		case c.Configured && (same || named) && !local:
			return models.Removed{}, inUse(m.Name, configuredIn(c.Model, c.where))
		case named:
			return models.Removed{}, inUse(m.Name, fmt.Sprintf("%q has its files loaded on %s; unload that first", c.Model, c.where))
		}
	}
	if user := v.localUser(m.Source, own); user != "" {
		return models.Removed{}, inUse(m.Name, fmt.Sprintf("%q was pulled from its files; remove that first", user))
	}
	var unsaved error
	freed, err := v.library.Remove(m.Source, newPathSet(v.cfg.DataDir, needed).touches, func() {
		unsaved = v.save(slices.DeleteFunc(slices.Clone(v.entries), func(e entry) bool { return e.Source == m.Source }))
		s.announce(context.WithoutCancel(ctx))
	})
	switch {
	case errors.Is(err, library.ErrLinked):
		return models.Removed{}, inUse(m.Name, err.Error()+"; delete its folder yourself, or put the real place in `data_dir`")
	case errors.Is(err, download.ErrLocked):
		return models.Removed{}, inUse(m.Name, err.Error())
	case err != nil:
		return models.Removed{}, fmt.Errorf("removing %s: %w", m.Name, err)
	case local && unsaved != nil: // a hub's model is gone with its manifest, even on a disk too full for the names
		return models.Removed{}, unsaved
	}
	os.Remove(usagePath(v.cfg, m))
	os.Remove(estimatePath(v.cfg, m.Name))
	removed := models.Removed{Name: m.Name, Freed: freed}
	switch {
	case local:
		removed.Note = m.Source + " is yours, and stays"
	case len(own) < len(files):
		removed.Note = "files that another model uses stay"
	case freed == 0 && len(files) > 0:
		removed.Note = "its files were gone, or were links to copies elsewhere, such as in the Hugging Face cache"
	}
	return removed, nil
}

// sharedFiles returns the files of the hub sources other than this one that lie beside its own.
func (v view) sharedFiles(source string) []string {
	repository, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(source, "hf:"), "modelscope:"), ":")
	repository, _, _ = strings.Cut(repository, "@")
	var files []string
	for other, m := range v.files {
		if other != source && strings.Contains(other, repository) && config.OnHub(other) {
			files = append(files, pathsOf(m)...)
		}
	}
	return files
}

// localFiles returns the files of the models that were pulled by a path, apart from those of one source.
func (v view) localFiles(except string) []string {
	var paths []string
	for _, e := range v.entries {
		if len(e.Files) > 0 && e.Source != except {
			now, _, _ := v.library.Lookup(e.Source) // a folder that has changed has been converted again
			paths = slices.Concat(paths, e.Files, pathsOf(now))
		}
	}
	return paths
}

// localUser returns the name of a model that was pulled by a path which leads to one of these files, or "".
func (v view) localUser(source string, files []string) string {
	for _, e := range v.entries {
		if e.Source != source && config.OnHub(source) && slices.ContainsFunc(files, newPathSet(v.cfg.DataDir, e.Files).touches) {
			return e.Name
		}
	}
	return ""
}

func configuredIn(model, where string) string {
	return fmt.Sprintf("the model %q of %s needs it; take that out of the configuration first", model, where)
}

func inUse(name, why string) error {
	return reason.New(reason.Conflict, "cannot remove %.200s: %s", name, why)
}

// Copy implements models.Manager. As in Ollama, it may overwrite a name that an earlier copy made.
func (s *Service) Copy(ctx context.Context, from, to string) (models.Model, error) {
	if strings.HasSuffix(strings.ToLower(to), ":latest") {
		to = to[:len(to)-len(":latest")]
	}
	if err := checkName(to); err != nil {
		return models.Model{}, err
	}
	err := s.change(ctx, func(v view) error {
		m, _, found := v.cfg.Resolve(from)
		if !found || v.parts[m.Name] {
			return v.unknown(from)
		}
		added := entry{Name: to, Source: m.Source}
		if m.Pulled {
			added.Files = v.entriesOf(m.Source)[0].Files
		} else {
			added = entry{Name: to, Of: v.configuredName(from, m), Config: v.cfg.Path}
		}
		entries := slices.Clone(v.entries)
		if owner, taken := v.cfg.Named(to); taken {
			i := v.spareName(to)
			switch spelt, _ := v.cfg.Spelling(to); {
			case owner.Name == m.Name && (m.Pulled || i < 0):
				return nil
			case i < 0 || spelt == owner.Name:
				return reason.New(reason.Conflict, "%q already names the model %q; choose another name, or remove that one first", to, owner.Name)
			}
			entries = slices.Delete(entries, i, i+1)
		}
		return v.save(append(entries, added))
	})
	if err != nil {
		return models.Model{}, err
	}
	s.announce(ctx)
	return s.Show(ctx, to)
}

// configuredName returns the name in the file that a name of a configured model stands for, which may be a variant's.
func (v view) configuredName(name string, m config.Model) string {
	if own, ok := v.cfg.WithoutPulled().Spelling(name); ok {
		return own
	}
	if i := v.entryNamed(name); i >= 0 && v.entries[i].Of != "" {
		return v.entries[i].Of
	}
	return m.Name
}

func checkName(name string) error {
	foreign := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-:/", r)
	}
	oddPart := func(part string) bool { return part == "" || strings.ContainsAny(part[:1], ".-:") }
	if len(name) > maxName || strings.ContainsFunc(name, foreign) || slices.ContainsFunc(strings.Split(name, "/"), oddPart) || config.OnHub(name) {
		return reason.New(reason.BadRequest, "%.200q cannot name a model: use up to %d letters, digits and the signs . _ - : /, "+
			"beginning with a letter or a digit, and nothing that looks like a source or a path", name, maxName)
	}
	return nil
}
