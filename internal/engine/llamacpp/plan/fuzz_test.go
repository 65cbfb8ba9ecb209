package plan_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"testing"

	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/gguf"
	"drayman/internal/test/testkit"
	"drayman/internal/text/size"
)

// A model's header is read in little memory, and whatever it claims gives a size that is not negative.
func FuzzHeader(f *testing.F) {
	for _, arch := range []string{"llama", "bert", "mamba", "gemma3", "deepseek2"} {
		meta := gguf.Metadata{"general.architecture": arch, "tokenizer.ggml.tokens": []string{"a", "b"}}
		for _, key := range []string{"block_count", "context_length", "embedding_length", "attention.head_count", "attention.sliding_window", "ssm.state_size"} {
			meta[arch+"."+key] = uint32(2)
		}
		zeros := func(w io.Writer) error { return binary.Write(w, binary.LittleEndian, [4]float32{}) }
		var file bytes.Buffer
		if err := gguf.Write(&file, meta, []gguf.Tensor{
			{Name: "token_embd.weight", Shape: []int64{2, 2}, Type: gguf.F32, Data: zeros}, {Name: "blk.0.attn_k.weight", Shape: []int64{2, 2}, Type: gguf.F32, Data: zeros},
		}); err != nil {
			f.Fatal(err)
		}
		f.Add(file.Bytes())
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, file []byte) {
		testkit.Allocates(t, 32<<20+200*uint64(len(file)), func() {
			if ids, _, _ := gguf.Tokens(testkit.Save(t, dir, "m.gguf", file), []string{"a"}); ids["a"] > len(file) {
				t.Fatalf("found token %d in %d bytes", ids["a"], len(file))
			}
			m, err := gguf.OpenWith(func(string) (io.ReadCloser, int64, error) { return io.NopCloser(bytes.NewReader(file)), size.TiB, nil }, "m.gguf")
			if err != nil {
				return
			}
			outline, err := plan.OutlineOf(m)
			if err != nil {
				return
			}
			if need, err := plan.Estimate(outline, 0, plan.Input{}); err == nil && (need.Memory[size.RAM] <= 0 || need.Context <= 0 || need.Cache < 0) {
				t.Fatalf("%+v needs %+v", outline, need)
			}
		})
	})
}
