package inspect

import (
	"cmp"
	_ "embed"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/goccy/go-yaml"

	"drayman/internal/inspect/receipt"
	"drayman/internal/size"
	"drayman/internal/suggest"
	"drayman/internal/textfile"
)

// anyEngine names the profile that the others add to.
const anyEngine = "any"

// profile says which files and flags matter to one engine.
type profile struct {
	Name        string              `yaml:"-"`
	Match       []string            `yaml:"match"`
	Packages    []string            `yaml:"packages"`
	Libraries   []string            `yaml:"libraries"`
	Files       map[string][]string `yaml:"files"` // by role
	Aliases     map[string]string   `yaml:"aliases"`
	Flags       map[string][]string `yaml:"flags"` // by meaning
	Ignore      []string            `yaml:"ignore"`
	Secrets     []string            `yaml:"secrets"`
	Environment []string            `yaml:"environment"`
	Markers     [][]string          `yaml:"markers"`
	Port        int                 `yaml:"port"`
	Health      string              `yaml:"health"`
	Running     string              `yaml:"running"`
	Waiting     string              `yaml:"waiting"`
	Patch       *declaredPatch      `yaml:"patch"`
}

type declaredPatch struct {
	File       string `yaml:"file"`
	SHA256     string `yaml:"source_sha256"`
	BaseSHA256 string `yaml:"base_source_sha256"`
	BaseImage  string `yaml:"base_image_digest"`
	Upstream   string `yaml:"upstream_commit"`
}

var (
	// flagRoles are the meanings of flags that name files, in the order in which they are read.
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
	profiles, err := parseProfiles(builtInText)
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
	own, err := parseProfiles(text)
	if err != nil {
		return Profiles{}, fmt.Errorf("%s: %w; docs/inspect.md has the keys of a profile", name, err)
	}
	return Profiles{own}, nil
}

func parseProfiles(text []byte) (map[string]profile, error) {
	var file struct {
		Version int                `yaml:"version"`
		Engines map[string]profile `yaml:"engines"`
	}
	if err := yaml.UnmarshalWithOptions(text, &file, yaml.Strict()); err != nil {
		return nil, fmt.Errorf("%s", yaml.FormatError(err, false, false))
	}
	if file.Version > 1 {
		return nil, fmt.Errorf("it has version %d, and this drayman reads version 1", file.Version)
	}
	profiles := map[string]profile{}
	for _, name := range slices.Sorted(maps.Keys(file.Engines)) {
		p := file.Engines[name]
		if err := p.check(); err != nil {
			return nil, fmt.Errorf("engines.%s.%w", name, err)
		}
		profiles[strings.ToLower(name)] = p
	}
	return profiles, nil
}

func (p profile) check() error {
	patterns := slices.Concat(p.Match, p.Libraries, p.Environment)
	for role, globs := range p.Files {
		if !slices.Contains(fileRoles, role) {
			return fmt.Errorf("files: there is no role %q%s", role, suggest.Hint(role, fileRoles))
		}
		patterns = append(patterns, globs...)
	}
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("%q is not a pattern such as lib*.so", pattern)
		}
	}
	for meaning := range p.Flags {
		if !slices.Contains(meanings, meaning) {
			return fmt.Errorf("flags: there is no meaning %q%s", meaning, suggest.Hint(meaning, meanings))
		}
	}
	if slices.ContainsFunc(p.Markers, func(pair []string) bool { return len(pair) != 2 }) {
		return fmt.Errorf("markers: each is a pair, such as %s", `["<think>", "</think>"]`)
	}
	if p.Health != "" && !strings.HasPrefix(p.Health, "/") {
		return fmt.Errorf("health: %q is not a path such as /health", p.Health)
	}
	if p.Patch != nil {
		var isHash, baseIsHash bool
		p.Patch.SHA256, isHash = receipt.Hex(p.Patch.SHA256)
		p.Patch.BaseSHA256, baseIsHash = receipt.Hex(p.Patch.BaseSHA256)
		if !isHash || !baseIsHash && p.Patch.BaseSHA256 != "" {
			return fmt.Errorf("patch: source_sha256, and base_source_sha256 if it is given, must have %d hexadecimal digits", 64)
		}
	}
	return nil
}

// named returns a profile with all that adds to it. Any other name gives the one of an engine that is not known.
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
	p.Port, p.Health, p.Patch = cmp.Or(more.Port, p.Port), cmp.Or(more.Health, p.Health), cmp.Or(more.Patch, p.Patch)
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
