package screen

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/hub"
)

// option is one set of a model's files that a target could be given.
type option struct {
	Verdict   // what is known of it before it is judged
	outline   plan.Outline
	projector int64
	tensors   *Tensors // nil for a GGUF
}

// Judge gives the verdict on a model for a target. It is pure.
func (t *Tables) Judge(f Facts, target Target) Verdict {
	var v Verdict
	switch {
	case f.Problem != nil:
		v = f.Problem.verdict()
		if f.Problem.Code == Gated && target.Machine == nil {
			v.Answer = Unknown // the target may have the access that this machine lacks
		}
		return v
	case target.Machine != nil:
		v = judgeHere(f, target)
	default:
		v = t.judgeOnCard(f, target)
	}
	if v.Answer == Plausible && draftName.MatchString(f.Source) {
		return v.doubt(Draft, "its name is that of a speculative draft, although its files do not show it")
	}
	return v
}

var draftName = regexp.MustCompile(`(?i)[-_./](dspark|dflash|eagle3)([-_.@:][^/]*)?$`)

func (p *Problem) verdict() Verdict {
	if p.Code == Ambiguous {
		return Verdict{Answer: Unknown, Code: p.Code, Reason: p.Reason}
	}
	return Verdict{Answer: No, Code: p.Code, Reason: p.Reason}
}

func (v Verdict) say(answer Answer, code Code, format string, args ...any) Verdict {
	v.Answer, v.Code, v.Reason = answer, code, OneLine(fmt.Sprintf(format, args...))
	return v
}

// doubt turns a plausible verdict into an unknown one, and leaves any other.
func (v Verdict) doubt(code Code, format string, args ...any) Verdict {
	if v.Answer != Plausible {
		return v
	}
	return v.say(Unknown, code, format, args...)
}

// pinned returns a source that names the model's files at the revision that was
// read.
func (f Facts) pinned(file string) string {
	repo := f.Info.Source()
	if repo.Local() {
		if folder, _, _ := strings.Cut(f.Source, ":"); file != "" && !strings.HasSuffix(f.Source, "/"+file) {
			return folder + ":" + file
		}
		return f.Source
	}
	asked, _ := hub.Parse(f.Source) // it was parsed before, and a hub's source is parsed without the disk
	repo.Revision, repo.Select = cmp.Or(f.Info.Commit, asked.Revision), cmp.Or(file, asked.Select)
	return repo.String()
}

// ggufOptions returns the editions, the preferred one first.
func (f Facts) ggufOptions() []option {
	options := make([]option, len(f.GGUF.Editions))
	for i, e := range f.GGUF.Editions {
		o := f.GGUF.Outline.Scaled(float64(e.Bytes) / float64(max(1, f.GGUF.Editions[0].Bytes)))
		options[i] = option{outline: o, projector: e.Projector, Verdict: Verdict{
			Format: strings.TrimSuffix(formatGGUF+"/"+e.Tag, "/"), File: e.File, Source: f.pinned(e.File), Kind: o.Kind,
			DownloadBytes: e.Bytes + e.Projector, WeightBytes: o.Weights() + e.Projector,
		}}
	}
	return options
}

// tensorOption returns the option of loading the model with floats of the given
// width. A quantised model keeps its size.
func (f Facts) tensorOption(bits float64) option {
	t, factor := f.Tensors, 1.0
	if t.Bits > 0 {
		factor = bits / float64(t.Bits)
	}
	return option{outline: t.Outline.Scaled(factor), tensors: t, Verdict: Verdict{
		Format: t.Format, Source: f.pinned(""), Kind: t.Kind, DownloadBytes: t.Bytes, WeightBytes: int64(float64(t.Bytes) * factor),
	}}
}

