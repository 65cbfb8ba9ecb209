package campaign

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"drayman/internal/config"
	"drayman/internal/model/hub"
	"drayman/internal/text/textfile"
	"drayman/internal/tools/campaign/screen"
)

// DefaultFile is the campaign file of a command that names none.
const DefaultFile = "campaign.yaml"

const (
	maxFile      = 1 << 20
	maxList      = 64 << 20
	maxCount     = 10_000_000
	defaultLimit = 100
)

type keys = map[string]func(config.Value)

// File is a campaign file.
type File struct {
	Name    string
	Sources []Source
	Policy  Policy
	Targets []Settings
	Tables  *screen.Tables
	// Edition is a hash of the file's contents as parsed. An agent sends only the
	// intents that its own edition asked for.
	Edition string
}

// Source is one entry of `sources`: a model, a list of them or a search.
type Source struct {
	Model  *hub.Source
	List   string // the list file's contents, already validated
	Dir    string // where the list's relative paths start
	Search *hub.Query
}

// named yields the models that a source names.
func (s Source) named() iter.Seq[hub.Source] {
	return func(yield func(hub.Source) bool) {
		if s.Model != nil {
			yield(*s.Model)
		}
		for _, text := range listed(s.List) {
			if src, err := parseSource(s.Dir, text); err == nil && !yield(src) {
				return
			}
		}
	}
}

// listed yields the lines of a list with their numbers, without comments and
// blank lines.
func listed(list string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		number := 0
		for line := range strings.Lines(list) {
			number++
			line, _, _ = strings.Cut(strings.ReplaceAll(line, "\t#", " #"), " #")
			line = strings.TrimSpace(line)
			if line != "" && line[0] != '#' && !yield(number, line) {
				return
			}
		}
	}
}

// parseSource parses a model's source, resolving a relative path against dir.
func parseSource(dir, text string) (hub.Source, error) {
	if beside := filepath.Join(dir, text); !filepath.IsAbs(text) && text != "" {
		if _, err := os.Lstat(beside); err == nil {
			return hub.Source{Path: beside}, nil
		}
	}
	src, err := hub.Parse(text)
	if err == nil && src.Local() && !filepath.IsAbs(src.Path) {
		src.Path = filepath.Join(dir, src.Path)
	}
	return src, err
}

// Load reads a campaign file, with the lists and tables that it names. It reads no token.
func Load(path string) (*File, error) {
	data, err := textfile.Read(path, maxFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the campaign file %s does not exist: name one, or write one as `drayman campaign --help` shows", path)
	} else if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	f := &File{Name: strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), Policy: DefaultPolicy()}
	root, err := config.ParseDocument(path, data)
	if err != nil {
		return nil, err
	}
	f.read(root, dir)
	if root.Err() != nil {
		return nil, root.Err()
	}
	f.Edition = digest(f.Name, f.Sources, f.Policy, f.Targets)[:16]
	return f, nil
}

func (f *File) read(root config.Value, dir string) {
	var tables []string
	var targets []config.Value
	root.Read(keys{
		"name":   func(v config.Value) { f.Name = v.Text() },
		"policy": f.Policy.read,
		"sources": func(v config.Value) {
			for _, item := range v.Items() {
				f.Sources = append(f.Sources, readSource(item, dir))
			}
		},
		"tables": func(v config.Value) {
			for _, item := range v.Items() {
				tables = append(tables, item.Path())
			}
		},
		"targets": func(v config.Value) {
			if v.IsMapping() || v.IsEmpty() {
				targets = v.Entries()
			} else {
				f.Targets = readKinds(v)
			}
		},
	}, "in the campaign file")
	if len(f.Sources) == 0 {
		root.Fail("the campaign has no models: add `sources`, such as `sources: [hf:ORG/REPO]`")
	}
	var err error
	f.Tables, err = screen.LoadTables(tables...)
	if err != nil {
		root.Fail("tables: %v", err)
	}
	for _, v := range targets {
		t := readTarget(v, f.Tables)
		if n := slices.IndexFunc(f.Targets, t.repeats); n >= 0 {
			v.Fail("target %q has the same config as %q: keep one of the two", t.Name, f.Targets[n].Name)
		}
		f.Targets = append(f.Targets, t)
	}
	if len(f.Targets) == 0 {
		f.Targets = []Settings{localTarget(KindLocal)}
	}
}

