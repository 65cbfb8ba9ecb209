package library

import (
	"slices"
	"strings"
	"testing"

	"drayman/internal/model/hub"
)

func TestChoose(t *testing.T) {
	const quants = "m-Q4_K.gguf m-Q4_K_M.gguf m-Q4_K_S.gguf m-IQ4_XS.gguf m-UD-Q4_K_XL.gguf m-BF16.gguf m-fp16.gguf m-Q4_0_4_4.gguf imatrix.gguf"
	const split = "Q8_0/m-00001-of-00002.gguf Q8_0/m-00002-of-00002.gguf"
	for _, c := range []struct {
		files, tag, want string
		local            bool
	}{
		{files: quants, want: "m-Q4_K_M.gguf"},
		{files: quants, tag: "q4_k", want: "m-Q4_K.gguf"},
		{files: quants, tag: "F16", want: "m-fp16.gguf"},
		{files: quants, tag: "UD-Q4_K_XL", want: "m-UD-Q4_K_XL.gguf"},
		{files: quants, tag: "M-bf16.gguf", want: "m-BF16.gguf"},
		{files: quants, tag: "Q4_0", want: "!BF16, F16, IQ4_XS, Q4_0_4_4, Q4_K, Q4_K_M"},
		{files: "m.Q2_K.gguf m.f16.gguf m.q8_0.gguf model.safetensors config.json", want: "m.q8_0.gguf"},
		{files: "only.gguf", want: "only.gguf"},
		{files: "m-Q8_0.gguf draft-Q4_K_M.gguf", want: "m-Q8_0.gguf"},
		{files: "a-Q8_0.gguf b-Q8_0.gguf", want: "!several models"},
		{files: split + " m-F16.gguf", tag: "Q8_0", want: split},
		{files: split + " m-Q8_0.gguf", want: "m-Q8_0.gguf"},
		{files: "m-00002-of-00002.gguf", want: "!m-00001-of-00002.gguf is missing"},
		{files: "m-F16.gguf mmproj-F32.gguf mmproj-F16.gguf", tag: "F16", want: "m-F16.gguf mmproj-F16.gguf"},
		{files: "m.gguf mmproj-F16.gguf", tag: "mmproj-F16.gguf", want: "!is a projector"},
		{files: "a.gguf mmproj-vit.gguf", want: "a.gguf mmproj-vit.gguf"},
		{files: "a.gguf mmproj-vit.gguf", local: true, want: "a.gguf"},
		{files: "a.gguf b.gguf mmproj-model-f16.gguf", tag: "a.gguf", local: true, want: "a.gguf"},
		{files: "a.gguf b.gguf mmproj-b-f16.gguf", tag: "a.gguf", want: "a.gguf"},
		{files: "a.gguf b.gguf mmproj-b-f16.gguf", tag: "b.gguf", local: true, want: "b.gguf mmproj-b-f16.gguf"},
		{files: "config.json model.safetensors", tag: "Q4_K_M", want: "!convert only to"},
		{files: "config.json pytorch_model.bin", want: "!neither a GGUF nor"},
	} {
		var files []hub.File
		for name := range strings.FieldsSeq(c.files) {
			files = append(files, hub.File{Path: name})
		}
		src := hub.Source{Hub: hub.HuggingFace, Repo: "o/M-GGUF", Select: c.tag}
		if c.local {
			src = hub.Source{Path: "/downloads", Select: c.tag}
		}
		pick, err := choose(files, src, asModel)
		got := strings.Join(paths(slices.Concat(pick.files, pick.projector)), " ")
		if text, fails := strings.CutPrefix(c.want, "!"); fails != (err != nil) || fails && !strings.Contains(err.Error(), text) || !fails && got != c.want {
			t.Errorf("%q of %s: got %q, %v; want %q", c.tag, c.files, got, err, c.want)
		}
	}
}
