// Package datadir manages the models of a data folder: their names, what they would need to run, when they were last
// used, and what may be deleted. Commands and servers use the same Service, and several may share one folder.
//
//	models/names.json    the short names, and the names of copies
//	servers/ID.json      the state folder and the models of each server that has used this data folder
//	servers/ID.lock      locked while that server runs
//	usage/ID             an empty file, whose time is a model's last use
//	usage/ID.lock        keeps the removal of a pulled model and the submission of a job for it apart
//	estimates/ID.json    how a model would run here, so that a list reads no weights
package datadir

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"drayman/internal/config"
	"drayman/internal/core/models"
	"drayman/internal/core/reason"
	"drayman/internal/model/library"
	"drayman/internal/text/phrase"
	"drayman/internal/text/suggest"
)

// Service is the models.Manager of a data folder.
type Service struct {
	// Config returns the configuration in force, with or without the pulled models.
	Config func() *config.Config
	// Plan works out how the named models would run on this machine when it is idle.
	Plan Estimator
	// Serving reports whether a server runs from the configuration's own state folder. One that cannot write to the
	// data folder is not on record there.
	Serving func() bool
	// Dial returns the server that runs from a state folder.
	Dial func(stateDir string) Server
	// Jobs counts each model's unfinished jobs in a state folder from which no server runs.
	Jobs func(ctx context.Context, stateDir string) (map[string]int, error)
	// States gives each model's state. It is nil outside a server.
	States func() map[string]string
	// Paths lets Pull take local paths, which no route may.
	Paths bool
}

var _ models.Manager = (*Service)(nil)

// List implements models.Manager.
func (s *Service) List(ctx context.Context) ([]models.Model, error) {
	v, err := s.look()
	if err != nil {
		return nil, err
	}
	return s.describe(ctx, v, slices.Sorted(maps.Keys(v.cfg.Models)))
}

// Show implements models.Manager.
func (s *Service) Show(ctx context.Context, name string) (models.Model, error) {
	v, err := s.look()
	if err != nil {
		return models.Model{}, err
	}
	m, _, found := v.cfg.Resolve(name)
	if !found {
		return models.Model{}, v.unknown(name)
	}
	one, err := s.describe(ctx, v, []string{m.Name})
	if err != nil {
		return models.Model{}, err
	}
	return one[0], nil
}

func (v view) unknown(name string) error {
	names := slices.Sorted(maps.Keys(v.cfg.Models))
	if longer := beginningWith(name, names); len(longer) > 0 {
		return reason.New(reason.UnknownModel, "there is no model %.200q; give its whole name: %s", name, phrase.Some(longer, mostNearNames))
	}
	next := "`drayman list` shows the models"
	if source := knownSource(name); source != "" {
		next = fmt.Sprintf("to get it, run `drayman pull %s`", source)
	} else if config.OnHub(name) {
		next = "it has not been pulled"
	}
	return reason.New(reason.UnknownModel, "there is no model %.200q%s; %s", name, suggest.Hint(name, names), next)
}

// mostNearNames is how many names an error offers in place of an unknown one.
const mostNearNames = 8

// beginningWith returns the names that begin with what was typed. Ollama's smollm2:135m begins smollm2-135m-instruct.
func beginningWith(typed string, names []string) []string {
	plain := func(name string) string { return strings.ReplaceAll(config.Fold(name), ":", "-") }
	start := plain(typed)
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return start == "" || !strings.HasPrefix(plain(name), start) })
}

func (s *Service) describe(ctx context.Context, v view, names []string) ([]models.Model, error) {
	var states map[string]string
	if s.States != nil {
		states = s.States()
	}
	all, stamps := make([]models.Model, len(names)), map[string]string{}
	for i, name := range names {
		m := v.cfg.Models[name]
		files := v.filesOf(m)
		d := models.Model{
			Name: name, Aliases: m.Aliases, Source: m.Source, Revision: files.Revision, Engine: m.Engine,
			Configured: !m.Pulled, Listed: !m.Unlisted, OnDisk: len(files.Files) > 0,
			State: states[name], LastUsed: lastUse(v.cfg, m),
		}
		stamp := ""
		for _, f := range files.Files {
			info, err := os.Stat(f.Path)
			if err != nil {
				d.OnDisk = false
				continue
			}
			d.Files, d.Size = append(d.Files, f.Path), d.Size+info.Size()
			stamp += fmt.Sprintln(f.Path, info.Size(), info.ModTime().UnixNano(), info.Mode())
		}
		switch {
		case v.parts[name]:
			d.Engine, d.Listed = "", false
			d.Problem = "it is a projector, or a repository for vLLM or SGLang, which only a model in the file can use"
		case m.Source != "" && !d.OnDisk:
			d.Kind = m.Kind
		default:
			stamps[name] = stamp
		}
		all[i] = d
	}
	estimates, err := s.estimates(ctx, v.cfg, stamps)
	for i, d := range all {
		if e, ok := estimates[d.Name]; ok {
			all[i].Estimate = e
		}
		if v.off && !d.Configured {
			all[i].Problem = "it is not served, since the file says `pulled_models: off`"
		}
	}
	return all, err
}

// filesOf returns the files that a model's source and projector lead to. It returns none if they are not known.
func (v view) filesOf(m config.Model) library.Model {
	if m.Pulled {
		return v.files[m.Source]
	}
	if m.Source == "" {
		return library.Model{}
	}
	lookup := v.library.Lookup
	if m.ReadsFolder() {
		lookup = v.library.LookupFolder
	}
	files, found, _ := lookup(m.Source) // what is wrong with a source is for `check` to say
	if !found || m.Projector == "" {
		return files
	}
	if projector, found, _ := v.library.LookupProjector(m.Projector); found {
		files.Files = slices.DeleteFunc(files.Files, func(f library.File) bool { return f.Path == files.Projector })
		files.Files, files.Projector = append(files.Files, library.File{Path: projector}), projector
	}
	return files
}

// id returns a short hash of the parts, for use as a file name.
func id(parts ...string) string {
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}
