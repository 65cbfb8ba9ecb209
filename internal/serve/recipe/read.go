package recipe

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"drayman/internal/config"
	"drayman/internal/text/textfile"
)

const (
	maxFile     = 1 << 20
	databaseDir = "examples/configs/database"
	indexName   = "lookup.yaml"
	foreign     = "this is neither TensorRT-LLM's lookup.yaml, a list of rows that start with `- model:`, nor a recipe, which has `" + versionKey + "`: check that it is the right file"
)

var (
	jsonStart   = regexp.MustCompile(`^\s*(\[\s*)?\{\s*"`)
	danglingKey = regexp.MustCompile(`^[\s-]*[\w-]+: *$`)
	listItem    = regexp.MustCompile(`(?m)^\s*-(\s|$)`) // in a title, it is a row that lost its colon
	fence       = regexp.MustCompile("(?m)^```\\w* *$") // around text that was copied from Markdown
	anyKey      = regexp.MustCompile(`\b(model|config_path|` + versionKey + `)["']?:`)
)

// Source is a file of recipes: drayman's own, or an index of TensorRT-LLM's.
type Source struct {
	Path  string // of the file, or of a folder with indexes; "-" is Stdin
	Stdin io.Reader
	Root  string // where config_path starts; empty looks around the file
}

// Read returns the source's recipes, with the config files that are at hand, and notes on rows that it
// left out. If anything is wrong, it returns none.
func (c Catalog) Read(s Source) (all []Recipe, notes []string, err error) {
	for _, file := range s.Files() {
		s.Path = file
		read, more, err := c.readFile(s)
		if err != nil {
			return nil, nil, err
		}
		// Of two indexes that have the same row, the later one wins.
		all = slices.DeleteFunc(all, func(r Recipe) bool {
			return slices.ContainsFunc(read, func(later Recipe) bool { return later.ID == r.ID })
		})
		all, notes = append(all, read...), append(notes, more...)
	}
	return all, notes, nil
}

// Files returns the files that the source stands for. For a checkout, or a folder on the way from
// there to its indexes, that is every index.
func (s Source) Files() (files []string) {
	for _, pattern := range []string{"", "*", "configs/*", "examples/configs/*"} {
		found, _ := fs.Glob(os.DirFS(s.Path), path.Join(pattern, indexName)) // the pattern is valid
		for _, name := range found {
			files = append(files, filepath.Join(s.Path, name))
		}
	}
	if len(files) == 0 || s.Path == "-" {
		return []string{s.Path}
	}
	return files
}

func (c Catalog) readFile(s Source) (all []Recipe, notes []string, err error) {
	name, text, err := s.text()
	if err != nil {
		return nil, nil, err
	}
	all, notes, err = c.parse(name, text)
	if err != nil {
		return nil, nil, err
	}
	var failures []error
	for i, r := range all {
		for _, place := range s.places(name, r.ConfigPath) {
			if !all[i].LacksConfig() {
				break
			}
			all[i], err = r.withConfig(place[0], place[1])
			if err != nil {
				failures = append(failures, err)
				break
			}
		}
	}
	if len(failures) > 0 {
		return nil, nil, errors.Join(failures[:min(len(failures), 10)]...)
	}
	return all, notes, nil
}

func (s Source) text() (name string, text []byte, err error) {
	if info, err := os.Stat(s.Root); s.Root != "" && (err != nil || !info.IsDir()) {
		return "", nil, fmt.Errorf("%s is not a folder: --root takes a checkout of TensorRT-LLM", s.Root)
	}
	if s.Path == "-" {
		text, err = textfile.ReadFrom("stdin", s.Stdin, maxFile)
		return "stdin", text, err
	}
	text, err = textfile.Read(s.Path, maxFile)
	return s.Path, text, err
}

// places returns where a config file may be, each as a folder and a path in it.
func (s Source) places(file, configPath string) [][2]string {
	if s.Root != "" {
		return [][2]string{{s.Root, configPath}}
	}
	dir := filepath.Dir(file)
	places := [][2]string{{dir, configPath}, {dir, strings.TrimPrefix(configPath, databaseDir+"/")}}
	if whole, err := filepath.Abs(dir); err == nil && strings.HasSuffix(filepath.Dir(whole), "/"+path.Dir(databaseDir)) {
		places = slices.Insert(places, 0, [2]string{filepath.Join(dir, "..", "..", ".."), configPath})
	}
	return places
}

