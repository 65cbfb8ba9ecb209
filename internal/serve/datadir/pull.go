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

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/modelfile"
	"drayman/internal/core/models"
	"drayman/internal/core/reason"
	"drayman/internal/engine/catalog"
	"drayman/internal/engine/kit"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/engine/pyserver"
	"drayman/internal/model/download"
	"drayman/internal/model/hub"
	"drayman/internal/model/library"
	"drayman/internal/sys/atomicfile"
	"drayman/internal/text/progress"
)

// Pull implements models.Manager.
func (s *Service) Pull(ctx context.Context, r models.PullRequest, report func(models.Progress)) (models.Model, error) {
	reporter, stop := models.Reporter(report)
	defer stop()
	name, _, err := s.Fetch(ctx, r, reporter)
	if err != nil {
		return models.Model{}, err
	}
	return s.Show(ctx, name)
}

// Fetch does the work of Pull. It returns the name under which the model is served, and its files.
func (s *Service) Fetch(ctx context.Context, r models.PullRequest, reporter progress.Reporter) (string, library.Model, error) {
	v, err := s.look()
	if err != nil {
		return "", library.Model{}, err
	}
	m, err := s.target(ctx, v, strings.TrimSpace(r.Model))
	if err != nil || m.Source == "" {
		return m.Name, library.Model{}, err
	}
	lib, onHub := library.New(v.cfg.DataDir, reporter), config.OnHub(m.Source)
	if m.Name == "" || m.Pulled { // the file's own models may need their settings to be usable
		lib.Check = func(files library.Model) error { return checkServable(m, files) }
	}
	if onHub && r.Update {
		s.settleNames(ctx, v) // a new revision would change the order in which models without a stored name get theirs
	}
	files, err := fetch(ctx, lib, m, r.Update || !onHub)
	if had := v.filesOf(m); err != nil && ctx.Err() == nil && r.Update && !s.Paths && m.Name != "" && len(had.Files) > 0 {
		// A client that pulls before it chats must not fail because the hub has lost a model that is here.
		progress.Note(reporter, fmt.Sprintf("keeping the copy on this machine: %v", err))
		files, err = fetch(ctx, lib, m, false)
	}
	if err != nil {
		return "", files, explain(ctx, err)
	}
	if err := checkServable(m, files); err != nil {
		return "", files, reason.Of(err, reason.BadRequest)
	}
	if m.Name == "" || m.Pulled && !onHub {
		m.Name, err = s.register(ctx, files, onHub)
		if err != nil {
			return "", files, err
		}
	}
	s.announce(ctx)
	return m.Name, files, nil
}

// target returns the model that a pull is about. It has no name if it is new.
func (s *Service) target(ctx context.Context, v view, typed string) (config.Model, error) {
	_, named := v.cfg.Named(typed)
	isPath := s.Paths && (!named || filepath.IsAbs(typed)) && IsPath(typed)
	if m, found := v.cfg.ToPull(typed); found && !isPath && !v.parts[m.Name] {
		return m, nil
	}
	source, short := typed, modelfile.WithoutDefaultTag(modelfile.WithoutRegistry(typed))
	switch repo, _, _ := strings.Cut(short, ":"); {
	case typed == "":
		return config.Model{}, reason.New(reason.BadRequest, "name the model to pull, such as hf:ORG/REPO")
	case isPath:
	case config.OnHub(typed):
		if !strings.Contains(strings.Split(typed, "/")[0], ":") {
			source = "https://" + typed // so that no folder of that name can stand in for the hub
		}
	case looksLikePath(typed) || strings.Count(repo, "/") > 1 || strings.Contains(typed, "://"):
		if !s.Paths {
			return config.Model{}, reason.New(reason.BadRequest, "%.200q is not a name on a hub, such as hf:ORG/REPO; "+
				"a local file can be pulled only with `drayman pull` on the server's machine", typed)
		}
	case strings.Contains(repo, "/"):
		source = "hf:" + short
	case !strings.Contains(short, "/") || !s.Paths: // otherwise it may be a mistyped hub, which Parse explains
		return config.Model{}, v.bareName(ctx, short)
	}
	src, err := hub.Parse(source)
	if err != nil {
		return config.Model{}, reason.Of(err, reason.BadRequest)
	}
	if src.Local() {
		if !s.Paths {
			return config.Model{}, reason.New(reason.BadRequest, "%.200q is not a name on a hub, such as hf:ORG/REPO", typed)
		}
		src.Path, err = filepath.Abs(src.Path)
		if err != nil {
			return config.Model{}, err
		}
	}
	if m, found := v.serving(src.String()); found {
		return m, nil
	}
	return config.Model{Source: src.String()}, nil
}

