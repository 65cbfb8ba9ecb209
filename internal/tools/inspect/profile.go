package inspect

import (
	"cmp"
	_ "embed"
	"maps"
	"math"
	"path"
	"slices"
	"strings"
	"sync"

	"drayman/internal/config"
	"drayman/internal/core/receipt"
	"drayman/internal/text/size"
	"drayman/internal/text/textfile"
)

// anyEngine names the profile that applies to every engine.
const anyEngine = "any"

// profile says which files and flags matter to one engine.
type profile struct {
	Name                                    string
	Match, Packages, Libraries, Environment []string
	Files                                   map[string][]string // by role
	Aliases                                 map[string]string
	Flags                                   map[string][]string // by meaning
	Ignore, Secrets                         []string
	Markers                                 [][]string
	Ports                                   []int // the usual ones
	Health, Running, Waiting                string
	Patch                                   *receipt.Patch
}

var (
	// flagRoles are the roles of the files that flags name, in the order in which
	// they are read.
	flagRoles = []string{receipt.Template, receipt.Tokenizer, receipt.Weights, receipt.Projector, receipt.Draft, receipt.Adapter, receipt.Config}
	fileRoles = append([]string{receipt.PatchFile, receipt.Source}, flagRoles...)
	meanings  = slices.Concat(flagRoles, strings.Fields(
		"revision reasoning_parser reasoning_budget reasoning_start reasoning_end speculative_method speculative_tokens host port sleep"))
)

// Profiles are the built-in profiles, and a user's additions. The zero value has the built-in ones.
type Profiles struct {
	own map[string]profile
}

//go:embed profiles.yaml
var builtInText []byte

var builtIn = sync.OnceValue(func() map[string]profile {
	profiles, err := parseProfiles("profiles.yaml", builtInText)
	if err != nil {
		panic(err)
	}
	return profiles
})

// ReadProfiles reads a user's file.
func ReadProfiles(name string) (Profiles, error) {
	text, err := textfile.Read(name, 64*size.KiB)
	if err != nil {
		return Profiles{}, err
	}
	own, err := parseProfiles(name, text)
	return Profiles{own}, err
}

type readers = map[string]func(config.Value)

func parseProfiles(name string, text []byte) (map[string]profile, error) {
	file, err := config.ParseDocument(name, text)
	if err != nil {
		return nil, err
	}
	profiles := map[string]profile{}
	file.Read(readers{
		"version": func(v config.Value) {
			if v.Number(1, math.MaxInt32) > 1 {
				v.Fail("this drayman reads version 1; use a newer one")
			}
		},
		"engines": func(v config.Value) {
			for _, engine := range v.Entries() {
				profiles[strings.ToLower(engine.Name())] = readProfile(engine)
			}
		},
	}, "")
	return profiles, file.Err()
}

func readProfile(v config.Value) profile {
	p := profile{Aliases: map[string]string{}}
	v.Read(readers{
		"match":       func(v config.Value) { p.Match = patterns(v) },
		"packages":    func(v config.Value) { p.Packages = v.Texts() },
		"libraries":   func(v config.Value) { p.Libraries = patterns(v) },
		"environment": func(v config.Value) { p.Environment = patterns(v) },
		"files":       func(v config.Value) { p.Files = listsBy(v, fileRoles) },
		"flags":       func(v config.Value) { p.Flags = listsBy(v, meanings) },
		"ignore":      func(v config.Value) { p.Ignore = v.Texts() },
		"secrets":     func(v config.Value) { p.Secrets = v.Texts() },
		"port":        func(v config.Value) { p.Ports = ports(v) },
		"running":     func(v config.Value) { p.Running = v.Text() },
		"waiting":     func(v config.Value) { p.Waiting = v.Text() },
		"patch":       func(v config.Value) { p.Patch = readPatch(v) },
		"aliases": func(v config.Value) {
			for _, alias := range v.Entries() {
				p.Aliases[alias.Name()] = alias.Text()
			}
		},
		"markers": func(v config.Value) {
			for _, pair := range v.Items() {
				p.Markers = append(p.Markers, pair.Texts())
				if len(pair.Items()) != 2 {
					pair.Fail(`each is a pair, as in [["<think>", "</think>"]]`)
				}
			}
		},
		"health": func(v config.Value) {
			p.Health = v.Text()
			if !strings.HasPrefix(p.Health, "/") {
				v.Fail("this is not a path such as /health")
			}
		},
	}, "")
	return p
}