func readSource(v config.Value, dir string) (s Source) {
	if !v.IsMapping() {
		if text := v.Text(); text != "" {
			src, err := parseSource(dir, text)
			s.Model = &src
			if err != nil {
				v.Fail("%v", err)
			}
		}
		return s
	}
	if v.Has("list") {
		v.Read(keys{"list": func(v config.Value) { s = readList(v) }}, "beside list")
		return s
	}
	q := &hub.Query{Limit: defaultLimit}
	text := func(into *string) func(config.Value) { return func(v config.Value) { *into = v.Text() } }
	v.Read(keys{
		"list": func(config.Value) {},
		"search": func(v config.Value) {
			q.Hub = choose(v, "hub", map[string]hub.Name{"hf": hub.HuggingFace, "huggingface": hub.HuggingFace, "modelscope": hub.ModelScope})
		},
		"text": text(&q.Text), "author": text(&q.Author), "task": text(&q.Task), "library": text(&q.Library),
		"license": text(&q.License), "model_type": text(&q.Type), "sort": text(&q.Sort),
		"tags":    func(v config.Value) { q.Tags = v.Texts() },
		"ungated": func(v config.Value) { q.Ungated = v.Bool() },
		"limit":   func(v config.Value) { q.Limit = v.Number(1, maxCount) },
	}, "in a source")
	if !v.Has("search") {
		v.Fail("a source is a model such as hf:ORG/REPO (no space after the colon), `list: FILE`, `search: hf` or `search: modelscope`")
	} else if err := q.Check(); err != nil && q.Hub != "" {
		v.Fail("%v", err)
	}
	return Source{Search: q}
}

func readList(v config.Value) Source {
	path := v.Path()
	data, err := textfile.Read(path, maxList)
	if err != nil {
		v.Fail("list: %v", err)
	}
	s := Source{List: string(data), Dir: filepath.Dir(path)}
	for number, text := range listed(s.List) {
		if _, err := parseSource(s.Dir, text); err != nil {
			v.Fail("%s:%d: %v", path, number, err)
			break
		}
	}
	return s
}

func (p *Policy) read(v config.Value) {
	v.Read(keys{
		"min_age":  func(v config.Value) { p.MinAge = v.Duration() },
		"max_age":  func(v config.Value) { p.MaxAge = v.Duration() },
		"min_size": func(v config.Value) { p.MinSize = v.Bytes(0) },
		"max_size": func(v config.Value) { p.MaxSize = v.Bytes(1) },
		"tasks":    func(v config.Value) { p.Tasks = v.Texts() },
		"unknown": func(v config.Value) {
			p.SkipUnknown = choose(v, "choice", map[string]bool{"submit": false, "skip": true})
		},
		"max_tasks":               func(v config.Value) { p.MaxTasks = v.Number(1, maxCount) },
		"max_submissions_per_day": func(v config.Value) { p.MaxPerDay = v.Number(1, maxCount) },
		"backoff":                 func(v config.Value) { p.Backoff = v.Duration() },
		"max_backoff":             func(v config.Value) { p.MaxBackoff = v.Duration() },
		"poll":                    func(v config.Value) { p.Poll = v.Duration() },
		"rescan":                  func(v config.Value) { p.Rescan = v.Duration() },
	}, "in policy")
	for n, task := range p.Tasks {
		p.Tasks[n] = strings.ToLower(task)
	}
	switch {
	case p.MaxAge > 0 && p.MinAge > p.MaxAge:
		v.Fail("min_age is above max_age, so no model would do")
	case p.MaxSize > 0 && p.MinSize > p.MaxSize:
		v.Fail("min_size is above max_size, so no model would do")
	case p.MaxBackoff > 0 && p.Backoff > p.MaxBackoff:
		v.Fail("backoff is above max_backoff (%s): raise that too", p.MaxBackoff)
	}
}
