package datadir

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"drayman/internal/config"
	"drayman/internal/model/library"
	"drayman/internal/text/phrase"
)

// Claim is what one model of one server needs of the data folder.
type Claim struct {
	Model string `json:"model"`
	// Configured says that the server's file or command line names the model.
	Configured bool     `json:"configured,omitempty"`
	Sources    []string `json:"sources,omitempty"`
	// Paths are the files and folders that its settings name outright, or that a local source leads to.
	Paths []string `json:"paths,omitempty"`

	// These are for a server that runs. Loaded has the weights and programs of the model's workers.
	Loaded   []string `json:"loaded,omitempty"`
	Requests int      `json:"requests,omitempty"`
	Jobs     int      `json:"jobs,omitempty"`

	// where names the file or the server, for a message.
	where string
}

// Claims returns a claim for each model of a configuration. Loaded, Requests and Jobs are left empty.
func Claims(cfg *config.Config) []Claim {
	lib := library.New(cfg.DataDir, nil)
	var all []Claim
	for _, name := range slices.Sorted(maps.Keys(cfg.Models)) {
		m := cfg.Models[name]
		c := Claim{Model: name, Configured: !m.Pulled}
		for _, source := range []string{m.Source, m.Projector} {
			source = canonical(source)
			if source != "" {
				c.Sources = append(c.Sources, source)
			}
		}
		if !m.Pulled {
			words := slices.Concat(m.Cmd, m.Args, m.Stop, slices.Collect(maps.Values(m.Env)), []string{m.EnginePath})
			if m.Source != "" && !config.OnHub(m.Source) {
				local, _, _ := lib.Lookup(m.Source) // a source that is missing needs nothing
				words = append(words, m.Source)
				c.Paths = pathsOf(local)
			}
			c.Paths = append(c.Paths, PathsIn(m.Dir, append(words, m.Projector))...)
		}
		all = append(all, c)
	}
	return all
}

func pathsOf(m library.Model) []string {
	var paths []string
	for _, f := range m.Files {
		paths = append(paths, f.Path)
	}
	return paths
}

// PathsIn returns the existing files and folders that the words of a command name, also inside words such as
// --model=FILE or a script for a shell. Relative paths start at dir.
func PathsIn(dir string, words []string) []string {
	var paths []string
	for _, word := range words {
		pieces := strings.FieldsFunc(word, func(r rune) bool { return strings.ContainsRune("=,:; \t\n\"'", r) })
		for _, path := range append(pieces, word) {
			if !strings.Contains(path, "/") {
				continue
			}
			if home, err := os.UserHomeDir(); err == nil {
				path = strings.NewReplacer("${env.HOME}/", home+"/", "${HOME}/", home+"/", "$HOME/", home+"/", "~/", home+"/").Replace(path)
			}
			if !filepath.IsAbs(path) {
				path = filepath.Join(dir, path)
			}
			if _, err := os.Lstat(path); err == nil {
				paths = append(paths, filepath.Clean(path))
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// work says what the model is doing or has yet to do, or returns "".
func (c Claim) work() string {
	switch {
	case c.Jobs > 0:
		return fmt.Sprintf("%q has %s on %s; wait, or cancel with `drayman jobs`", c.Model, phrase.Count(c.Jobs, "unfinished job"), c.where)
	case c.Requests > 0:
		return fmt.Sprintf("%q has %s running or waiting on %s; try again when it is idle", c.Model, phrase.Count(c.Requests, "request"), c.where)
	}
	return ""
}

// pathSet holds files and folders in the data folder, each under the names by which it can be reached.
type pathSet struct {
	dataDir string
	paths   []string
}

// newPathSet leaves out what is not deep inside the data folder. A command that names the whole folder, or the
// user's home, does not need everything in it.
func newPathSet(dataDir string, paths []string) pathSet {
	set := pathSet{dataDir: realPath(dataDir)}
	for _, path := range paths {
		for _, name := range linkChain(path) {
			if below, ok := strings.CutPrefix(name, set.dataDir+"/"); ok && strings.Count(below, "/") >= 2 {
				set.paths = append(set.paths, name)
			}
		}
	}
	return set
}

// touches reports whether the set has the path, a folder above it, or something inside it.
func (s pathSet) touches(path string) bool {
	if len(s.paths) == 0 {
		return false
	}
	path = linkChain(path)[0]
	return slices.ContainsFunc(s.paths, func(held string) bool {
		return strings.HasPrefix(path+"/", held+"/") || strings.HasPrefix(held, path+"/")
	})
}

// linkChain returns a path with its folder resolved, and then each target if it is a symbolic link. Every step
// counts, since a user's link may lead to a file of the data folder that is itself a link into a cache.
func linkChain(path string) []string {
	const mostLinks = 16
	var chain []string
	for range mostLinks {
		dir := realPath(filepath.Dir(path))
		chain = append(chain, filepath.Join(dir, filepath.Base(path)))
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		path = target
		if !filepath.IsAbs(target) {
			path = filepath.Join(dir, target)
		}
	}
	return chain
}

func realPath(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	return path
}
