package library

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/model/hub"
)

// This file reads what publishers put in the names of GGUF files.

var (
	shardPattern = regexp.MustCompile(`^(.*)-(\d{5})-of-(\d{5})$`)
	tagPattern   = regexp.MustCompile(`(?i)^(.*[-._/ ])?([IT]?Q\d(?:_(?:\d|NL|X{0,2}[KSMLP]))*|(?:BF|FP?)(?:16|32)|(?:MX|NV)FP4(?:_MOE)?)([-._/ ].*)?$`)
)

// gguf is one model or projector: a file, or the shards of a split one.
type gguf struct {
	name   string // its path without the shard's number and the extension
	count  int    // how many shards it should have; zero if it is not split
	shards []hub.File
}

func group(files []hub.File) []gguf {
	var all []gguf
	index := map[string]int{}
	for _, f := range slices.SortedFunc(slices.Values(files), func(a, b hub.File) int { return cmp.Compare(a.Path, b.Path) }) {
		if !hub.IsGGUF(f.Path) || strings.HasPrefix(path.Base(f.Path), ".") {
			continue
		}
		g, key := gguf{name: strings.TrimSuffix(f.Path, path.Ext(f.Path))}, f.Path
		if m := shardPattern.FindStringSubmatch(g.name); m != nil {
			g.name, key = m[1], m[1]+"/"+m[3]
			g.count, _ = strconv.Atoi(m[3])
		}
		i, seen := index[key]
		if !seen {
			i, index[key], all = len(all), len(all), append(all, g)
		}
		all[i].shards = append(all[i].shards, f)
	}
	return all
}

func (g gguf) first() string { return g.shards[0].Path }

func (g gguf) has(file string) bool {
	return slices.ContainsFunc(g.shards, func(f hub.File) bool { return f.Path == file })
}

func (g gguf) complete() error {
	for n := 1; n <= g.count; n++ {
		want := fmt.Sprintf("%s-%05d-of-%05d%s", g.name, n, g.count, path.Ext(g.first()))
		if n > len(g.shards) || g.shards[n-1].Path != want {
			return fmt.Errorf("the model is split in %d files, and %s %w", g.count, want, ErrShardMissing)
		}
	}
	return nil
}

func (g gguf) isProjector() bool {
	return strings.Contains(strings.ToLower(path.Base(g.name)), "mmproj")
}

// isModel leaves out projectors and the importance matrices that quantisers publish as GGUF.
func (g gguf) isModel() bool {
	if strings.Contains(strings.ToLower(path.Base(g.name)), "imatrix") && g.tag() == "" {
		return false
	}
	return !g.isProjector()
}

func (g gguf) tag() string { return tagOf(g.name) }

// tagOf returns the last quantisation tag in a name, whole and in upper case, or "".
func tagOf(name string) string {
	m := tagPattern.FindStringSubmatch(name)
	if m == nil {
		return ""
	}
	tag := strings.ToUpper(m[2])
	if bits, ok := strings.CutPrefix(tag, "FP"); ok {
		return "F" + bits
	}
	return tag
}

// family is what is left of a name when all that varies between files of one model is taken out.
// It is empty for a name such as mmproj-model-f16.
func family(name string) string {
	name = path.Base(name)
	if m := tagPattern.FindStringSubmatch(name); m != nil {
		name = m[1] + m[3]
	}
	return strings.Join(slices.DeleteFunc(words(name), func(w string) bool {
		return slices.Contains([]string{"mmproj", "model", "ggml", "gguf", "ud", "i1", "imat", "imatrix"}, w)
	}), "")
}

func words(name string) []string {
	return strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return strings.ContainsRune("-._/ ", r) })
}

// matches takes a tag, or whole words of the name such as UD-Q4_K_XL. Q4_K does not match Q4_K_M.
func (g gguf) matches(want string) bool {
	tag := tagOf(want)
	if tag != "" && tag != g.tag() {
		return false
	}
	spaced := func(s string) string { return " " + strings.Join(words(s), " ") + " " }
	return tag != "" && len(words(want)) == len(words(tag)) || strings.Contains(spaced(g.name), spaced(want))
}
