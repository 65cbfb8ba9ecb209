package library

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"drayman/internal/model/convert"
	"drayman/internal/model/hub"
	"drayman/internal/text/phrase"
	"drayman/internal/text/suggest"
)

// The order of preference when a source names no tag: Q4_K_M, then similar quantisations, then larger files, and last
// those that lose much quality.
const (
	modelOrder = "Q4_K_M Q4_K_XL Q4_K_L Q4_K Q4_K_S IQ4_NL IQ4_XS MXFP4 MXFP4_MOE Q5_K_M Q5_K_XL Q5_K_S Q4_0 Q4_1 Q5_0 Q5_1 " +
		"Q6_K Q8_0 F16 BF16 F32 Q3_K_XL Q3_K_L Q3_K_M IQ3_M Q3_K_S"
	projectorOrder = "F16 BF16 Q8_0 F32"
)

// choice is the files that a source means.
type choice struct {
	files     []hub.File // the shards of a GGUF, or what a conversion reads
	projector []hub.File
	convert   bool
}

// choose picks among the files of a repository or folder.
func choose(files []hub.File, src hub.Source, r role) (choice, error) {
	if r == asFolder {
		return chooseFolder(files, src.Select)
	}
	all := group(files)
	fits, order := gguf.isModel, modelOrder
	if r == asProjector {
		fits, order = gguf.isProjector, projectorOrder
	}
	var g gguf
	var err error
	switch candidates := filter(all, fits); {
	case hub.IsGGUF(src.Select):
		g, err = byFile(all, src.Select)
		if err == nil && r == asModel && g.isProjector() {
			err = fmt.Errorf("%s is a projector; name the model, and its projector comes along", src.Select)
		}
	case len(candidates) > 0:
		g, err = byTag(candidates, src, order)
	case r == asProjector:
		err = errors.New("there is no projector (mmproj) here; name its file")
	case len(Singles(files)) > 0 && (hub.IsWeights(src.Select) || !slices.ContainsFunc(paths(files), isSafetensors)):
		return chooseSingle(files, src.Select)
	default:
		return toConvert(files, src.Select)
	}
	if err == nil {
		err = g.complete()
	}
	if err != nil || r == asProjector {
		return choice{files: g.shards}, err
	}
	return choice{files: g.shards, projector: projectorFor(g, all, !src.Local())}, nil
}

func byFile(all []gguf, name string) (gguf, error) {
	found := filter(all, func(g gguf) bool { return g.has(name) })
	if len(found) == 0 {
		found = filter(all, func(g gguf) bool {
			return strings.EqualFold(g.first(), name) || strings.EqualFold(path.Base(g.first()), name)
		})
	}
	if len(found) != 1 {
		names := each(all, gguf.first)
		return gguf{}, fmt.Errorf("there is no file %s%s; its GGUF files: %s", name, suggest.Hint(name, names), some(names))
	}
	return found[0], nil
}

func byTag(all []gguf, src hub.Source, order string) (gguf, error) {
	found, err := ofOneModel(all, src)
	if err != nil {
		return gguf{}, err
	}
	return best(found, order), nil
}

// ofOneModel returns the files that match the source. It fails unless they are all quantisations of one model.
func ofOneModel(all []gguf, src hub.Source) ([]gguf, error) {
	found := all
	if src.Select != "" {
		found = filter(all, func(g gguf) bool { return g.matches(src.Select) })
	}
	if len(found) == 0 {
		tags := each(all, func(g gguf) string { return cmp.Or(g.tag(), g.first()) })
		return nil, fmt.Errorf("there is no %s%s; choose one of: %s", src.Select, suggest.Hint(src.Select, tags), some(tags))
	}
	// Draft models and adapters lie beside the model that the repository is named for.
	own := family(cmp.Or(src.Repo, src.Path))
	found = prefer(found, func(g gguf) bool { return family(g.name) == own })
	if len(families(found)) > 1 { // a tag that is not known passes for part of a name
		found = prefer(found, func(g gguf) bool { return g.tag() != "" })
	}
	if len(families(found)) > 1 {
		return nil, fmt.Errorf("%w; put one of these after a colon: %s", ErrSeveral, some(each(found, gguf.first)))
	}
	return found, nil
}

