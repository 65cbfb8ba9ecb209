package main

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var repository = os.DirFS("../..")

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := fs.ReadFile(repository, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestGeneratedPagesAreCurrent(t *testing.T) {
	generated, err := pages()
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range generated {
		if diff := cmp.Diff(read(t, path.Join(folder, name)), want); diff != "" {
			t.Errorf("%s is stale; run `make docs` (-committed +generated):\n%s", name, diff)
		}
	}
}

var (
	fencedCode = regexp.MustCompile("(?ms)^```.*?^```")
	heading    = regexp.MustCompile(`(?m)^#+ (.*)$`)
	link       = regexp.MustCompile(`\]\(([^)\s]+)\)`)
)

// matches returns the first group of each match in a page, outside its code blocks.
func matches(t *testing.T, pattern *regexp.Regexp, page string) []string {
	t.Helper()
	var found []string
	for _, match := range pattern.FindAllStringSubmatch(fencedCode.ReplaceAllString(read(t, page), ""), -1) {
		found = append(found, match[1])
	}
	return found
}

func TestLinksResolve(t *testing.T) {
	var all []string
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		names, _ := fs.Glob(repository, pattern) // The patterns are valid.
		if len(names) == 0 {
			t.Fatalf("no page matches %s", pattern)
		}
		all = append(all, names...)
	}
	linked := map[string]bool{"README.md": true}
	for _, page := range all {
		for _, target := range matches(t, link, page) {
			if strings.Contains(target, "://") {
				continue
			}
			file, fragment, _ := strings.Cut(target, "#")
			if file == "" {
				file = page
			} else {
				file = path.Join(path.Dir(page), file)
				linked[file] = true
			}
			if _, err := fs.Stat(repository, file); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, target)
				continue
			}
			isTarget := func(title string) bool { return anchor(title) == fragment }
			if fragment != "" && !slices.ContainsFunc(matches(t, heading, file), isTarget) {
				t.Errorf("%s links to %s, but that page has no such heading", page, target)
			}
		}
	}
	for _, page := range all {
		if !linked[page] {
			t.Errorf("no page links to %s", page)
		}
	}
}
