package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"drayman/internal/core/launch"
)

// FromSources returns the defaults with one model for each source.
func FromSources(sources []string) (*Config, error) {
	c, err := Load("")
	if err != nil {
		return nil, err
	}
	return c.WithSources(sources)
}

// WithSources returns a copy of c that also serves the sources, each under a short name, with the
// source as typed and its ORG/REPO as aliases. The first is hot. Local paths start at the current folder.
func (c *Config) WithSources(sources []string) (*Config, error) {
	dir, err := os.Getwd()
	if err != nil {
		return nil, fmt.Errorf("finding the current folder: %w", err)
	}
	out, taken := c.extensible()
	var seen []string
	for i, typed := range sources {
		if strings.TrimSpace(typed) == "" || hasControl(typed) {
			return nil, fmt.Errorf("%q is not a source: give hf:ORG/REPO, modelscope:ORG/REPO or a path", typed)
		}
		source, err := locate(dir, typed)
		if err != nil {
			return nil, err
		}
		if slices.Contains(seen, source) {
			continue
		}
		seen = append(seen, source)
		m := newModel(FreeName(source, taken), dir)
		m.Source, m.Engine, m.Hot, taken[m.Name] = source, launch.LlamaCpp, i == 0, true
		repo, _ := repository(source)
		for _, alias := range []string{typed, repo} {
			if _, class := c.SplitClass(alias); alias != "" && class == "" && !taken[alias] && !strings.ContainsAny(alias, "*?") {
				m.Aliases, taken[alias] = append(m.Aliases, alias), true
			}
		}
		out.Models[m.Name] = m
	}
	out.aliases = indexAliases(out.Models)
	return out, nil
}

var (
	hubPrefix  = regexp.MustCompile(`^(?i:hf:|modelscope:|(https?://)?(www\.)?(huggingface\.co|hf\.co|modelscope\.cn)/)/*`)
	repoPrefix = regexp.MustCompile(`^[^/:@?#]+(/[^/:@?#]+)?`)
	ggufSuffix = regexp.MustCompile(`([-_.]gguf)?(-\d{5}-of-\d{5})?(\.gguf)?$`)
)

// OnHub reports whether a source begins with the name or the address of a hub. It never looks at the disk.
func OnHub(source string) bool {
	_, ok := cutHub(source)
	return ok
}

// cutHub returns what follows the name of a hub.
func cutHub(source string) (rest string, ok bool) {
	prefix := hubPrefix.FindString(source)
	if prefix == "" {
		return "", false
	}
	return source[len(prefix):], true
}

// locate leaves a hub's source alone, whose syntax is the hub's business, and makes a path absolute.
func locate(dir, source string) (string, error) {
	if _, ok := cutHub(source); ok {
		return source, nil
	}
	if strings.Contains(source, "://") {
		return "", errors.New("an address must be on huggingface.co or modelscope.cn: download the file and give its path, or use url for a server")
	}
	return absolute(dir, source)
}

// repository returns the ORG/REPO of a hub's source, and what follows it.
func repository(source string) (repo, rest string) {
	rest, ok := cutHub(source)
	if !ok {
		return "", ""
	}
	if strings.Contains(source, "modelscope.cn/") {
		rest = strings.TrimPrefix(rest, "models/")
	}
	repo = repoPrefix.FindString(rest)
	return repo, rest[len(repo):]
}

// FreeName returns a short name for a source that is not among the taken ones.
// It tells two sources of one repository apart by their quantisation, and else by a number.
func FreeName(source string, taken map[string]bool) string {
	repo, rest := repository(source)
	base := cmp.Or(shortName(path.Base(cmp.Or(repo, source))), "model")
	name := base
	if _, quant, _ := strings.Cut(rest, ":"); taken[name] && shortName(quant) != "" {
		name = base + "-" + strings.TrimPrefix(shortName(quant), base+"-")
	}
	for n := 2; taken[name]; n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	return name
}

func shortName(name string) string {
	name = ggufSuffix.ReplaceAllString(strings.ToLower(name), "")
	return strings.Trim(strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || r == '.' || r == '_' {
			return r
		}
		return '-'
	}, name), "-.")
}
