package upstream

import (
	"maps"
	"net/url"
	"slices"
	"strings"

	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/text/suggest"
)

const (
	ownPrefix   = "/drayman/v1/models/"
	shortPrefix = "/upstream/" // llama-swap's spelling
	// maxName bounds a model's name, with every byte escaped.
	maxName = 600
)

// target is where a call goes. The prefix and the path, which are escaped, make up the caller's path.
type target struct{ model, prefix, path string }

// parse says whether the address is that of a worker's route, and which.
func parse(cfg *config.Config, u *url.URL) (to target, ours bool, err error) {
	full := u.EscapedPath()
	var name string
	if rest, ok := strings.CutPrefix(full+"/", ownPrefix); ok {
		name, _, ok = strings.Cut(rest, "/upstream/")
		if !ok {
			return to, false, nil
		}
		to.prefix = ownPrefix + name + "/upstream"
	} else if rest, ok := strings.CutPrefix(full+"/", shortPrefix); ok {
		name = leadingName(cfg, rest)
		to.prefix = shortPrefix + name
	} else {
		return to, false, nil
	}
	name, _ = url.PathUnescape(name) // it is a part of a path that was read
	m, _, found := cfg.Resolve(name)
	if !found || name == "" {
		return to, true, reason.New(reason.UnknownModel, "there is no model %.200q%s; a worker's routes are at %sNAME/upstream/PATH",
			name, suggest.Hint(name, slices.Sorted(maps.Keys(cfg.Models))), ownPrefix)
	}
	to.model, to.path = m.Name, "/"+strings.TrimPrefix(full[len(to.prefix):], "/")
	// The worker may be one path of a larger server, which gets the model's key.
	plain, _ := url.PathUnescape(to.path)
	if slices.Contains(strings.FieldsFunc(plain, func(r rune) bool { return r == '/' || r == '\\' || r == ';' }), "..") {
		return to, true, reason.New(reason.BadRequest, "a worker's path cannot have .. in it")
	}
	return to, true, nil
}

// leadingName returns the longest start of a path that is a model's name or alias, since those may
// have slashes, and otherwise its first part.
func leadingName(cfg *config.Config, path string) string {
	longest, _, _ := strings.Cut(path, "/")
	for i := range min(len(path), maxName+1) {
		if path[i] != '/' {
			continue
		}
		name, _ := url.PathUnescape(path[:i])
		if _, ok := cfg.Named(name); ok {
			longest = path[:i]
		}
	}
	return longest
}