// parse reads the text of a file.
func (c Catalog) parse(name string, text []byte) ([]Recipe, []string, error) {
	text = fence.ReplaceAll(text, nil)
	if rows := textfile.Untitled(text, ":[{"); flatForm.Match(rows) && !listItem.Match(text[:len(text)-len(bytes.TrimLeft(rows, "\n"))]) {
		text = rows
	}
	if jsonStart.Match(text) { // YAML takes JSON too, but says less of what is wrong with it
		if err := textfile.DecodeJSON(name, text, new(json.RawMessage)); err != nil {
			return nil, nil, err
		}
	}
	text, origins := unflatten(text)
	root, err := config.ParseDocument(name, text)
	p := parser{origins: origins, models: map[string]string{}, lines: map[string]int{}}
	for _, r := range c.all {
		p.models[r.ID] = r.Model
	}
	if problems, ok := errors.AsType[config.Errors](err); ok {
		explain(&problems[0], text)
	} else if err == nil {
		p.document(root)
		checkEnd(root, text)
		err = root.Err()
	}
	if problems, ok := errors.AsType[config.Errors](err); ok {
		return nil, nil, origins.restore(problems[:min(len(problems), 10)])
	}
	return p.all, p.notes, err
}

// checkEnd refuses a file that stops right after a key. YAML takes that for an empty value.
func checkEnd(root config.Value, text []byte) {
	if last := text[bytes.LastIndexByte(text, '\n')+1:]; root.Err() == nil && danglingKey.Match(last) {
		root.FailOnLine(bytes.Count(text, []byte("\n"))+1, "the file ends before this key's value (was it truncated?)")
	}
}

// explain gives a fault in a file's syntax its likely cause.
func explain(p *config.Problem, text []byte) {
	if !anyKey.Match(text) {
		p.Message = foreign
	} else if !bytes.HasSuffix(text, []byte("\n")) && p.Line > bytes.Count(text, []byte("\n")) && strings.HasPrefix(p.Message, "not valid YAML") {
		p.Message = "not valid YAML: the file ends in the middle of this line (was it truncated?)"
	}
}

// parser reads one file's recipes.
type parser struct {
	origins origins
	models  map[string]string // by id, in the catalog and in the file so far
	lines   map[string]int    // by id
	all     []Recipe
	notes   []string
}

func (p *parser) document(root config.Value) {
	rows := root.Items()
	if !slices.ContainsFunc(rows, func(row config.Value) bool {
		return has(row, versionKey) || root.IsList() && has(row, "model", "config_path")
	}) {
		if has(root, "engine") && has(root, "model") {
			root.Fail("a recipe needs `%s: %d`", versionKey, Version)
		} else {
			root.Fail("%s", foreign)
		}
		return
	}
	for i, row := range rows {
		r, keep := Recipe{Version: Version, Origin: Imported}, true
		at := place{row, fmt.Sprintf("row %d", i+1), i == len(rows)-1}
		switch {
		case !row.IsMapping():
			row.Fail("%s must hold `key: value` entries%s", at.name, at.doubt())
			continue
		case has(row, versionKey):
			if !root.IsList() {
				at.name = "the recipe"
			}
			readOwn(at, &r)
		default:
			keep = readRow(at, &r)
			if !keep {
				p.notes = append(p.notes, fmt.Sprintf("%s, %s, is for disaggregated serving, and was left out", at.name, path.Base(r.ConfigPath)))
			}
		}
		if keep {
			p.add(at, r)
		}
	}
}

func (p *parser) add(at place, r Recipe) {
	if r.Model == "" {
		return // which has been reported
	}
	// Two organisations may have a model of one name.
	if _, named := at.Get("id"); !named && cmp.Or(p.models[r.ID], r.Model) != r.Model {
		r.ID = slug(path.Dir(r.Model)) + "-" + r.ID
	}
	if line, ok := p.lines[r.ID]; ok {
		at.Fail("%s is a duplicate of %s, at line %d: remove one, or tell them apart by `profile` (or, in a recipe, by `id`)", at.name, r.ID, line)
	}
	p.lines[r.ID], _ = p.origins.of(at.Line(), 1)
	p.models[r.ID], p.all = r.Model, append(p.all, r)
}

func has(v config.Value, anyOf ...string) bool {
	return slices.ContainsFunc(anyOf, func(key string) bool { _, ok := v.Get(key); return ok })
}

// place is one recipe of a file.
type place struct {
	config.Value
	name string
	last bool // the file may have been cut here
}

func (at place) doubt() string {
	if at.last {
		return " (was the file truncated?)"
	}
	return ""
}

// read hands the keys to their readers, and requires some of them.
func (at place) read(readers map[string]func(config.Value), required ...string) {
	missing := slices.Clone(required)
	for _, key := range required {
		read := readers[key]
		readers[key] = func(v config.Value) {
			missing = slices.DeleteFunc(missing, func(k string) bool { return k == key })
			read(v)
		}
	}
	at.Read(readers, "in "+at.name)
	if len(missing) > 0 {
		at.Fail("%s lacks %s%s", at.name, strings.Join(missing, ", "), at.doubt())
	}
}

// failAt notes a problem at a key, or at the recipe if it lacks that.
func (at place) failAt(key, format string, args ...any) {
	if v, ok := at.Get(key); ok {
		v.Fail(format, args...)
	} else {
		at.Fail(format, args...)
	}
}
