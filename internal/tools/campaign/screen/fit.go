package screen

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/convert"
	"drayman/internal/text/size"
)

// fit compares an option's memory with the cards'. Weights and cache are a
// lower bound, so they can prove that it does not fit. Working space is an
// estimate, so it can only make the answer unknown.
func (s station) fit(o option) Verdict {
	v, cards := o.Verdict, int64(s.GPUs)
	v.HaveBytes = cards * int64(float64(s.card.memory)*cmp.Or(s.framework.share, 1))
	in := plan.Input{Context: cmp.Or(s.Context, DefaultContext), Args: []string{"--n-gpu-layers", "all"}}
	for i := range s.GPUs {
		in.GPUs = append(in.GPUs, i)
	}
	vllm := s.framework.engine == engineVLLM
	if vllm && dtypeBits(s.Dtype) == 32 {
		in.Args = append(in.Args, "--cache-type-k", "f32", "--cache-type-v", "f32")
	}
	need, err := plan.Estimate(o.outline, o.projector, in)
	if err != nil && v.WeightBytes <= v.HaveBytes {
		return v.say(Unknown, UnknownShape, "its files do not say how much it caches; its weights alone take %s of %s", size.Format(v.WeightBytes), size.Format(v.HaveBytes))
	}
	// llama.cpp leaves the embeddings in host memory, unless the output reads them too.
	resident := v.WeightBytes - o.outline.Input + o.outline.Tied
	working := max(0, sum(need.Memory)-need.Memory[size.RAM]-resident-need.Cache) + *s.framework.overhead*cards
	v.Context, v.CacheBytes = need.Context, need.Cache
	if o.tensors == nil {
		v.Kind = need.Kind
	}
	if !vllm {
		v.WeightBytes = resident
	} else if o.tensors != nil && o.tensors.KVHeads > 0 {
		v.CacheBytes *= max(1, cards/o.tensors.KVHeads) // every card needs a whole head
	}
	v.NeedBytes = v.WeightBytes + v.CacheBytes + working
	switch {
	case v.WeightBytes+v.CacheBytes > v.HaveBytes:
		return v.say(No, TooLarge, "%s", v.numbers())
	case v.NeedBytes > v.HaveBytes:
		return v.say(Unknown, Tight, "%s", v.numbers())
	}
	return v.say(Plausible, Fits, "%s", v.numbers())
}

func sum(pools size.Pools) (bytes int64) {
	for _, n := range pools {
		bytes += n
	}
	return bytes
}

func (v Verdict) numbers() string {
	parts := "weights " + size.Format(v.WeightBytes)
	if v.CacheBytes > 0 {
		parts += fmt.Sprintf(", cache %s for %d tokens", size.Format(v.CacheBytes), v.Context)
	}
	return fmt.Sprintf("%s needs %s of %s (%s)", v.Format, size.Format(v.NeedBytes), size.Format(v.HaveBytes), parts)
}

// judgeHere screens a model for this machine, using the files that a pull would
// choose and the memory that the scheduler would reserve.
func judgeHere(f Facts, target Target) Verdict {
	here := target.fitHere
	switch t, v := f.Tensors, (Verdict{Format: f.Other, Source: f.pinned("")}); {
	case f.GGUF != nil && f.GGUF.Problem != nil:
		return f.GGUF.Problem.verdict()
	case f.GGUF != nil:
		options := f.ggufOptions()
		for i := range options {
			if !f.Info.Source().Local() {
				options[i].DiskBytes = options[i].DownloadBytes
			}
		}
		return choose(options, here)
	case f.Other == formatWhisper:
		return v.notChecked(launch.Transcription)
	case f.Other == formatPiper:
		return v.notChecked(launch.Speech)
	case t == nil:
		return v.say(No, WrongFormat, "drayman neither loads nor converts %s; look for a GGUF edition", f.Other)
	case t.Problem != nil:
		return t.Problem.verdict()
	}
	return judgeConversion(f, here)
}

// notChecked is the verdict on a model of an engine other than llama.cpp.
func (v Verdict) notChecked(kind launch.Kind) Verdict {
	v.Kind = kind
	return v.say(Unknown, WrongKind, "drayman can serve it as a %s model, but campaigns check only chat, vision, embedding and rerank models", kind)
}

// convertedBits is the width of a weight in each of convert.Types.
var convertedBits = map[string]float64{"F16": 16, "Q8_0": 8.5, "F32": 32}

func judgeConversion(f Facts, here func(option) Verdict) Verdict {
	stored := convert.Types[0]
	if i := strings.LastIndexByte(f.Source, ':'); i >= 0 && !strings.Contains(f.Source[i:], "/") {
		stored = strings.ToUpper(f.Source[i+1:])
	}
	t, o := f.Tensors, f.tensorOption(convertedBits[stored])
	switch {
	case t.Unconvertible != "" && t.OwnCode && t.Format == formatSafetensors:
		return o.say(No, OwnCode, "it needs its own code, which drayman never runs; look for a GGUF edition")
	case t.Unconvertible != "":
		return o.say(No, NotConvertible, "%s; look for a GGUF edition", t.Unconvertible)
	case !slices.Contains(convert.Types, stored):
		return o.say(No, NotConvertible, "it has no GGUF, and safetensors convert only to %s", strings.Join(convert.Types, ", "))
	case t.Kind == launch.Transcription:
		return o.notChecked(t.Kind)
	case t.Kind == launch.Vision:
		o.projector = 1 // non-zero adds the projector's working space; its bytes are already in the weights
	}
	o.DiskBytes = o.WeightBytes
	if !f.Info.Source().Local() {
		o.DiskBytes += o.DownloadBytes
	}
	return here(o)
}

func (target Target) fitHere(o option) Verdict {
	m, v := target.Machine, o.Verdict
	in := plan.Input{Context: cmp.Or(target.Context, DefaultContext), GPUs: m.GPUs, Budget: m.Budget, Unified: m.Unified, Args: m.Args}
	if target.GPUs > 0 {
		in.GPUs = m.GPUs[:min(target.GPUs, len(m.GPUs))]
	}
	need, err := plan.Estimate(o.outline, o.projector, in)
	if err != nil {
		return v.say(Unknown, UnknownShape, "its memory cannot be estimated: %v", err)
	}
	v.Kind, v.Context, v.CacheBytes, v.NeedBytes = need.Kind, need.Context, need.Cache, sum(need.Memory)
	for _, pool := range need.Memory.Names() {
		v.HaveBytes += m.Budget[pool]
	}
	for _, pool := range need.Memory.Names() {
		if need.Memory[pool] > m.Budget[pool] {
			v.NeedBytes, v.HaveBytes = need.Memory[pool], m.Budget[pool]
			return v.say(No, TooLarge, "%s, in the budget of %s", v.numbers(), pool)
		}
	}
	return v.say(Plausible, Fits, "%s", v.numbers())
}
