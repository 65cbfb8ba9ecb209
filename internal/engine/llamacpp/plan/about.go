package plan

import (
	"cmp"
	"slices"

	"drayman/internal/core/launch"
	"drayman/internal/model/gguf"
)

// fileTypes names the values of general.file_type.
var fileTypes = map[int64]string{
	0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 7: "Q8_0", 8: "Q5_0", 9: "Q5_1", 10: "Q2_K", 11: "Q3_K_S", 12: "Q3_K_M", 13: "Q3_K_L",
	14: "Q4_K_S", 15: "Q4_K_M", 16: "Q5_K_S", 17: "Q5_K_M", 18: "Q6_K", 19: "IQ2_XXS", 20: "IQ2_XS", 21: "Q2_K_S", 22: "IQ3_XS",
	23: "IQ3_XXS", 24: "IQ1_S", 25: "IQ4_NL", 26: "IQ3_S", 27: "IQ3_M", 28: "IQ2_S", 29: "IQ2_M", 30: "IQ4_XS", 31: "IQ1_M",
	32: "BF16", 36: "TQ1_0", 37: "TQ2_0", 38: "MXFP4_MOE", 39: "NVFP4", 40: "Q1_0", 41: "Q2_0",
}

// Quantization returns the tag, such as Q4_K_M, that a model's header states, or "".
func Quantization(m *gguf.Model) string {
	if kind, ok := m.Meta["general.file_type"].(int64); ok {
		return fileTypes[kind]
	}
	return ""
}

func (r *run) about(in Input) launch.About {
	s := r.model
	a := launch.About{Program: in.Binary, Architecture: s.arch, Family: cmp.Or(r.header.Text("general.name"), s.arch), Quantization: Quantization(r.header)}
	heads, _ := r.header.Meta[s.arch+".nextn_predict_layers"].(int64)
	a.PredictionHeads = heads > 0
	for _, l := range s.layers {
		a.TokenBytes += int64(r.layerState(s, l, 1) - r.layerState(s, l, 0))
	}
	if r.pools() {
		a.Dimensions = int(s.width)
		a.Pooling = cmp.Or(r.pooling, r.poolingName())
	}
	return a
}

func (r *run) poolingName() string {
	switch stated := r.model.pooling; {
	case r.kind == launch.Rerank:
		return "rank"
	case stated == gguf.PoolCLS:
		return "cls"
	case stated == gguf.PoolMean, stated != gguf.PoolLast && r.model.encoder:
		return "mean"
	}
	return "last"
}

// fixedState describes the part of a slot that llama-server cannot rewind, or is nil if the model has none.
func (r *run) fixedState() *launch.FixedState {
	if !slices.ContainsFunc(r.model.layers, r.isFixed) {
		return nil
	}
	state := &launch.FixedState{}
	for _, s := range r.shapes() {
		for _, l := range s.layers {
			if l.window == 0 || r.fullWindow {
				state.TokenBytes += int64(r.layerState(s, l, 1) - r.layerState(s, l, 0))
			}
		}
	}
	return state
}

// savesPartly reports whether a saved slot would be incomplete. With --swa-full, current builds still save only the
// sliding window, but rewind a restored slot as if it had every token, which gives wrong answers.
func (r *run) savesPartly() bool {
	return r.fullWindow && slices.ContainsFunc(r.model.layers, func(l layer) bool { return l.window > 0 })
}

// isFixed reports whether a layer keeps something that does not grow with the context.
func (r *run) isFixed(l layer) bool { return l.recurrent || (l.window > 0 && !r.fullWindow) }

// shapes returns the model's, and its draft model's if it has one.
func (r *run) shapes() []*shape {
	if r.draft == nil {
		return []*shape{r.model}
	}
	return []*shape{r.model, r.draft}
}