// serving finds the model of a source that has been pulled. A hub ignores the letter case, but a file system need not.
func (v view) serving(source string) (config.Model, bool) {
	if config.OnHub(source) {
		m, found := v.cfg.Named(source)
		return m, found && !v.parts[m.Name]
	}
	for _, m := range v.cfg.Models {
		if slices.Contains(m.Spellings, source) {
			return m, true
		}
	}
	return config.Model{}, false
}

func looksLikePath(text string) bool {
	name, _, _ := strings.Cut(text, ":")
	return text != "" && strings.ContainsAny(text[:1], "/.~\\") || hub.IsWeights(name)
}

// IsPath reports whether what a user typed on the command line is a local source, and not a name. A folder that only
// happens to be called like a model does not count, unless it has a model in it.
func IsPath(typed string) bool {
	if config.OnHub(typed) {
		return false
	}
	if looksLikePath(typed) {
		return true
	}
	path, _, _ := strings.Cut(typed, ":")
	info, err := os.Stat(path)
	return err == nil && (!info.IsDir() || slices.ContainsFunc(library.Folder(path), func(f hub.File) bool {
		return hub.IsWeights(f.Path) || strings.HasSuffix(f.Path, ".safetensors")
	}))
}

func fetch(ctx context.Context, lib *library.Library, m config.Model, update bool) (library.Model, error) {
	model, projector, folder := lib.Get, lib.GetProjector, lib.GetFolder
	if update {
		model, projector, folder = lib.Pull, lib.PullProjector, lib.PullFolder
	}
	if m.ReadsFolder() {
		return folder(ctx, m.Source)
	}
	files, err := model(ctx, m.Source)
	if m.NoProjector {
		files.Projector = ""
	} else if err == nil && m.Projector != "" {
		files.Projector, err = projector(ctx, m.Projector)
	}
	return files, err
}

// explain gives a failed pull its reason code.
func explain(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, download.ErrDiskFull) || atomicfile.NoSpace(err):
		return reason.Of(err, reason.DiskFull)
	case errors.Is(err, hub.ErrNotFound) || errors.Is(err, fs.ErrNotExist):
		return reason.Of(err, reason.UnknownModel)
	case library.IsUnusableModel(err):
		return reason.Of(err, reason.BadRequest)
	}
	return reason.Of(err, reason.ModelUnavailable)
}

// Examine returns a launch from a model's files alone, whatever the machine and whether or not its engine is installed.
func Examine(m config.Model, files library.Model) (launch.Launch, error) {
	if m.ReadsFolder() {
		model, err := pyserver.ReadModel(files)
		return launch.Launch{Kind: model.Kind, Memory: model.Least()}, err
	}
	if engine, ok := catalog.ForWeights(files.Path); ok {
		return engine.Plan(kit.Worker{Weights: files.Path})
	}
	return plan.Plan(plan.Input{Weights: files.Path, Projector: files.Projector, Kind: m.Kind})
}

func checkServable(m config.Model, files library.Model) error {
	if _, err := Examine(m, files); err != nil {
		return fmt.Errorf("%s cannot be served: %w", m.Source, err)
	}
	return nil
}

// settleNames stores the names that have so far only been derived. If it fails, they are derived again.
func (s *Service) settleNames(ctx context.Context, v view) {
	if stored, _ := readNames(v.cfg.DataDir); len(stored) < len(v.entries) {
		_ = s.change(ctx, func(v view) error { return v.save(v.entries) })
	}
}

// register stores the name of a model that has just been pulled, and returns the name that it is served under.
func (s *Service) register(ctx context.Context, files library.Model, onHub bool) (string, error) {
	err := s.change(ctx, func(v view) error {
		if onHub {
			return v.save(v.entries)
		}
		taken, known := map[string]bool{}, false
		for i, e := range v.entries {
			taken[config.Fold(e.Name)] = true
			if e.Source == files.Source {
				v.entries[i].Files, known = pathsOf(files), true
			}
		}
		if !known {
			v.entries = append(v.entries, entry{Name: config.FreeName(files.Source, taken), Source: files.Source, Files: pathsOf(files)})
		}
		return v.save(v.entries)
	})
	if err != nil {
		return "", err
	}
	v, err := s.look()
	m, found := v.serving(files.Source)
	if err == nil && !found {
		return "", reason.New(reason.Conflict, "%s was removed just as its pull ended; pull it again", files.Source)
	}
	return m.Name, err
}
