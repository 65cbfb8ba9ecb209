package plan

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"drayman/internal/core/launch"
	"drayman/internal/model/gguf"
	"drayman/internal/text/size"
)

// Outline is what the estimate needs of a model that is not on this machine, in a form that is small enough to store.
type Outline struct {
	Architecture string      `json:"architecture"`
	Kind         launch.Kind `json:"kind"`
	Encoder      bool        `json:"encoder,omitempty"`
	Pooling      uint32      `json:"pooling,omitempty"`
	Context      int64       `json:"context,omitempty"` // that it was trained on
	Width        int64       `json:"width"`
	Heads        int64       `json:"heads"`
	Hidden       int64       `json:"hidden"`
	Vocabulary   int64       `json:"vocabulary"`
	// Input and Output are the bytes of the tensors before and after the layers. Tied is the part of Input that the
	// output reads too. State is the bytes of one recurrent layer's state.
	Input  int64    `json:"input"`
	Output int64    `json:"output"`
	Tied   int64    `json:"tied,omitempty"`
	State  int64    `json:"state,omitempty"`
	Layers []Layers `json:"layers"`
}

// Layers is a group of layers that have the same Cache.
type Layers struct {
	Count   int   `json:"count"`
	Weights int64 `json:"weights"` // bytes, of them all
	Experts int64 `json:"experts,omitempty"`
	Cache
}

// Cache is what one layer keeps.
type Cache struct {
	Keys      int64 `json:"keys,omitempty"` // numbers per token
	Values    int64 `json:"values,omitempty"`
	Window    int64 `json:"window,omitempty"`
	Recurrent bool  `json:"recurrent,omitempty"`
}

// OutlineOf returns the outline of a GGUF.
func OutlineOf(m *gguf.Model) (Outline, error) {
	s, err := shapeOf(m)
	if err != nil {
		return Outline{}, err
	}
	return s.outline(), nil
}

func (s *shape) outline() Outline {
	o := Outline{
		Architecture: s.arch, Kind: s.kind, Encoder: s.encoder, Pooling: s.pooling, Context: s.trained, Width: s.width, Heads: s.heads,
		Hidden: s.hidden, Vocabulary: s.vocabulary, Input: s.input, Output: s.output, Tied: s.tied,
	}
	for _, l := range s.layers {
		cache := Cache{l.keys, l.values, l.window, l.recurrent}
		i := slices.IndexFunc(o.Layers, func(g Layers) bool { return g.Cache == cache })
		if i < 0 {
			i, o.Layers = len(o.Layers), append(o.Layers, Layers{Cache: cache})
		}
		g := &o.Layers[i]
		g.Count, g.Weights, g.Experts = g.Count+1, g.Weights+l.weights, g.Experts+l.experts
		if l.recurrent {
			o.State = bounded(s.state)
		}
	}
	return o
}

// shape spreads each sort of layer evenly through the model, as real ones do.
func (o Outline) shape() *shape {
	s := &shape{
		name: "the model", arch: o.Architecture, kind: o.Kind, encoder: o.Encoder, pooling: o.Pooling, trained: o.Context, width: o.Width,
		heads: o.Heads, hidden: o.Hidden, vocabulary: o.Vocabulary, input: o.Input, output: o.Output, tied: o.Tied, state: float64(o.State),
	}
	at := map[float64][]layer{}
	for _, g := range o.Layers {
		for i, n := int64(0), int64(min(g.Count, maxLayers)); i < n; i++ {
			place := float64(i+1) / float64(n)
			at[place] = append(at[place], layer{
				weights: (g.Weights + i) / n, experts: (g.Experts + i) / n, keys: g.Keys, values: g.Values, window: g.Window, recurrent: g.Recurrent,
			})
		}
	}
	for _, place := range slices.Sorted(maps.Keys(at)) {
		s.layers = append(s.layers, at[place]...)
	}
	return s
}

// Weights returns the bytes of all tensors.
func (o Outline) Weights() int64 {
	total := o.Input + o.Output
	for _, g := range o.Layers {
		total += g.Weights + g.Experts
	}
	return total
}

// Scaled returns the same model with its weights stored in factor times the bytes.
func (o Outline) Scaled(factor float64) Outline {
	o.Layers = slices.Clone(o.Layers)
	sizes := []*int64{&o.Input, &o.Output, &o.Tied}
	for i := range o.Layers {
		sizes = append(sizes, &o.Layers[i].Weights, &o.Layers[i].Experts)
	}
	for _, bytes := range sizes {
		*bytes = bounded(float64(*bytes) * factor)
	}
	return o
}

// bounded caps a size, so that sums of absurd sizes cannot overflow.
func bounded(bytes float64) int64 { return int64(min(bytes, float64(1024*size.TiB))) }

// Need is the memory of a launch with every slot full.
type Need struct {
	Kind    launch.Kind
	Context int
	Memory  size.Pools // as in a launch
	Cache   int64      // keys, values and recurrent state, wherever they are
}

// Estimate is the memory that Plan would find for the model, with a projector of so many bytes. It opens no file.
func Estimate(o Outline, projector int64, in Input) (Need, error) {
	r, err := newRun(in)
	if err != nil {
		return Need{}, err
	}
	r.model, r.projector = o.shape(), projector
	if len(r.model.layers) == 0 {
		return Need{}, errors.New("the model has no layers")
	}
	r.model.kind = cmp.Or(r.model.kind, launch.Chat)
	r.kind, err = r.decideKind(in.Kind)
	if err != nil {
		return Need{}, err
	}
	r.settle(int64(in.Context))
	c := newFitter(r, in).fit()
	var cache float64
	for _, l := range r.model.layers {
		cache += c.cache(r.model, l)
	}
	return Need{Kind: r.kind, Context: int(c.context), Memory: c.memory(), Cache: bounded(cache)}, nil
}
