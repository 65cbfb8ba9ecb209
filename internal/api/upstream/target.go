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
	// maxName is the longest model name in a URL, allowing for percent-encoding.
	maxName = 600
)

// target is the model and the worker's path that a call is for. prefix and path
// are percent-encoded, and together form the URL's path.
type target struct{ model, prefix, path string }

// parse finds the target of a URL. ours is false if the URL is not a worker's
// route.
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
	name, _ = url.PathUnescape(name) // the URL has been parsed already
	m, _, found := cfg.Resolve(name)
	if !found || name == "" {
		return to, true, reason.New(reason.UnknownModel, "there is no model %.200q%s; a worker's routes are at %sNAME/upstream/PATH",
			name, suggest.Hint(name, slices.Sorted(maps.Keys(cfg.Models))), ownPrefix)
	}
	to.model, to.path = m.Name, "/"+strings.TrimPrefix(full[len(to.prefix):], "/")
	// Refuse "..": the worker may be one path of a larger server, whose other
	// paths would then be called with the model's key.
	plain, _ := url.PathUnescape(to.path)
	if slices.Contains(strings.FieldsFunc(plain, func(r rune) bool { return r == '/' || r == '\\' || r == ';' }), "..") {
		return to, true, reason.New(reason.BadRequest, "a worker's path cannot have .. in it")
	}
	return to, true, nil
}

// leadingName returns the longest prefix of a path that is a model's name or
// alias, which may contain slashes. If there is none, it returns the first
// segment.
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