// choose returns the verdict on the first option with the best answer. If all
// are refused, it prefers the smallest of those that are too large.
func choose(options []option, judge func(option) Verdict) Verdict {
	if len(options) == 0 {
		return Verdict{}.say(No, NoWeights, "it has no weights")
	}
	var verdicts []Verdict
	for _, o := range options {
		v := judge(o)
		if v.Answer == Plausible {
			return v
		}
		verdicts = append(verdicts, v)
	}
	if i := slices.IndexFunc(verdicts, func(v Verdict) bool { return v.Answer == Unknown }); i >= 0 {
		return verdicts[i]
	}
	if large := slices.DeleteFunc(slices.Clone(verdicts), func(v Verdict) bool { return v.Code != TooLarge }); len(large) > 0 {
		return slices.MinFunc(large, func(a, b Verdict) int { return cmp.Compare(a.WeightBytes, b.WeightBytes) })
	}
	return verdicts[0]
}

// station is a target with its card and framework looked up in the tables.
type station struct {
	Target
	card      card
	framework framework
	formats   []formats // the most specific first
}

func (t *Tables) judgeOnCard(f Facts, target Target) Verdict {
	if _, ok := t.cards[fold(target.Card)]; !ok {
		return Verdict{}.say(Unknown, UnknownCard, "the tables have no card %q; add it in a file of tables", target.Card)
	} else if _, ok := t.frameworks[fold(target.Framework)]; !ok {
		return Verdict{}.say(Unknown, UnknownFramework, "the tables have no framework %q; add it in a file of tables", target.Framework)
	}
	s := station{Target: target}
	var lineage []string
	s.card, _ = t.card(target.Card)
	s.framework, lineage = t.framework(target.Framework)
	for _, name := range lineage {
		s.formats = append(s.formats, s.card.formats[name])
	}
	s.formats = append(s.formats, s.framework.formats)
	s.GPUs = min(max(s.GPUs, 1), maxGPUs)

	var v Verdict
	switch ggufFirst := f.Tensors == nil || s.framework.engine == launch.LlamaCpp; {
	case f.GGUF != nil && ggufFirst && f.GGUF.Problem != nil:
		return f.GGUF.Problem.verdict()
	case f.GGUF != nil && ggufFirst:
		v = choose(f.ggufOptions(), s.judge)
	case f.Tensors != nil && f.Tensors.Problem != nil:
		return f.Tensors.Problem.verdict()
	case f.Tensors != nil:
		v = s.judge(f.tensorOption(float64(cmp.Or(dtypeBits(s.Dtype), 16))))
	default:
		v = s.judge(option{Verdict: Verdict{Format: f.Other, Source: f.pinned("")}})
	}
	if f.Info.Gated {
		return v.doubt(Gated, "the repository is gated, and the target may not be allowed to download it")
	}
	return v
}

func (s station) supports(format string) Answer {
	family, _, _ := strings.Cut(format, "/")
	for _, names := range [][]string{{fold(format), fold(family)}, {"other"}} {
		for _, table := range s.formats {
			for _, name := range names {
				if answer := table[name]; answer != "" {
					return answer
				}
			}
		}
	}
	return Unknown
}

// judge screens one option. A reason why it cannot run takes precedence over
// any doubt.
func (s station) judge(o option) Verdict {
	where, format := s.framework.name+" on "+s.card.name, s.supports(o.Format)
	ownCode := o.tensors != nil && o.tensors.OwnCode
	switch {
	case format == No:
		return o.say(No, WrongFormat, "%s does not load %s", where, o.Format)
	case s.framework.engine == engineVLLM && o.outline.Heads%int64(s.GPUs) != 0:
		return o.say(No, Indivisible, "its %d attention heads cannot be divided among %d cards", o.outline.Heads, s.GPUs)
	}
	v := s.fit(o)
	switch {
	case v.Answer != No && format == Unknown:
		return v.say(Unknown, UnknownFormat, "the tables do not say whether %s loads %s", where, o.Format)
	case ownCode && s.framework.ownCode == Plausible:
		return v.doubt(OwnCode, "it brings its own code, which may not run in %s", where)
	case ownCode:
		return v.doubt(OwnCode, "it brings its own code, which %s does not run; it passes only if its architecture is built in", s.framework.name)
	}
	return v
}