func readPatch(v config.Value) *receipt.Patch {
	p := &receipt.Patch{}
	hash := func(to *string) func(config.Value) {
		return func(v config.Value) {
			var isHash bool
			*to, isHash = receipt.Hex(v.Text())
			if !isHash {
				v.Fail("a SHA-256 has 64 hexadecimal digits")
			}
		}
	}
	v.Read(readers{
		"source_sha256": hash(&p.SHA256), "base_source_sha256": hash(&p.BaseSHA256),
		"file":              func(v config.Value) { p.File = v.Text() },
		"base_image_digest": func(v config.Value) { p.BaseImage = v.Text() },
		"upstream_commit":   func(v config.Value) { p.Upstream = v.Text() },
	}, "")
	if !v.Has("source_sha256") {
		v.Fail("a patch needs `source_sha256`, the hash of the patched file")
	}
	return p
}

func ports(v config.Value) (all []int) {
	for _, port := range v.Items() {
		all = append(all, port.Number(1, math.MaxUint16))
	}
	return all
}

func patterns(v config.Value) []string {
	all := v.Texts()
	for _, pattern := range all {
		if _, err := path.Match(pattern, ""); err != nil {
			v.Fail("%.100q is not a pattern such as lib*.so", pattern)
		}
	}
	return all
}

func listsBy(v config.Value, keys []string) map[string][]string {
	lists, read := map[string][]string{}, readers{}
	for _, key := range keys {
		read[key] = func(v config.Value) { lists[key] = patterns(v) }
	}
	v.Read(read, "")
	return lists
}

// named returns an engine's profile, merged with the common one and the user's
// additions. An unknown name gives only the common one.
func (ps Profiles) named(name string) profile {
	p := profile{Files: map[string][]string{}, Aliases: map[string]string{}, Flags: map[string][]string{}}
	for _, more := range []profile{builtIn()[anyEngine], builtIn()[name], ps.own[anyEngine], ps.own[name]} {
		p.extend(more)
	}
	p.Name = name
	return p
}

func (p *profile) extend(more profile) {
	p.Match, p.Packages = append(p.Match, more.Match...), append(p.Packages, more.Packages...)
	p.Libraries, p.Environment = append(p.Libraries, more.Libraries...), append(p.Environment, more.Environment...)
	p.Ignore, p.Secrets = append(p.Ignore, more.Ignore...), append(p.Secrets, more.Secrets...)
	p.Markers = slices.Concat(more.Markers, p.Markers) // the first that fits is taken
	maps.Copy(p.Aliases, more.Aliases)
	for role, globs := range more.Files {
		p.Files[role] = append(p.Files[role], globs...)
	}
	for meaning, flags := range more.Flags {
		p.Flags[meaning] = append(p.Flags[meaning], flags...)
	}
	p.Ports, p.Health, p.Patch = slices.Concat(more.Ports, p.Ports), cmp.Or(more.Health, p.Health), cmp.Or(more.Patch, p.Patch)
	p.Running, p.Waiting = cmp.Or(more.Running, p.Running), cmp.Or(more.Waiting, p.Waiting)
}

// recognise returns the name of the profile that matches one of the words, or "". A user's come first.
func (ps Profiles) recognise(words []string) string {
	for _, profiles := range []map[string]profile{ps.own, builtIn()} {
		for _, name := range slices.Sorted(maps.Keys(profiles)) {
			if name != anyEngine && slices.ContainsFunc(words, func(word string) bool { return matches(profiles[name].Match, path.Base(word)) }) {
				return name
			}
		}
	}
	return ""
}

func matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		ok, _ := path.Match(pattern, name)
		return ok
	})
}

// leading returns the words of a command that may name its engine: those before the first long flag.
func leading(words []string) []string {
	if i := slices.IndexFunc(words, func(word string) bool { return len(word) > 2 && strings.HasPrefix(word, "--") }); i >= 0 {
		return words[:i]
	}
	return words
}