// best picks among files of one model: by the order of tags, then unsplit, then the plainest name.
func best(found []gguf, order string) gguf {
	tags := strings.Fields(order)
	rank := func(g gguf) int {
		if i := slices.Index(tags, g.tag()); i >= 0 {
			return i
		}
		return len(tags)
	}
	return slices.MinFunc(prefer(found, func(g gguf) bool { return g.complete() == nil }), func(a, b gguf) int {
		return cmp.Or(rank(a)-rank(b), a.count-b.count, len(a.name)-len(b.name))
	})
}

// projectorFor returns the projector that clearly belongs to model: one with the model's name, or an unnamed one if
// there is no other model. In a hub repository, unlike a local folder, a sole projector is accepted under any name
// that is not another model's.
func projectorFor(model gguf, all []gguf, repository bool) []hub.File {
	projectors := filter(all, func(g gguf) bool { return g.isProjector() && g.complete() == nil })
	if len(projectors) == 0 || model.isProjector() {
		return nil
	}
	projectors = prefer(projectors, func(g gguf) bool { return path.Dir(g.name) == path.Dir(model.name) })
	own, models := family(model.name), families(filter(all, gguf.isModel))
	found := filter(projectors, func(g gguf) bool { return own != "" && family(g.name) == own })
	if names := families(projectors); len(found) == 0 && len(names) == 1 {
		sole := names[0]
		if sole == "" && len(models) == 1 || repository && (sole == "" || !slices.Contains(models, sole)) {
			found = projectors
		}
	}
	if len(found) == 0 {
		return nil
	}
	return best(found, projectorOrder).shards
}

func toConvert(files []hub.File, tag string) (choice, error) {
	names := paths(files)
	switch {
	case !slices.ContainsFunc(names, isSafetensors):
		return choice{}, errors.New("there is neither a GGUF nor a safetensors file here; look for a GGUF edition of the model")
	case !slices.Contains(names, configFile):
		return choice{}, errors.New("there is no GGUF here, and no config.json to convert the safetensors by; look for a GGUF edition of the model")
	case tag != "" && !slices.Contains(convert.Types, strings.ToUpper(tag)):
		return choice{}, fmt.Errorf("there is no GGUF here, and safetensors convert only to %s; choose one of those, or find %s in a GGUF edition of the model",
			strings.Join(convert.Types, ", "), tag)
	}
	needed := convert.Needed(names)
	inputs := filter(files, func(f hub.File) bool { return f.Path == configFile || slices.Contains(needed, f.Path) })
	slices.SortFunc(inputs, func(a, b hub.File) int { return cmp.Or(cmp.Compare(a.Size, b.Size), cmp.Compare(a.Path, b.Path)) })
	return choice{files: inputs, convert: true}, nil
}

func isSafetensors(name string) bool { return strings.HasSuffix(name, ".safetensors") }

func paths(files []hub.File) []string { return each(files, func(f hub.File) string { return f.Path }) }

func families(all []gguf) []string { return each(all, func(g gguf) string { return family(g.name) }) }

func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(v T) bool { return !keep(v) })
}

// prefer filters, unless that would leave nothing.
func prefer(all []gguf, keep func(gguf) bool) []gguf {
	if kept := filter(all, keep); len(kept) > 0 {
		return kept
	}
	return all
}

// each returns the distinct names of all, sorted.
func each[T any](all []T, name func(T) string) []string {
	names := make([]string, len(all))
	for i, v := range all {
		names[i] = name(v)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func some(names []string) string { return cmp.Or(phrase.Some(names, 40), "none") }
