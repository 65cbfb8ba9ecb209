package library

import (
	"errors"
	"path/filepath"
	"slices"

	"drayman/internal/model/hub"
)

// This file tells what a pull would take, without making one.

// The errors for files from which no model can be chosen.
var (
	ErrSeveral      = errors.New("there are several models here")
	ErrShardMissing = errors.New("is missing")
)

// unfitError means that the files hold no model that the source could mean.
type unfitError struct{ error }

func (e unfitError) Unwrap() error { return e.error }

// IsUnusableModel reports whether a pull failed because of what the repository holds, so that retrying will not help.
func IsUnusableModel(err error) bool {
	return errors.As(err, new(unfitError)) || errors.As(err, new(conversionError))
}

// maxEditions is more than there are ways to quantise.
const maxEditions = 64

// Edition is one GGUF of a model.
type Edition struct {
	Tag       string // such as Q4_K_M; empty if its name has none
	Shards    []hub.File
	Projector []hub.File
}

// Editions returns the whole GGUFs that the source can mean among a repository's or a folder's files. The first is the
// one that a pull takes, and the rest follow in that order of preference. It returns none if no GGUF is a model.
func Editions(files []hub.File, src hub.Source) ([]Edition, error) {
	all := group(files)
	found := filter(all, gguf.isModel)
	var err error
	if hub.IsGGUF(src.Select) {
		found = make([]gguf, 1)
		found[0], err = byFile(all, src.Select)
	} else if len(found) > 0 {
		found, err = ofOneModel(found, src)
	}
	var editions []Edition
	for err == nil && len(found) > 0 && len(editions) < maxEditions {
		g := best(found, modelOrder)
		err = g.complete()
		if err == nil {
			editions = append(editions, Edition{g.tag(), g.shards, projectorFor(g, all, !src.Local())})
		}
		found = filter(found, func(other gguf) bool { return other.first() != g.first() })
	}
	if len(editions) > 0 {
		return editions, nil
	}
	return nil, err
}

// Folder lists the files that a pull of a local folder chooses among.
func Folder(dir string) []hub.File { return list(dir, 1) }

// Beside returns a local file with the shards and the projector that belong to it. Paths start at its folder.
func Beside(path string, size int64) (Edition, error) {
	m, err := localFile(hub.Source{Path: path}, size, asModel)
	e := Edition{Tag: tagOf(filepath.Base(path))}
	for _, f := range m.Files {
		e.Shards = append(e.Shards, hub.File{Path: filepath.Base(f.Path), Size: f.Size})
	}
	if i := slices.IndexFunc(m.Files, func(f File) bool { return f.Path == m.Projector }); i >= 0 {
		e.Shards, e.Projector = e.Shards[:i], e.Shards[i:]
	}
	return e, err
}
